// Elements of 1 to 8 bytes as bits, alone or as a quad of four neighbours, which every row of a
// block is made of. `bytes` is the size of an element, and always a constant.
#ifndef COMMON_QUAD_H
#define COMMON_QUAD_H

#include "kernels/common/dialect.h"

#define QUAD 4

// Packed as in memory. Index it only in unrolled loops, so that it stays in registers.
typedef struct quad_bits {
    u32 words[8];
} quad_bits;

FUNCTION u64 load_bits(GLOBAL const u8 *at, int bytes) {
    return bytes == 1   ? *at
           : bytes == 2 ? *(GLOBAL const u16 *)at
           : bytes == 4 ? *(GLOBAL const u32 *)at
                        : *(GLOBAL const u64 *)at;
}

FUNCTION void store_bits(GLOBAL u8 *at, int bytes, u64 bits) {
    if (bytes == 1)
        *at = (u8)bits;
    else if (bytes == 2)
        *(GLOBAL u16 *)at = (u16)bits;
    else if (bytes == 4)
        *(GLOBAL u32 *)at = (u32)bits;
    else
        *(GLOBAL u64 *)at = bits;
}

FUNCTION quad_bits zero_quad(void) {
    quad_bits quad = {{0, 0, 0, 0, 0, 0, 0, 0}};
    return quad;
}

FUNCTION u32 word_mask(int bytes) {
    return bytes == 1 ? 0xffu : bytes == 2 ? 0xffffu : 0xffffffffu;
}

FUNCTION u64 quad_element(quad_bits quad, int bytes, int i) {
    if (bytes == 8)
        return (u64)quad.words[2 * i + 1] << 32 | quad.words[2 * i];
    return quad.words[i * bytes / 4] >> (i * bytes % 4 * 8) & word_mask(bytes);
}

// The element must still be 0. Bits beyond its size are dropped.
FUNCTION void set_quad_element(quad_bits *quad, int bytes, int i, u64 bits) {
    quad->words[i * bytes / 4] |= ((u32)bits & word_mask(bytes)) << (i * bytes % 4 * 8);
    if (bytes == 8)
        quad->words[2 * i + 1] = (u32)(bits >> 32);
}

// The quad with zeros after its first `count` elements.
FUNCTION quad_bits first_elements(quad_bits quad, int bytes, int count) {
    quad_bits first = zero_quad();
    UNROLL
    for (int i = 0; i < QUAD; i++)
        set_quad_element(&first, bytes, i, i < count ? quad_element(quad, bytes, i) : 0);
    return first;
}

// This and store_quad() need a tensor that is aligned to 16 bytes.
FUNCTION quad_bits load_quad(GLOBAL const u8 *at, int bytes) {
    quad_bits quad = zero_quad();
    if (bytes <= 2) {
        u64 bits = load_bits(at, QUAD * bytes);
        quad.words[0] = (u32)bits;
        quad.words[1] = (u32)(bits >> 32);
    }
    UNROLL
    for (int i = 0; i < bytes / 4; i++) {
        uint4 part = ((GLOBAL const uint4 *)at)[i];
        quad.words[4 * i] = part.x;
        quad.words[4 * i + 1] = part.y;
        quad.words[4 * i + 2] = part.z;
        quad.words[4 * i + 3] = part.w;
    }
    return quad;
}

FUNCTION void store_quad(GLOBAL u8 *at, int bytes, quad_bits quad) {
    if (bytes <= 2)
        store_bits(at, QUAD * bytes, (u64)quad.words[1] << 32 | quad.words[0]);
    UNROLL
    for (int i = 0; i < bytes / 4; i++)
        ((GLOBAL uint4 *)at)[i] = make_uint4(quad.words[4 * i], quad.words[4 * i + 1],
                                             quad.words[4 * i + 2], quad.words[4 * i + 3]);
}

FUNCTION quad_bits load_unaligned_quad(GLOBAL const u8 *at, int bytes) {
    quad_bits quad = zero_quad();
    UNROLL
    for (int i = 0; i < QUAD; i++)
        set_quad_element(&quad, bytes, i, load_bits(at + i * bytes, bytes));
    return quad;
}

FUNCTION void store_unaligned_quad(GLOBAL u8 *at, int bytes, quad_bits quad) {
    UNROLL
    for (int i = 0; i < QUAD; i++)
        store_bits(at + i * bytes, bytes, quad_element(quad, bytes, i));
}

// With a floating DTYPE, and UNIT_BYTES set to its size.
#ifdef DTYPE
#include "kernels/common/floats.h"

FUNCTION real real_from_bits(u64 bits) {
    return widen_unit((unit_bits)bits).at[0];
}

FUNCTION u64 bits_from_real(real value) {
    return narrow_unit(repeat_real(value));
}
#endif

#endif
