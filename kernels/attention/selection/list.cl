// Turns a line of indices or of a mask into an ascending list without repeats. A work-group takes
// one line. It marks the positions in a bitmap, one window of them at a time, and each thread then
// writes out those of its own words. The next window begins at the next position.
//
// Options:
//   TEAM  The threads of a work-group.
#include "kernels/attention/items.h"

#define THREADS WORK_ITEMS(TEAM)
#define WINDOW (TEAM * THREAD_POSITIONS)

FUNCTION i64 line_offset(selection_view tensor, int matrix, int line) {
    return slice_offset(tensor.view, tensor.heads, matrix) + line * tensor.view.token;
}

FUNCTION i64 integer_at(selection_view tensor, GLOBAL const u8 *memory, i64 offset) {
    return tensor.element_bytes == 8 ? ((GLOBAL const i64 *)memory)[offset]
                                     : (i64)((GLOBAL const i32 *)memory)[offset];
}

FUNCTION int clamped_count(selection_view tensor, GLOBAL const u8 *memory, i64 offset, int most) {
    return (int)max((i64)0, min(integer_at(tensor, memory, offset), (i64)most));
}

FUNCTION void write_key_ends(list_arguments shape, GLOBAL const u8 *key_counts, GLOBAL int *words) {
    for (i64 block = (i64)group_id() * THREADS + local_id(); block < shape.range;
         block += (i64)shape.line_count * THREADS) {
        i64 offset = shape.key_counts.view.origin + block * shape.key_counts.view.feature;
        i64 end = (block << shape.key_shift) +
                  clamped_count(shape.key_counts, key_counts, offset, 1 << shape.key_shift);
        words[shape.key_ends_at + block] = (int)min(end, (i64)0x7fffffff);
    }
}

KERNEL(THREADS)
attention_list(const list_arguments shape, GLOBAL const u8 *source, GLOBAL const u8 *counts,
               GLOBAL const u8 *key_counts, GLOBAL int *words) {
    LOCAL_ARRAY(u32, bitmap, WINDOW / 32);
    LOCAL_ARRAY(int, found, THREADS);
    LOCAL_ARRAY(int, next_first, 1);
    int matrix = group_id() / shape.lists.lines, line = group_id() % shape.lists.lines;
    int start = group_id() * shape.width, count = shape.entries;
    i64 offset = line_offset(shape.source, matrix, line);
    if (shape.unsorted_at) {
        start = words[shape.lists.starts_at + group_id()];
        count = words[shape.lists.ends_at + group_id()] - start;
        offset = shape.unsorted_at + start;
    } else if (shape.counts.view.present) {
        count = clamped_count(shape.counts, counts, line_offset(shape.counts, matrix, line), count);
    }
    if (shape.key_counts.view.present)
        write_key_ends(shape, key_counts, words);

    bool is_mask = shape.source.element_bytes == 1;
    int end = start, first = 0;
    NO_UNROLL
    do {
        int span = min(shape.range - first, WINDOW), used = (span + 31) / 32;
        for (int i = local_id(); i < used; i += THREADS)
            bitmap[i] = 0;
        if (local_id() == 0)
            *next_first = is_mask ? first + span : shape.range;
        group_barrier();
#pragma unroll 4
        for (int i = local_id(); i < (is_mask ? span : count); i += THREADS) {
            u64 place = is_mask
                            ? source[offset + (first + i) * shape.source.view.feature] ? i : span
                            : (u64)integer_at(shape.source, source,
                                              offset + i * shape.source.view.feature) -
                                  (u64)first;
            if (place < (u64)span)
                atomic_or(&bitmap[place / 32], 1u << place % 32);
            else if (!is_mask && place < (u64)(shape.range - first))
                atomic_min(next_first, first + (int)place);
        }
        group_barrier();
        int each = (used + THREADS - 1) / THREADS, own = 0, at = end;
        int own_first = local_id() * each, own_end = min(own_first + each, used);
        for (int i = own_first; i < own_end; i++)
            own += popcount(bitmap[i]);
        found[local_id()] = own;
        group_barrier();
        for (int thread = 0; thread < THREADS; thread++) {
            at += thread < local_id() ? found[thread] : 0;
            end += found[thread];
        }
        for (int i = own_first; i < own_end; i++)
            for (u32 bits = bitmap[i]; bits; bits &= bits - 1)
                words[shape.lists.positions_at + at++] =
                    first + i * 32 + 31 - leading_zeros(bits & -bits);
        first = *next_first;
        group_barrier();
    } while (first < shape.range);
    if (local_id() == 0 && !shape.unsorted_at) {
        words[shape.lists.starts_at + group_id()] = start;
        words[shape.lists.ends_at + group_id()] = end;
    }
}
