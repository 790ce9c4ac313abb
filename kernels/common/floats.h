// Elements of the floating DTYPE as `real` values. They move one at a time, or by units of
// UNIT_BYTES: a power of two from one element to 16 bytes. Offsets are in bytes, and narrowing
// rounds to nearest even.
#ifndef COMMON_FLOATS_H
#define COMMON_FLOATS_H

#include "kernels/common/real.h"
#include "kernels/common/unit.h"

#if DTYPE == DTYPE_F64
typedef double stored_element;
#define ELEMENT_BYTES 8
#elif DTYPE == DTYPE_F32
typedef float stored_element;
#define ELEMENT_BYTES 4
#else
typedef u16 stored_element;
#define ELEMENT_BYTES 2
#endif

#define UNIT_ELEMENTS (UNIT_BYTES / ELEMENT_BYTES)

// Index it only in unrolled loops, so that it stays in registers.
typedef struct real_unit {
    real at[UNIT_ELEMENTS];
} real_unit;

typedef union unit_parts {
    unit_bits bits;
    stored_element elements[UNIT_ELEMENTS];
    u32 words[(UNIT_BYTES + 3) / 4];
} unit_parts;

FUNCTION real to_real(stored_element element) {
#if ELEMENT_BYTES == 2
    return widen(DTYPE, element);
#else
    return element;
#endif
}

FUNCTION stored_element from_real(real value) {
#if ELEMENT_BYTES == 2
    return narrow(DTYPE, value);
#else
    return value;
#endif
}

FUNCTION real load_real(GLOBAL const u8 *memory, i64 offset) {
    return to_real(*(GLOBAL const stored_element *)(memory + offset));
}

FUNCTION void store_real(GLOBAL u8 *memory, i64 offset, real value) {
    *(GLOBAL stored_element *)(memory + offset) = from_real(value);
}

FUNCTION real_unit widen_unit(unit_bits bits) {
    unit_parts parts;
    parts.bits = bits;
    real_unit values;
#if ELEMENT_BYTES == 2 && UNIT_ELEMENTS > 1
    UNROLL
    for (int i = 0; i < UNIT_ELEMENTS / 2; i++) {
        u32 word = parts.words[i];
        values.at[2 * i] = to_real((u16)word);
        values.at[2 * i + 1] =
            DTYPE == DTYPE_BF16 ? as_float(word & 0xffff0000u) : to_real((u16)(word >> 16));
    }
#else
    UNROLL
    for (int i = 0; i < UNIT_ELEMENTS; i++)
        values.at[i] = to_real(parts.elements[i]);
#endif
    return values;
}

FUNCTION unit_bits narrow_unit(real_unit values) {
    unit_parts parts;
#if ELEMENT_BYTES == 2 && UNIT_ELEMENTS > 1
    UNROLL
    for (int i = 0; i < UNIT_ELEMENTS / 2; i++)
        parts.words[i] = narrow_pair(DTYPE, values.at[2 * i], values.at[2 * i + 1]);
#else
    UNROLL
    for (int i = 0; i < UNIT_ELEMENTS; i++)
        parts.elements[i] = from_real(values.at[i]);
#endif
    return parts.bits;
}

// To keep several loads in flight in few registers, load_unit() them all and widen them afterwards.
FUNCTION real_unit load_reals(GLOBAL const u8 *memory, i64 offset) {
    return widen_unit(load_unit(memory, offset));
}

FUNCTION void store_reals(GLOBAL u8 *memory, i64 offset, real_unit values) {
    store_unit(memory, offset, narrow_unit(values));
}

FUNCTION real_unit repeat_real(real value) {
    real_unit values;
    UNROLL
    for (int i = 0; i < UNIT_ELEMENTS; i++)
        values.at[i] = value;
    return values;
}

#endif
