// Copies a narrow Y into scratch, with the aligned strides of `packed`. A thread moves one element.
//
// Options:
//   C_DTYPE  Any dtype whose elements have the size of Y's.
//   THREADS  Threads in a work-group.
#include "kernels/matmul/operands.h"

KERNEL(THREADS)
matmul_pack(const matmul_arguments shape, const matmul_operand packed, int batches,
            GLOBAL u8 *RESTRICT scratch, GLOBAL const u8 *RESTRICT y) {
    u32 index = (u32)group_id() * THREADS + (u32)local_id();
    u32 row = index / (u32)shape.columns;
    int line = (int)(index % (u32)shape.columns);
    int k = (int)(row % (u32)shape.depth), batch = (int)(row / (u32)shape.depth);
    if (batch >= batches)
        return;
    i64 from = step_offset(shape.y, batch, 0, k, shape.block_shift) +
               line_offset(shape.y, line, shape.block_shift);
    i64 to =
        packed.origin + batch * packed.batch + k * packed.depth_inner + line * packed.line_inner;
    if (IS_HALF(C_DTYPE))
        ((GLOBAL u16 *)scratch)[to] = ((GLOBAL const u16 *)y)[from];
    else
        ((GLOBAL u32 *)scratch)[to] = ((GLOBAL const u32 *)y)[from];
}
