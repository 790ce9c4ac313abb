#include "select/problem.h"

#include "reference/select.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static int64_t count_blocks(int64_t tokens, int block) {
    return round_up(tokens, block) / block;
}

static int64_t count_lists(const select_recipe *recipe) {
    return recipe->options.per_group ? recipe->key_heads : recipe->heads;
}

static int64_t valid_keys(const select_problem *problem, int64_t batch) {
    const host_tensor *lengths = problem->lengths;
    if (!lengths)
        return problem->recipe.keys;
    double length =
        ref_load(BLKSP_I32, host_tensor_at(lengths, 0, 0, batch % lengths->pattern.columns));
    return (int64_t)fmax(0, fmin(length, (double)problem->recipe.keys));
}

// `heads` is 0 for a rank of 3.
static host_tensor *create(arena *owner, generator *random, const select_recipe *recipe,
                           const char *name, tensor_role role, blksp_dtype dtype, ref_pattern shape,
                           int64_t heads) {
    bool column_major = recipe->is_unaligned && random_chance(random, 0.3);
    tensor_placement placement = recipe->is_unaligned
                                     ? random_unaligned_placement(random, column_major)
                                     : random_aligned_placement(random, false);
    placement.heads = shape.batch == heads && placement.drop_unit_batch ? 0 : heads;
    placement.drop_unit_batch &= heads == 0;
    return host_tensor_create(owner, name, role, dtype, shape, placement);
}

static void fill_tokens(host_tensor *x, generator *random, select_values values, bool are_keys) {
    static const double strange[] = {NAN, INFINITY, -INFINITY};
    if (values == ALL_EQUAL)
        fill_constant(x, 3);
    else if (values >= TIES)
        fill_whole_numbers(x, random, 2);
    else
        fill_reals(x, random, 4);
    for (tensor_cursor at = {0}; host_tensor_next(x, &at);) {
        if (values == NEAR_TIES && are_keys)
            ref_store(x->dtype, 1 + 0x1p-19 * random_fraction(random), x->bytes + at.offset);
        if (values == NOT_FINITE && random_chance(random, 0.004))
            ref_store(x->dtype, RANDOM_CHOICE(random, strange), x->bytes + at.offset);
    }
}

static void poison_invalid_keys(const select_problem *problem, host_tensor *k) {
    const select_recipe *recipe = &problem->recipe;
    int64_t longest = 0;
    for (int64_t batch = 0; batch < recipe->batch; batch++)
        longest = valid_keys(problem, batch) > longest ? valid_keys(problem, batch) : longest;
    for (tensor_cursor at = {0}; host_tensor_next(k, &at);)
        if (at.row >=
            (recipe->shares_keys ? longest : valid_keys(problem, at.batch / recipe->key_heads)))
            ref_store(k->dtype, NAN, k->bytes + at.offset);
}

const void *prepare_select(arena *owner, generator *random, const void *parameters) {
    const select_recipe *r = parameters;
    generator values = {random_bits(random)}; // The same for every placement.
    int64_t rows = count_blocks(r->queries, r->options.query_block), lists = count_lists(r);
    int64_t key_slices = (r->shares_keys ? 1 : r->batch) * r->key_heads;
#define CREATE(name, role, dtype, heads, ...) \
    create(owner, random, r, name, role, dtype, (ref_pattern){__VA_ARGS__, 0, NULL}, heads)
    host_tensor *q =
        CREATE("q", INPUT, r->dtype, r->heads, r->batch * r->heads, r->queries, r->features);
    host_tensor *k = CREATE("k", INPUT, r->dtype, r->key_heads, key_slices, r->keys, r->features);
    select_problem problem = {.recipe = *r, .q = q, .k = k};
    host_tensor *indices =
        CREATE("indices", OUTPUT, BLKSP_I32, lists, r->batch * lists, rows, r->room);
    fill_constant(indices, -2); // Poison reads as -1, which would pass for padding.
    problem.indices = indices;
    problem.counts = CREATE("counts", OUTPUT, BLKSP_I32, 0, r->batch, lists, rows);
    fill_tokens(q, &values, r->values, false);
    fill_tokens(k, &values, r->values, true);
    if (r->length_count) {
        host_tensor *lengths = CREATE("key_lengths", INPUT, BLKSP_I32, 0, 1, 1, r->length_count);
        for (tensor_cursor at = {0}; host_tensor_next(lengths, &at);) {
            int64_t length = random_between(random, -r->keys / 8 - 1, r->keys + r->keys / 8 + 1);
            ref_store(BLKSP_I32, (double)length, lengths->bytes + at.offset);
        }
        problem.lengths = lengths;
        poison_invalid_keys(&problem, k);
    }
    return arena_copy(owner, &problem, sizeof problem);
}

