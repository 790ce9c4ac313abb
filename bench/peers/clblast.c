// CLBlast: the dense product of the same logical shape.
#define CL_TARGET_OPENCL_VERSION 120

#include "base/numbers.h"
#include "base/outcome.h"
#include "blksp/opencl.h"
#include "peers/peer.h"

#include <clblast_c.h>
#include <stdio.h>

#define FUNCTIONS(X) X(CLBlastSgemm) X(CLBlastDgemm)
LIBRARY_FUNCTIONS(FUNCTIONS);

typedef struct gemm {
    const peer_problem *problem;
    cl_command_queue queue;
    cl_mem a, b, c;
} gemm;

// A loop over the batch, because GemmStridedBatched can ignore offsets and strides.
static bool enqueue(const void *user) {
    const gemm *g = user;
    const operand *c = &g->problem->c;
    cl_command_queue queue = g->queue;
    size_t m = (size_t)c->shape.rows, n = (size_t)c->shape.columns;
    size_t k = (size_t)g->problem->a.shape.columns;
    for (size_t i = 0; i < (size_t)c->shape.batch; i++) {
#define GEMM_ARGUMENTS                                                                            \
    CLBlastLayoutRowMajor, CLBlastTransposeNo, CLBlastTransposeNo, m, n, k, 1, g->a, (m * k) * i, \
        k, g->b, (k * n) * i, n, 0, g->c, (m * n) * i, n, &queue, NULL
        int status = c->tensor.dtype == BLKSP_F64 ? api.CLBlastDgemm(GEMM_ARGUMENTS)
                                                  : api.CLBlastSgemm(GEMM_ARGUMENTS);
        if (status == CLBlastTempBufferAllocFailure)
            return SKIP("CLBlast found no memory for its temporary buffers");
        if (status != CLBlastSuccess)
            return FAIL("CLBlast failed with status %d", status);
    }
    return true;
}

static bool measure(const peer_problem *p, measurement *m) {
    bool is_double = p->c.tensor.dtype == BLKSP_F64;
    if (is_double && !p->session->device->has_f64)
        return SKIP("the device has no f64");
    if (larger(p->a.count, larger(p->b.count, p->c.count)) > INT32_MAX)
        return SKIP("CLBlast's offsets have 32 bits");
    snprintf(m->kernel, sizeof m->kernel, is_double ? "Dgemm" : "Sgemm");
    gemm g = {.problem = p};
    return succeeded(blksp_opencl_get_queue(p->session->context, &g.queue)) &&
           succeeded(blksp_opencl_buffer_memory(p->a.tensor.buffer, &g.a)) &&
           succeeded(blksp_opencl_buffer_memory(p->b.tensor.buffer, &g.b)) &&
           succeeded(blksp_opencl_buffer_memory(p->c.tensor.buffer, &g.c)) &&
           product_measure(p->session, &p->product, (call){enqueue, &g}, m);
}

const peer_calls clblast_calls = {{"libclblast.so.1", "libclblast.so"}, symbols, measure};
