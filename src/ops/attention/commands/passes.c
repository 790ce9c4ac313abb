// The launches of the families' kernels, and of the reduction that follows a split forward.
#include "base/error.h"
#include "base/host.h"
#include "ops/attention/commands/commands.h"
#include "ops/attention/schedule.h"

// This needs the integer types of the above.
#include "kernels/attention/operands.h"

#include <math.h>
#include <stdlib.h>

static const bsp_role outputs[] = {BSP_O, BSP_GRAD_Q, BSP_GRAD_K};
static const bsp_role second_outputs[] = {BSP_LSE, BSP_LSE, BSP_GRAD_V}; // PASS_GRAD_Q has none.

attention_arguments bsp_placed_shape(const bsp_run *run, const bsp_attention_pass *planned,
                                     int pass) {
    attention_arguments shape = planned->shape;
    bsp_place_inputs(run, &shape);
    shape.out.origin = run->origin[outputs[pass]];
    shape.second_out.origin = run->origin[second_outputs[pass]];
    return shape;
}

static score_arguments placed_features(const bsp_run *run) {
    score_arguments features = bsp_state_of(run->plan)->features;
    features.mask.origin = run->origin[BSP_MASK];
    features.bias.origin = run->origin[BSP_BIAS];
    features.grad_bias.origin = run->origin[BSP_GRAD_BIAS];
    features.query_relations_origin = run->origin[BSP_QUERY_RELATIONS];
    features.key_relations_origin = run->origin[BSP_KEY_RELATIONS];
    features.query_validity_origin = run->origin[BSP_QUERY_VALIDITY];
    features.key_validity_origin = run->origin[BSP_KEY_VALIDITY];
    features.seed = (i64)bsp_call_of(run)->seed;
    features.offset = (i64)bsp_call_of(run)->offset;
    return features;
}

#define VALUE_FIELD(type, name) type name;
#define MEMORY_FIELD(type, name) bsp_memory name;
#define ARGUMENT(type, name) BSP_ARGUMENT(operands.name),

typedef struct attention_operands {
    ATTENTION_OPERANDS(VALUE_FIELD, VALUE_FIELD, MEMORY_FIELD, MEMORY_FIELD)
} attention_operands;

_Static_assert(sizeof(attention_operands) <= 1024, "OpenCL promises no more bytes of parameters");

blksp_status bsp_launch_pass(const bsp_run *run, const bsp_command *command,
                             const bsp_attention_pass *planned, const bsp_argument *extra) {
    int pass = command->subject;
    const bsp_memory *memory = run->memory;
    const attention_operands operands = {
        .shape = bsp_placed_shape(run, planned, pass),
        .schedule = planned->schedule,
        .query_bounds = memory[bsp_attention_bounds_role(run->call, false)],
        .key_bounds = memory[bsp_attention_bounds_role(run->call, true)],
        .page_table = memory[BSP_PAGE_TABLE],
        .sinks = memory[BSP_SINKS],
        .scratch = run->scratch,
        .out = memory[outputs[pass]],
        .second_out = pass == PASS_GRAD_Q ? NULL : memory[second_outputs[pass]],
        .q = memory[BSP_Q],
        .k = memory[BSP_K],
        .v = memory[BSP_V],
        .grad_o = memory[BSP_GRAD_O],
        .features = placed_features(run),
        .mask = memory[BSP_MASK],
        .mask_blocks = run->blocks[BSP_MASK],
        .bias = memory[BSP_BIAS],
        .bias_blocks = run->blocks[BSP_BIAS],
        .grad_bias = memory[BSP_GRAD_BIAS],
        .grad_bias_blocks = run->blocks[BSP_GRAD_BIAS],
        .terms = bsp_state_of(run->plan)->terms,
        .query_relations = memory[BSP_QUERY_RELATIONS],
        .key_relations = memory[BSP_KEY_RELATIONS],
        .query_validity = memory[BSP_QUERY_VALIDITY],
        .key_validity = memory[BSP_KEY_VALIDITY],
    };
    const bsp_argument last = extra ? *extra : (bsp_argument){0};
    const bsp_argument arguments[] = {ATTENTION_OPERANDS(ARGUMENT, ARGUMENT, ARGUMENT, ARGUMENT)
                                          last};
    return bsp_command_launch(run, command, arguments, BSP_COUNT(arguments) - !extra);
}

static blksp_status enqueue_pass(bsp_run *run, const bsp_command *command) {
    return bsp_launch_pass(run, command, &bsp_state_of(run->plan)->passes[command->subject], NULL);
}

blksp_status bsp_enqueue_grad_q(bsp_run *run, const bsp_command *command) {
    attention_arguments shape =
        bsp_placed_shape(run, &bsp_state_of(run->plan)->passes[PASS_GRAD_KV], PASS_GRAD_KV);
    shape.out = bsp_placed_view(run, BSP_GRAD_Q);
    const bsp_argument arguments[] = {
        BSP_ARGUMENT(shape), BSP_ARGUMENT(run->memory[bsp_attention_bounds_role(run->call, false)]),
        BSP_ARGUMENT(run->scratch), BSP_ARGUMENT(run->memory[BSP_GRAD_Q])};
    return bsp_command_launch(run, command, arguments, BSP_COUNT(arguments));
}

