#include "ops/matmul/families/clblast.h"

#include "base/error.h"
#include "base/host.h"

// The lines of X and C are rows, and those of Y are columns.
static blksp_status describe_matrix(const bsp_operand *operand, bool lines_are_rows,
                                    bsp_gemm_matrix *out) {
    const matmul_operand *access = &operand->access;
    int64_t line_stride = operand->lines > 1 ? access->line_inner : operand->depth;
    int64_t depth_stride = operand->depth > 1 ? access->depth_inner : operand->lines;
    bool along_depth = (depth_stride == 1 || operand->depth == 1) && line_stride >= operand->depth;
    bool along_lines = (line_stride == 1 || operand->lines == 1) && depth_stride >= operand->lines;
    if (operand->layout || !(along_depth || along_lines))
        return BSP_UNSUPPORTED("CLBlast needs %s dense, and row-major or column-major",
                               operand->name);
    if (operand->bytes / blksp_dtype_size(operand->dtype) > INT32_MAX)
        return BSP_UNSUPPORTED("%s spans more elements than CLBlast's 32 bits hold", operand->name);
    *out = (bsp_gemm_matrix){.leading = (size_t)(along_depth ? line_stride : depth_stride),
                             .column_major = along_depth != lines_are_rows};
    return BLKSP_OK;
}

blksp_status bsp_gemm_describe(const bsp_traits *traits, const bsp_matmul_problem *problem,
                               bsp_gemm *out) {
    blksp_dtype dtype = problem->c.dtype;
    if (traits->info.backend != BLKSP_BACKEND_OPENCL)
        return BSP_UNSUPPORTED("CLBlast needs an OpenCL device");
    // It has no bf16, and would keep f16 sums in f16.
    if (bsp_is_half(dtype) || problem->x.dtype != dtype || problem->y.dtype != dtype)
        return BSP_UNSUPPORTED("CLBlast serves f32 and f64 alone");
    if (bsp_min(bsp_min(problem->rows, problem->columns),
                bsp_min(problem->depth, problem->batch)) == 0)
        return BSP_UNSUPPORTED("CLBlast takes no empty product");
    if (problem->grouping)
        return BSP_UNSUPPORTED("CLBlast takes no groups");
    if (problem->batch != problem->c.batch)
        return BSP_UNSUPPORTED("CLBlast does not sum over batches");
    *out = (bsp_gemm){.doubles = dtype == BLKSP_F64,
                      .m = (size_t)problem->rows,
                      .n = (size_t)problem->columns,
                      .k = (size_t)problem->depth};
    BSP_TRY(describe_matrix(&problem->x, true, &out->a));
    BSP_TRY(describe_matrix(&problem->y, false, &out->b));
    return describe_matrix(&problem->c, true, &out->c);
}

static bool ends_within_32_bits(const matmul_operand *access, int64_t batch, size_t lines,
                                size_t depth) {
    return access->origin + (batch - 1) * access->batch +
               ((int64_t)lines - 1) * access->line_inner +
               ((int64_t)depth - 1) * access->depth_inner <
           INT32_MAX;
}

// One call for each matrix: GemmStridedBatched can ignore offsets and strides.
blksp_status bsp_gemm_launch(const blksp_context *context, bsp_gemm gemm, int64_t batch,
                             const matmul_arguments *shape, const bsp_memory memory[3],
                             bool *has_run) {
    // It would read the inputs even if alpha is 0, and pass their NaNs on.
    *has_run = shape->step_limit != 0 && ends_within_32_bits(&shape->x, batch, gemm.m, gemm.k) &&
               ends_within_32_bits(&shape->y, batch, gemm.n, gemm.k) &&
               ends_within_32_bits(&shape->c, batch, gemm.m, gemm.n);
    const matmul_operand *operands[] = {&shape->x, &shape->y, &shape->c};
    bsp_gemm_matrix *matrices[] = {&gemm.a, &gemm.b, &gemm.c};
    const bsp_device *device = context->device;
    for (int64_t at = 0; *has_run && at < batch; at++) {
        for (size_t i = 0; i < BSP_COUNT(matrices); i++) {
            matrices[i]->memory = memory[i];
            matrices[i]->offset = (size_t)(operands[i]->origin + at * operands[i]->batch);
        }
        BSP_TRY(device->backend->gemm(device->native, context->queue, &gemm));
    }
    return BLKSP_OK;
}

static blksp_status enqueue_gemm(bsp_run *run, const bsp_command *command) {
    bsp_matmul_call *call = run->call;
    bsp_gemm gemm = *(const bsp_gemm *)command->data;
    gemm.alpha = call->alpha;
    gemm.beta = call->beta;
    const matmul_arguments shape = bsp_matmul_shape(run);
    const bsp_memory memory[] = {run->memory[BSP_OPERAND_X], run->memory[BSP_OPERAND_Y],
                                 run->memory[BSP_OPERAND_C]};
    bool has_run;
    BSP_TRY(bsp_gemm_launch(run->context, gemm, call->c.batch, &shape, memory, &has_run));
    run->is_finished =
        has_run && shape.bias.axis == BIAS_NONE && !shape.activation && !shape.keeps_copy;
    // CLBlast has no epilogue, so the plan's kernel applies one to its result.
    if (has_run) {
        call->alpha = 0;
        call->beta = 1;
    }
    return BLKSP_OK;
}

blksp_status bsp_gemm_emit(bsp_planner *planner, const bsp_query *query, const bsp_choice *choice,
                           const bsp_command *product) {
    (void)choice;
    const bsp_device *device = planner->context->device;
    bsp_gemm gemm;
    BSP_TRY(bsp_gemm_describe(query->traits, query->problem, &gemm));
    BSP_TRY(device->backend->prepare_gemm(device->native, query->traits, device->upload_queue,
                                          gemm.doubles));
    bsp_format(planner->plan->kernel_name, sizeof planner->plan->kernel_name, "portable-clblast");
    BSP_TRY(bsp_plan_add_with_data(planner, (bsp_command){.enqueue = enqueue_gemm}, &gemm,
                                   sizeof gemm));
    return bsp_plan_add(planner, NULL, *product);
}