select_tensors upload_select(test_trial *trial, const select_problem *problem) {
    tensor_reach reach = problem->recipe.reach;
    select_tensors on = {.q = device_tensor_upload_far(trial, problem->q, reach, 0)};
    on.k = device_tensor_upload_far(trial, problem->k, reach, 0);
    // Far indices need twice the memory, which only a GPU can usually spare.
    on.indices = device_tensor_upload_far(trial, problem->indices,
                                          trial->target->place == ON_GPU ? reach : NEAR, 0);
    on.counts = device_tensor_upload(trial, problem->counts);
    if (problem->lengths) {
        on.lengths = device_tensor_upload(trial, problem->lengths);
        blksp_tensor *view = &on.lengths.view;
        view->shape[0] = view->shape[view->rank - 1];
        view->strides[0] = view->strides[view->rank - 1];
        view->rank = 1;
    }
    return on;
}

// What the reference says of one row.
typedef struct ranking {
    int64_t slice, row, count;
    ref_candidate *candidates;
} ranking;

// How far f32 may be off in any score of the row.
static double score_error(const select_recipe *recipe, const ranking *ranked) {
    const blksp_select_options *options = &recipe->options;
    int64_t heads = recipe->heads / count_lists(recipe);
    int64_t roundings = heads * options->query_block + options->key_block + recipe->features + 4;
    double magnitude = 0;
    for (int64_t i = 0; i < ranked->count && recipe->values < TIES; i++)
        magnitude = fmax(magnitude, ranked->candidates[i].magnitude);
    return (double)roundings * 0x1p-24 * magnitude;
}

static int64_t count_kept(const select_recipe *recipe, const ranking *ranked, double mass_error) {
    const blksp_select_options *options = &recipe->options;
    double mass = options->mass == 0 || options->mass == 1 ? 1 : options->mass + mass_error;
    int64_t kept = ref_count_for_mass(ranked->candidates, ranked->count, mass);
    kept = options->top > 0 && options->top < kept ? options->top : kept;
    return recipe->room < kept ? recipe->room : kept;
}

#define ROW "row %" PRId64 " of slice %" PRId64

// Marks the row's columns in `is_kept`, and returns their number.
static int64_t read_list(test_trial *trial, const host_tensor *indices, const ranking *ranked,
                         bool *is_kept) {
    memset(is_kept, 0, (size_t)ranked->count);
    int64_t kept = 0, last = -1;
    for (int64_t i = 0; i < indices->pattern.columns; i++) {
        int64_t column =
            (int64_t)ref_load(BLKSP_I32, host_tensor_at(indices, ranked->slice, ranked->row, i));
        if (column == -1)
            continue;
        EXPECT(trial, kept == i && column > last && column < ranked->count,
               "entry %" PRId64 " of " ROW " is %" PRId64 ", out of order or no candidate", i,
               ranked->row, ranked->slice, column);
        is_kept[last = column] = true;
        kept++;
    }
    return kept;
}

static void expect_kept(test_trial *trial, const select_recipe *recipe, const ranking *ranked,
                        const bool *is_kept, int64_t kept) {
    double error = score_error(recipe, ranked);
    // The weights have the scores' errors, that of exp, and a resolution of 2^-30 of their sum.
    // Equal ones have none that matters.
    double mass_error =
        recipe->values == ALL_EQUAL ? 0 : 2 * error + 0x1p-18 + (double)ranked->count * 0x1p-29;
    int64_t fewest = count_kept(recipe, ranked, -mass_error);
    int64_t most = count_kept(recipe, ranked, mass_error);
    EXPECT(trial, kept >= fewest && kept <= most,
           ROW " has %" PRId64 " columns, not from %" PRId64 " to %" PRId64, ranked->row,
           ranked->slice, kept, fewest, most);
    for (int64_t i = 0; i < ranked->count; i++) {
        const ref_candidate *candidate = &ranked->candidates[i];
        bool is_close = kept > 0 && !candidate->is_forced &&
                        fabs(candidate->score - ranked->candidates[kept - 1].score) < 2 * error;
        EXPECT(trial, is_kept[candidate->column] == (i < kept) || is_close,
               ROW " keeps %" PRId64 " columns, but %s column %" PRId64 ", whose place is %" PRId64,
               ranked->row, ranked->slice, kept, i < kept ? "not" : "also", candidate->column, i);
    }
}

