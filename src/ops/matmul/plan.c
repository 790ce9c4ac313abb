#include "ops/matmul/plan.h"

#include "base/error.h"
#include "base/host.h"
#include "jit/pool_fallback.h"
#include "ops/matmul/gemm.h"
#include "ops/matmul/properties.h"
#include "ops/matmul/schedule.h"
#include "plan/self_test.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bsp_signature bsp_signature_of(const bsp_matrix *matrix) {
    return (bsp_signature){
        .layout_id = matrix->layout ? matrix->layout->id + 1 : 0,
        .dtype = matrix->dtype,
        .aligned = matrix->alignment == 16,
        .extents = {matrix->batch, matrix->rows, matrix->columns},
        .strides = {matrix->batch_stride, matrix->row_stride, matrix->column_stride},
    };
}

typedef struct chooser {
    blksp_context *context;
    const bsp_matmul_call *call;
    const bsp_matmul_problem *problem;
    bsp_matmul_choice *choice;
} chooser;

static blksp_status choose_tile(const bsp_traits *traits, const chooser *self) {
    blksp_matmul_options options = self->call->options;
    blksp_status status = bsp_matmul_choose(traits, self->problem, &options, self->choice);
    if (status != BLKSP_ERROR_UNSUPPORTED || !options.tile || !self->call->is_gradient)
        return status;
    // The tile was meant for another shape. A ban on scratch memory suits any.
    options.tile = self->choice->tile.split == 0 ? "split=0" : NULL;
    return bsp_matmul_choose(traits, self->problem, &options, self->choice);
}

// A plan may be made before its tensors have buffers, and its cost grows with theirs.
static blksp_status check_buffers_can_exist(const bsp_traits *traits, const bsp_matmul_call *call) {
    const bsp_matrix *matrices[] = {&call->a, &call->b, &call->c};
    for (size_t i = 0; i < BSP_COUNT(matrices); i++)
        if (!matrices[i]->memory && matrices[i]->bytes > traits->info.max_buffer_bytes)
            return BSP_UNSUPPORTED("%s spans %zu bytes, but a buffer on %s holds at most %" PRIu64,
                                   matrices[i]->name, matrices[i]->bytes, traits->info.selector,
                                   traits->info.max_buffer_bytes);
    return BLKSP_OK;
}

static blksp_status choose_kernel(const bsp_traits *traits, void *user,
                                  const bsp_kernel_spec **spec) {
    const chooser *self = user;
    do {
        BSP_TRY(choose_tile(traits, self));
        BSP_TRY(bsp_schedule_check_size(self->problem, &self->choice->tile,
                                        traits->info.max_buffer_bytes));
        BSP_TRY(check_buffers_can_exist(traits, self->call));
        BSP_TRY(bsp_vet_tier(self->context, self->choice->tier, self->problem->x.dtype));
    } while (traits->tier_faults[self->choice->tier]);
    if (self->problem->c.bytes)
        *spec = &self->choice->spec;
    return BLKSP_OK;
}

static matmul_arguments make_arguments(const bsp_matmul_problem *problem, const bsp_tile *tile,
                                       const bsp_schedule *schedule) {
    return (matmul_arguments){
        .x = problem->x.access,
        .y = problem->y.access,
        .c = problem->c.access,
        .bias.axis = bsp_bias_axis(problem),
        .rows = (i32)problem->rows,
        .columns = (i32)problem->columns,
        .depth = (i32)problem->depth,
        .stored_rows = (i32)problem->stored_rows,
        .stored_columns = (i32)problem->stored_columns,
        .block_shift = bsp_log2(problem->block),
        .height = tile->height,
        .width = tile->width,
        .segment = bsp_tile_segment(problem, tile),
        .step_depth = tile->depth,
        .tiles_at = schedule->tiles_at,
        .joins_at = schedule->joins_at,
        .shares_at = schedule->shares_at,
    };
}

