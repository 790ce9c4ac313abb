// What the BSR kernels get beside matmul_arguments. Both sides include this file.
//
// Their schedule is no list of steps. With a compressed X it is the layout's own arrays, by rows or
// by columns: the offsets, each entry's place along k, and by columns each entry's block. A block
// row of C that sums over more than `longest` blocks is cut into parts, which are listed next, and
// last comes the first part of each such row. With a compressed C, the schedule has two words for
// each block: its block row over all batches, and its block column.
#ifndef MATMUL_BSR_ARGUMENTS_H
#define MATMUL_BSR_ARGUMENTS_H

// The words of a part.
#define PART_ROW 0   // A block row of C, over all batches.
#define PART_INDEX 1 // Which of that row's parts this is,
#define PART_COUNT 2 // and how many it has.
#define PART_WORDS 3

typedef struct bsr_arguments {
    i32 indices_at, blocks_at, parts_at, long_rows_at; // In words of the schedule.
    i32 block_rows;                                    // Of one batch of C.
    i32 x_batch_rows;                                  // The same, or 0 if X is broadcast.
    i32 batches;                                       // Those that add to one element of C.
    i32 longest, part_count;
    i32 items;        // What teams own: the parts and then the block rows, or the blocks of C.
    i32 item_groups;  // The work-groups for one tile of columns.
    i32 sharer_shift; // In the reduction, 2^this threads share the parts of an element.
} bsr_arguments;

#endif
