// What the pattern builders refuse.
#include "patterns/cases.h"

static const blksp_layout_shape square = {2, 40, 40, 16}, wide = {1, 40, 50, 16};
static const blksp_pattern_options near = {.window = 3};

// `call` puts its result in `made`, and must clear it.
#define REFUSE(call, cause)                                                      \
    do {                                                                         \
        blksp_layout *made = (blksp_layout *)trial;                              \
        expect_invalid(trial, call, cause);                                      \
        EXPECT(trial, !made, "the layout was not set to NULL after: %s", cause); \
    } while (0)

#define INTEGERS(...) ((const int32_t[]){__VA_ARGS__})

static void check_windows(test_trial *trial, const void *unused) {
    (void)unused;
    expect_invalid(trial, blksp_layout_causal(square, NULL), "out is NULL");
    REFUSE(blksp_layout_causal((blksp_layout_shape){1, 8, 8, 12}, &made), "blocks of 12");
    REFUSE(blksp_layout_causal((blksp_layout_shape){1, -1, 8, 4}, &made), "rows is -1");
    REFUSE(blksp_layout_causal((blksp_layout_shape){1, 1 << 20, 1 << 20, 4}, &made), "the limit");
    REFUSE(blksp_layout_window(square, &(blksp_pattern_options){.window = -1}, &made),
           "window is -1");
    REFUSE(blksp_layout_window(square, &(blksp_pattern_options){.sink_tokens = -2}, &made),
           "sink_tokens is -2");
    REFUSE(blksp_layout_window(square, &(blksp_pattern_options){.struct_size = 3}, &made),
           "struct_size is 3");
}

static void check_documents(test_trial *trial, const void *unused) {
    (void)unused;
    const int32_t *whole = INTEGERS(0, 40);
    REFUSE(blksp_layout_documents(wide, -1, whole, NULL, NULL, &made), "count is -1");
    REFUSE(blksp_layout_documents(wide, INT64_MAX, whole, NULL, NULL, &made), "count is 9");
    REFUSE(blksp_layout_documents(wide, 1, NULL, whole, NULL, &made), "query_starts is NULL");
    REFUSE(blksp_layout_documents(square, 1, INTEGERS(0, 9, 9, 20), NULL, NULL, &made),
           "query_starts[2] is 9");
    REFUSE(blksp_layout_documents(wide, 2, INTEGERS(0, 9, 8), NULL, NULL, &made), "not decrease");
    REFUSE(blksp_layout_documents(wide, 1, INTEGERS(0, 41), NULL, NULL, &made), "40 queries");
    REFUSE(blksp_layout_documents(wide, 1, whole, INTEGERS(0, 51), NULL, &made),
           "key_starts[1] is 51");
    REFUSE(blksp_layout_documents((blksp_layout_shape){1, 40, 39, 16}, 1, whole, NULL, NULL, &made),
           "39 keys");
}

static void check_long_range(test_trial *trial, const void *unused) {
    (void)unused;
    REFUSE(blksp_layout_longformer(wide, 0, NULL, NULL, &made), "window is 0");
    REFUSE(blksp_layout_longformer(wide, -1, NULL, &near, &made), "global_count is -1");
    REFUSE(blksp_layout_longformer(wide, 1, NULL, &near, &made), "global_keys is NULL");
    REFUSE(blksp_layout_longformer(wide, 1, INTEGERS(-1), &near, &made), "global_keys[0] is -1");
    REFUSE(blksp_layout_longformer(wide, 2, INTEGERS(0, 50), &near, &made), "50 keys");
    REFUSE(blksp_layout_longformer(wide, 2, INTEGERS(7, 7), &near, &made), "ascend");
    REFUSE(blksp_layout_bigbird(wide, 0, NULL, -1, 0, &near, &made), "random_blocks is -1");
    REFUSE(blksp_layout_strided(wide, 0, &near, &made), "stride is 0");
    REFUSE(blksp_layout_strided(wide, 32, NULL, &made), "window is 0");
}

static void check_masks(test_trial *trial, const void *unused) {
    (void)unused;
    const int32_t *lengths = INTEGERS(40, 17);
    REFUSE(blksp_layout_causal_lengths(wide, lengths, 0, &made), "as many rows as columns");
    REFUSE(blksp_layout_causal_lengths(square, NULL, 0, &made), "lengths is NULL");
    REFUSE(blksp_layout_causal_lengths(square, INTEGERS(0, 41), 0, &made), "between zero and 40");
    REFUSE(blksp_layout_causal_lengths(square, INTEGERS(-1, 0), 0, &made), "lengths[0] is -1");
    REFUSE(blksp_layout_causal_lengths(square, lengths, -1, &made), "window is -1");

    blksp_layout *causal, *full;
    expect_built(trial, blksp_layout_causal_lengths(square, lengths, 0, &causal), &causal);
    expect_built(trial, blksp_layout_full(square, &full), &full);
    REFUSE(blksp_layout_causal_mask(NULL, lengths, 0, &made), "layout is NULL");
    REFUSE(blksp_layout_causal_mask(causal, lengths, -1, &made), "window is -1");
    REFUSE(blksp_layout_causal_mask(full, lengths, 0, &made), "block row 0, block column 1");
    REFUSE(blksp_layout_causal_mask(causal, INTEGERS(40, 16), 0, &made), "batch 1, block row 1");

    uint8_t mask[9 * 16 * 16] = {7};
    expect_invalid(trial, blksp_causal_mask(NULL, lengths, 0, mask, sizeof mask), "layout is NULL");
    expect_invalid(trial, blksp_causal_mask(causal, lengths, 0, NULL, sizeof mask), "mask is NULL");
    expect_invalid(trial, blksp_causal_mask(causal, lengths, 0, mask, sizeof mask - 1),
                   "needs 2304");
    expect_invalid(trial, blksp_causal_mask(causal, INTEGERS(40, 41), 0, mask, sizeof mask),
                   "lengths[1] is 41");
    EXPECT(trial, mask[0] == 7, "a refused call wrote to the mask");
}

void add_pattern_validation_cases(case_registry *registry) {
    static trial_check *const checks[] = {check_windows, check_documents, check_long_range,
                                          check_masks};
    static const char *const names[] = {"windows", "documents", "long-range", "masks"};
    for (int i = 0; i < COUNT_OF(checks); i++)
        registry_add(registry, (test_case){ON_HOST, NULL, checks[i], NULL, NULL},
                     "patterns/invalid/%s", names[i]);
}
