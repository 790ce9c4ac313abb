// Follows a pass that gathers (pieces.h), and joins the partial rows that a query has from its key
// blocks, in the order of its list. A thread owns 8 features of one query.
//
// Options:
//   PASS   PASS_FORWARD, where the rows are weighted by their totals, or PASS_GRAD_Q.
//   DTYPE  That of the rows and of the output: f16 or bf16.
#define HAS_SELECTION 1
#define HAS_PAGES (PASS == PASS_FORWARD)

#include "kernels/attention/epilogue.h"
#include "kernels/attention/helpers/arguments.h"
#include "kernels/attention/selection/pieces.h"

#define IS_FORWARD (PASS == PASS_FORWARD)
#define BATCH 8 // Rows on their way at once.

OCCUPANCY_KERNEL(HELPER_THREADS, 3)
attention_combine(const attention_arguments shape, const gather_round slices,
                  GLOBAL const int *RESTRICT query_bounds, GLOBAL const int *RESTRICT key_bounds,
                  GLOBAL const int *RESTRICT page_table, GLOBAL const float *RESTRICT sinks,
                  GLOBAL u8 *scratch, GLOBAL u8 *RESTRICT out, GLOBAL u8 *RESTRICT second_out) {
    int features = IS_FORWARD ? shape.value_features : shape.features;
    u32 units = partial_units(features), thread = (u32)group_id() * HELPER_THREADS + local_id();
    u32 row = thread / units;
    int slice = slices.first_slice + (int)(row / (u32)shape.queries);
    int query = (int)(row % (u32)shape.queries), feature = (int)(thread % units * 8);
    if (slice >= slices.end_slice)
        return;
    tables t = {0, query_bounds, key_bounds, page_table, scratch};
    block_list list = list_of(shape, t, slice, query);
    int count = (int)list.count;
    if (is_paged(shape)) {
        sequence tokens = open_sequence(shape, t, slice, query, false);
        walk path =
            open_walk(shape, t, tokens, slice, query, 1, min(shape.page_shift, shape.other_shift));
        for (int i = feature / 8; i < path.count; i += units)
            use_page(shape, t, tokens, walk_token(shape, path, i));
        // The padding after varlen queries has not been gathered.
        count = query < tokens.own_rows ? count : 0;
    }
    GLOBAL const int *places = list.positions - shape.positions_at + slices.places_at;
    i64 first = (i64)(slice - slices.first_slice) * shape.queries * slices.width;
    GLOBAL const float2 *ends = (GLOBAL const float2 *)(scratch + shape.partial_sums_at) + first;
    GLOBAL const uint4 *rows =
        (GLOBAL const uint4 *)(scratch + shape.partial_o_at) + first * units + feature / 8;

    float most = MINUS_INFINITY, total = 0, sums[8] = {0};
    for (int done = 0; done < count; done += BATCH) {
        uint4 loaded[BATCH];
        float2 own_ends[BATCH];
        float larger = most;
        // Past the list's end, its last row is read again, so that no load waits for a branch.
        UNROLL
        for (int i = 0; i < BATCH; i++) {
            int place = places[min(done + i, count - 1)];
            loaded[i] = rows[(i64)place * units];
            own_ends[i] = IS_FORWARD ? ends[place] : make_float2(0.0f, 1.0f);
            larger = fmax(larger, own_ends[i].x);
        }
        float shift = shift_for(larger), rescale = exp(most - shift);
        most = larger;
        total *= rescale;
        UNROLL
        for (int j = 0; j < 8; j++)
            sums[j] *= rescale;
        UNROLL
        for (int i = 0; i < BATCH; i++) {
            if (done + i >= count)
                continue;
            u32 words[4] = {loaded[i].x, loaded[i].y, loaded[i].z, loaded[i].w};
            float weight = own_ends[i].y * exp(own_ends[i].x - shift);
            total += weight;
            UNROLL
            for (int j = 0; j < 4; j++) {
                sums[2 * j] = fma(weight, low_float(DTYPE, words[j]), sums[2 * j]);
                sums[2 * j + 1] = fma(weight, high_float(DTYPE, words[j]), sums[2 * j + 1]);
            }
        }
    }

    float factor = 1;
    if (IS_FORWARD) {
        row_end end = end_row(shape, sinks, slice, query, most, total);
        if (feature == 0)
            store_lse(shape, second_out, slice, query, end);
        factor = end.factor;
    }
    row_target target =
        target_in(shape, DTYPE, out, shape.out, shape.heads, slice, alarm_of(shape, scratch));
    if (!shape.out.aligned || feature + 8 > features) {
        UNROLL
        for (int j = 0; j < 8; j++)
            if (shape.out.present && feature + j < features)
                store_scaled(target, query, feature + j, sums[j], factor);
        return;
    }
    u32 words[4];
    UNROLL
    for (int j = 0; j < 4; j++) {
        words[j] =
            factor == 0 ? 0 : narrow_pair(DTYPE, sums[2 * j] * factor, sums[2 * j + 1] * factor);
        alarm_unless_finite(target.alarm, low_float(DTYPE, words[j]) + high_float(DTYPE, words[j]));
    }
    *(GLOBAL uint4 *)((GLOBAL u16 *)out + target_offset(target, query, feature)) =
        make_uint4(words[0], words[1], words[2], words[3]);
}
