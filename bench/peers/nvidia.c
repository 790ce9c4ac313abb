#include "peers/nvidia.h"

#include "base/outcome.h"

#include <cuda.h>
#include <stdlib.h>
#include <string.h>

// clang-format off
#define FUNCTIONS(X) \
    X(cuDeviceGet) X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease) X(cuCtxPushCurrent) \
    X(cuCtxPopCurrent)
// clang-format on
LIBRARY_FUNCTIONS(FUNCTIONS);

static bool driver_succeeded(CUresult result) {
    return result == CUDA_SUCCESS || FAIL("entering the CUDA context failed with error %u", result);
}

static bool describe(const peer_problem *p, nvidia_problem *out) {
    static const cudaDataType types[] = {[BLKSP_F16] = CUDA_R_16F,
                                         [BLKSP_BF16] = CUDA_R_16BF,
                                         [BLKSP_F32] = CUDA_R_32F,
                                         [BLKSP_F64] = CUDA_R_64F};
    static const float floats[] = {0, 1};
    static const double doubles[] = {0, 1};
    blksp_dtype dtype = p->c.tensor.dtype;
    *out =
        (nvidia_problem){.problem = p, .type = types[dtype], .zero = &floats[0], .one = &floats[1]};
    if (dtype == BLKSP_F64) {
        out->zero = &doubles[0];
        out->one = &doubles[1];
    }
    return succeeded(blksp_cuda_get_stream(p->session->context, &out->stream)) &&
           succeeded(blksp_cuda_buffer_pointer(p->a.tensor.buffer, &out->a)) &&
           succeeded(blksp_cuda_buffer_pointer(p->b.tensor.buffer, &out->b)) &&
           succeeded(blksp_cuda_buffer_pointer(p->c.tensor.buffer, &out->c));
}

bool nvidia_measure(const peer_problem *p, measurement *m,
                    bool (*measure)(const nvidia_problem *, measurement *)) {
    static const char *const files[] = {"libcuda.so.1", NULL};
    int ordinal = (int)strtol(p->session->device->selector + strlen("cuda:"), NULL, 10), device;
    nvidia_problem described;
    CUcontext context;
    if (!describe(p, &described) || !library_load(files, symbols) ||
        !driver_succeeded(api.cuDeviceGet(&device, ordinal)) ||
        !driver_succeeded(api.cuDevicePrimaryCtxRetain(&context, device)))
        return false;
    bool ok = driver_succeeded(api.cuCtxPushCurrent(context));
    if (ok) {
        ok = measure(&described, m);
        api.cuCtxPopCurrent(&context);
    }
    api.cuDevicePrimaryCtxRelease(device);
    return ok;
}
