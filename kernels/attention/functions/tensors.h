// Reads the functions' tensors in scratch, and adds to their gradients. No index leaves a tensor.
#ifndef ATTENTION_FUNCTIONS_TENSORS_H
#define ATTENTION_FUNCTIONS_TENSORS_H

#include "kernels/attention/elements.h"

// This needs the dialect's integer types.
#include "kernels/attention/functions/arguments.h"

// To NVIDIA's compiler these are pure functions, so pairs that read the same element share a load,
// whatever is stored to scratch in between.
#if NVIDIA_SM
#define DEFINE_READ(name, type, held, suffix, constraint)          \
    FUNCTION held name(GLOBAL const u8 *first, i64 index) {        \
        held value;                                                \
        __asm__("ld.global.nc." suffix " %0, [%1];"                \
                : constraint(value)                                \
                : "l"((u64)((GLOBAL const type *)first + index))); \
        return value;                                              \
    }
#else
#define DEFINE_READ(name, type, held, suffix, constraint)   \
    FUNCTION held name(GLOBAL const u8 *first, i64 index) { \
        return ((GLOBAL const type *)first)[index];         \
    }
#endif

DEFINE_READ(read_u8, u8, int, "u8", "=r")
DEFINE_READ(read_i8, i8, int, "s8", "=r")
DEFINE_READ(read_i16, i16, int, "s16", "=r")
DEFINE_READ(read_i32, i32, int, "s32", "=r")
DEFINE_READ(read_i64, i64, i64, "s64", "=l")
DEFINE_READ(read_f32, float, float, "f32", "=f")

FUNCTION int read_bool(GLOBAL const u8 *first, i64 index) {
    return read_u8(first, index) != 0;
}

FUNCTION float read_f16(GLOBAL const u8 *first, i64 index) {
    return f16_to_f32((u16)read_i16(first, index));
}

FUNCTION float read_bf16(GLOBAL const u8 *first, i64 index) {
    return bf16_to_f32((u16)read_i16(first, index));
}

FUNCTION GLOBAL u8 *tensor_memory(GLOBAL u8 *scratch, int record) {
    return scratch + read_i64(scratch + record * sizeof(tensor_record), 0);
}

FUNCTION int tensor_extent(GLOBAL u8 *scratch, int record, int axis) {
    return read_i32(scratch + record * sizeof(tensor_record) + sizeof(i64), axis);
}

FUNCTION i64 descend(GLOBAL u8 *scratch, int record, int rank, int axis, i64 outer, int index) {
    if (axis < 4 - rank)
        return 0;
    u32 extent = (u32)tensor_extent(scratch, record, axis);
    return outer * extent + min((u32)index + (index < 0 ? extent : 0), extent - 1);
}

// Only the last `rank` indices count.
FUNCTION i64 tensor_index(GLOBAL u8 *scratch, int record, int rank, int a, int b, int c, int d) {
    i64 index = descend(scratch, record, rank, 0, 0, a);
    index = descend(scratch, record, rank, 1, index, b);
    index = descend(scratch, record, rank, 2, index, c);
    return descend(scratch, record, rank, 3, index, d);
}

// A thread sums what goes to one element until another one's turn comes. Otherwise every pair of a
// head would queue for the same atomic. It starts as zeros.
typedef struct gradient_run {
    i64 index;
    float sum, unused;
} gradient_run;

FUNCTION void end_run(GLOBAL u8 *scratch, int tensor, gradient_run *run) {
    if (run->sum == 0)
        return;
    GLOBAL float *sum =
        (GLOBAL float *)tensor_memory(scratch, FIRST_GRADIENT_RECORD + tensor) + run->index;
#if NVIDIA_SM
    __asm__ volatile("red.global.add.f32 [%0], %1;" ::"l"((u64)sum), "f"(run->sum));
#else
    for (u32 old = 0, seen;
         (seen = atomic_cmpxchg((GLOBAL u32 *)sum, old, as_uint(as_float(old) + run->sum))) != old;)
        old = seen;
#endif
    run->sum = 0;
}

FUNCTION void add_to_run(GLOBAL u8 *scratch, int tensor, gradient_run *run, i64 index,
                         float amount) {
    if (index != run->index)
        end_run(scratch, tensor, run);
    run->index = index;
    run->sum += amount;
}

#endif
