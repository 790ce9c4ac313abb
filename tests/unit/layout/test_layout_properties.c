// Laws of the layout algebra, and round trips, on random layouts. An argument sets the seed.
#include "assertions.h"
#include "blksp/blksp.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    TRIALS = 400,
    MOST_BLOCKS = 3 * 9 * 9
};

static uint64_t seed = 1, random_state;
static int trial;

// Every layout of a trial, so that a law can be written as one expression.
static blksp_layout *made[64];
static int made_count;

static blksp_layout *latest;

static const blksp_layout *keep(blksp_status status) {
    assert_ok(status);
    assert_true(made_count < 64);
    return made[made_count++] = latest;
}

// The result of blksp_layout_<function>(). At most one may stand in an expression.
#define MAKE(function, ...) keep(blksp_layout_##function(__VA_ARGS__, &latest))

#define BINARY(name, function, ...)                                                 \
    static const blksp_layout *name(const blksp_layout *a, const blksp_layout *b) { \
        return MAKE(function, __VA_ARGS__);                                         \
    }

BINARY(either, union, a, b)
BINARY(both, intersection, a, b)
BINARY(without, difference, a, b)
BINARY(times, product, a, b, BLKSP_PRODUCT_EXACT)

static const blksp_layout *transposed(const blksp_layout *a) {
    return MAKE(transpose, a);
}

