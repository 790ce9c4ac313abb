// The launches that turn a selection into lists: see kernels/attention/selection/.
#include "base/error.h"
#include "base/host.h"
#include "jit/fill.h"
#include "ops/attention/commands/commands.h"

enum {
    SMALL_TEAM = 32 // For lines of up to a window of entries.
};

bsp_kernel_spec bsp_list_spec(int team) {
    bsp_kernel_spec spec = BSP_SELECTION_SPEC(list, true);
    bsp_define(&spec, "TEAM", team);
    return spec;
}

static blksp_status reserve_words(bsp_planner *planner, int64_t matrices, int64_t each, i32 *at) {
    int64_t bytes_at;
    BSP_TRY(bsp_reserve_scratch(planner, matrices, bsp_max(each, 1), sizeof(i32), &bytes_at));
    if (planner->plan->scratch_bytes / sizeof(i32) > INT32_MAX)
        return BSP_UNSUPPORTED(
            "the selection's lists exceed 2^31 words: use indices, larger blocks "
            "or smaller batches");
    *at = (i32)(bytes_at / (int64_t)sizeof(i32));
    return BLKSP_OK;
}

static blksp_status reserve_list(bsp_planner *planner, const transpose_arguments *places,
                                 list_places *list) {
    BSP_TRY(reserve_words(planner, places->matrices, list->lines, &list->starts_at));
    BSP_TRY(reserve_words(planner, places->matrices, list->lines, &list->ends_at));
    return reserve_words(planner, places->matrices, (int64_t)places->rows.lines * places->width,
                         &list->positions_at);
}

static blksp_status reserve_columns(bsp_planner *planner, transpose_arguments *places) {
    const bsp_attention_problem *problem = bsp_problem_of(planner);
    int64_t lines = (int64_t)places->key_blocks * bsp_max(places->documents, 1);
    int64_t entries = (int64_t)places->rows.lines * places->width;
    places->columns.lines = (i32)bsp_min(lines, INT32_MAX); // So many do not fit.
    BSP_TRY(reserve_list(planner, places, &places->columns));
    if (!problem->has_indices)
        return BLKSP_OK;
    if (problem->unpacked.own_shift == 0)
        places->piece_room = (i32)(bsp_min(lines, entries) + entries / PIECE_QUERIES);
    BSP_TRY(reserve_words(planner, places->matrices, entries, &places->unsorted_at));
    BSP_TRY(reserve_words(planner, places->matrices, entries, &places->places_at));
    BSP_TRY(reserve_words(planner, places->matrices, lines * COUNTER_WORDS, &places->counters_at));
    return reserve_words(planner, places->matrices,
                         (1 + (int64_t)places->piece_room) *
                             (int64_t)(sizeof(column_piece) / sizeof(i32)),
                         &places->totals_at);
}

blksp_status bsp_reserve_lists(bsp_planner *planner) {
    const bsp_attention_call *call = planner->call;
    const bsp_attention_problem *problem = bsp_problem_of(planner);
    bsp_selection_lists *lists = &bsp_state_of(planner->plan)->lists;
    transpose_arguments *places = &lists->places;
    if (!call->has_selection)
        return BLKSP_OK;
    places->matrices = problem->unpacked.layout_map.count;
    places->width = problem->selection_width;
    places->key_blocks = (i32)bsp_ceil_div(call->keys, call->key_block);
    places->documents = bsp_varlen_documents(&problem->unpacked);
    places->rows.lines = problem->unpacked.own_blocks;
    BSP_TRY(reserve_list(planner, places, &places->rows));
    if (problem->has_key_counts && call->queries > 0)
        BSP_TRY(reserve_words(planner, 1, places->key_blocks, &lists->key_ends_at));
    // Other passes need the columns only if they turn out to gather.
    return planner->request.passes >> PASS_GRAD_KV & 1 ? reserve_columns(planner, places)
                                                       : BLKSP_OK;
}

// The last `inner_axes` of the tensor are the lines and their entries, or the lines alone.
static selection_view view_of(const bsp_run *run, bsp_role role, int inner_axes) {
    const bsp_attention_call *call = run->call;
    const bsp_array *array = &call->arrays[role];
    if (!call->given[role])
        return (selection_view){0};
    const int64_t *strides = array->strides + 2 - inner_axes;
    int64_t heads = call->sharing.layout.heads;
    int64_t batch = array->rank == 2 + inner_axes || call->sharing.layout.batch == 1
                        ? strides[0]
                        : strides[1] * heads;
    return (selection_view){
        {run->origin[role], batch, strides[1], strides[2], array->strides[3], .present = 1},
        (i32)heads,
        (i32)blksp_dtype_size(array->matrix.dtype)};
}

