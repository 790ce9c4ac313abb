// The products of the relative terms, whose operands differ in dtype: see product_arguments. A
// thread owns RUN x RUN sums, and the operands pass through local memory DEPTH at a time.
//
// It has no options.
#include "kernels/attention/elements.h"
#include "kernels/attention/helpers/arguments.h"
#include "kernels/attention/reach.h"

#if SERIAL
#define RUN PRODUCT_SIDE
#else
#define RUN 4
#endif
#define ACROSS (PRODUCT_SIDE / RUN)
#define DEPTH 16
#define PITCH (PRODUCT_SIDE + 4)

// A matrix whose lines are the rows of `left` or the columns of `right`.
typedef struct operand {
    GLOBAL const u8 *memory;
    i64 origin, line, depth;
    int dtype, lines;
} operand;

// Neighbouring threads follow the shorter stride.
FUNCTION void load_panel(LOCAL float *panel, operand from, int first, int end) {
    for (int i = local_id(); i < DEPTH * PRODUCT_SIDE; i += WORK_ITEMS(HELPER_THREADS)) {
        int line = from.depth < from.line ? i / DEPTH : i % PRODUCT_SIDE;
        int k = from.depth < from.line ? i % DEPTH : i / PRODUCT_SIDE;
        i64 at = from.origin + line * from.line + (first + k) * from.depth;
        panel[k * PITCH + line] =
            line < from.lines && first + k < end ? load_float(from.dtype, from.memory, at) : 0;
    }
}

KERNEL(HELPER_THREADS)
attention_product(const product_arguments shape, GLOBAL const u8 *left, GLOBAL const u8 *right,
                  GLOBAL u8 *out) {
    LOCAL_ARRAY(float, left_panel, DEPTH *PITCH);
    LOCAL_ARRAY(float, right_panel, DEPTH *PITCH);
    int across = (shape.columns + PRODUCT_SIDE - 1) / PRODUCT_SIDE;
    int down = (shape.rows + PRODUCT_SIDE - 1) / PRODUCT_SIDE;
    int column = group_id() % across * PRODUCT_SIDE,
        row = group_id() / across % down * PRODUCT_SIDE;
    int result = group_id() / across / down, slice = result % shape.slices;
    operand x = {left,
                 slice_offset(shape.left, shape.heads, slice) + row * shape.left.token,
                 shape.left.token,
                 shape.left.feature,
                 shape.left_dtype,
                 shape.rows - row};
    operand y = {right,
                 slice_offset(shape.right, shape.heads, slice) + column * shape.right.feature,
                 shape.right.feature,
                 shape.right.token,
                 shape.right_dtype,
                 shape.columns - column};

    int own_row = local_id() / ACROSS * RUN, own_column = local_id() % ACROSS * RUN;
    int first = result / shape.slices * shape.chunk, end = min(first + shape.chunk, shape.depth);
    float sums[RUN * RUN] = {0};
    for (; first < end; first += DEPTH) {
        load_panel(left_panel, x, first, end);
        load_panel(right_panel, y, first, end);
        group_barrier();
        NO_UNROLL
        for (int k = 0; k < DEPTH; k++) {
#if SERIAL
            for (int i = 0; i < RUN; i++) {
                float factor = left_panel[k * PITCH + i];
                if (!shape.skips_zeros || factor != 0)
                    for (int j = 0; j < RUN; j++)
                        sums[i * RUN + j] += factor * right_panel[k * PITCH + j];
            }
#else
            UNROLL
            for (int i = 0; i < RUN * RUN; i++) {
                float factor = left_panel[k * PITCH + own_row + i / RUN];
                float sum = sums[i] + factor * right_panel[k * PITCH + own_column + i % RUN];
                sums[i] = shape.skips_zeros && factor == 0 ? sums[i] : sum;
            }
#endif
        }
        group_barrier();
    }

    i64 origin = slice_offset(shape.out, shape.heads, result) + (row + own_row) * shape.out.token +
                 (column + own_column) * shape.out.feature;
#if !SERIAL
    UNROLL
#endif
    for (int i = 0; i < RUN * RUN; i++) {
        i64 at = origin + i / RUN * shape.out.token + i % RUN * shape.out.feature;
        if (own_row + i / RUN < x.lines && own_column + i % RUN < y.lines)
            store_float(shape.out_dtype, out, at,
                        sums[i] + (shape.adds ? load_float(shape.out_dtype, out, at) : 0));
    }
}
