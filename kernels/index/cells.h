// A cell: CELL_WORDS words, 0 at first, in which the elements with one target are combined by
// 32-bit atomics. Every element is deposited once in each of PASSES, with a barrier or the end of a
// launch between them. Cells lie in local memory if LOCAL_CELLS, else in global memory.
//
// KEEP_LAST        The highest rank, then the element that has it.
// ADD_INTEGERS     The sum, low word first.
// ADD_FLOATS       The sum in f32.
// ADD_FIXED_POINT  The largest magnitude, then an integer sum on that scale, low word first. Its
//                  top word is room for the carries of 2^31 terms. Integers add in any order with
//                  one result, which makes this deterministic.
#ifndef INDEX_CELLS_H
#define INDEX_CELLS_H

#include "kernels/index/indices.h"

#if LOCAL_CELLS
typedef LOCAL u32 *cell_pointer;
#else
typedef GLOBAL u32 *cell_pointer;
#endif

// Adds a number of `words` words: `bits`, then `extension` above them. Whichever thread makes a
// word overflow passes the carry on.
FUNCTION void add_words(cell_pointer sum, int words, u64 bits, u32 extension) {
    u64 carry = 0;
    UNROLL
    for (int i = 0; i < words; i++) {
        carry += i < 2 ? (u32)(bits >> 32 * i) : extension;
        if ((u32)carry != 0)
            carry += atomic_add(sum + i, (u32)carry);
        carry >>= 32;
    }
}

FUNCTION u64 reduction_words(cell_pointer words, int count) {
    return count == 1 ? words[0] : (u64)words[1] << 32 | words[0];
}

#if COMBINE == KEEP_LAST

FUNCTION void deposit(cell_pointer cell, int pass, u64 bits, u32 rank) {
    if (pass == 0) {
        atomic_max(cell, rank);
    } else if (cell[0] == rank) {
        UNROLL
        for (int i = 1; i < CELL_WORDS; i++)
            cell[i] = (u32)(bits >> 32 * (i - 1));
    }
}

FUNCTION u64 finish(cell_pointer cell) {
    return reduction_words(cell + 1, CELL_WORDS - 1);
}

#elif COMBINE == ADD_INTEGERS

FUNCTION void deposit(cell_pointer cell, int pass, u64 bits, u32 rank) {
    add_words(cell, CELL_WORDS, bits, 0);
}

FUNCTION u64 finish(cell_pointer cell) {
    return reduction_words(cell, CELL_WORDS);
}

#elif COMBINE == ADD_FLOATS

FUNCTION void add_float(cell_pointer sum, float value) {
#ifndef __OPENCL_VERSION__
    atomicAdd((float *)sum, value);
#elif NVIDIA_SM && LOCAL_CELLS
    __asm__ volatile("red.shared.add.f32 [%0], %1;" ::"r"((u32)(size_t)sum), "f"(value) : "memory");
#elif NVIDIA_SM
    __asm__ volatile("red.global.add.f32 [%0], %1;" ::"l"((u64)sum), "f"(value) : "memory");
#else
    // Most cells get few terms, so 0 is a good first guess.
    u32 expected, seen = 0;
    do {
        expected = seen;
        seen = atomic_cmpxchg(sum, expected, as_uint(as_float(expected) + value));
    } while (seen != expected);
#endif
}

FUNCTION void deposit(cell_pointer cell, int pass, u64 bits, u32 rank) {
    add_float(cell, real_from_bits(bits));
}

FUNCTION u64 finish(cell_pointer cell) {
    return bits_from_real(as_float(cell[0]));
}

#else

#if DTYPE == DTYPE_F64
typedef u64 term_bits;
#define TERM_BITS 64
#define FRACTION_BITS 52
#define EXPONENT_BIAS 1023
#else
typedef u32 term_bits;
#define TERM_BITS 32
#define FRACTION_BITS 23
#define EXPONENT_BIAS 127
#endif

// A magnitude is the top word of a term without its sign.
#define EXPONENT_SHIFT (FRACTION_BITS + 32 - TERM_BITS)
#define INFINITE_MAGNITUDE ((2u * EXPONENT_BIAS + 1) << EXPONENT_SHIFT)

// The lowest bit stands for all that are left out, which tells a NaN from infinity.
FUNCTION u32 magnitude_of(term_bits term) {
    return ((u32)(term >> (TERM_BITS - 32)) & 0x7fffffffu) | (TERM_BITS == 64 && (u32)term != 0);
}

// Subnormal numbers have the scale of the smallest normal ones.
FUNCTION i32 exponent_of(u32 magnitude) {
    return max((i32)(magnitude >> EXPONENT_SHIFT), 1);
}

// The largest term's leading bit becomes the top bit of a term_bits.
FUNCTION term_bits to_fixed_point(term_bits term, u32 largest) {
    u32 magnitude = magnitude_of(term);
    term_bits leading_bit = (term_bits)1 << (TERM_BITS - 1);
    term_bits fraction = term << (TERM_BITS - 1 - FRACTION_BITS) & (leading_bit - 1);
    i32 shift = exponent_of(largest) - exponent_of(magnitude);
    return shift < TERM_BITS ? (fraction | (magnitude >> EXPONENT_SHIFT ? leading_bit : 0)) >> shift
                             : 0;
}

// Once a term is not finite, the sum's first two words only note infinities of either sign.
FUNCTION void deposit(cell_pointer cell, int pass, u64 bits, u32 rank) {
#if DTYPE == DTYPE_F64
    term_bits term = bits;
#else
    term_bits term = as_uint(real_from_bits(bits));
#endif
    bool negative = term >> (TERM_BITS - 1);
    if (pass == 0) {
        atomic_max(cell, magnitude_of(term));
    } else if (cell[0] < INFINITE_MAGNITUDE) {
        u64 amount = to_fixed_point(term, cell[0]);
        add_words(cell + 1, CELL_WORDS - 1, negative ? 0 - amount : amount,
                  negative && amount ? ~0u : 0);
    } else if (magnitude_of(term) == INFINITE_MAGNITUDE) {
        atomic_max(cell + 1 + negative, 1u);
    }
}

FUNCTION u64 finish(cell_pointer cell) {
    real sum = (real)(i64)reduction_words(cell + CELL_WORDS - 2, 2);
#if DTYPE == DTYPE_F64
    sum = sum * 4294967296.0 + (real)cell[1];
#endif
    sum = ldexp(sum, exponent_of(cell[0]) - EXPONENT_BIAS - (TERM_BITS - 1));
    if (cell[0] >= INFINITE_MAGNITUDE)
        sum = cell[0] > INFINITE_MAGNITUDE || (cell[1] && cell[2]) ? REAL_NAN
              : cell[1]                                            ? REAL_INFINITY
                                                                   : -REAL_INFINITY;
    return bits_from_real(sum);
}

#endif

#endif
