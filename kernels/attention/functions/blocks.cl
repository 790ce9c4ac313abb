// Finds whether the mask function allows any pair of a block, and whether it allows all. A
// work-group takes one block, and a thread some of its keys, until it has seen both answers.
//
// Options: HAS_MASK_FUNCTION, which is 1.
#define THREADS WORK_ITEMS(BLOCKS_THREADS)

#include "kernels/attention/functions/functions.h"
#include "kernels/attention/helpers/reduce.h"

FUNCTION i64 flag_offset(block_flags flags, int batch, int head, int row, int column) {
    return flags.origin + batch * flags.strides[0] + head * flags.strides[1] +
           row * flags.strides[2] + column * flags.strides[3];
}

KERNEL(THREADS)
attention_blocks(const blocks_arguments shape, GLOBAL u8 *scratch, GLOBAL u8 *any_flags,
                 GLOBAL u8 *all_flags) {
    LOCAL_ARRAY(int, vote, 1);
    int column = group_id() % shape.columns, line = group_id() / shape.columns;
    int row = line % shape.rows, slice = line / shape.rows;
    int batch = slice / shape.heads, head = slice % shape.heads;
    int first_query = row * shape.query_block, first_key = column * shape.key_block;
    int queries = min(shape.query_block, shape.queries - first_query);
    int keys = min(shape.key_block, shape.keys - first_key);
    // Threads that the keys leave over share the queries.
    int across = min(keys, THREADS), down = THREADS / across;
    bool allows = false, hides = false;
    for (int j = local_id() % across; j < keys && !(allows && hides); j += across) {
#pragma unroll 4
        for (int i = local_id() / across; i < queries; i += down) {
            bool counts = mask_function(scratch, batch, head, first_query + i, first_key + j);
            allows |= counts;
            hides |= !counts;
        }
    }
    allows = any_in_work_group(vote, allows);
    hides = any_in_work_group(vote, hides);
    if (local_id() == 0) {
        any_flags[flag_offset(shape.any, batch, head, row, column)] = allows;
        all_flags[flag_offset(shape.all, batch, head, row, column)] = !hides;
    }
}
