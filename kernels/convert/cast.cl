// target[i] = source[i] in the target's dtype, for any two dtypes and any strides.
//
// A thread owns IN_FLIGHT elements of one line. Dtypes are run-time arguments, so that one program
// serves all pairs; cast_floats.cl has the pairs whose speed matters.
//
// A value on its way to f16 or bf16 passes through f32. To round only once, that first step rounds
// to odd: an inexact result gets its last bit set, and so is never taken for a tie.
//
// Options:
//   IN_FLIGHT  Elements of a thread.
//   THREADS    Threads in a work-group.
#include "kernels/common/half.h"
#include "kernels/convert/cast_lines.h"

// The values of blksp_dtype, after those in half.h.
#define DTYPE_BOOL 5
#define DTYPE_U8 6

FUNCTION u64 load_bits(GLOBAL const u8 *element, i32 bytes) {
    if (bytes == 1)
        return *element;
    if (bytes == 2)
        return *(GLOBAL const u16 *)element;
    if (bytes == 4)
        return *(GLOBAL const u32 *)element;
    return *(GLOBAL const u64 *)element;
}

FUNCTION void store_bits(GLOBAL u8 *element, i32 bytes, u64 bits) {
    if (bytes == 1)
        *element = (u8)bits;
    else if (bytes == 2)
        *(GLOBAL u16 *)element = (u16)bits;
    else if (bytes == 4)
        *(GLOBAL u32 *)element = (u32)bits;
    else
        *(GLOBAL u64 *)element = bits;
}

// `nearest` is inexact, and `too_small` tells on which side of the true magnitude it fell.
FUNCTION float make_odd(float nearest, bool too_small) {
    u32 bits = as_uint(nearest);
    return as_float(bits & 1u ? bits : too_small ? bits + 1u : bits - 1u);
}

FUNCTION u64 clamp_integer(i64 value, cast_view target) {
    i64 highest = (i64)(~(u64)0 >> (65 - 8 * target.element_bytes)), lowest = -highest - 1;
    if (target.dtype == DTYPE_U8) {
        highest = 255;
        lowest = 0;
    }
    return (u64)(value < lowest ? lowest : value > highest ? highest : value);
}

// A float or double as i64, saturating, with NaN as 0. A plain cast is undefined out of range.
#define TRUNCATE(value)                                         \
    ((value) != (value)                   ? 0                   \
     : (value) >= 9223372036854775808.0f  ? (i64)(~(u64)0 >> 1) \
     : (value) <= -9223372036854775808.0f ? (i64)((u64)1 << 63) \
                                          : (i64)(value))

#if HAS_F64
// A union, since OpenCL C and CUDA name the reinterpreting functions differently.
typedef union f64_bits {
    double value;
    u64 bits;
} f64_bits;

FUNCTION u64 bits_of_f64(double value) {
    f64_bits both;
    both.value = value;
    return both.bits;
}

FUNCTION u64 from_f64(u64 bits, cast_view target) {
    f64_bits both;
    both.bits = bits;
    double value = both.value;
    if (target.dtype > DTYPE_F64)
        return clamp_integer(TRUNCATE(value), target);
    float nearest = (float)value;
    if (target.dtype == DTYPE_F32)
        return as_uint(nearest);
    if (value == value && (double)nearest != value)
        nearest = make_odd(nearest, fabs((double)nearest) < fabs(value));
    return narrow(target.dtype, nearest);
}
#endif

FUNCTION u64 from_f32(float value, cast_view target) {
    if (target.dtype > DTYPE_F64)
        return clamp_integer(TRUNCATE(value), target);
#if HAS_F64
    if (target.dtype == DTYPE_F64)
        return bits_of_f64((double)value);
#endif
    return target.dtype == DTYPE_F32 ? as_uint(value) : narrow(target.dtype, value);
}

FUNCTION u64 from_integer(i64 value, cast_view target) {
    if (target.dtype > DTYPE_F64)
        return (u64)value;
#if HAS_F64
    if (target.dtype == DTYPE_F64)
        return bits_of_f64((double)value);
#endif
    u64 magnitude = value < 0 ? -(u64)value : (u64)value;
    float nearest = (float)magnitude;
    if (target.dtype != DTYPE_F32 && (u64)nearest != magnitude)
        nearest = make_odd(nearest, (u64)nearest < magnitude);
    nearest = value < 0 ? -nearest : nearest;
    return target.dtype == DTYPE_F32 ? as_uint(nearest) : narrow(target.dtype, nearest);
}

FUNCTION u64 convert(u64 bits, cast_view source, cast_view target) {
    if (source.dtype == target.dtype)
        return bits;
    i32 unused_bits = 64 - 8 * source.element_bytes;
    // On the bits, so that a device that flushes subnormals still sees them. A float's sign goes.
    if (target.dtype == DTYPE_BOOL)
        return (source.dtype <= DTYPE_F64 ? bits << unused_bits << 1 : bits) != 0;
    if (source.dtype > DTYPE_F64) {
        i64 sign_extended = (i64)(bits << unused_bits) >> unused_bits;
        return from_integer(source.dtype <= DTYPE_U8 ? (i64)bits : sign_extended, target);
    }
#if HAS_F64
    if (source.dtype == DTYPE_F64)
        return from_f64(bits, target);
#endif
    return from_f32(
        source.dtype == DTYPE_F32 ? as_float((u32)bits) : widen(source.dtype, (u16)bits), target);
}

KERNEL(THREADS)
cast(GLOBAL const u8 *RESTRICT source_memory, cast_view source, GLOBAL u8 *RESTRICT target_memory,
     cast_view target, cast_shape shape, line_grid grid) {
    i64 line = grid_line(grid), first = first_item(grid);
    if (line >= shape.lines || first >= shape.columns)
        return;
    line_offsets start = find_line(line, shape, source, target);

    u64 values[IN_FLIGHT];
    UNROLL
    for (int i = 0; i < IN_FLIGHT; i++) {
        i64 column = first + (i << grid.lane_shift);
        i64 offset = start.source + (column < shape.columns ? column : first) * source.strides[0];
        values[i] = load_bits(source_memory + offset, source.element_bytes);
    }
    // One copy of convert(), which is long. The values move down a queue, since an array with a
    // run-time index would leave the registers.
    NO_UNROLL
    for (int i = 0; i < IN_FLIGHT; i++) {
        i64 column = first + (i << grid.lane_shift);
        if (column < shape.columns)
            store_bits(target_memory + start.target + column * target.strides[0],
                       target.element_bytes, convert(values[0], source, target));
        UNROLL
        for (int next = 1; next < IN_FLIGHT; next++)
            values[next - 1] = values[next];
    }
}
