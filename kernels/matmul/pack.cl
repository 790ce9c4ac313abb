// Copies Y into scratch, with the strides of `packed`, where it is aligned and contiguous along its
// lines. A work-group passes one rectangle through local memory, so that it can read in Y's order.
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

#define EACH (PACK_LINES * PACK_DEPTH / THREADS)
#define PITCH (PACK_DEPTH + 1)

KERNEL(THREADS)
matmul_pack(const matmul_arguments shape, const matmul_operand packed,
            GLOBAL element_bits *RESTRICT scratch, GLOBAL const element_bits *RESTRICT y) {
    LOCAL_ARRAY(element_bits, rectangle, PACK_LINES * PITCH);
    u32 across = ((u32)shape.columns + PACK_LINES - 1) / PACK_LINES;
    u32 along = ((u32)shape.depth + PACK_DEPTH - 1) / PACK_DEPTH;
    u32 strip = (u32)group_id() / across, batch = strip / along;
    int first_line = (int)((u32)group_id() % across) * PACK_LINES;
    int first_k = (int)(strip % along) * PACK_DEPTH;
    int lines = shape.columns - first_line, depth = shape.depth - first_k;
    bool along_k = shape.y.depth_major;
    EACH_THREAD (THREADS) {
        int line = along_k ? thread / PACK_DEPTH : thread % PACK_LINES;
        int k = along_k ? thread % PACK_DEPTH : thread / PACK_LINES;
        int more_lines = along_k ? THREADS / PACK_DEPTH : 0;
        int more_k = along_k ? 0 : THREADS / PACK_LINES;
        i64 first = step_offset(shape.y, (int)batch, 0, first_k + k, shape.block_shift) +
                    line_offset(shape.y, first_line + line, shape.block_shift);
        element_bits bits[EACH];
        UNROLL
        for (int i = 0; i < EACH; i++)
            bits[i] = line + i * more_lines < lines && k + i * more_k < depth
                          ? y[first + line_offset(shape.y, i * more_lines, shape.block_shift) +
                              depth_offset(shape.y, i * more_k, shape.block_shift)]
                          : 0;
        UNROLL
        for (int i = 0; i < EACH; i++)
            rectangle[(line + i * more_lines) * PITCH + k + i * more_k] = bits[i];
    }
    group_barrier();

    scratch += packed.origin + batch * packed.batch + first_line + first_k * packed.depth_inner;
    EACH_THREAD (THREADS) {
        int line = thread % PACK_LINES;
        UNROLL
        for (int i = 0; i < EACH; i++) {
            int k = (thread + i * THREADS) / PACK_LINES;
            if (line < lines && k < depth)
                scratch[k * packed.depth_inner + line] = rectangle[line * PITCH + k];
        }
    }
}
