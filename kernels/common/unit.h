// A unit: UNIT_BYTES of neighbouring elements, moved as bits by one load or store. Kernels that
// work on units serve every dtype. A `pattern` is an element's bits, repeated to fill 8 bytes.
#ifndef COMMON_UNIT_H
#define COMMON_UNIT_H

#include "kernels/common/dialect.h"

// Ones in the first `bytes` bytes, which may be any number.
FUNCTION u64 byte_mask(i32 bytes) {
    return bytes <= 0 ? 0 : ~(u64)0 >> 8 * (8 - min(bytes, 8));
}

#if UNIT_BYTES == 16

typedef uint4 unit_bits;

FUNCTION unit_bits unit_from_pattern(u64 pattern) {
    return make_uint4((u32)pattern, (u32)(pattern >> 32), (u32)pattern, (u32)(pattern >> 32));
}

// The bits that are set at each place of a pattern, in any part of the unit.
FUNCTION u64 fold_unit(unit_bits bits) {
    return (u64)(bits.y | bits.w) << 32 | (bits.x | bits.z);
}

// The unit with zeros after its first `bytes`.
FUNCTION unit_bits first_bytes(unit_bits bits, i32 bytes) {
    u64 low = byte_mask(bytes), high = byte_mask(bytes - 8);
    return make_uint4(bits.x & (u32)low, bits.y & (u32)(low >> 32), bits.z & (u32)high,
                      bits.w & (u32)(high >> 32));
}

#else

#if UNIT_BYTES == 8
typedef u64 unit_bits;
#elif UNIT_BYTES == 4
typedef u32 unit_bits;
#elif UNIT_BYTES == 2
typedef u16 unit_bits;
#else
typedef u8 unit_bits;
#endif

FUNCTION unit_bits unit_from_pattern(u64 pattern) {
    return (unit_bits)pattern;
}

FUNCTION u64 fold_unit(unit_bits bits) {
    return bits;
}

FUNCTION unit_bits first_bytes(unit_bits bits, i32 bytes) {
    return (unit_bits)(bits & byte_mask(bytes));
}

#endif

FUNCTION unit_bits load_unit(GLOBAL const u8 *memory, i64 offset) {
    return *(GLOBAL const unit_bits *)(memory + offset);
}

FUNCTION void store_unit(GLOBAL u8 *memory, i64 offset, unit_bits bits) {
    *(GLOBAL unit_bits *)(memory + offset) = bits;
}

#endif
