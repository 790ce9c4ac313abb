#include "jit/ahead.h"

static void *get_kernel(void *user) {
    bsp_ahead *ahead = user;
    const bsp_kernel *kernel;
    ahead->status = bsp_kernel_get(ahead->context, &ahead->spec, &kernel);
    bsp_save_error(&ahead->message);
    return NULL;
}

void bsp_ahead_start(blksp_context *context, const bsp_kernel_spec *spec, bsp_ahead *ahead) {
    // OpenCL's compilers mostly take turns, and the kernel would then be compiled twice.
    if (context->traits.info.backend != BLKSP_BACKEND_CUDA)
        return;
    bool is_cached;
    ahead->status = bsp_kernel_is_cached(context, spec, &is_cached);
    bsp_save_error(&ahead->message);
    if (ahead->status != BLKSP_OK || is_cached)
        return;
    ahead->context = context;
    ahead->spec = *spec;
    if (pthread_create(&ahead->thread, NULL, get_kernel, ahead) != 0)
        ahead->context = NULL;
}

blksp_status bsp_ahead_finish(bsp_ahead *ahead, blksp_status status) {
    if (ahead->context)
        pthread_join(ahead->thread, NULL);
    if (status != BLKSP_OK || ahead->status == BLKSP_OK)
        return status;
    bsp_restore_error(&ahead->message);
    return ahead->status;
}
