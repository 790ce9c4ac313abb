// One pass of a scatter through cells in global memory, one for each stored element of the output.
//
// In a pass over the source, a thread owns an element in each band of a block, and deposits it in
// the cell that its index points to. The finishing pass turns cells into elements. It is not needed
// where the output itself serves as the cells, nor for KEEP_LAST, whose cells hold only ranks here.
//
// Options:
//   INDEX_BYTES, INDEX_IS_SIGNED      The dtype of the indices.
//   VALUE_BYTES                       Bytes of an element.
//   DTYPE, UNIT_BYTES                 To add floating elements: their dtype, and their bytes again.
//   COMBINE, CELL_WORDS, LOCAL_CELLS  How elements are combined, and where: see cells.h.
//   PASSES                            How often each element is deposited: 1 or 2.
//   THREADS                           Threads in a work-group.
#include "kernels/index/bands.h"
#include "kernels/index/cells.h"

FUNCTION void finish_cells(index_call call, cell_pointer cells, GLOBAL u8 *output) {
    i64 elements = (i64)call.indexed.block_count << 2 * call.block_shift;
    i64 first = (i64)group_id() * (BANDS * THREADS) + local_id();
    u64 values[BANDS];
    UNROLL
    for (int i = 0; i < BANDS; i++)
        values[i] = finish(cells + min(first + i * THREADS, elements - 1) * CELL_WORDS);
    UNROLL
    for (int i = 0; i < BANDS; i++)
        if (first + i * THREADS < elements)
            store_bits(output + (first + i * THREADS) * VALUE_BYTES, VALUE_BYTES, values[i]);
}

KERNEL(THREADS)
scatter(INDEX_PARAMETERS) {
    cell_pointer cells = (cell_pointer)(cells_memory + call.cells_offset);
    GLOBAL u8 *output = output_memory + call.output_offset;
    if (COMBINE != KEEP_LAST && call.pass == FINISHING_PASS) {
        finish_cells(call, cells, output);
        return;
    }
    own_elements own;
    if (!find_own_elements(call, index_table, &own))
        return;
    u64 values[BANDS] = {0, 0, 0, 0};
    if (COMBINE != KEEP_LAST || call.pass > 0)
        load_bands(source_memory + call.source_offset, VALUE_BYTES, own, values);
    i32 indices[BANDS];
    i64 targets[BANDS];
    load_indices(call, index_memory, report, own, indices);
    find_targets(call, indexed_table, own, indices, targets);
    UNROLL
    for (int i = 0; i < BANDS; i++) {
        if (targets[i] < 0)
            continue;
        cell_pointer cell = cells + targets[i] * CELL_WORDS;
        u32 largest = PASSES == 2 && call.pass > 0 ? cell[0] : 0;
        if (COMBINE != KEEP_LAST || call.pass == 0)
            deposit(cell, call.pass, values[i], rank_of(call, own, i), largest);
        else if (largest == rank_of(call, own, i))
            store_bits(output + targets[i] * VALUE_BYTES, VALUE_BYTES, values[i]);
    }
}