// Returns the counts that the lists have.
static host_tensor *check_lists(test_trial *trial, const select_problem *problem,
                                const host_tensor *indices) {
    const select_recipe *r = &problem->recipe;
    arena *owner = &trial->arena;
    const double *all_q = host_tensor_matrix(owner, problem->q, false).values;
    const double *all_k = host_tensor_matrix(owner, problem->k, false).values;
    int64_t lists = count_lists(r), rows = indices->pattern.rows;
    int64_t columns = count_blocks(r->keys, r->options.key_block);
    double *query_means = ARENA_NEW(owner, double, 2 * rows * r->features);
    double *key_means = ARENA_NEW(owner, double, 2 * columns * r->features);
    bool *is_kept = ARENA_NEW(owner, bool, columns);
    host_tensor *counts = host_tensor_copy(owner, problem->counts);
    ranking ranked = {.candidates = ARENA_NEW(owner, ref_candidate, columns)};
    for (; ranked.slice < r->batch * lists; ranked.slice++) {
        int64_t batch = ranked.slice / lists, list = ranked.slice % lists, heads = r->heads / lists;
        int64_t key_slice =
            (r->shares_keys ? 0 : batch * r->key_heads) + list * r->key_heads / lists;
        ref_tokens q = {all_q + ranked.slice * heads * r->queries * r->features, heads, r->queries,
                        r->features};
        ref_tokens k = {all_k + key_slice * r->keys * r->features, 1, valid_keys(problem, batch),
                        r->features};
        ref_block_means(q, r->options.query_block, query_means);
        ref_block_means(k, r->options.key_block, key_means);
        for (ranked.row = 0; ranked.row < rows; ranked.row++) {
            ranked.count = ref_rank_candidates(&r->options, q, k, query_means, key_means,
                                               ranked.row, ranked.candidates);
            int64_t kept = read_list(trial, indices, &ranked, is_kept);
            expect_kept(trial, r, &ranked, is_kept, kept);
            ref_store(BLKSP_I32, (double)kept, host_tensor_at(counts, batch, list, ranked.row));
        }
    }
    return counts;
}

const host_tensor *run_select(test_trial *trial, const select_problem *problem) {
    const select_recipe *recipe = &problem->recipe;
    blksp_select_options options = recipe->options;
    trial_note(trial, "blocks %d x %d, top %d, mass %g, local %d, sinks %d%s%s",
               options.query_block, options.key_block, options.top, options.mass, options.local,
               options.sinks, options.causal ? ", causal" : "",
               options.per_group ? ", per group" : "");
    select_tensors on = upload_select(trial, problem);
    options.key_lengths = problem->lengths ? &on.lengths.view : NULL;
    EXPECT_OK(trial, blksp_select_blocks(trial->context, &on.q.view, &on.k.view, &on.indices.view,
                                         recipe->lacks_counts ? NULL : &on.counts.view, &options));
    value_bounds bounds = bounds_create(&trial->arena, &problem->indices->pattern);
    for (int64_t i = 0; i < problem->indices->stored_count; i++) {
        bounds.lowest[i] = -1;
        bounds.highest[i] = (double)count_blocks(recipe->keys, options.key_block) - 1;
    }
    const host_tensor *indices = expect_within(trial, &on.indices, &bounds);
    const host_tensor *counts = check_lists(trial, problem, indices);
    expect_bits(trial, &on.counts, recipe->lacks_counts ? problem->counts : counts);
    expect_unchanged(trial, &on.q);
    expect_unchanged(trial, &on.k);
    return indices;
}
