#include "ops/matmul/families/pack.h"

#include "base/error.h"
#include "base/host.h"

enum {
    THREADS = 256,
    SECTOR_BYTES = 32, // Copies to local memory are slower where two rows share one.
    MOST_BYTES = 1 << 28,
    SMALL_BYTES = 1 << 26,
    LEAST_RATIO = 2, // Of X's bytes to the copy's.
};

// The elements from one k to the next.
static int64_t pitch_of(const bsp_operand *y) {
    int64_t sector = SECTOR_BYTES / (int64_t)blksp_dtype_size(y->dtype);
    return bsp_ceil_div(y->lines, sector) * sector;
}

static double copy_bytes(const bsp_operand *y) {
    return (double)y->batch * (double)y->depth * (double)pitch_of(y) *
           (double)blksp_dtype_size(y->dtype);
}

bool bsp_may_pack(const bsp_matmul_problem *problem) {
    double bytes = copy_bytes(&problem->y);
    return bytes > 0 && bytes <= MOST_BYTES;
}

bool bsp_pack_is_small(const bsp_matmul_problem *problem) {
    double bytes = copy_bytes(&problem->y);
    return bytes > 0 && bytes <= SMALL_BYTES && LEAST_RATIO * bytes <= (double)problem->x.bytes;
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
    bsp_kernel_spec spec = {
        .file = "kernels/matmul/pack.cl", .entry = "matmul_pack", .serial_on_cpu = true};
    bsp_define(&spec, "C_DTYPE", bsp_is_half(dtype) ? BLKSP_BF16 : dtype);
    bsp_define(&spec, "THREADS", THREADS);
    return spec;
}

static blksp_status enqueue_pack(bsp_run *run, const bsp_command *command) {
    const bsp_matmul_state *state = run->plan->state;
    const matmul_arguments shape = bsp_matmul_shape(run);
    const bsp_argument arguments[] = {BSP_ARGUMENT(shape), BSP_ARGUMENT(state->packed_y),
                                      BSP_ARGUMENT(run->scratch),
                                      BSP_ARGUMENT(run->memory[BSP_OPERAND_Y])};
    if (shape.step_limit == 0)
        return BLKSP_OK;
    return bsp_command_launch(run, command, arguments, BSP_COUNT(arguments));
}

blksp_status bsp_plan_pack(bsp_planner *planner, const bsp_matmul_problem *problem) {
    bsp_matmul_state *state = planner->plan->state;
    const bsp_operand y = bsp_packed(problem).y;
    int64_t at;
    BSP_TRY(bsp_reserve_scratch(planner, 1, 1, (int64_t)y.bytes, &at));
    state->is_packed = true;
    state->packed_y = y.access;
    state->packed_y.origin = at / (int64_t)blksp_dtype_size(y.dtype);
    const bsp_kernel_spec spec = bsp_matmul_pack_spec(y.dtype);
    int64_t groups =
        y.batch * bsp_ceil_div(y.lines, PACK_LINES) * bsp_ceil_div(y.depth, PACK_DEPTH);
    return bsp_plan_add(planner, &spec,
                        (bsp_command){enqueue_pack, .threads = THREADS, .groups = groups});
}
