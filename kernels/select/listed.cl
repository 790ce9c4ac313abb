// blocks[row, column] = whether one of the row's two lists has the column, and full_blocks whether
// the second has. A work-group takes a window of one row's columns, and marks them in two bitmaps.
//
// Options:
//   THREADS  Threads in a work-group.
#include "kernels/common/dialect.h"
#include "kernels/select/arguments.h"

#define TEAM WORK_ITEMS(THREADS)
#define WORDS (LISTED_WINDOW / 32)

FUNCTION i64 row_offset(select_view x, listed_task task) {
    int line = group_id() / task.windows, slice = line / task.rows;
    return x.offset + slice / task.heads * x.strides[0] + slice % task.heads * x.strides[1] +
           line % task.rows * x.strides[2];
}

FUNCTION void mark(LOCAL u32 *bitmap, listed_task task, column_lists lists,
                   GLOBAL const u8 *indices, GLOBAL const u8 *counts, int first, int span) {
    if (lists.entries == 0)
        return;
    int count = min(*(GLOBAL const i32 *)(counts + row_offset(lists.counts, task)), lists.entries);
    indices += row_offset(lists.indices, task);
    for (int i = local_id(); i < count; i += TEAM) {
        u32 place = *(GLOBAL const u32 *)(indices + i * lists.indices.strides[3]) - (u32)first;
        if (place < (u32)span)
            atomic_or(&bitmap[place / 32], 1u << place % 32);
    }
}

KERNEL(TEAM)
select_listed(const listed_task task, GLOBAL const u8 *indices, GLOBAL const u8 *counts,
              GLOBAL const u8 *full_indices, GLOBAL const u8 *full_counts, GLOBAL u8 *blocks,
              GLOBAL u8 *full_blocks) {
    LOCAL_ARRAY(u32, bitmaps, 2 * WORDS);
    int first = group_id() % task.windows * LISTED_WINDOW;
    int span = min(task.columns - first, LISTED_WINDOW);
    for (int i = local_id(); i < 2 * WORDS; i += TEAM)
        bitmaps[i] = 0;
    group_barrier();
    mark(bitmaps, task, task.partial, indices, counts, first, span);
    mark(bitmaps + WORDS, task, task.full, full_indices, full_counts, first, span);
    group_barrier();
    i64 any_at = row_offset(task.blocks, task), full_at = row_offset(task.full_blocks, task);
    for (int i = local_id(); i < span; i += TEAM) {
        u32 is_full = bitmaps[WORDS + i / 32] >> i % 32 & 1;
        blocks[any_at + (first + i) * task.blocks.strides[3]] =
            is_full | (bitmaps[i / 32] >> i % 32 & 1);
        if (task.has_full)
            full_blocks[full_at + (first + i) * task.full_blocks.strides[3]] = is_full;
    }
}