static blksp_status enqueue_reduction(bsp_run *run, const bsp_command *command) {
    attention_arguments shape =
        bsp_placed_shape(run, &bsp_state_of(run->plan)->passes[PASS_FORWARD], PASS_FORWARD);
    const bsp_argument arguments[] = {BSP_ARGUMENT(shape), BSP_ARGUMENT(run->memory[BSP_SINKS]),
                                      BSP_ARGUMENT(run->memory[BSP_LSE]),
                                      BSP_ARGUMENT(run->scratch), BSP_ARGUMENT(run->memory[BSP_O])};
    int64_t elements = (int64_t)shape.slices * shape.queries * bsp_max(shape.value_features, 1);
    return bsp_launch_helper(run, command, bsp_ceil_div(elements, HELPER_THREADS), arguments,
                             BSP_COUNT(arguments));
}

static blksp_status plan_reduction(bsp_planner *planner, attention_arguments *shape) {
    // It is compiled even without splits, so that a later, longer sequence waits for no compiler.
    bsp_command command = {.enqueue = enqueue_reduction};
    BSP_TRY(bsp_kernel_get(planner->context, &BSP_HELPER_SPEC(reduce), &command.kernel));
    if (shape->splits == 1)
        return BLKSP_OK;
    int64_t rows = (int64_t)shape->slices * shape->queries;
    BSP_TRY(bsp_reserve_scratch(planner, shape->splits, rows,
                                shape->value_features * (int64_t)sizeof(float),
                                &shape->partial_o_at));
    BSP_TRY(bsp_reserve_scratch(planner, shape->splits, rows, 2 * sizeof(float),
                                &shape->partial_sums_at));
    return bsp_plan_add(planner, NULL, command);
}

static blksp_status choose_tile(const bsp_planner *planner, const bsp_traits *traits, int pass,
                                bsp_choice *out) {
    return bsp_choose_tile(traits, &planner->request, planner->plan->family, pass, out);
}

static blksp_status upload_schedule(bsp_planner *planner, int pass, bsp_choice *choice) {
    bsp_attention_pass *planned = &bsp_state_of(planner->plan)->passes[pass];
    bsp_attention_schedule schedule;
    blksp_status status =
        bsp_attention_schedule_build(&planner->context->traits, bsp_problem_of(planner), pass,
                                     choice, &planned->shape, &schedule);
    if (status == BLKSP_OK)
        status = bsp_plan_upload(planner, schedule.words, schedule.count, &planned->schedule);
    free(schedule.words);
    return status;
}

static void name_kernel(bsp_plan *plan, int pass, bsp_choice *choice) {
    const bsp_attention_tile *tile = bsp_attention_tile_of(choice);
    bsp_tile_format(choice->family->parameters, tile,
                    pass == PASS_FORWARD ? "" : plan->operation->pass_prefixes[pass],
                    plan->tile_text, sizeof plan->tile_text);
    if (!plan->kernel_name[0])
        bsp_format(plan->kernel_name, sizeof plan->kernel_name, "%s-%dx%d",
                   blksp_tier_name(choice->family->tier), tile->height, tile->width);
}

// Each pass has one product more than the one before.
double bsp_rough_flops(const bsp_attention_problem *problem, int pass) {
    const attention_arguments *shape = &problem->unpacked;
    const blksp_layout *layout = problem->layout;
    double keys =
        shape->selected ? ldexp(problem->selection_width, shape->other_shift) : shape->keys;
    if (layout && layout->info.block_count > 0)
        keys = (double)layout->info.block_count * layout->info.shape.block /
               ((double)layout->info.shape.batch * (double)layout->info.block_rows);
    if (shape->window)
        keys = fmin(keys, 2.0 * shape->window + shape->sink_tokens);
    return (2.0 + pass) * shape->slices * shape->queries * keys *
           ((double)shape->features + shape->value_features);
}

blksp_status bsp_plan_pass(bsp_planner *planner, int pass) {
    const bsp_traits *traits = &planner->context->traits;
    const bsp_attention_problem *problem = bsp_problem_of(planner);
    attention_arguments *shape = &bsp_state_of(planner->plan)->passes[pass].shape;
    const bsp_attention_call *call = planner->call;
    bool has_work = call->slices && (pass == PASS_GRAD_KV ? call->keys : call->queries);
    bsp_choice choice;
    bsp_command command = {enqueue_pass, .subject = pass};
    *shape = problem->passes[pass];
    BSP_TRY(bsp_plan_choose(planner, choose_tile, pass, has_work, &choice, &command.kernel));
    bool gathers = bsp_attention_tile_of(&choice)->gathers > 0;
    BSP_TRY(gathers ? bsp_plan_gathering(planner, pass, &choice, command.kernel)
                    : upload_schedule(planner, pass, &choice));
    name_kernel(planner->plan, pass, &choice);
    if (gathers || shape->items == 0)
        return BLKSP_OK;
    if (shape->selected) {
        BSP_TRY(bsp_plan_lists(planner, pass == PASS_GRAD_KV ? BSP_COLUMN_LISTS : BSP_ROW_LISTS,
                               shape));
        BSP_TRY(bsp_plan_order(planner, pass, choice.workers));
    }

    command.threads = choice.threads;
    command.groups = shape->items;
    command.groups_per_launch = bsp_groups_per_launch(traits, choice.family->tier, command.groups,
                                                      bsp_rough_flops(problem, pass));
    BSP_TRY(bsp_plan_add_choice(planner, &(bsp_query){traits, problem, pass}, &choice, command));
    if (pass == PASS_GRAD_KV && shape->selected)
        return bsp_plan_key_reduction(planner);
    return pass == PASS_FORWARD ? plan_reduction(planner, shape) : BLKSP_OK;
}
