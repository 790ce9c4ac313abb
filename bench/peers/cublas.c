// cuBLAS: the dense product of the same logical shape.
#include "base/outcome.h"
#include "peers/library.h"
#include "peers/nvidia.h"

#include <limits.h>
#include <stdio.h>

LIBRARY_FUNCTIONS(CUBLAS_FUNCTIONS);

typedef struct gemm {
    const nvidia_problem *on;
    struct cublasContext *handle;
    unsigned compute_type;
} gemm;

static bool load(void) {
    static const char *const files[] = {"libcublas.so.13", "libcublas.so.12", NULL};
    return library_load(files, symbols);
}

static const char *name_for(const workload *w) {
    return is_grouped(w) ? "cublas-batched" : "cublas-dense";
}

static bool cublas_succeeded(unsigned status) {
    bool beyond_device = status == PEER_CUBLAS_STATUS_NOT_SUPPORTED ||
                         status == PEER_CUBLAS_STATUS_ARCH_MISMATCH ||
                         status == PEER_CUBLAS_STATUS_ALLOC_FAILED;
    return status == 0 || STOP(beyond_device ? OUTCOME_SKIPPED : OUTCOME_FAILED, "cuBLAS: %s",
                               cublasGetStatusString(status));
}

// cuBLAS is column-major, so it sees each matrix transposed and computes Cᵀ = Bᵀ·Aᵀ.
static bool enqueue(const void *user) {
    const gemm *g = user;
    const nvidia_problem *on = g->on;
    blksp_layout_shape c = on->problem->c.shape;
    int m = (int)c.rows, n = (int)c.columns, k = (int)on->problem->a.shape.columns;
    if (c.batch == 1)
        return cublas_succeeded(cublasGemmEx(g->handle, PEER_CUBLAS_OP_N, PEER_CUBLAS_OP_N, n, m, k,
                                             on->one, on->b, on->type, n, on->a, on->type, k,
                                             on->zero, on->c, on->type, n, g->compute_type,
                                             PEER_CUBLAS_GEMM_DEFAULT));
    return cublas_succeeded(cublasGemmStridedBatchedEx(
        g->handle, PEER_CUBLAS_OP_N, PEER_CUBLAS_OP_N, n, m, k, on->one, on->b, on->type, n,
        (long long)k * n, on->a, on->type, k, (long long)m * k, on->zero, on->c, on->type, n,
        (long long)m * n, (int)c.batch, g->compute_type, PEER_CUBLAS_GEMM_DEFAULT));
}

static unsigned compute_type(const product *p) {
    blksp_dtype dtype = p->c->tensor.dtype;
    if (dtype == BLKSP_F64)
        return PEER_CUBLAS_COMPUTE_64F;
    return dtype == BLKSP_F32 && p->allow_tf32 ? PEER_CUBLAS_COMPUTE_32F_FAST_TF32
                                               : PEER_CUBLAS_COMPUTE_32F;
}

static bool measure_in_context(const nvidia_problem *on, measurement *m) {
    const peer_problem *p = on->problem;
    if (p->c.shape.batch > INT_MAX)
        return SKIP("cuBLAS counts a batch in 32 bits");
    snprintf(m->kernel, sizeof m->kernel,
             p->c.shape.batch == 1 ? "GemmEx" : "GemmStridedBatchedEx");
    gemm g = {.on = on, .compute_type = compute_type(&p->product)};
    if (!cublas_succeeded(cublasCreate_v2(&g.handle)))
        return false;
    // By default cuBLAS may add the parts of a split sum in 16 bits, which blksp never does.
    unsigned mode = PEER_CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
    bool ok = cublas_succeeded(cublasSetStream_v2(g.handle, on->stream)) &&
              cublas_succeeded(cublasSetMathMode(g.handle, mode)) &&
              product_measure(p->session, &p->product, (call){enqueue, &g}, m);
    cublasDestroy_v2(g.handle);
    return ok;
}

static bool measure(const peer_problem *p, measurement *m) {
    return nvidia_measure(p, m, measure_in_context);
}

const peer cublas_peer = {.library = "cuBLAS",
                          .backend = BLKSP_BACKEND_CUDA,
                          .load = load,
                          .name_for = name_for,
                          .measure = measure};
