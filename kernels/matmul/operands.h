// Element types and addresses of the matmul kernels. Needs C_DTYPE, which also decides the type of
// the sums.
#ifndef MATMUL_OPERANDS_H
#define MATMUL_OPERANDS_H

#define DTYPE C_DTYPE
#include "kernels/common/real.h"
#include "kernels/matmul/arguments.h"

// A kernel that is not specialised on one of these takes it from the `shape` in scope.
#ifndef GROUPING
#define GROUPING shape.grouping
#define GATHERS shape.gathers
#define GATED shape.is_gated
#define ACTIVATION shape.activation
#define KEEPS_COPY shape.keeps_copy
#endif

#define ELEMENT_BYTES(dtype) ((dtype) == DTYPE_F64 ? 8 : (dtype) == DTYPE_F32 ? 4 : 2)
#define IS_HALF(dtype) (ELEMENT_BYTES(dtype) == 2)

FUNCTION int clamp_to(int value, int most) {
    return max(0, min(value, most));
}

// The offset of a position along one axis. Where two positions have no bit in common, the offset
// of their sum is the sum of their offsets.
FUNCTION i64 axis_offset(int position, i64 outer, i64 inner, int block_shift) {
    return (i64)((u32)position >> block_shift) * outer +
           (i64)((u32)position & ((1u << block_shift) - 1)) * inner;
}

FUNCTION i64 line_offset(matmul_operand operand, int line, int block_shift) {
    return axis_offset(line, operand.line_outer, operand.line_inner, block_shift);
}

FUNCTION i64 depth_offset(matmul_operand operand, int k, int block_shift) {
    return axis_offset(k, operand.depth_outer, operand.depth_inner, block_shift);
}

// The offset of position `k` of line 0, in that batch and block.
FUNCTION i64 step_offset(matmul_operand operand, int batch, int block, int k, int block_shift) {
    return operand.origin + (u32)batch * operand.batch + (i64)(u32)block * (1u << 2 * block_shift) +
           depth_offset(operand, k, block_shift);
}

// Past the end, a step beyond the depth, of which nothing is loaded.
FUNCTION int4 read_step(matmul_arguments shape, GLOBAL const int4 *steps, int count, int index) {
    return index < count ? steps[index] : make_int4(shape.depth, 0, 0, 0);
}

FUNCTION real load_element(int dtype, GLOBAL const u8 *memory, i64 offset) {
    if (IS_HALF(dtype))
        return widen(dtype, ((GLOBAL const u16 *)memory)[offset]);
    return ((GLOBAL const real *)memory)[offset];
}

FUNCTION void store_element(int dtype, GLOBAL u8 *memory, i64 offset, real value) {
    if (IS_HALF(dtype))
        ((GLOBAL u16 *)memory)[offset] = narrow(dtype, (float)value);
    else
        ((GLOBAL real *)memory)[offset] = value;
}

// Four neighbours along one axis.
typedef struct run {
    real x, y, z, w;
} run;

FUNCTION run make_run(real x, real y, real z, real w) {
    run result = {x, y, z, w};
    return result;
}

FUNCTION run add_runs(run a, run b) {
    return make_run(a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w);
}

// These two need contiguous elements from a multiple of 16 bytes, or of 8 for 16-bit dtypes.
FUNCTION run load_aligned_run(int dtype, GLOBAL const u8 *memory, i64 offset) {
    if (IS_HALF(dtype)) {
        uint2 bits = *(GLOBAL const uint2 *)(memory + offset * 2);
        return make_run(widen(dtype, (u16)bits.x), widen(dtype, (u16)(bits.x >> 16)),
                        widen(dtype, (u16)bits.y), widen(dtype, (u16)(bits.y >> 16)));
    }
    GLOBAL const real *first = (GLOBAL const real *)memory + offset;
    if (dtype == DTYPE_F64)
        return make_run(first[0], first[1], first[2], first[3]);
    float4 values = *(GLOBAL const float4 *)first;
    return make_run(values.x, values.y, values.z, values.w);
}

FUNCTION void store_aligned_run(int dtype, GLOBAL u8 *memory, i64 offset, run values) {
    if (IS_HALF(dtype))
        *(GLOBAL uint2 *)(memory + offset * 2) =
            make_uint2(narrow_pair(dtype, (float)values.x, (float)values.y),
                       narrow_pair(dtype, (float)values.z, (float)values.w));
    else if (dtype == DTYPE_F64)
        *(GLOBAL run *)((GLOBAL real *)memory + offset) = values;
    else
        *(GLOBAL float4 *)(memory + offset * 4) =
            make_float4((float)values.x, (float)values.y, (float)values.z, (float)values.w);
}

// The first `count` elements at any stride, then zeros.
FUNCTION run load_run(int dtype, GLOBAL const u8 *memory, i64 offset, i64 stride, int count) {
    return make_run(count > 0 ? load_element(dtype, memory, offset) : 0,
                    count > 1 ? load_element(dtype, memory, offset + stride) : 0,
                    count > 2 ? load_element(dtype, memory, offset + 2 * stride) : 0,
                    count > 3 ? load_element(dtype, memory, offset + 3 * stride) : 0);
}

#endif
