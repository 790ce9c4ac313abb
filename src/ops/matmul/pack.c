#include "ops/matmul/pack.h"

#include "base/error.h"
#include "base/host.h"

enum {
    THREADS = 256,
    SECTOR_BYTES = 32, // Copies to local memory are slower where two rows share one.
    MOST_BYTES = 1 << 26,
    LEAST_RATIO = 2, // Of X's bytes to the copy's.
};

// The elements from one k to the next.
static int64_t pitch_of(const bsp_operand *y) {
    int64_t sector = SECTOR_BYTES / (int64_t)blksp_dtype_size(y->dtype);
    return bsp_ceil_div(y->lines, sector) * sector;
}

bool bsp_pack_is_small(const bsp_matmul_problem *problem) {
    const bsp_operand *y = &problem->y;
    double bytes = (double)y->batch * (double)y->depth * (double)pitch_of(y) *
                   (double)blksp_dtype_size(y->dtype);
    return bytes > 0 && bytes <= MOST_BYTES && LEAST_RATIO * bytes <= (double)problem->x.bytes;
}

bsp_matmul_problem bsp_packed(const bsp_matmul_problem *problem) {
    bsp_matmul_problem packed = *problem;
    bsp_operand *y = &packed.y;
    int64_t pitch = pitch_of(y), span = y->batch * y->depth * pitch;
    y->layout = NULL;
    y->has_gaps = pitch > y->lines;
    y->bytes = (size_t)span * blksp_dtype_size(y->dtype);
    y->access = (matmul_operand){.batch = y->batch > 1 ? y->depth * pitch : 0,
                                 .line_outer = problem->block,
                                 .line_inner = 1,
                                 .depth_outer = pitch * problem->block,
                                 .depth_inner = pitch,
                                 .span = span,
                                 .aligned = true,
                                 .compact = true};
    return packed;
}

bsp_kernel_spec bsp_matmul_pack_spec(blksp_dtype dtype) {
    bsp_kernel_spec spec = {.file = "kernels/matmul/pack.cl", .entry = "matmul_pack"};
    bsp_define(&spec, "C_DTYPE", bsp_is_half(dtype) ? BLKSP_BF16 : dtype);
    bsp_define(&spec, "THREADS", THREADS);
    return spec;
}

blksp_status bsp_pack_prepare(blksp_context *context, const bsp_matmul_problem *problem,
                              size_t *scratch_bytes, bsp_pack *out) {
    bsp_operand y = bsp_packed(problem).y;
    *out = (bsp_pack){.copy = y.access, .batches = (int32_t)y.batch};
    out->copy.origin = (i64)(*scratch_bytes / blksp_dtype_size(y.dtype));
    *scratch_bytes += y.bytes;
    bsp_kernel_spec spec = bsp_matmul_pack_spec(y.dtype);
    return bsp_kernel_get(context, &spec, &out->kernel);
}

blksp_status bsp_pack_launch(blksp_context *context, const bsp_pack *pack, bsp_memory y,
                             bsp_memory scratch, matmul_arguments *shape) {
    const bsp_argument arguments[] = {BSP_ARGUMENT(*shape), BSP_ARGUMENT(pack->copy),
                                      BSP_ARGUMENT(pack->batches), BSP_ARGUMENT(scratch),
                                      BSP_ARGUMENT(y)};
    int64_t elements =
        shape->step_limit ? (int64_t)pack->batches * shape->depth * shape->columns : 0;
    const bsp_launch launch = {bsp_ceil_div(elements, THREADS), THREADS, arguments,
                               (int)BSP_COUNT(arguments)};
    BSP_TRY(bsp_kernel_launch(context, pack->kernel, &launch));
    shape->y = pack->copy;
    return BLKSP_OK;
}
