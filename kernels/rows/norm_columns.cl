// sums[part, 0, column] = Σ grad_y·z and sums[part, 1, column] = Σ grad_y over the rows of one
// part, where z is the standardised x.
//
// A work-group owns one tile of one part, within one block column. It lists the bands that are
// stored there, THREADS at a time. A thread owns one unit across, in every few rows of the list.
//
// Options:
//   DTYPE       The floating dtype of the elements.
//   UNIT_BYTES  Bytes that one load or store moves.
//   IN_FLIGHT   Units that a thread loads before it uses any.
//   THREADS     Threads in a work-group.
//   OCCUPANCY   Work-groups that must fit a compute unit.
#include "kernels/common/block_search.h"
#include "kernels/rows/call.h"
#include "kernels/rows/standardise.h"

// The batch, the first row, and what multiplies a view's batch stride, which is -1 if absent.
FUNCTION int4 find_band(GLOBAL const i32 *row_offsets, row_geometry geometry, column_grid grid,
                        i64 band, i32 block_column) {
    i32 batch = (i32)(band / grid.batch_bands);
    i32 row = (i32)(band - (i64)batch * grid.batch_bands) << grid.band_shift;
    i32 block_row = batch * geometry.block_rows + (row >> geometry.block_shift);
    i32 outer = geometry.block_rows
                    ? find_block(row_offsets, geometry.total_block_rows, block_row, block_column)
                    : batch;
    return make_int4(batch, row, outer, 0);
}

// Packs the bands that are present into `list`, in order, and counts them. Each thread has found
// one.
FUNCTION i32 list_bands(PER_THREAD(int4, band, THREADS), i32 candidates, LOCAL i32 *flags,
                        LOCAL int4 *list) {
    i32 count = 0;
#if SERIAL
    for (int thread = 0; thread < candidates; thread++)
        if (band[thread].z >= 0)
            list[count++] = band[thread];
#else
    flags[local_id()] = band.z >= 0;
    group_barrier();
    i32 place = 0;
    for (int thread = 0; thread < candidates; thread++) {
        place = thread == local_id() ? count : place;
        count += flags[thread];
    }
    if (band.z >= 0)
        list[place] = band;
    group_barrier();
#endif
    return count;
}

// Adds up the threads that own the same unit, and writes the tile's first `columns` columns.
FUNCTION void write_tile(PER_THREAD(real_unit, sums, THREADS), column_grid grid, i32 columns,
                         LOCAL real *exchange, GLOBAL real *target) {
    EACH_THREAD (THREADS) {
        UNROLL
        for (int i = 0; i < UNIT_ELEMENTS; i++)
            exchange[thread * UNIT_ELEMENTS + i] = OWN(sums).at[i];
    }
    group_barrier();
    i32 width = UNIT_ELEMENTS << grid.lane_shift;
    EACH_THREAD (THREADS) {
        if (thread < min(width, columns)) {
            real sum = 0;
            for (i32 i = thread; i < THREADS * UNIT_ELEMENTS; i += width)
                sum += exchange[i];
            target[thread] = sum;
        }
    }
    group_barrier();
}

OCCUPANCY_KERNEL(THREADS, OCCUPANCY)
norm_columns(row_geometry geometry, column_grid grid, GLOBAL const u8 *RESTRICT x_memory,
             dense_view x, GLOBAL const u8 *RESTRICT gradient_memory, dense_view gradient,
             GLOBAL const row_moments *RESTRICT moments, GLOBAL const i32 *RESTRICT row_offsets,
             GLOBAL real *RESTRICT sums) {
    LOCAL_ARRAY(i32, flags, THREADS);
    LOCAL_ARRAY(int4, list, THREADS);
    LOCAL_ARRAY(real, exchange, (THREADS * UNIT_ELEMENTS));
    i32 part = group_id() / grid.tiles, first_unit = group_id() % grid.tiles << grid.lane_shift;
    PER_THREAD(i32, unit, THREADS);
    PER_THREAD(i32, unit_in_segment, THREADS);
    EACH_THREAD (THREADS) {
        OWN(unit) = first_unit + (thread & ((1 << grid.lane_shift) - 1));
        OWN(unit_in_segment) =
            geometry.block_rows ? OWN(unit) & ((1 << geometry.segment_shift) - 1) : OWN(unit);
    }
    i32 row_mask = geometry.block_rows ? (1 << geometry.block_shift) - 1 : -1;
    i32 row_step = THREADS >> grid.lane_shift;
    PER_THREAD(bool, has_columns, THREADS);
    EACH_THREAD (THREADS)
        OWN(has_columns) = OWN(unit) * UNIT_ELEMENTS < geometry.columns;
    PER_THREAD(real_unit, weight_sums, THREADS) = {0};
    PER_THREAD(real_unit, bias_sums, THREADS) = {0};

    i64 end = min((part + 1) * grid.part_bands, grid.total_bands);
    for (i64 first = part * grid.part_bands; first < end; first += THREADS) {
        i32 candidates = (i32)min(end - first, (i64)THREADS);
        PER_THREAD(int4, found, THREADS);
        EACH_THREAD (THREADS) {
            OWN(found) = make_int4(0, 0, -1, 0);
            if (thread < candidates)
                OWN(found) = find_band(row_offsets, geometry, grid, first + thread,
                                       first_unit >> geometry.segment_shift);
        }
        i32 rows = list_bands(found, candidates, flags, list) << grid.band_shift;

        EACH_THREAD (THREADS) {
            for (i32 at = thread >> grid.lane_shift; OWN(has_columns) && at < rows;
                 at += IN_FLIGHT * row_step) {
                unit_bits xs[IN_FLIGHT], gradients[IN_FLIGHT];
                row_moments of_row[IN_FLIGHT];
                UNROLL
                for (int index = 0; index < IN_FLIGHT; index++) {
                    i32 place = at + index * row_step;
                    int4 band = list[min(place, rows - 1) >> grid.band_shift];
                    i32 row = band.y + (place & ((1 << grid.band_shift) - 1));
                    row_moments none = {0, 0, 0};
                    xs[index] = gradients[index] = unit_from_pattern(0);
                    of_row[index] = none;
                    if (place < rows && row < geometry.rows) {
                        xs[index] = load_unit(
                            x_memory, view_offset(x, band.z, row & row_mask, OWN(unit_in_segment)));
                        gradients[index] =
                            load_unit(gradient_memory, view_offset(gradient, band.z, row & row_mask,
                                                                   OWN(unit_in_segment)));
                        of_row[index] = moments[(i64)band.x * geometry.rows + row];
                    }
                }
                UNROLL
                for (int index = 0; index < IN_FLIGHT; index++) {
                    real_unit values = widen_unit(xs[index]),
                              factors = widen_unit(gradients[index]);
                    UNROLL
                    for (int i = 0; i < UNIT_ELEMENTS; i++) {
                        OWN(weight_sums).at[i] +=
                            factors.at[i] * standardise(of_row[index], values.at[i]);
                        OWN(bias_sums).at[i] += factors.at[i];
                    }
                }
            }
        }
    }
    i32 first_column = first_unit * UNIT_ELEMENTS, columns = geometry.columns - first_column;
    GLOBAL real *target = sums + (i64)part * 2 * geometry.columns + first_column;
    write_tile(weight_sums, grid, columns, exchange, target);
    write_tile(bias_sums, grid, columns, exchange, target + geometry.columns);
}
