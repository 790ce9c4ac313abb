// sums[p, j] = beta·sums[p, j] + the sum of x[b, i, j] over the batches and rows of part p.
//
// A work-group owns COLUMN_LANES units of columns in one part. Its threads form teams of that many,
// which take strips of rows in turn with the teams of the other parts. A thread adds up one unit of
// its team's strips, and the teams are then added in order.
//
// Options:
//   DTYPE       The floating dtype of the elements.
//   UNIT_BYTES  Bytes that one load or store moves.
//   THREADS     Threads in a work-group.
//   OCCUPANCY   Work-groups that must fit a compute unit.
#include "kernels/elementwise/locate.h"

#define TEAMS (THREADS / COLUMN_LANES)
#define GROUP_COLUMNS (COLUMN_LANES * UNIT_ELEMENTS)

FUNCTION real_unit sum_strips(column_sum_arguments task, GLOBAL const u8 *x,
                              GLOBAL const i32 *x_rows, u32 first_strip, i32 column) {
    u32 strips = ((u32)task.extents.rows + STRIP_ROWS - 1) / STRIP_ROWS;
    u32 batch = first_strip / strips, strip = first_strip % strips;
    real_unit sums = repeat_real(0);
    while (batch < (u32)task.extents.batch) {
        element_place at = {(i32)batch, (i32)strip * STRIP_ROWS, column};
        i64 offset = locate(task.x, x_rows, task.extents, at);
        i32 rows = offset == ABSENT ? 0 : task.extents.rows - at.row;
        unit_bits bits[STRIP_ROWS];
        UNROLL
        for (int k = 0; k < STRIP_ROWS; k++)
            bits[k] =
                k < rows ? load_unit(x, offset + k * task.x.row_stride) : unit_from_pattern(0);
        UNROLL
        for (int k = 0; k < STRIP_ROWS; k++) {
            real_unit values = widen_unit(bits[k]);
            UNROLL
            for (int i = 0; i < UNIT_ELEMENTS; i++)
                sums.at[i] += values.at[i];
        }
        batch += task.batch_step;
        strip += task.strip_step;
        if (strip >= strips) {
            strip -= strips;
            batch++;
        }
    }
    return sums;
}

FUNCTION void store_sum(GLOBAL u8 *target, i32 dtype, real beta, real sum) {
    if (dtype >= DTYPE_F32) {
        GLOBAL real *element = (GLOBAL real *)target;
        *element = beta != 0 ? fma(beta, *element, sum) : sum;
    } else {
        GLOBAL u16 *element = (GLOBAL u16 *)target;
        *element = narrow(dtype, beta != 0 ? fma(beta, (real)widen(dtype, *element), sum) : sum);
    }
}

OCCUPANCY_KERNEL(THREADS, OCCUPANCY)
column_sums(const column_sum_arguments task, real beta, GLOBAL const u8 *RESTRICT x,
            GLOBAL const i32 *RESTRICT x_rows, GLOBAL u8 *RESTRICT sums) {
    LOCAL_ARRAY(real, team_sums, TEAMS * GROUP_COLUMNS);
    i32 part = group_id() / task.tiles, first_column = group_id() % task.tiles * GROUP_COLUMNS;
    EACH_THREAD (THREADS) {
        i32 column = first_column + thread % COLUMN_LANES * UNIT_ELEMENTS;
        real_unit own = repeat_real(0);
        if (column < task.extents.columns && task.extents.rows > 0)
            own = sum_strips(task, x, x_rows, part * TEAMS + thread / COLUMN_LANES, column);
        UNROLL
        for (int i = 0; i < UNIT_ELEMENTS; i++)
            team_sums[thread * UNIT_ELEMENTS + i] = own.at[i];
    }
    group_barrier();

    EACH_THREAD (THREADS) {
        i32 column = first_column + thread;
        if (thread >= GROUP_COLUMNS || column >= task.extents.columns)
            continue;
        real sum = 0;
        UNROLL
        for (int team = 0; team < TEAMS; team++)
            sum += team_sums[team * GROUP_COLUMNS + thread];
        i64 element = (i64)part * task.extents.columns + column;
        store_sum(sums + task.sums_offset + element * task.sums_stride, task.sums_dtype, beta, sum);
    }
}
