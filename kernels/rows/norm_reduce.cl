// target[column] = Σ sums[part, side, column] over the parts, in a fixed order. Side 0 goes to the
// weight's gradient, and side 1 to the bias's.
//
// A work-group owns LANES columns of one side, and a thread every few parts of one column.
//
// Options:
//   DTYPE       The floating dtype of the elements.
//   UNIT_BYTES  Bytes of an element.
//   LANES       Columns of a work-group.
//   THREADS     Threads in a work-group.
#include "kernels/common/floats.h"
#include "kernels/rows/arguments.h"

FUNCTION void store_column_value(GLOBAL u8 *memory, column_values_view view, i32 column,
                                 real value) {
    i64 offset = view.offset + column * view.stride;
    if (view.is_f32)
        *(GLOBAL float *)(memory + offset) = (float)value;
    else if (view.is_present)
        store_real(memory, offset, value);
}

KERNEL(THREADS)
norm_reduce(GLOBAL const real *RESTRICT sums, i32 parts, i32 columns, GLOBAL u8 *weight_memory,
            column_values_view weight, GLOBAL u8 *bias_memory, column_values_view bias) {
    LOCAL_ARRAY(real, exchange, THREADS);
    PER_THREAD(real, sum, THREADS);
    i32 side = group_id() & 1, first_column = (group_id() >> 1) * LANES;
    EACH_THREAD (THREADS) {
        i32 column = first_column + thread % LANES;
        OWN(sum) = 0;
        for (i32 part = thread / LANES; column < columns && part < parts; part += THREADS / LANES)
            OWN(sum) += sums[((i64)part * 2 + side) * columns + column];
        exchange[thread] = OWN(sum);
    }
    group_barrier();
    EACH_THREAD (THREADS) {
        i32 column = first_column + thread % LANES;
        if (thread >= LANES || column >= columns)
            continue;
        for (int other = thread + LANES; other < THREADS; other += LANES)
            OWN(sum) += exchange[other];
        if (side == 0)
            store_column_value(weight_memory, weight, column, OWN(sum));
        else
            store_column_value(bias_memory, bias, column, OWN(sum));
    }
}
