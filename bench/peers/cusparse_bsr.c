// cuSPARSE: a BSR matrix times vectors that are each contiguous, by bsrmv or bsrmm.
#define DISABLE_CUSPARSE_DEPRECATED // The generic API has BSR only in recent releases.
#include "peers/cusparse_outcome.h"
#include "peers/nvidia.h"

#include <stdio.h>

// clang-format off
#define FUNCTIONS(X) \
    X(cusparseCreate) X(cusparseDestroy) X(cusparseSetStream) X(cusparseGetErrorString) \
    X(cusparseCreateMatDescr) X(cusparseDestroyMatDescr) X(cusparseSbsrmv) X(cusparseDbsrmv) \
    X(cusparseSbsrmm) X(cusparseDbsrmm)
// clang-format on
LIBRARY_FUNCTIONS(FUNCTIONS);

typedef struct bsrmm {
    const nvidia_problem *on;
    const blksp_layout_info *info;
    cusparseHandle_t handle;
    cusparseMatDescr_t kind;
    void *offsets, *indices;
} bsrmm;

static bool cusparse_succeeded(cusparseStatus_t status) {
    return cusparse_outcome(status, api.cusparseGetErrorString);
}

static bool upload(session *s, const int32_t *words, int64_t count, void **out) {
    blksp_buffer *buffer;
    size_t bytes = (size_t)count * sizeof *words;
    return session_allocate(s, bytes, &buffer) &&
           succeeded(blksp_buffer_write(s->context, buffer, 0, words, bytes)) &&
           succeeded(blksp_cuda_buffer_pointer(buffer, out));
}

static bool enqueue(const void *user) {
    const bsrmm *x = user;
    const nvidia_problem *on = x->on;
    const blksp_layout_info *info = x->info;
    int rows = (int)info->block_rows, columns = (int)info->block_columns;
    int count = (int)info->block_count, vectors = (int)on->problem->c.shape.rows;
#define START x->handle, CUSPARSE_DIRECTION_ROW, CUSPARSE_OPERATION_NON_TRANSPOSE
#define MATRIX count, on->one, x->kind, on->a, x->offsets, x->indices, info->block_height
#define BSRMV(name) api.name(START, rows, columns, MATRIX, on->b, on->zero, on->c)
#define BSRMM(name)                                                                          \
    api.name(START, CUSPARSE_OPERATION_NON_TRANSPOSE, rows, vectors, columns, MATRIX, on->b, \
             (int)info->shape.columns, on->zero, on->c, (int)info->shape.rows)
    if (on->type == CUDA_R_64F)
        return cusparse_succeeded(vectors == 1 ? BSRMV(cusparseDbsrmv) : BSRMM(cusparseDbsrmm));
    return cusparse_succeeded(vectors == 1 ? BSRMV(cusparseSbsrmv) : BSRMM(cusparseSbsrmm));
}

static bool measure_in_context(const nvidia_problem *on, measurement *m) {
    const peer_problem *p = on->problem;
    snprintf(m->kernel, sizeof m->kernel, p->c.shape.rows == 1 ? "bsrmv" : "bsrmm");
    const blksp_layout_info *info = blksp_layout_get_info(p->a.layout);
    bsrmm x = {.on = on, .info = info};
    if (!cusparse_succeeded(api.cusparseCreate(&x.handle)))
        return false;
    bool ok = cusparse_succeeded(api.cusparseSetStream(x.handle, on->stream)) &&
              cusparse_succeeded(api.cusparseCreateMatDescr(&x.kind)) &&
              upload(p->session, info->row_offsets, info->block_rows + 1, &x.offsets) &&
              upload(p->session, info->column_indices, info->block_count, &x.indices) &&
              product_measure(p->session, &p->product, (call){enqueue, &x}, m);
    if (x.kind)
        api.cusparseDestroyMatDescr(x.kind);
    api.cusparseDestroy(x.handle);
    return ok;
}

static bool measure(const peer_problem *p, measurement *m) {
    return nvidia_measure(p, m, measure_in_context);
}

const peer_calls cusparse_bsr_calls = {{"libcusparse.so.12"}, symbols, measure};
