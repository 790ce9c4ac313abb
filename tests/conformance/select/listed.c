// blksp_listed_blocks().
#include "blksp/selection.h"
#include "harness/compare.h"
#include "operations.h"

#include <string.h>

enum {
    HEADS = 2,
    SLICES = 3 * HEADS,
    ROWS = 3
};

typedef struct listed_recipe {
    const char *name;
    int64_t columns, entries;
    bool has_full;
} listed_recipe;

typedef struct lists {
    device_tensor indices, counts;
} lists;

// Its entries repeat, and they and its counts also lie beyond their range on both sides.
static lists random_lists(test_trial *trial, generator *random, const listed_recipe *recipe,
                          int64_t slices) {
    const tensor_placement placement = {
        .column_major = slices == 1, .offset = 1, .heads = slices == 1 ? 0 : HEADS};
    host_tensor *indices =
        host_tensor_create(&trial->arena, "indices", INPUT, BLKSP_I32,
                           (ref_pattern){slices, ROWS, recipe->entries, 0, NULL}, placement);
    const ref_pattern rows = {slices == 1 ? 1 : slices / HEADS, slices == 1 ? 1 : HEADS, ROWS, 0,
                              NULL};
    host_tensor *counts = host_tensor_create(&trial->arena, "counts", INPUT, BLKSP_I32, rows,
                                             (tensor_placement){.element_gap = 1});
    for (tensor_cursor at = {0}; host_tensor_next(indices, &at);)
        ref_store(BLKSP_I32, (double)random_between(random, -2, recipe->columns + 2),
                  indices->bytes + at.offset);
    for (tensor_cursor at = {0}; host_tensor_next(counts, &at);)
        ref_store(BLKSP_I32, (double)random_between(random, -2, recipe->entries + 2),
                  counts->bytes + at.offset);
    return (lists){device_tensor_upload(trial, indices), device_tensor_upload(trial, counts)};
}

static void expect_listed(const lists *given, int64_t columns, const value_bounds *bounds) {
    const host_tensor *indices = given->indices.host;
    for (int64_t line = 0; line < (int64_t)SLICES * ROWS; line++) {
        int64_t slice = line / ROWS % indices->pattern.batch, row = line % ROWS;
        double count = ref_load(
            BLKSP_I32, host_tensor_at(given->counts.host, slice / HEADS, slice % HEADS, row));
        for (int64_t i = 0; i < indices->pattern.columns && i < (int64_t)count; i++) {
            int64_t column = (int64_t)ref_load(BLKSP_I32, host_tensor_at(indices, slice, row, i));
            int64_t at = line * columns + column;
            if (column >= 0 && column < columns)
                bounds->lowest[at] = bounds->highest[at] = 1;
        }
    }
}

static void check_refusals(test_trial *trial, const blksp_tensor valid[6]) {
    blksp_tensor x[6];
#define CALL(last) blksp_listed_blocks(trial->context, x, x + 1, x + 2, x + 3, x + 4, last)
#define REFUSED(change, cause) \
    (memcpy(x, valid, sizeof x), (change), expect_invalid(trial, CALL(x + 5), cause))
    REFUSED(x[0].dtype = BLKSP_F32, "indices is f32");
    REFUSED(x[1] = x[0], "counts is i32 of rank 4");
    REFUSED(x[3].shape[2]--, "full_counts has 2 rows");
    REFUSED(x[4].dtype = BLKSP_U8, "blocks is u8");
    REFUSED(x[5].shape[1] = 1, "full_blocks has 1 heads");
    REFUSED(x[5] = x[4], "overlaps blocks");
    expect_invalid(trial, CALL(NULL), "full_blocks is NULL");
}

static void check(test_trial *trial, const void *data) {
    const listed_recipe *recipe = data;
    generator random = {(uint64_t)recipe->columns};
    const lists partial = random_lists(trial, &random, recipe, SLICES);
    const lists full = random_lists(trial, &random, recipe, 1);
    const ref_pattern grid = {SLICES, ROWS, recipe->columns, 0, NULL};
    device_tensor masks[2];
    value_bounds bounds[2];
    for (int i = 0; i < 2; i++) {
        const tensor_placement placement = {.column_major = i, .offset = 3, .heads = HEADS};
        host_tensor *host = host_tensor_create(&trial->arena, i ? "full_blocks" : "blocks", OUTPUT,
                                               BLKSP_BOOL, grid, placement);
        masks[i] = device_tensor_upload(trial, host);
        bounds[i] = bounds_create(&trial->arena, &grid);
        for (tensor_cursor at = {0}; host_tensor_next(host, &at);)
            bounds[i].lowest[at.index] = bounds[i].highest[at.index] = 0;
        if (recipe->has_full)
            expect_listed(&full, recipe->columns, &bounds[i]);
    }
    expect_listed(&partial, recipe->columns, &bounds[0]);
    const blksp_tensor x[] = {partial.indices.view, partial.counts.view, full.indices.view,
                              full.counts.view,     masks[0].view,       masks[1].view};
    if (!recipe->has_full) {
        check_refusals(trial, x);
        expect_unchanged(trial, &masks[0]);
    }
    EXPECT_OK(trial, recipe->has_full
                         ? blksp_listed_blocks(trial->context, x, x + 1, x + 2, x + 3, x + 4, x + 5)
                         : blksp_listed_blocks(trial->context, x, x + 1, NULL, NULL, x + 4, NULL));
    for (int i = 0; i < 1 + recipe->has_full; i++)
        expect_within(trial, &masks[i], &bounds[i]);
}

void add_listed_blocks_cases(case_registry *registry) {
    static const listed_recipe recipes[] = {{"short-rows", 37, 20, true},
                                            {"long-rows", 9001, 700, true},
                                            {"one-list", 40, 50, false},
                                            {"no-entries", 5, 0, true},
                                            {"no-columns", 0, 4, true}};
    for (int i = 0; i < COUNT_OF(recipes); i++)
        registry_add(registry,
                     (test_case){ON_DEVICES | ON_EMULATOR, NULL, check, &recipes[i], "select"},
                     "select/listed/%s", recipes[i].name);
}
