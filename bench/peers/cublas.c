// cuBLAS: the dense product of the same logical shape.
#include "base/outcome.h"
#include "peers/nvidia.h"

#include <cublas_v2.h>
#include <limits.h>
#include <stdio.h>

// clang-format off
#define FUNCTIONS(X) \
    X(cublasCreate) X(cublasDestroy) X(cublasSetStream) X(cublasSetMathMode) \
    X(cublasGetStatusString) X(cublasGemmEx) X(cublasGemmStridedBatchedEx)
// clang-format on
LIBRARY_FUNCTIONS(FUNCTIONS);

typedef struct gemm {
    const nvidia_problem *on;
    cublasHandle_t handle;
    cublasComputeType_t compute_type;
} gemm;

static bool cublas_succeeded(cublasStatus_t status) {
    bool beyond_device = status == CUBLAS_STATUS_NOT_SUPPORTED ||
                         status == CUBLAS_STATUS_ARCH_MISMATCH ||
                         status == CUBLAS_STATUS_ALLOC_FAILED;
    return status == CUBLAS_STATUS_SUCCESS || STOP(beyond_device ? OUTCOME_SKIPPED : OUTCOME_FAILED,
                                                   "cuBLAS: %s", api.cublasGetStatusString(status));
}

// cuBLAS is column-major, so it sees each matrix transposed and computes Cᵀ = Bᵀ·Aᵀ.
static bool enqueue(const void *user) {
    const gemm *g = user;
    const nvidia_problem *on = g->on;
    blksp_layout_shape c = on->problem->c.shape;
    int m = (int)c.rows, n = (int)c.columns, k = (int)on->problem->a.shape.columns;
    if (c.batch == 1)
        return cublas_succeeded(api.cublasGemmEx(
            g->handle, CUBLAS_OP_N, CUBLAS_OP_N, n, m, k, on->one, on->b, on->type, n, on->a,
            on->type, k, on->zero, on->c, on->type, n, g->compute_type, CUBLAS_GEMM_DEFAULT));
    return cublas_succeeded(api.cublasGemmStridedBatchedEx(
        g->handle, CUBLAS_OP_N, CUBLAS_OP_N, n, m, k, on->one, on->b, on->type, n, (long long)k * n,
        on->a, on->type, k, (long long)m * k, on->zero, on->c, on->type, n, (long long)m * n,
        (int)c.batch, g->compute_type, CUBLAS_GEMM_DEFAULT));
}

static cublasComputeType_t compute_type(const product *p) {
    blksp_dtype dtype = p->c->tensor.dtype;
    if (dtype == BLKSP_F64)
        return CUBLAS_COMPUTE_64F;
    return dtype == BLKSP_F32 && p->allow_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

static bool measure_in_context(const nvidia_problem *on, measurement *m) {
    const peer_problem *p = on->problem;
    if (p->c.shape.batch > INT_MAX)
        return SKIP("cuBLAS counts a batch in 32 bits");
    snprintf(m->kernel, sizeof m->kernel,
             p->c.shape.batch == 1 ? "GemmEx" : "GemmStridedBatchedEx");
    gemm g = {.on = on, .compute_type = compute_type(&p->product)};
    if (!cublas_succeeded(api.cublasCreate(&g.handle)))
        return false;
    // By default cuBLAS may add the parts of a split sum in 16 bits, which blksp never does.
    cublasMath_t mode = CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
    bool ok = cublas_succeeded(api.cublasSetStream(g.handle, on->stream)) &&
              cublas_succeeded(api.cublasSetMathMode(g.handle, mode)) &&
              product_measure(p->session, &p->product, (call){enqueue, &g}, m);
    api.cublasDestroy(g.handle);
    return ok;
}

static bool measure(const peer_problem *p, measurement *m) {
    return nvidia_measure(p, m, measure_in_context);
}

const peer_calls cublas_calls = {{"libcublas.so.13", "libcublas.so.12"}, symbols, measure};
