// sums[t, ROW_SUMS, i] = Σ_j tile t[i, j] and sums[t, COLUMN_SUMS, j] = Σ_i tile t[i, j], from one
// reading of a compressed tensor. Tiles are numbered by block, and row-major within it.
//
// A work-group owns as many tiles as make 16·THREADS elements. A tile's rows are cut into four
// bands, and a thread owns the quad at one place of each. It leaves its part of four row sums and
// four column sums in local memory, where a thread per sum adds them in a fixed order.
//
// Options:
//   DTYPE                    The floating dtype of the elements.
//   VALUE_BYTES, UNIT_BYTES  Both are the bytes of an element.
//   RAGGED                   1 if the tensor has an overhang.
//   THREADS                  Threads in a work-group.
#include "kernels/common/edges.h"
#include "kernels/common/quad.h"

#include "kernels/broadcast/arguments.h"

#define BANDS 4

// With RAGGED, the overhang reads as 0.
FUNCTION void load_bands(GLOBAL const u8 *memory, blocks_view view, GLOBAL const int4 *coordinates,
                         matrix_edges edges, i64 tile, i32 row, i32 column,
                         quad_bits quads[BANDS]) {
    i32 shift = view.block_shift, across_shift = shift - view.tile_shift;
    i32 across = (1 << across_shift) - 1;
    // The last work-group may have spare threads, whose sums go nowhere.
    i64 block = min(tile >> 2 * across_shift, (i64)view.count - 1);
    row += ((i32)(tile >> across_shift) & across) << view.tile_shift;
    column += ((i32)tile & across) << view.tile_shift;
    GLOBAL const u8 *first =
        memory + view.offset + ((block << 2 * shift) + (row << shift) + column) * VALUE_BYTES;
    i32 step = VALUE_BYTES << (view.tile_shift - 2 + shift);
    if (view.is_aligned) {
        UNROLL
        for (int band = 0; band < BANDS; band++)
            quads[band] = load_quad(first + band * step, VALUE_BYTES);
    } else {
        UNROLL
        for (int band = 0; band < BANDS; band++)
            quads[band] = load_unaligned_quad(first + band * step, VALUE_BYTES);
    }
    if (RAGGED) {
        int4 at = coordinates[block];
        UNROLL
        for (int band = 0; band < BANDS; band++) {
            bool has_row = row + (band << (view.tile_shift - 2)) < rows_within(edges, at);
            i32 count = has_row ? columns_within(edges, at) - column : 0;
            quads[band] = first_elements(quads[band], VALUE_BYTES, count);
        }
    }
}

KERNEL(THREADS)
broadcast_tile_sums(GLOBAL const u8 *RESTRICT memory, blocks_view view, GLOBAL real *RESTRICT sums,
                    GLOBAL const int4 *RESTRICT coordinates, matrix_edges edges) {
    // For each tile, side and line, a part from each of the `parts` threads that share the line.
    LOCAL_ARRAY(real, exchange, 2 * QUAD * THREADS);
    i32 tile_shift = view.tile_shift, parts_shift = tile_shift - 2, parts = 1 << parts_shift;
    i32 tiles = THREADS >> 2 * parts_shift;
    i64 first_tile = (i64)group_id() * tiles;
    EACH_THREAD (THREADS) {
        i32 tile = thread >> 2 * parts_shift;
        i32 row = (thread >> parts_shift) & (parts - 1), quad = thread & (parts - 1);
        quad_bits quads[BANDS];
        load_bands(memory, view, coordinates, edges, first_tile + tile, row, quad * QUAD, quads);

        // The parts of a line are written and read in rotated orders, to spread them over the
        // banks.
        LOCAL real *rows = exchange + ((2 * tile + ROW_SUMS) << (tile_shift + parts_shift));
        LOCAL real *columns = exchange + ((2 * tile + COLUMN_SUMS) << (tile_shift + parts_shift));
        UNROLL
        for (int i = 0; i < QUAD; i++) {
            real along_row = 0, along_column = 0;
            UNROLL
            for (int k = 0; k < QUAD; k++) {
                along_row += real_from_bits(quad_element(quads[i], VALUE_BYTES, k));
                along_column += real_from_bits(quad_element(quads[k], VALUE_BYTES, i));
            }
            rows[((row + i * parts) << parts_shift) + quad] = along_row;
            columns[((quad * QUAD + i) << parts_shift) + ((row + 2 * quad) & (parts - 1))] =
                along_column;
        }
    }
    group_barrier();

    i64 all_tiles = (i64)view.count << 2 * (view.block_shift - tile_shift);
    i32 lines = (i32)min((i64)tiles, all_tiles - first_tile) << (tile_shift + 1);
    NO_UNROLL
    for (i32 line = local_id(); line < lines; line += WORK_ITEMS(THREADS)) {
        real sum = 0;
        for (i32 i = 0; i < parts; i++)
            sum += exchange[(line << parts_shift) + ((line + i) & (parts - 1))];
        sums[(first_tile << (tile_shift + 1)) + line] = sum;
    }
}
