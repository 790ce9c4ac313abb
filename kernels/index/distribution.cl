// output[b, r, c] = 1 if an index points into that block. The output is a mask that starts as 0.
//
// A thread owns an element in each band of a block.
//
// Options:
//   INDEX_BYTES, INDEX_IS_SIGNED  The dtype of the indices.
//   THREADS                       Threads in a work-group.
#include "kernels/index/bands.h"

KERNEL(THREADS)
distribution(INDEX_PARAMETERS) {
    own_elements own;
    if (!find_own_elements(call, index_table, &own))
        return;
    i32 indices[BANDS];
    load_indices(call, index_memory, report, own, indices);
    i64 marked = -1;
    UNROLL
    for (int i = 0; i < BANDS; i++) {
        destination to = destination_of(call, own, i, indices[i]);
        i64 block = (i64)to.block_row * call.indexed.block_columns + to.block_column;
        if (indices[i] != NOWHERE && block != marked) {
            output_memory[block] = 1;
            marked = block;
        }
    }
}
