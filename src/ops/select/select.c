// blksp_select_blocks(): the means of k, and then in rounds the means of some lines of q, their
// scores and their lists.
#include "ops/select/call.h"

#include <math.h>

#include "base/error.h"
#include "base/host.h"

enum {
    THREADS = BSP_MOVEMENT_THREADS,
    COLUMNS_PER_THREAD = 16, // In choosing.
    // These three fix the order of a mean's additions, so no device may have its own.
    POOL_IN_FLIGHT = 8,
    TERMS_PER_THREAD = 64,
    MOST_SHARES = 16,
    // The scratch of a round. A GPU's is large enough to hide the launches; a CPU's stays in cache.
    GPU_ROUND_WORDS = 16 << 20,
    CPU_ROUND_WORDS = 256 << 10
};

static bsp_kernel_spec select_spec(const char *file, const char *entry, int occupancy) {
    bsp_kernel_spec spec = {.file = file, .entry = entry, .serial_on_cpu = true};
    bsp_define(&spec, "THREADS", THREADS);
    bsp_define(&spec, "OCCUPANCY", occupancy);
    return spec;
}

bsp_kernel_spec bsp_select_pool_spec(blksp_dtype dtype, int unit_bytes) {
    bsp_kernel_spec spec = select_spec("kernels/select/pool.cl", "select_pool", 4);
    bsp_define(&spec, "IN_FLIGHT", POOL_IN_FLIGHT);
    bsp_define_floats(&spec, dtype, unit_bytes);
    return spec;
}

bsp_kernel_spec bsp_select_score_spec(void) {
    return select_spec("kernels/select/score.cl", "select_score", 3);
}

bsp_kernel_spec bsp_select_choose_spec(bool by_mass) {
    bsp_kernel_spec spec = select_spec("kernels/select/choose.cl", "select_choose", 6);
    bsp_define(&spec, "BY_MASS", by_mass);
    return spec;
}

select_view bsp_select_view(const bsp_array *array, int rank) {
    select_view view = {.offset = (i64)array->matrix.offset};
    for (int axis = 0; axis < rank; axis++)
        view.strides[axis] = array->strides[BLKSP_MAX_RANK - rank + axis] *
                             (i64)blksp_dtype_size(array->matrix.dtype);
    return view;
}

// So that 2^shift threads, but at most `most`, share `total` with at most `each` for one.
static i32 shift_for(int64_t total, int64_t each, int64_t most) {
    i32 shift = 0;
    while (each << shift < total && 2 << shift <= most)
        shift++;
    return shift;
}

static i32 padded(int64_t words) {
    return (i32)(bsp_ceil_div(words, 4) * 4);
}

// All but the places in scratch and the lines of a round.
static choice_task describe_choice(const bsp_select_call *call) {
    const blksp_select_options *options = &call->options;
    int64_t features = call->q.shape[3], room = call->indices.shape[3];
    bool has_first = call->lengths.rank == 2;
    select_view lengths = bsp_select_view(&call->lengths, 1 + has_first);
    double scale = options->has_scale ? options->scale : 1 / sqrt((double)bsp_max(features, 1));
    return (choice_task){
        .indices = bsp_select_view(&call->indices, 4),
        .counts = bsp_select_view(&call->counts, 3),
        .queries = {.tokens = (i32)call->q.shape[2], .block_shift = bsp_log2(options->query_block)},
        .keys = {lengths.offset, lengths.strides[0], (i32)call->k.shape[2],
                 bsp_log2(options->key_block), has_first},
        .part = {.key_heads = (i32)call->k.shape[1], .members = (i32)call->members},
        .key_slices = (i32)call->key_slices,
        .columns = (i32)call->columns,
        .width = padded(features),
        .pitch = padded(call->columns),
        .causal = options->causal,
        .locals = (i32)bsp_min(options->local, call->columns),
        .sinks = options->sinks,
        .top = (i32)(options->top > 0 ? bsp_min(options->top, room) : room),
        .room = (i32)room,
        .team_shift = (i32)bsp_max(shift_for(call->columns, COLUMNS_PER_THREAD, THREADS),
                                   bsp_log2(LEAST_TEAM)),
        // Rounded down, so that 9 of 10 equal columns hold a mass of 0.9.
        .mass = (u32)fmax(ldexp(options->mass, MASS_BITS), 1),
        .scale = (float)scale};
}

