#include "backends/opencl/clblast.h"

#include "backends/opencl/device.h"
#include "base/error.h"
#include "base/host.h"
#include "base/os.h"

#include <stdlib.h>
#include <string.h>

enum {
    BSP_CLBLAST_CONSTANTS(BSP_CL_ENUMERATOR) FIRST_SOUND_ON_INTEL = 10603
};

static struct {
    BSP_CLBLAST_FUNCTIONS(BSP_CL_POINTER)
    char path[BSP_PATH_SIZE], problem[400];
} clblast;

#define SYMBOL(result, name, ...) {"CLBlast" #name, &clblast.name},

static void load(void) {
    static const bsp_symbol symbols[] = {BSP_CLBLAST_FUNCTIONS(SYMBOL)};
    void *library = bsp_library_open("libclblast.so.1");
    if (library == NULL)
        bsp_format(clblast.problem, sizeof clblast.problem, "CLBlast is not installed (%s)",
                   bsp_library_problem());
    else if (bsp_library_bind(library, symbols, BSP_COUNT(symbols)) != NULL)
        bsp_format(clblast.problem, sizeof clblast.problem, "libclblast.so.1 lacks its GEMM");
    else
        bsp_library_path(library, symbols[0].name, clblast.path);
}

// It has no function that tells its version, but its file is named after it.
blksp_status bsp_clblast_check_version(const char *path, const blksp_device_info *device) {
    const char *name = strrchr(path, '/'), *ending = strstr(name ? name : path, ".so.");
    char *rest = ending ? (char *)ending + strlen(".so") : "";
    long version = 0;
    for (int part = 0; part < 3; part++)
        version = version * 100 + (*rest == '.' ? strtol(rest + 1, &rest, 10) % 100 : 0);
    if (strstr(device->vendor, "Intel") && version < FIRST_SOUND_ON_INTEL)
        return BSP_UNSUPPORTED("CLBlast before 1.6.3 can be wrong on Intel's devices, and %s is "
                               "not known to be newer",
                               path);
    return BLKSP_OK;
}

static unsigned transposition(const bsp_gemm *gemm, const bsp_gemm_matrix *input) {
    return input->column_major == gemm->c.column_major ? BSP_CLBlastTransposeNo
                                                       : BSP_CLBlastTransposeYes;
}

#define MATRIX(x) (x).memory, (x).offset, (x).leading
#define GEMM(function, scalar, g, queue)                                                   \
    function((g)->c.column_major ? BSP_CLBlastLayoutColMajor : BSP_CLBlastLayoutRowMajor,  \
             transposition(g, &(g)->a), transposition(g, &(g)->b), (g)->m, (g)->n, (g)->k, \
             (scalar)(g)->alpha, MATRIX((g)->a), MATRIX((g)->b), (scalar)(g)->beta,        \
             MATRIX((g)->c), queue, NULL)

// CLBlast passes OpenCL's codes on, and a caller can recover from a lack of memory.
static blksp_status gemm_failure(int result) {
    blksp_status status = bsp_cl_status(result);
    return BSP_FAIL(status, "CLBlast's GEMM failed with status %d%s", result,
                    status == BLKSP_ERROR_HOST_MEMORY     ? ": out of host memory"
                    : status == BLKSP_ERROR_DEVICE_MEMORY ? ": out of device memory"
                                                          : "");
}

blksp_status bsp_clblast_gemm(void *device, bsp_queue queue, const bsp_gemm *gemm) {
    (void)device;
    cl_command_queue own = queue;
    int result = gemm->doubles ? GEMM(clblast.Dgemm, double, gemm, &own)
                               : GEMM(clblast.Sgemm, float, gemm, &own);
    return result != 0 ? gemm_failure(result) : BSP_CL(Flush, queue);
}

// Its first call compiles all its GEMM kernels, so make that one here, on a single element.
static blksp_status warm_up(void *device, bsp_queue queue, bool doubles) {
    const bsp_backend *backend = &bsp_opencl_backend;
    const size_t bytes = 2 * sizeof(double);
    bsp_memory memory;
    BSP_TRY(backend->allocate(device, bytes, &memory));
    const bsp_gemm_matrix input = {memory, .leading = 1}, output = {memory, 1, .leading = 1};
    const bsp_gemm gemm = {doubles, 1, 1, 1, .alpha = 1, .a = input, .b = input, .c = output};
    blksp_status status = backend->fill(device, queue, memory, 0, 0, bytes);
    if (status == BLKSP_OK)
        status = bsp_clblast_gemm(device, queue, &gemm);
    if (status == BLKSP_OK)
        status = backend->synchronize(device, queue);
    backend->free(device, memory);
    return status;
}

blksp_status bsp_clblast_prepare(void *device, const bsp_traits *traits, bsp_queue queue,
                                 bool doubles) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    if (clblast.problem[0] != '\0')
        return BSP_UNSUPPORTED("%s", clblast.problem);
    BSP_TRY(bsp_clblast_check_version(clblast.path, &traits->info));
    bsp_opencl_device *self = device;
    atomic_store(&self->has_used_clblast, true);
    return warm_up(device, queue, doubles);
}

void bsp_clblast_forget(void *device) {
    bsp_opencl_device *self = device;
    if (atomic_load(&self->has_used_clblast))
        clblast.ClearCache();
}