#define LAW(condition)                                                                            \
    do {                                                                                          \
        if (!(condition))                                                                         \
            fail_msg("seed %llu, trial %d: not %s", (unsigned long long)seed, trial, #condition); \
    } while (0)
#define SAME(a, b) LAW(blksp_layout_is_equal(a, b))

static int64_t below(uint32_t limit) {
    return random_below(&random_state, limit);
}

// Up to nine blocks, often ragged and sometimes none.
static int64_t random_extent(int block) {
    return below(2) ? below(10) * block : below(9 * (uint32_t)block);
}

static blksp_layout_shape random_shape(void) {
    blksp_layout_shape shape = {.batch = 1 + below(3), .block = 4 << below(4)};
    shape.rows = random_extent(shape.block);
    shape.columns = random_extent(shape.block);
    return shape;
}

static const blksp_layout *random_layout(blksp_layout_shape shape) {
    uint8_t mask[MOST_BLOCKS];
    int64_t eighths = below(9);
    for (int i = 0; i < MOST_BLOCKS; i++)
        mask[i] = below(8) < eighths;
    return MAKE(from_mask, shape, mask);
}

static int64_t blocks(const blksp_layout *layout) {
    return blksp_layout_get_info(layout)->block_count;
}

static void sets_obey_boolean_algebra(blksp_layout_shape shape) {
    const blksp_layout *a = random_layout(shape), *b = random_layout(shape);
    const blksp_layout *c = random_layout(shape), *all = MAKE(full, shape);
    SAME(either(a, b), either(b, a));
    SAME(both(a, either(b, c)), either(both(a, b), both(a, c)));
    SAME(without(all, either(a, b)), both(without(all, a), without(all, b)));
    SAME(either(without(a, b), both(a, b)), a);
    SAME(transposed(without(a, b)), without(transposed(a), transposed(b)));
    LAW(blocks(either(a, b)) + blocks(both(a, b)) == blocks(a) + blocks(b));
    LAW(blksp_layout_is_subset(a, b) == (blocks(without(a, b)) == 0));
    LAW(blksp_layout_is_equal(a, all) == (blocks(a) == blocks(all)));
}

static blksp_layout_shape next_factor(blksp_layout_shape shape) {
    return (blksp_layout_shape){below(2) ? 1 : shape.batch, shape.columns,
                                random_extent(shape.block), shape.block};
}

static void products_obey_matrix_algebra(blksp_layout_shape shape) {
    blksp_layout_shape second = next_factor(shape);
    const blksp_layout *a = random_layout(shape), *b = random_layout(second);
    const blksp_layout *other = random_layout(second), *c = random_layout(next_factor(second));
    SAME(times(times(a, b), c), times(a, times(b, c)));
    SAME(times(a, either(b, other)), either(times(a, b), times(a, other)));
    SAME(transposed(times(a, b)), times(transposed(b), transposed(a)));
    const blksp_layout *fast = MAKE(product, a, b, BLKSP_PRODUCT_FAST);
    LAW(blksp_layout_is_subset(times(a, b), fast));
    LAW(blksp_layout_is_subset(fast, MAKE(product, a, b, BLKSP_PRODUCT_OUTER)));
    const blksp_layout *stripes = MAKE(row_stripes, a, second.columns);
    SAME(times(a, MAKE(full, second)), stripes);
    LAW(blksp_layout_is_row_striped(stripes));
}

static void every_format_gives_the_layout_back(blksp_layout_shape shape) {
    const blksp_layout *a = random_layout(shape);
    const blksp_layout_info *info = blksp_layout_get_info(a);
    uint8_t mask[MOST_BLOCKS];
    assert_ok(blksp_layout_to_mask(a, mask, sizeof mask));
    SAME(MAKE(from_mask, shape, mask), a);
    SAME(MAKE(from_bsr, shape, blocks(a), info->row_offsets, info->column_indices), a);

    int64_t places[3 * MOST_BLOCKS], numbers[MOST_BLOCKS];
    assert_ok(blksp_layout_to_coordinates(a, places, 3 * MOST_BLOCKS));
    assert_ok(blksp_layout_to_reverse_lut(a, numbers, MOST_BLOCKS));
    // Backwards, and with as many repeats again.
    int32_t listed[3][2 * MOST_BLOCKS];
    for (int64_t i = 0; i < 2 * blocks(a); i++) {
        int64_t block = i % 2 ? below((uint32_t)blocks(a)) : blocks(a) - 1 - i / 2;
        const int64_t *at = &places[3 * block];
        LAW(blksp_layout_find(a, at[0], at[1], at[2]) == block);
        LAW(numbers[(at[0] * info->block_rows + at[1]) * info->block_columns + at[2]] == block);
        for (int axis = 0; axis < 3; axis++)
            listed[axis][i] = (int32_t)at[axis];
    }
    SAME(MAKE(from_coo, shape, 2 * blocks(a), listed[0], listed[1], listed[2]), a);
}

static void rearrangements_can_be_undone(blksp_layout_shape shape) {
    const blksp_layout *a = random_layout(shape);
    SAME(transposed(transposed(a)), a);
    const blksp_layout *finer = MAKE(adapt, a, 4), *coarser = MAKE(adapt, a, 64);
    SAME(MAKE(adapt, finer, shape.block), a);
    LAW(blksp_layout_is_subset(a, MAKE(adapt, coarser, shape.block)));

    // Copies side by side are copies in the batch, merged.
    int axis = 1 + (int)below(2);
    int64_t copies = 1 + below(3), repeats[3] = {1, 1, 1};
    repeats[axis] = copies;
    const blksp_layout *stacked = MAKE(repeat_interleave, a, copies, NULL);
    const blksp_layout *wide = MAKE(repeat, a, repeats, NULL);
    SAME(MAKE(merge, stacked, axis, copies), wide);
    // A part that begins inside a block takes in its neighbours.
    const blksp_layout *parts = MAKE(split, wide, axis, copies);
    LAW(blksp_layout_is_subset(stacked, parts));
    if ((axis == 1 ? shape.rows : shape.columns) % shape.block == 0)
        SAME(parts, stacked);
}

typedef struct property {
    void (*check)(blksp_layout_shape shape);
} property;

static void run_trials(void **state) {
    const property *tested = *state;
    random_state = 2 * seed + 1;
    for (trial = 0; trial < TRIALS; trial++) {
        tested->check(random_shape());
        while (made_count > 0)
            blksp_layout_release(made[--made_count]);
    }
}

#define PROPERTY(check)                               \
    {                                                 \
#check, run_trials, NULL, NULL, &(property) { \
            check                                     \
        }                                             \
    }

int main(int argc, char **argv) {
    if (argc > 1)
        seed = strtoull(argv[1], NULL, 10);
    const struct CMUnitTest tests[] = {
        PROPERTY(sets_obey_boolean_algebra),
        PROPERTY(products_obey_matrix_algebra),
        PROPERTY(every_format_gives_the_layout_back),
        PROPERTY(rearrangements_can_be_undone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
