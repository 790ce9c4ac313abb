#include "jit/pool_fallback.h"

#include "base/error.h"

bsp_kernel_spec bsp_pool_probe_spec(size_t pool_bytes) {
    bsp_kernel_spec spec = {.file = "kernels/common/pool_probe.cl",
                            .entry = "pool_probe",
                            .pool_bytes = pool_bytes,
                            .serial_on_cpu = true};
    bsp_define(&spec, "POOL_BYTES", (int64_t)pool_bytes);
    return spec;
}

static bool is_refusal(blksp_status status) {
    return status == BLKSP_ERROR_COMPILE || status == BLKSP_ERROR_DRIVER;
}

static blksp_status build_probe(blksp_context *context, size_t pool_bytes) {
    bsp_kernel_spec spec = bsp_pool_probe_spec(pool_bytes);
    const bsp_kernel *kernel;
    return bsp_kernel_get(context, &spec, &kernel);
}

// No status or wording of a driver's says that the pool was the cause, so this tries it out.
static bool driver_refuses_pool(blksp_context *context, size_t pool_bytes) {
    bsp_message failure;
    bsp_save_error(&failure);
    bool refuses = is_refusal(build_probe(context, pool_bytes)) &&
                   build_probe(context, context->traits.local_bytes) == BLKSP_OK;
    bsp_restore_error(&failure);
    return refuses;
}

static blksp_status choose_within_promise(blksp_context *context, bsp_kernel_chooser *choose,
                                          void *user, const bsp_kernel **out) {
    bsp_traits traits = context->traits;
    traits.chip_local_bytes = traits.local_bytes;
    const bsp_kernel_spec *spec = NULL;
    BSP_TRY(choose(&traits, user, &spec));
    return spec ? bsp_kernel_get(context, spec, out) : BLKSP_OK;
}

static blksp_status choose_and_get(blksp_context *context, bsp_kernel_chooser *choose, void *user,
                                   const bsp_kernel **out) {
    const bsp_kernel_spec *spec = NULL;
    BSP_TRY(choose(&context->traits, user, &spec));
    if (!spec)
        return BLKSP_OK;
    if (context->refused_pool_bytes == 0 || spec->pool_bytes < context->refused_pool_bytes) {
        blksp_status status = bsp_kernel_get(context, spec, out);
        if (!is_refusal(status) || spec->pool_bytes <= context->traits.local_bytes ||
            !driver_refuses_pool(context, spec->pool_bytes))
            return status;
        context->refused_pool_bytes = spec->pool_bytes;
    }
    return choose_within_promise(context, choose, user, out);
}

blksp_status bsp_kernel_choose(blksp_context *context, bsp_kernel_chooser *choose, void *user,
                               const bsp_kernel **out) {
    *out = NULL;
    // A tier that declines while another accepts is no failure of the call.
    bsp_message earlier;
    bsp_save_error(&earlier);
    BSP_TRY(choose_and_get(context, choose, user, out));
    bsp_restore_error(&earlier);
    return BLKSP_OK;
}
