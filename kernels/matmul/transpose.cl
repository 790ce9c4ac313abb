// Copies a Y that is contiguous along k into scratch, with the strides of `packed`, where it is
// contiguous along its lines. A work-group turns one rectangle in local memory.
//
// Options:
//   C_DTYPE  Any dtype whose elements have the size of Y's.
//   THREADS  Threads in a work-group.
#include "kernels/matmul/operands.h"

#if ELEMENT_BYTES(C_DTYPE) == 8
typedef u64 element_bits;
#elif ELEMENT_BYTES(C_DTYPE) == 4
typedef u32 element_bits;
#else
typedef u16 element_bits;
#endif

#define EACH (TRANSPOSE_LINES * TRANSPOSE_DEPTH / THREADS)
#define PITCH (TRANSPOSE_DEPTH + 1)

KERNEL(THREADS)
matmul_transpose(const matmul_arguments shape, const matmul_operand packed,
                 GLOBAL element_bits *RESTRICT scratch, GLOBAL const element_bits *RESTRICT y) {
    LOCAL_ARRAY(element_bits, rectangle, TRANSPOSE_LINES * PITCH);
    u32 across = ((u32)shape.columns + TRANSPOSE_LINES - 1) / TRANSPOSE_LINES;
    u32 along = ((u32)shape.depth + TRANSPOSE_DEPTH - 1) / TRANSPOSE_DEPTH;
    u32 strip = (u32)group_id() / across, batch = strip / along;
    int first_line = (int)((u32)group_id() % across) * TRANSPOSE_LINES;
    int first_k = (int)(strip % along) * TRANSPOSE_DEPTH;
    int lines = shape.columns - first_line, depth = shape.depth - first_k;
    y += shape.y.origin + batch * shape.y.batch + first_line * shape.y.line_inner +
         first_k * shape.y.depth_inner;
    scratch += packed.origin + batch * packed.batch + first_line + first_k * packed.depth_inner;
    EACH_THREAD (THREADS) {
        int k = thread % TRANSPOSE_DEPTH;
        element_bits bits[EACH];
        UNROLL
        for (int i = 0; i < EACH; i++) {
            int line = (thread + i * THREADS) / TRANSPOSE_DEPTH;
            bits[i] = line < lines && k < depth
                          ? y[line * shape.y.line_inner + k * shape.y.depth_inner]
                          : 0;
        }
        UNROLL
        for (int i = 0; i < EACH; i++)
            rectangle[(thread + i * THREADS) / TRANSPOSE_DEPTH * PITCH + k] = bits[i];
    }
    group_barrier();

    EACH_THREAD (THREADS) {
        int line = thread % TRANSPOSE_LINES;
        UNROLL
        for (int i = 0; i < EACH; i++) {
            int k = (thread + i * THREADS) / TRANSPOSE_LINES;
            if (line < lines && k < depth)
                scratch[k * packed.depth_inner + line] = rectangle[line * PITCH + k];
        }
    }
}