static blksp_status adopt_schedule(blksp_context *context, const bsp_matmul_problem *problem,
                                   const bsp_tile *tile, const bsp_schedule *schedule,
                                   bsp_plan *plan) {
    plan->arguments = make_arguments(problem, tile, schedule);
    plan->arguments.x.streams = problem->x.bytes > context->traits.info.cache_bytes;
    plan->groups = schedule->groups;
    plan->info.flops = schedule->flops;
    plan->groups_per_launch =
        bsp_groups_per_launch(&context->traits, plan->info.tier, plan->groups, schedule->flops);
    plan->info.table_bytes = schedule->words.count * sizeof *schedule->words.data;
    int64_t area = (int64_t)plan->arguments.height * plan->arguments.width;
    plan->join_groups = schedule->join_count * bsp_ceil_div(area / 4, BSP_JOIN_THREADS);
    plan->info.scratch_bytes = (size_t)(schedule->slot_count * area * bsp_tile_group(tile)) *
                               (problem->c.dtype == BLKSP_F64 ? 8 : 4);
    if (tile->pack > 0)
        BSP_TRY(bsp_pack_prepare(context, problem, &plan->info.scratch_bytes, &plan->pack));
    if (plan->join_groups) {
        bsp_kernel_spec spec = bsp_matmul_join_spec(problem->c.dtype);
        BSP_TRY(bsp_kernel_get(context, &spec, &plan->join_kernel));
    }
    return bsp_table_upload(context, schedule->words.data, schedule->words.count, &plan->schedule);
}

static blksp_status adopt_gemm(const blksp_context *context, const bsp_matmul_problem *problem,
                               bsp_plan *plan) {
    const bsp_device *device = context->device;
    BSP_TRY(bsp_gemm_describe(&context->traits, problem, &plan->gemm));
    plan->gemm_batch = problem->batch;
    bsp_format(plan->kernel_name, sizeof plan->kernel_name, "portable-clblast");
    return device->backend->prepare_gemm(device->native, &context->traits, device->upload_queue,
                                         plan->gemm.doubles);
}

static blksp_status build(blksp_context *context, const bsp_matmul_call *call,
                          const bsp_matmul_problem *given, bsp_plan *out) {
    bsp_matmul_choice choice;
    BSP_TRY(bsp_kernel_choose(context, choose_kernel, &(chooser){context, call, given, &choice},
                              &out->kernel));

    const bsp_matmul_problem oriented = choice.exchanges ? bsp_matmul_exchanged(given) : *given;
    const bsp_matmul_problem *problem = &oriented;
    const bsp_tile *tile = &choice.tile;
    out->swapped = problem->swapped;
    out->threads = choice.threads;
    out->info = (blksp_matmul_plan_info){.tier = choice.tier,
                                         .kernel = out->kernel_name,
                                         .tile = out->tile_text,
                                         .problem_class = out->tuning.problem_class,
                                         .rule = out->tuning.rule};
    (void)snprintf(out->kernel_name, sizeof out->kernel_name, "%s-%dx%dx%d",
                   blksp_tier_name(choice.tier), tile->height * bsp_tile_group(tile), tile->width,
                   tile->depth);
    bsp_tile_format(tile, out->tile_text, sizeof out->tile_text);
    if (choice.tier == BLKSP_TIER_HOPPER)
        bsp_matmul_maps_describe(problem, tile, &out->maps);
    if (tile->clblast > 0)
        BSP_TRY(adopt_gemm(context, problem, out));

    bsp_schedule schedule;
    blksp_status status = bsp_schedule_build(problem, tile, choice.workers, &schedule);
    if (status == BLKSP_OK)
        status = adopt_schedule(context, problem, tile, &schedule, out);
    free(schedule.words.data);
    return status;
}

typedef struct builder {
    blksp_context *context;
    const bsp_matmul_call *call;
    bsp_matmul_problem problem;
    bsp_plan *plan;
} builder;

static blksp_status attempt(void *user, blksp_tier tier, const char *tile, bool is_rule) {
    const builder *self = user;
    bsp_matmul_call call = *self->call;
    call.options.tier = tier;
    call.options.tile = tile;
    call.is_gradient &= !is_rule; // A rule's tile is meant for this very product.
    bsp_plan_release(self->plan);
    memset(self->plan, 0, sizeof *self->plan);
    return build(self->context, &call, &self->problem, self->plan);
}

