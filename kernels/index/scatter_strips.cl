// output[b, i, k] = the source[b, i, j] that have index[b, i, j] = k, combined; 0 if there are
// none.
//
// A work-group owns a strip of the output. It combines the same rows of the source in CELLS cells
// of local memory, and writes each element once. A strip that does not fit is done in rounds: with
// fewer rows, and if one row is still too long, with a window of its blocks.
//
// Options:
//   INDEX_BYTES, INDEX_IS_SIGNED      The dtype of the indices.
//   VALUE_BYTES                       Bytes of an element.
//   DTYPE, UNIT_BYTES                 To add floating elements: their dtype, and their bytes again.
//   COMBINE, CELL_WORDS, LOCAL_CELLS  How elements are combined, and where: see cells.h.
//   CELLS                             Cells in local memory.
//   PASSES                            How often each element is deposited.
//   MAP_COLUMNS                       The most block columns that the map in local memory covers.
//   IN_FLIGHT                         Quads that a thread loads before it uses any.
//   THREADS                           Threads in a work-group.
//   OCCUPANCY                         Work-groups that must fit a compute unit.
#include "kernels/index/cells.h"
#include "kernels/index/strips.h"

// `own` is the source's strip. Only targets in the `window` of the output's blocks count, which
// starts `skipped` blocks into its row.
FUNCTION void deposit_strip(index_call call, GLOBAL bad_index_record *report, strip own,
                            GLOBAL const u8 *index, GLOBAL const u8 *source, LOCAL const u16 *map,
                            i32 skipped, strip window, cell_pointer cells, int pass) {
    i32 elements = strip_elements(call, own), step = WORK_ITEMS(THREADS) * QUAD;
    NO_UNROLL
    for (i32 first = local_id() * QUAD; first < elements; first += IN_FLIGHT * step) {
        index_quad quads[IN_FLIGHT];
        quad_bits values[IN_FLIGHT];
        // Past the end the first quad is read again, which keeps the loads free of branches.
        UNROLL
        for (int i = 0; i < IN_FLIGHT; i++) {
            i32 at = first + i * step < elements ? first + i * step : first;
            quads[i] = load_index_quad(call, own, index, at);
            values[i] =
                load_quad(source + (u64)strip_distance(call, own, at) * VALUE_BYTES, VALUE_BYTES);
        }
        UNROLL
        for (int i = 0; i < IN_FLIGHT; i++) {
            i32 at = first + i * step, indices[QUAD];
            if (at >= elements)
                break;
            check_index_quad(call, report, own, quads[i], at, indices);
            u32 blocks[QUAD];
            UNROLL
            for (int k = 0; k < QUAD; k++)
                blocks[k] = map_index(call, map, indices[k]) - skipped;
            UNROLL
            for (int k = 0; k < QUAD; k++) {
                u32 cell = (blocks[k] << run_shift(call, own)) + row_distance(call, own, at) +
                           (indices[k] & ((1 << call.block_shift) - 1));
                if (blocks[k] < (u32)window.blocks)
                    deposit(cells + cell * CELL_WORDS, pass,
                            quad_element(values[i], VALUE_BYTES, k),
                            1 + quad_column(call, quads[i], at) + k);
            }
        }
    }
}

FUNCTION void clear_cells(LOCAL uint4 *cells, i32 count) {
    NO_UNROLL
    for (i32 i = local_id(); i < count / QUAD * CELL_WORDS; i += WORK_ITEMS(THREADS))
        cells[i] = make_uint4(0, 0, 0, 0);
}

FUNCTION void write_window(index_call call, strip window, cell_pointer cells, GLOBAL u8 *output) {
    NO_UNROLL
    for (i32 at = local_id() * QUAD; at < strip_elements(call, window);
         at += WORK_ITEMS(THREADS) * QUAD) {
        quad_bits values = zero_quad();
        UNROLL
        for (int k = 0; k < QUAD; k++)
            set_quad_element(&values, VALUE_BYTES, k, finish(cells + (at + k) * CELL_WORDS));
        store_quad(output + (u64)strip_distance(call, window, at) * VALUE_BYTES, VALUE_BYTES,
                   values);
    }
}

OCCUPANCY_KERNEL(THREADS, OCCUPANCY)
scatter_strips(INDEX_PARAMETERS) {
    LOCAL_ARRAY(u16, map, MAP_ENTRIES);
    LOCAL_ARRAY(u32, cells, CELLS * CELL_WORDS);
    strip own = find_strip(call, call.indexed, call.index, index_table);
    strip whole = find_strip(call, call.indexed, call.indexed, indexed_table);
    build_map(call, whole, map);

    while (own.height_shift > 0 && whole.blocks << run_shift(call, own) > CELLS)
        own.height_shift--;
    i32 window_blocks = CELLS >> run_shift(call, own), skipped = 0;
    // A row without blocks still gets a round, which reports its bad indices.
    NO_UNROLL
    do {
        strip window = own;
        window.first_block = whole.first_block + skipped;
        window.blocks = min(whole.blocks - skipped, window_blocks);
        clear_cells((LOCAL uint4 *)cells, strip_elements(call, window));
        group_barrier();
        i64 start = strip_start(call, own);
        NO_UNROLL
        for (int pass = 0; pass < PASSES; pass++) {
            deposit_strip(call, report, own, index_memory + call.index_offset + start * INDEX_BYTES,
                          source_memory + call.source_offset + start * VALUE_BYTES, map, skipped,
                          window, cells, pass);
            group_barrier();
        }
        write_window(call, window, cells,
                     output_memory + call.output_offset + strip_start(call, window) * VALUE_BYTES);
        group_barrier();
        skipped += window.blocks;
        if (skipped == whole.blocks) {
            skipped = 0;
            own.row += 1 << own.height_shift;
        }
    } while (own.row < whole.row + (1 << whole.height_shift));
}
