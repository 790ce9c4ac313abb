// Copies a tensor of the functions to scratch, and writes its record. A thread moves one element.
// Without a source it writes zeros.
//
// It has no options.
#include "kernels/common/dialect.h"

// These need the dialect's integer types.
#include "kernels/attention/functions/arguments.h"
#include "kernels/attention/helpers/arguments.h"

#define COPY_AS(type) \
    ((GLOBAL type *)target)[index] = source ? ((GLOBAL const type *)source)[from] : 0

KERNEL(HELPER_THREADS)
attention_copy(const copy_arguments shape, GLOBAL const u8 *RESTRICT source,
               GLOBAL u8 *RESTRICT scratch) {
    i64 index = (i64)group_id() * HELPER_THREADS + local_id(), left = index, from = shape.origin;
    if (index == 0)
        ((GLOBAL tensor_record *)scratch)[shape.number] = shape.record;
    if (index >= shape.elements)
        return;
    UNROLL
    for (int axis = 3; axis >= 0; axis--) {
        from += left % shape.record.extents[axis] * shape.strides[axis];
        left /= shape.record.extents[axis];
    }
    GLOBAL u8 *target = scratch + shape.record.at;
    if (shape.element_bytes == 1)
        COPY_AS(u8);
    else if (shape.element_bytes == 2)
        COPY_AS(u16);
    else if (shape.element_bytes == 4)
        COPY_AS(u32);
    else
        COPY_AS(u64);
}
