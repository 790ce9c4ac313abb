// Layouts that add distant keys to a window: Longformer, BigBird and strided.
#include "base/host.h"
#include "layout/patterns/pattern.h"

// The own keys of the row's queries. Where there are more queries than keys, some lie below 0.
static bsp_span own_keys(const bsp_pattern_row *row) {
    int64_t shift = row->shape.columns - row->shape.rows;
    return (bsp_span){row->queries.first + shift, row->queries.end + shift};
}

// Adds the window, and returns the end of the keys that `causal` leaves to the row.
static int64_t start_row(bsp_pattern_row *row) {
    bsp_pattern_add_sequence(row, (bsp_span){0, row->shape.rows},
                             (bsp_span){0, row->shape.columns});
    return row->options->causal ? bsp_max(0, own_keys(row).end) : row->shape.columns;
}

static int64_t next_block_start(const bsp_pattern_row *row, int64_t key) {
    return (key | (row->shape.block - 1)) + 1;
}

static blksp_status check_with_window(blksp_layout_shape shape, const blksp_pattern_options *given,
                                      blksp_pattern_options *options, blksp_layout **out) {
    BSP_TRY(bsp_pattern_check(shape, given, options, out));
    return bsp_pattern_check_least("window", options->window, 1);
}

typedef struct bigbird {
    int64_t global_count;
    const int32_t *global_keys;
    int64_t random_blocks;
    uint64_t seed;
} bigbird;

static void add_global_keys(bsp_pattern_row *row, const bigbird *pattern, int64_t end) {
    const int32_t *keys = pattern->global_keys;
    int64_t count = pattern->global_count;
    bsp_span own = own_keys(row);
    if (bsp_lower_bound(keys, 0, count, own.first) < bsp_lower_bound(keys, 0, count, own.end)) {
        bsp_pattern_add_keys(row, 0, end);
        return;
    }
    for (int64_t i = 0; i < count && keys[i] < end;
         i = bsp_lower_bound(keys, 0, count, next_block_start(row, keys[i])))
        bsp_pattern_add_keys(row, keys[i], keys[i] + 1);
}

// Multiplications spread each bit upwards, and shifts spread it back down.
static uint64_t mix(uint64_t state, int64_t value) {
    state += (uint64_t)value + 1;
    for (int round = 0; round < 3; round++) {
        state *= 0x9e3779b97f4a7c15U;
        state ^= state >> 29;
    }
    return state;
}

static void add_random_blocks(bsp_pattern_row *row, const bigbird *pattern, int64_t end) {
    int block = row->shape.block;
    int64_t absent = bsp_ceil_div(end, block) - bsp_pattern_merge(row);
    int64_t picks = bsp_min(pattern->random_blocks, absent);
    int64_t present_spans = row->count, span = 0, passed = 0;
    uint64_t state = mix(mix(mix(pattern->seed, 0), row->batch), row->queries.first);
    for (int64_t pick = 0; pick < picks; pick++) {
        int64_t first = pick * absent / picks, length = (pick + 1) * absent / picks - first;
        // A place among the absent blocks, which the present ones before it push to the right.
        int64_t place = first + (int64_t)(mix(state, pick) % (uint64_t)length);
        for (; span < present_spans && row->spans[span].first <= place + passed; span++)
            passed += row->spans[span].end - row->spans[span].first;
        int64_t key = (place + passed) * block;
        bsp_pattern_add_keys(row, key, key + 1);
    }
}

static void add_bigbird(bsp_pattern_row *row, const void *user) {
    int64_t end = start_row(row);
    add_global_keys(row, user, end);
    add_random_blocks(row, user, end);
}

static blksp_status check_global_keys(int64_t global_count, const int32_t *global_keys,
                                      int64_t keys) {
    BSP_TRY(bsp_pattern_check_least("global_count", global_count, 0));
    if (global_count > 0)
        BSP_REQUIRE(global_keys);
    for (int64_t i = 0; i < global_count; i++) {
        if (global_keys[i] < 0 || global_keys[i] >= keys)
            return BSP_INVALID("global_keys[%" PRId64 "] is %" PRId32
                               ", but must be at least 0 and less than the %" PRId64 " keys",
                               i, global_keys[i], keys);
        if (i > 0 && global_keys[i] <= global_keys[i - 1])
            return BSP_INVALID("global_keys[%" PRId64 "] is %" PRId32 " after %" PRId32
                               ", but they must ascend without repeats",
                               i, global_keys[i], global_keys[i - 1]);
    }
    return BLKSP_OK;
}

blksp_status blksp_layout_bigbird(blksp_layout_shape shape, int64_t global_count,
                                  const int32_t *global_keys, int64_t random_blocks, uint64_t seed,
                                  const blksp_pattern_options *options, blksp_layout **out) {
    blksp_pattern_options checked;
    BSP_TRY(check_with_window(shape, options, &checked, out));
    BSP_TRY(check_global_keys(global_count, global_keys, shape.columns));
    BSP_TRY(bsp_pattern_check_least("random_blocks", random_blocks, 0));
    bigbird pattern = {global_count, global_keys, random_blocks, seed};
    return bsp_pattern_build(shape, &checked, add_bigbird, &pattern, false, out);
}

blksp_status blksp_layout_longformer(blksp_layout_shape shape, int64_t global_count,
                                     const int32_t *global_keys,
                                     const blksp_pattern_options *options, blksp_layout **out) {
    return blksp_layout_bigbird(shape, global_count, global_keys, 0, 0, options, out);
}

static void add_strided(bsp_pattern_row *row, const void *user) {
    int64_t stride = *(const int64_t *)user, end = start_row(row);
    bsp_span own = own_keys(row);
    for (int64_t key = 0; key < end; key = next_block_start(row, key)) {
        int64_t phase = ((key - own.first) % stride + stride) % stride;
        if (phase >= own.end - own.first)
            key += stride - phase;
        bsp_pattern_add_keys(row, key, bsp_min(key + 1, end));
    }
}

blksp_status blksp_layout_strided(blksp_layout_shape shape, int64_t stride,
                                  const blksp_pattern_options *options, blksp_layout **out) {
    blksp_pattern_options checked;
    BSP_TRY(check_with_window(shape, options, &checked, out));
    BSP_TRY(bsp_pattern_check_least("stride", stride, 1));
    stride = bsp_min(stride, BLKSP_MAX_EXTENT);
    return bsp_pattern_build(shape, &checked, add_strided, &stride, false, out);
}
