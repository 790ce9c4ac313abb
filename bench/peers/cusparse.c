// cuSPARSE: Blocked-ELL times dense. The format needs rows of equal length.
#include "peers/cusparse_outcome.h"
#include "peers/nvidia.h"

#include <stdio.h>

// clang-format off
#define FUNCTIONS(X) \
    X(cusparseCreate) X(cusparseDestroy) X(cusparseSetStream) X(cusparseGetErrorString) \
    X(cusparseCreateBlockedEll) X(cusparseCreateDnMat) X(cusparseDestroySpMat) \
    X(cusparseDestroyDnMat) X(cusparseSpMM_bufferSize) X(cusparseSpMM)
// clang-format on
LIBRARY_FUNCTIONS(FUNCTIONS);

typedef struct spmm {
    const nvidia_problem *on;
    cusparseHandle_t handle;
    cusparseSpMatDescr_t a;
    cusparseDnMatDescr_t b, c;
    cudaDataType compute_type;
    blksp_buffer *indices, *scratch;
    void *scratch_pointer;
} spmm;

static bool cusparse_succeeded(cusparseStatus_t status) {
    return cusparse_outcome(status, api.cusparseGetErrorString);
}

// Blocked-ELL stores the blocks of a row side by side, as one row-major matrix. Only the device's
// copy is rearranged: the reference reads the host's.
static bool rearrange_values(const session *s, const operand *a, int64_t row_blocks) {
    size_t size = blksp_dtype_size(a->tensor.dtype);
    char *values = allocate((size_t)a->count, size);
    if (!values)
        return false;
    int64_t block = a->shape.block;
    char *next = values;
    for (int64_t row = 0; row < a->shape.rows; row++) {
        for (int64_t slot = 0; slot < row_blocks; slot++, next += (size_t)block * size) {
            int64_t number = row / block * row_blocks + slot;
            operand_copy_values(a, (number * block + row % block) * block, block, next);
        }
    }
    return succeeded(blksp_buffer_write(s->context, a->tensor.buffer, 0, values, operand_bytes(a)));
}

static bool describe_sparse(spmm *x) {
    session *s = x->on->problem->session;
    const operand *a = &x->on->problem->a;
    const blksp_layout_info *info = blksp_layout_get_info(a->layout);
    int64_t row_blocks = info->block_count / info->block_rows;
    size_t bytes = (size_t)info->block_count * sizeof(int32_t);
    void *indices;
    return rearrange_values(s, a, row_blocks) && session_allocate(s, bytes, &x->indices) &&
           succeeded(blksp_buffer_write(s->context, x->indices, 0, info->column_indices, bytes)) &&
           succeeded(blksp_cuda_buffer_pointer(x->indices, &indices)) &&
           cusparse_succeeded(api.cusparseCreateBlockedEll(
               &x->a, a->shape.rows, a->shape.columns, a->shape.block, row_blocks * a->shape.block,
               indices, x->on->a, CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO, x->on->type));
}

static bool describe_dense(blksp_layout_shape shape, void *values, cudaDataType type,
                           cusparseDnMatDescr_t *out) {
    return cusparse_succeeded(api.cusparseCreateDnMat(out, shape.rows, shape.columns, shape.columns,
                                                      values, type, CUSPARSE_ORDER_ROW));
}

#define SPMM_ARGUMENTS(x)                                                                          \
    (x)->handle, CUSPARSE_OPERATION_NON_TRANSPOSE, CUSPARSE_OPERATION_NON_TRANSPOSE, (x)->on->one, \
        (x)->a, (x)->b, (x)->on->zero, (x)->c, (x)->compute_type, CUSPARSE_SPMM_BLOCKED_ELL_ALG1

static bool allocate_scratch(spmm *x) {
    size_t bytes = 0;
    return cusparse_succeeded(api.cusparseSpMM_bufferSize(SPMM_ARGUMENTS(x), &bytes)) &&
           session_allocate(x->on->problem->session, bytes ? bytes : 1, &x->scratch) &&
           succeeded(blksp_cuda_buffer_pointer(x->scratch, &x->scratch_pointer));
}

static bool enqueue(const void *user) {
    const spmm *x = user;
    return cusparse_succeeded(api.cusparseSpMM(SPMM_ARGUMENTS(x), x->scratch_pointer));
}

static void release(spmm *x) {
    if (x->a)
        api.cusparseDestroySpMat(x->a);
    if (x->b)
        api.cusparseDestroyDnMat(x->b);
    if (x->c)
        api.cusparseDestroyDnMat(x->c);
    api.cusparseDestroy(x->handle);
}

static bool measure_in_context(const nvidia_problem *on, measurement *m) {
    const peer_problem *p = on->problem;
    snprintf(m->kernel, sizeof m->kernel, "SpMM-blocked-ell");
    spmm x = {.on = on, .compute_type = on->type == CUDA_R_64F ? on->type : CUDA_R_32F};
    if (!cusparse_succeeded(api.cusparseCreate(&x.handle)))
        return false;
    // This routine is made for matrix units, and has no switch that rules out TF32.
    product checked = p->product;
    checked.allow_tf32 = true;
    bool ok = cusparse_succeeded(api.cusparseSetStream(x.handle, on->stream)) &&
              describe_sparse(&x) && describe_dense(p->b.shape, on->b, on->type, &x.b) &&
              describe_dense(p->c.shape, on->c, on->type, &x.c) && allocate_scratch(&x) &&
              product_measure(p->session, &checked, (call){enqueue, &x}, m);
    release(&x);
    return ok;
}

static bool measure(const peer_problem *p, measurement *m) {
    return nvidia_measure(p, m, measure_in_context);
}

const peer_calls cusparse_calls = {{"libcusparse.so.12"}, symbols, measure};
