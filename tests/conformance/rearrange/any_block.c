// Adapting, transposing and casting with blocks of any shape, and the operations that refuse them.
#include "blksp/blksp.h"
#include "harness/compare.h"
#include "operations.h"

// Whole numbers, with patches of zeros.
static host_tensor *random_source(test_trial *trial, generator *random, blksp_dtype dtype,
                                  int block) {
    ref_pattern pattern = random_sparse_pattern(&trial->arena, random, block);
    host_tensor *x =
        host_tensor_create(&trial->arena, "x", INPUT, dtype, pattern, random_placement(random));
    fill_whole_numbers(x, random, 100);
    for (tensor_cursor at = {0}; host_tensor_next(x, &at);)
        if ((at.row / 11 + at.column / 7) % 3 != 0)
            ref_store(dtype, 0, x->bytes + at.offset);
    return x;
}

static device_tensor upload_output(test_trial *trial, generator *random, blksp_dtype dtype,
                                   ref_pattern pattern) {
    return device_tensor_upload(trial, host_tensor_create(&trial->arena, "y", OUTPUT, dtype,
                                                          pattern, random_placement(random)));
}

// y has the values of x, and 0 where x has none.
static void expect_copy(test_trial *trial, const device_tensor *y, const host_tensor *x,
                        bool transposed) {
    const ref_matrix source = host_tensor_matrix(&trial->arena, x, transposed);
    const ref_pattern *from = &source.pattern;
    host_tensor *expected = host_tensor_copy(&trial->arena, y->host);
    for (tensor_cursor at = {0}; host_tensor_next(expected, &at);) {
        bool is_within = !at.overhang && at.row < from->rows && at.column < from->columns;
        ref_store(expected->dtype,
                  is_within
                      ? source.values[(at.batch * from->rows + at.row) * from->columns + at.column]
                      : 0,
                  expected->bytes + at.offset);
    }
    expect_bits(trial, y, expected);
}

static void expect_made(test_trial *trial, blksp_status status, blksp_layout **made,
                        const ref_pattern *expected) {
    expect_ok(trial, status, "the layout function");
    trial_adopt_layout(trial, *made);
    expect_layout(trial, *made, expected);
}

static void check_adapt(test_trial *trial, const void *seed) {
    generator random = *(const generator *)seed;
    int blocks[2];
    blocks[0] = random_other_block(&random);
    blocks[1] = random_chance(&random, 0.5) ? random_other_block(&random)
                                            : 4 << random_between(&random, 0, 4);
    int64_t first = random_between(&random, 0, 1);
    const host_tensor *x = random_source(trial, &random, BLKSP_F32, blocks[first]);
    device_tensor source = device_tensor_upload(trial, x);
    ref_pattern shape = x->pattern;
    shape.block = blocks[1 - first];

    ref_pattern met = blank_pattern(&trial->arena, shape),
                valued = blank_pattern(&trial->arena, shape);
    for (tensor_cursor at = {0}; host_tensor_next(x, &at);)
        if (!at.overhang)
            met.mask[ref_mask_index(&met, at.batch, at.row, at.column)] = 1;
    ref_pattern_of_values(host_tensor_matrix(&trial->arena, x, false).values, &valued);
    blksp_layout *made;
    expect_made(trial, blksp_layout_adapt(source.view.layout, shape.block, &made), &made, &met);
    expect_made(trial,
                blksp_layout_from_compressed(trial->context, &source.view, shape.block, &made),
                &made, &valued);

    if (random_chance(&random, 0.3))
        shape.rows = round_up(shape.rows, ref_block_height(&shape));
    device_tensor y = upload_output(trial, &random, x->dtype,
                                    random_pattern(&trial->arena, &random, shape, PATTERN_THICK));
    EXPECT_OK(trial, blksp_adapt_layout(trial->context, &source.view, &y.view));
    expect_copy(trial, &y, x, false);
    expect_unchanged(trial, &source);
}

