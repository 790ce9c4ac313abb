// See sum_arguments. A thread owns one element.
//
// It has no options.
#include "kernels/attention/elements.h"
#include "kernels/attention/helpers/arguments.h"
#include "kernels/attention/reach.h"

KERNEL(HELPER_THREADS)
attention_sum(const sum_arguments shape, GLOBAL const u8 *RESTRICT scratch,
              GLOBAL u8 *RESTRICT out) {
    i64 index = (i64)group_id() * HELPER_THREADS + local_id(), line = index / shape.columns;
    if (index >= shape.elements)
        return;
    float sum = 0;
#pragma unroll 8
    for (i64 copy = 0; copy < shape.copies; copy++)
        sum += ((GLOBAL const float *)(scratch + shape.copies_at))[copy * shape.elements + index];
    store_float(shape.dtype, out,
                slice_offset(shape.out, shape.heads, (int)(line / shape.rows)) +
                    line % shape.rows * shape.out.token + index % shape.columns * shape.out.feature,
                sum);
}
