// A pass that gathers each key block's queries: see kernels/attention/selection/pieces.h. It takes
// a `panel` of slices at a time, which bounds the partial rows in scratch.
#include "base/error.h"
#include "base/host.h"
#include "ops/attention/commands/commands.h"
#include "ops/attention/families/families.h"

enum {
    PANEL_BYTES = 1 << 30
};

typedef struct gathering {
    const bsp_kernel *combine;
    int64_t panel;
} gathering;

bsp_kernel_spec bsp_combine_spec(int pass, blksp_dtype dtype) {
    bsp_kernel_spec spec = BSP_SELECTION_SPEC(combine, false);
    bsp_define(&spec, "PASS", pass);
    bsp_define(&spec, "DTYPE", dtype);
    return spec;
}

static blksp_status enqueue_gathering(bsp_run *run, const bsp_command *command) {
    const gathering *own = command->data;
    const transpose_arguments *places = &bsp_state_of(run->plan)->lists.places;
    int pass = command->subject;
    const bsp_attention_pass *planned = &bsp_state_of(run->plan)->passes[pass];
    bsp_attention_pass by_pieces = *planned;
    by_pieces.shape.items = places->piece_room;
    by_pieces.shape.order_at = places->totals_at * (i64)sizeof(i32);
    by_pieces.shape.positions_at = places->unsorted_at;

    attention_arguments shape = bsp_placed_shape(run, planned, pass);
    gather_round slices = {0, 0, places->width, places->places_at};
    bsp_memory out = run->memory[pass == PASS_FORWARD ? BSP_O : BSP_GRAD_Q];
    const bsp_argument arguments[] = {
        BSP_ARGUMENT(shape),
        BSP_ARGUMENT(slices),
        BSP_ARGUMENT(run->memory[bsp_attention_bounds_role(run->call, false)]),
        BSP_ARGUMENT(run->memory[bsp_attention_bounds_role(run->call, true)]),
        BSP_ARGUMENT(run->memory[BSP_PAGE_TABLE]),
        BSP_ARGUMENT(run->memory[BSP_SINKS]),
        BSP_ARGUMENT(run->scratch),
        BSP_ARGUMENT(out),
        BSP_ARGUMENT(run->memory[BSP_LSE])};
    int64_t units = bsp_ceil_div(pass == PASS_FORWARD ? shape.value_features : shape.features, 8);
    for (; slices.first_slice < shape.slices; slices.first_slice = slices.end_slice) {
        int64_t count = bsp_min(own->panel, shape.slices - slices.first_slice);
        slices.end_slice = (i32)(slices.first_slice + count);
        bsp_command launch = *command;
        launch.groups = count * places->piece_room;
        BSP_TRY(bsp_launch_pass(run, &launch, &by_pieces, &BSP_ARGUMENT(slices)));
        launch.kernel = own->combine;
        BSP_TRY(bsp_launch_helper(run, &launch,
                                  bsp_ceil_div(count * shape.queries * units, HELPER_THREADS),
                                  arguments, BSP_COUNT(arguments)));
    }
    return BLKSP_OK;
}

blksp_status bsp_plan_gathering(bsp_planner *planner, int pass, bsp_choice *choice,
                                const bsp_kernel *kernel) {
    const bsp_attention_problem *problem = bsp_problem_of(planner);
    bsp_attention_state *state = bsp_state_of(planner->plan);
    attention_arguments *shape = &state->passes[pass].shape;
    bsp_attention_tile *tile = bsp_attention_tile_of(choice);
    *shape = problem->unpacked;
    BSP_TRY(bsp_plan_clearing(planner));
    BSP_TRY(bsp_plan_lists(planner, BSP_UNSORTED_COLUMNS, shape));

    int64_t rows = (int64_t)shape->queries * problem->selection_width;
    int64_t row_bytes = bsp_partial_row_bytes(shape, pass);
    bsp_default(&tile->panel, bsp_max(PANEL_BYTES / (rows * row_bytes), 1));
    gathering own = {.panel = bsp_min(bsp_min(tile->panel, shape->slices),
                                      BSP_MOST_PARTIAL_BYTES / (rows * row_bytes))};
    BSP_TRY(bsp_reserve_scratch(planner, own.panel, rows, row_bytes, &shape->partial_o_at));
    if (pass == PASS_FORWARD)
        BSP_TRY(bsp_reserve_scratch(planner, own.panel, rows, 2 * sizeof(float),
                                    &shape->partial_sums_at));
    const bsp_kernel_spec spec = bsp_combine_spec(pass, problem->dtype);
    BSP_TRY(bsp_kernel_get(planner->context, &spec, &own.combine));
    int64_t groups = bsp_groups_per_launch(&planner->context->traits, choice->family->tier,
                                           (int64_t)shape->slices * state->lists.places.piece_room,
                                           bsp_rough_flops(problem, pass));
    const bsp_command command = {enqueue_gathering, kernel, choice->threads,
                                 .groups_per_launch = groups, .subject = pass};
    return bsp_plan_add_with_data(planner, command, &own, sizeof own);
}