// `task` has its side, part, place, width and heads.
static blksp_status pool(blksp_context *context, pool_task task, int64_t slices, const bsp_array *x,
                         bsp_memory lengths, bsp_memory scratch) {
    int element_bytes = (int)blksp_dtype_size(x->matrix.dtype);
    int elements = BSP_WIDEST_UNIT / element_bytes;
    if (!bsp_has_units(&x->matrix, elements) || x->strides[0] % elements != 0)
        elements = 1;
    task.x = bsp_select_view(x, 4);
    task.features = (i32)x->shape[3];
    int64_t tokens = INT64_C(1) << task.side.block_shift;
    int64_t most_shares = bsp_min(MOST_SHARES, bsp_max(tokens, task.heads) / POOL_IN_FLIGHT);
    task.share_shift = shift_for(task.heads * tokens, TERMS_PER_THREAD, most_shares);
    task.part.groups = (i32)bsp_ceil_div((int64_t)task.part.lines * task.width / elements,
                                         THREADS >> task.share_shift);
    const bsp_argument arguments[] = {BSP_ARGUMENT(task), BSP_ARGUMENT(x->matrix.memory),
                                      BSP_ARGUMENT(lengths), BSP_ARGUMENT(scratch)};
    bsp_kernel_spec spec = bsp_select_pool_spec(x->matrix.dtype, elements * element_bytes);
    return bsp_movement_launch(context, &spec, slices * task.part.groups, arguments,
                               BSP_COUNT(arguments));
}

static blksp_status run_round(blksp_context *context, const bsp_select_call *call, choice_task task,
                              int64_t slices, bsp_memory scratch) {
    const pool_task queries = {.side = task.queries,
                               .part = task.part,
                               .means_at = task.means_at,
                               .width = task.width,
                               .heads = (i32)(call->group / call->members)};
    BSP_TRY(pool(context, queries, slices, &call->q, NULL, scratch));

    // Scoring takes the first three.
    const bsp_argument arguments[] = {
        BSP_ARGUMENT(task), BSP_ARGUMENT(call->lengths.matrix.memory), BSP_ARGUMENT(scratch),
        BSP_ARGUMENT(call->indices.matrix.memory), BSP_ARGUMENT(call->counts.matrix.memory)};
    bsp_kernel_spec spec = bsp_select_score_spec();
    task.part.groups = (i32)(bsp_ceil_div(task.part.lines, SCORE_LINES) *
                             bsp_ceil_div(task.columns, SCORE_COLUMNS));
    BSP_TRY(bsp_movement_launch(context, &spec, slices * task.part.groups, arguments, 3));

    spec = bsp_select_choose_spec(call->options.mass > 0);
    task.part.groups = (i32)bsp_ceil_div(task.part.lines, THREADS >> task.team_shift);
    return bsp_movement_launch(context, &spec, slices * task.part.groups, arguments,
                               BSP_COUNT(arguments));
}

// The size of the fewest equal parts of `total` that are at most `most`.
static int64_t even_part(int64_t total, int64_t most) {
    return bsp_ceil_div(total, bsp_ceil_div(total, bsp_max(most, 1)));
}

blksp_status blksp_select_blocks(blksp_context *context, const blksp_tensor *q,
                                 const blksp_tensor *k, const blksp_tensor *indices,
                                 const blksp_tensor *counts, const blksp_select_options *options) {
    bsp_select_call call;
    BSP_TRY(bsp_select_check(context, q, k, indices, counts, options, &call));
    int64_t lines = call.rows * call.members;
    if (call.slices == 0 || lines == 0)
        return BLKSP_OK;
    choice_task task = describe_choice(&call);

    // A round has whole slices, or some lines of one.
    int64_t line_words = bsp_max((int64_t)task.width + task.pitch, 1);
    int64_t fit = (context->traits.info.is_gpu ? GPU_ROUND_WORDS : CPU_ROUND_WORDS) / line_words;
    int64_t round_lines = even_part(lines, fit), round_slices = even_part(call.slices, fit / lines);
    task.means_at = call.key_slices * call.columns * task.width;
    task.ranks_at = task.means_at + round_slices * round_lines * task.width;
    size_t words = (size_t)(task.means_at + round_slices * round_lines * line_words);
    bsp_scratch scratch;
    BSP_TRY(bsp_scratch_acquire(context, words * sizeof(float), false, &scratch));

    const pool_task keys = {
        .side = task.keys,
        .part = {.lines = task.columns, .key_heads = task.part.key_heads, .members = 1},
        .width = task.width,
        .heads = 1};
    blksp_status status =
        pool(context, keys, call.key_slices, &call.k, call.lengths.matrix.memory, scratch.memory);
    for (int64_t slice = 0; slice < call.slices && status == BLKSP_OK; slice += round_slices)
        for (int64_t line = 0; line < lines && status == BLKSP_OK; line += round_lines) {
            task.part.first_slice = (i32)slice;
            task.part.first_line = (i32)line;
            task.part.lines = (i32)bsp_min(round_lines, lines - line);
            status = run_round(context, &call, task, bsp_min(round_slices, call.slices - slice),
                               scratch.memory);
        }
    bsp_scratch_release(context, &scratch);
    return status;
}