blksp_status bsp_plan_build(blksp_context *context, const bsp_matmul_call *call, bsp_plan *out) {
    builder self = {.context = context, .call = call, .plan = out};
    memset(out, 0, sizeof *out);
    BSP_TRY(bsp_matmul_describe(call, &self.problem));
    const bsp_tuned_request request = {bsp_matmul_class(&self.problem),
                                       call->options.tier,
                                       call->options.tile,
                                       attempt,
                                       &self,
                                       self.problem.x.dtype};
    return bsp_plan_tuned(context, &request, &out->tuning);
}

void bsp_plan_release(bsp_plan *plan) {
    bsp_table_release(&plan->schedule);
}

static i64 origin_of(const bsp_matrix *matrix) {
    return (i64)(matrix->offset / blksp_dtype_size(matrix->dtype));
}

blksp_status bsp_plan_launch(blksp_context *context, bsp_plan *plan, const bsp_matmul_call *call,
                             double alpha, double beta, bsp_memory scratch) {
    if (plan->groups == 0)
        return BLKSP_OK;
    const bsp_matrix *const operands[] = {plan->swapped ? &call->b : &call->a,
                                          plan->swapped ? &call->a : &call->b, &call->c};
    matmul_arguments shape = plan->arguments;
    shape.x.origin = origin_of(operands[0]);
    shape.y.origin = origin_of(operands[1]);
    shape.c.origin = origin_of(operands[2]);
    if (shape.bias.axis != BIAS_NONE) {
        shape.bias.origin = origin_of(&call->bias);
        shape.bias.stride = call->bias.column_stride;
        shape.bias.aligned = shape.bias.stride == 1 && call->bias.alignment == 16;
    }
    float single_alpha = (float)alpha, single_beta = (float)beta;
    bool doubles = call->c.dtype == BLKSP_F64;
    shape.step_limit = (doubles ? alpha : single_alpha) == 0 ? 0 : INT32_MAX;
    if (plan->gemm_batch) {
        const bsp_memory memory[] = {operands[0]->memory, operands[1]->memory, operands[2]->memory};
        bsp_gemm gemm = plan->gemm;
        gemm.alpha = alpha;
        gemm.beta = beta;
        bool has_run;
        BSP_TRY(bsp_gemm_launch(context, gemm, plan->gemm_batch, &shape, memory, &has_run));
        if (has_run && shape.bias.axis == BIAS_NONE)
            return BLKSP_OK;
        if (has_run) { // CLBlast has no epilogue, so the plan's kernel adds the bias to its result.
            shape.step_limit = 0;
            alpha = single_alpha = 0;
            beta = single_beta = 1;
        }
    }

    bsp_memory y = plan->pack.kernel ? scratch : operands[1]->memory;
    if (plan->pack.kernel)
        BSP_TRY(bsp_pack_launch(context, &plan->pack, operands[1]->memory, scratch, &shape));

    // The join kernel takes the first seven.
    bsp_argument arguments[] = {
        BSP_ARGUMENT(shape),
        BSP_ARGUMENT(plan->schedule.memory),
        doubles ? BSP_ARGUMENT(alpha) : BSP_ARGUMENT(single_alpha),
        doubles ? BSP_ARGUMENT(beta) : BSP_ARGUMENT(single_beta),
        BSP_ARGUMENT(scratch),
        BSP_ARGUMENT(operands[2]->memory),
        BSP_ARGUMENT(call->bias.memory),
        BSP_ARGUMENT(operands[0]->memory),
        BSP_ARGUMENT(y),
    };
    bsp_launch launch = {plan->groups, plan->threads, arguments, (int)BSP_COUNT(arguments)};
    bsp_launch join = {plan->join_groups, BSP_JOIN_THREADS, arguments, 7};
    bsp_operand_maps maps;
    if (plan->info.tier == BLKSP_TIER_HOPPER) {
        BSP_TRY(bsp_matmul_maps_aim(context, &plan->maps, operands, &maps));
        arguments[7] = BSP_ARGUMENT(maps);
        launch.argument_count = 8;
    }
    BSP_TRY(bsp_kernel_launch_in_parts(context, plan->kernel, &launch, plan->groups_per_launch));
    return plan->join_groups ? bsp_kernel_launch(context, plan->join_kernel, &join) : BLKSP_OK;
}