static void check_transpose(test_trial *trial, const void *seed) {
    generator random = *(const generator *)seed;
    const host_tensor *x = random_source(trial, &random, BLKSP_F64, random_other_block(&random));
    device_tensor source = device_tensor_upload(trial, x);
    ref_pattern pattern = transposed_pattern(&trial->arena, &x->pattern);
    blksp_layout *made;
    expect_made(trial, blksp_layout_transpose(source.view.layout, &made), &made, &pattern);
    device_tensor y = upload_output(trial, &random, x->dtype, pattern);
    EXPECT_OK(trial, blksp_transpose(trial->context, &source.view, &y.view));
    expect_copy(trial, &y, x, true);
}

static void check_cast(test_trial *trial, const void *seed) {
    generator random = *(const generator *)seed;
    const host_tensor *x = random_source(trial, &random, BLKSP_BF16, random_other_block(&random));
    device_tensor source = device_tensor_upload(trial, x);
    device_tensor y = upload_output(trial, &random, BLKSP_F32, x->pattern);
    EXPECT_OK(trial, blksp_cast(trial->context, &source.view, &y.view));
    expect_copy(trial, &y, x, false);
}

static void check_refusals(test_trial *trial, const void *seed) {
    generator random = *(const generator *)seed;
    blksp_context *context = trial->context;
    const int blocks[] = {3, 2, blksp_block(8, 4), 16 | BLKSP_COLUMN_MAJOR};
    const device_tensor index = upload_output(
        trial, &random, BLKSP_I32,
        random_pattern(&trial->arena, &random, (ref_pattern){1, 48, 48, 16, NULL}, PATTERN_HALF));
    for (int i = 0; i < COUNT_OF(blocks); i++) {
        const blksp_layout_shape shape = {1, 48, 48, blocks[i]};
        ref_pattern pattern = random_pattern(
            &trial->arena, &random, (ref_pattern){1, 48, 48, blocks[i], NULL}, PATTERN_HALF);
        const device_tensor x = upload_output(trial, &random, BLKSP_F32, pattern);
        const device_tensor y = upload_output(trial, &random, BLKSP_F32, pattern);
        const device_tensor dense =
            upload_output(trial, &random, BLKSP_F32, dense_pattern(&pattern));
        const blksp_layout *layout = x.view.layout;
        const int64_t once[] = {1, 1, 1};
        blksp_layout *made;
#define REFUSED(call) expect_invalid(trial, call, "adapt_layout")
        REFUSED(blksp_softmax(context, 1, &x.view, &y.view, NULL));
        REFUSED(blksp_repeat(context, &x.view, once, &y.view));
        REFUSED(blksp_repeat_backward(context, &x.view, once, &y.view));
        REFUSED(blksp_repeat_interleave(context, &x.view, 1, &y.view));
        REFUSED(blksp_split(context, &x.view, 0, 1, &y.view));
        REFUSED(blksp_merge(context, &x.view, 0, 1, &y.view));
        REFUSED(blksp_matmul(context, 1, &x.view, &dense.view, 0, &y.view, NULL));
        REFUSED(blksp_linear(context, &dense.view, &dense.view, NULL, &y.view, NULL));
        REFUSED(blksp_layout_product(layout, layout, BLKSP_PRODUCT_EXACT, &made));
        REFUSED(blksp_layout_reduce_rows(layout, &made));
        REFUSED(blksp_layout_from_index(context, shape, 2, &index.view, NULL, &made));
        REFUSED(blksp_layout_split(layout, 1, 2, &made));
        REFUSED(blksp_layout_window(shape, NULL, &made));
        REFUSED(blksp_layout_causal_mask(layout, (const int32_t[]){48}, 0, &made));
        expect_unchanged(trial, &y);
    }
}

void add_any_block_cases(case_registry *registry) {
    static const struct {
        const char *name;
        trial_check *check;
        int draws;
    } kinds[] = {{"adapt", check_adapt, 40},
                 {"transpose", check_transpose, 12},
                 {"cast", check_cast, 8},
                 {"invalid", check_refusals, 1}};
    for (int i = 0; i < COUNT_OF(kinds); i++)
        for (int number = 0; number < kinds[i].draws; number++)
            registry_add(registry,
                         (test_case){ON_DEVICES, prepare_seed, kinds[i].check, NULL, "any-block"},
                         "rearrange/any-block/%s/%d", kinds[i].name, number);
}