// The command's subject is 1 for the columns.
static blksp_status enqueue_list(bsp_run *run, const bsp_command *command) {
    const bsp_attention_call *call = run->call;
    const bsp_selection_lists *lists = &bsp_state_of(run->plan)->lists;
    const transpose_arguments *places = &lists->places;
    bsp_role role = bsp_selection_role(call);
    bsp_memory source = run->memory[role];
    list_arguments shape = {.source = view_of(run, role, 2),
                            .lists = command->subject ? places->columns : places->rows,
                            .entries = (i32)call->arrays[role].shape[3],
                            .width = command->subject ? places->rows.lines : places->width,
                            .range = command->subject ? places->rows.lines : places->key_blocks,
                            .line_count = (i32)command->groups,
                            .key_ends_at = lists->key_ends_at,
                            .key_shift = bsp_log2(call->key_block)};
    if (!command->subject) {
        shape.counts = view_of(run, BSP_COUNTS, 1);
        shape.key_counts = view_of(run, BSP_KEY_COUNTS, 2);
    } else if (role == BSP_BLOCK_MASK) {
        shape.source.view.token = shape.source.view.feature;
        shape.source.view.feature = call->arrays[role].strides[2];
    } else {
        shape.source = (selection_view){{.feature = 1}, 1, sizeof(i32)};
        shape.unsorted_at = places->unsorted_at;
        source = run->scratch;
    }
    const bsp_argument arguments[] = {
        BSP_ARGUMENT(shape), BSP_ARGUMENT(source), BSP_ARGUMENT(run->memory[BSP_COUNTS]),
        BSP_ARGUMENT(run->memory[BSP_KEY_COUNTS]), BSP_ARGUMENT(run->scratch)};
    return bsp_command_launch(run, command, arguments, BSP_COUNT(arguments));
}

static blksp_status plan_list(bsp_planner *planner, bool of_columns) {
    const transpose_arguments *places = &bsp_state_of(planner->plan)->lists.places;
    int64_t lines = of_columns ? places->columns.lines : places->rows.lines;
    int64_t longest = of_columns ? places->rows.lines : places->width;
    int team = longest <= (int64_t)SMALL_TEAM * THREAD_POSITIONS ? SMALL_TEAM : HELPER_THREADS;
    const bsp_kernel_spec spec = bsp_list_spec(team);
    return bsp_plan_add(planner, &spec,
                        (bsp_command){enqueue_list, .threads = team,
                                      .groups = places->matrices * lines, .subject = of_columns});
}

static blksp_status enqueue_phase(bsp_run *run, const bsp_command *command) {
    transpose_arguments shape = bsp_state_of(run->plan)->lists.places;
    shape.phase = command->subject;
    shape.documents_origin = run->origin[BSP_QUERY_DOCUMENTS];
    int64_t threads = shape.phase == PHASE_PLACE
                          ? shape.columns.lines
                          : bsp_max((int64_t)shape.rows.lines * shape.width, 1);
    size_t counters = (size_t)shape.matrices * (size_t)shape.columns.lines;
    if (shape.phase == PHASE_COUNT)
        BSP_TRY(bsp_fill(run->context, run->scratch, (size_t)shape.counters_at * sizeof(i32), 0,
                         counters * COUNTER_WORDS * sizeof(i32)));
    const bsp_argument arguments[] = {BSP_ARGUMENT(shape),
                                      BSP_ARGUMENT(run->memory[BSP_QUERY_DOCUMENTS]),
                                      BSP_ARGUMENT(run->scratch)};
    return bsp_launch_helper(run, command, shape.matrices * bsp_ceil_div(threads, HELPER_THREADS),
                             arguments, BSP_COUNT(arguments));
}

blksp_status bsp_plan_lists(bsp_planner *planner, bsp_list_stage stage,
                            attention_arguments *shape) {
    bsp_selection_lists *lists = &bsp_state_of(planner->plan)->lists;
    if (lists->stage < BSP_ROW_LISTS)
        BSP_TRY(plan_list(planner, false));
    if (stage >= BSP_UNSORTED_COLUMNS && !lists->places.columns.ends_at)
        BSP_TRY(reserve_columns(planner, &lists->places));
    // A mask is simply read by columns.
    if (lists->stage < BSP_UNSORTED_COLUMNS && stage >= BSP_UNSORTED_COLUMNS &&
        lists->places.unsorted_at)
        for (int phase = PHASE_COUNT; phase <= PHASE_SCATTER; phase++)
            BSP_TRY(bsp_plan_add(planner, &BSP_SELECTION_SPEC(transpose, false),
                                 (bsp_command){enqueue_phase, .subject = phase}));
    bool of_columns = stage == BSP_COLUMN_LISTS;
    if (lists->stage < stage && of_columns)
        BSP_TRY(plan_list(planner, true));
    lists->stage = stage > lists->stage ? stage : lists->stage;
    const list_places *list = of_columns ? &lists->places.columns : &lists->places.rows;
    shape->starts_at = list->starts_at;
    shape->ends_at = list->ends_at;
    shape->positions_at = list->positions_at;
    shape->key_ends_at = lists->key_ends_at;
    return BLKSP_OK;
}
