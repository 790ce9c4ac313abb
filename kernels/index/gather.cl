// output[position] = source[where index[position] points], or 0. With ONLY_WINNERS, an element
// also needs the rank that the first pass of a scatter left in its target's cell.
//
// A thread owns an element in each band of a block.
//
// Options:
//   INDEX_BYTES, INDEX_IS_SIGNED  The dtype of the indices.
//   VALUE_BYTES                   Bytes of an element.
//   ONLY_WINNERS                  1 for the gradient of a scatter that keeps the last element.
//   THREADS                       Threads in a work-group.
#include "kernels/index/bands.h"

KERNEL(THREADS)
gather(INDEX_PARAMETERS) {
    own_elements own;
    if (!find_own_elements(call, index_table, &own))
        return;
    i32 indices[BANDS];
    i64 targets[BANDS];
    load_indices(call, index_memory, report, own, indices);
    find_targets(call, indexed_table, own, indices, targets);

    GLOBAL const u8 *source = source_memory + call.source_offset;
    u64 values[BANDS];
    u32 ranks[BANDS];
    UNROLL
    for (int i = 0; i < BANDS; i++) {
        bool present = targets[i] >= 0;
        values[i] = present ? load_bits(source + targets[i] * VALUE_BYTES, VALUE_BYTES) : 0;
        ranks[i] = ONLY_WINNERS && present ? ((GLOBAL const u32 *)cells_memory)[targets[i]] : 0;
    }
    GLOBAL u8 *output = output_memory + call.output_offset + own.first * VALUE_BYTES;
    UNROLL
    for (int i = 0; i < BANDS; i++)
        store_bits(output + i * own.step * VALUE_BYTES, VALUE_BYTES,
                   ONLY_WINNERS && ranks[i] != rank_of(call, own, i) ? 0 : values[i]);
}
