// A cell: CELL_WORDS words, 0 at first, in which the elements with one target are combined by
// 32-bit atomics. Every element is deposited once in each of PASSES, with a barrier or the end of a
// launch between them. The second pass is given the cell's first word, as `largest`.
// Cells lie in local memory if LOCAL_CELLS, else in global memory.
//
// KEEP_LAST        The highest rank, then the element that has it.
// ADD_INTEGERS     The sum, low word first.
// ADD_FLOATS       The sum in f32.
// ADD_FIXED_POINT  The largest magnitude, then an integer sum on that scale, low word first. Its
//                  top word is room for the carries of 2^31 terms. Integers add in any order with
//                  one result, which makes this deterministic.
#ifndef INDEX_CELLS_H
#define INDEX_CELLS_H

#include "kernels/common/atomic_float.h"
#include "kernels/index/indices.h"

#if LOCAL_CELLS
typedef LOCAL u32 *cell_pointer;
#else
typedef GLOBAL u32 *cell_pointer;
#endif

// In local memory each word has an array of its own, so that neighbouring cells use every bank.
FUNCTION cell_pointer cell_word(cell_pointer cell, int word) {
#if LOCAL_CELLS
    return cell + word * (CELLS + SPARE_CELLS);
#else
    return cell + word;
#endif
}

// Adds a number of `words` words: `bits`, then `extension` above them. Whichever thread makes a
// word overflow passes the carry on.
FUNCTION void add_words(cell_pointer sum, int words, u64 bits, u32 extension) {
    u64 carry = 0;
    UNROLL
    for (int i = 0; i < words; i++) {
        carry += i < 2 ? (u32)(bits >> 32 * i) : extension;
        if (LOCAL_CELLS || (u32)carry != 0)
            carry += atomic_add(cell_word(sum, i), (u32)carry);
        carry >>= 32;
    }
}

FUNCTION u64 reduction_words(cell_pointer words, int count) {
    return count == 1 ? words[0] : (u64)*cell_word(words, 1) << 32 | words[0];
}

// For KEEP_LAST.
FUNCTION void keep_element(cell_pointer cell, u64 bits) {
    UNROLL
    for (int i = 1; i < CELL_WORDS; i++)
        *cell_word(cell, i) = (u32)(bits >> 32 * (i - 1));
}

#if COMBINE == KEEP_LAST

FUNCTION void deposit(cell_pointer cell, int pass, u64 bits, u32 rank, u32 largest) {
    if (pass == 0)
        atomic_max(cell, rank);
    else if (largest == rank)
        keep_element(cell, bits);
}

FUNCTION u64 finish(cell_pointer cell) {
    return reduction_words(cell_word(cell, 1), CELL_WORDS - 1);
}

#elif COMBINE == ADD_INTEGERS

FUNCTION void deposit(cell_pointer cell, int pass, u64 bits, u32 rank, u32 largest) {
    add_words(cell, CELL_WORDS, bits, 0);
}

FUNCTION u64 finish(cell_pointer cell) {
    return reduction_words(cell, CELL_WORDS);
}

#elif COMBINE == ADD_FLOATS

FUNCTION void deposit(cell_pointer cell, int pass, u64 bits, u32 rank, u32 largest) {
#if LOCAL_CELLS
    add_local_float(cell, real_from_bits(bits));
#else
    add_global_float(cell, real_from_bits(bits));
#endif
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

// The term in two's complement, on the scale that makes the largest term's leading bit the top bit
// of a term_bits. In f64 its sign lies beyond these bits.
FUNCTION u64 to_fixed_point(term_bits term, u32 largest) {
#if NVIDIA_SM && DTYPE != DTYPE_F64
    // The same in a quarter of the instructions, where subnormal numbers are not flushed.
    float scale = as_float((u32)(2 * EXPONENT_BIAS + 1 - exponent_of(largest)) << FRACTION_BITS);
    return (u64)(i64)(as_float(term) * scale * 0x1p30f);
#else
    u32 magnitude = magnitude_of(term);
    term_bits leading_bit = (term_bits)1 << (TERM_BITS - 1);
    term_bits fraction = term << (TERM_BITS - 1 - FRACTION_BITS) & (leading_bit - 1);
    term_bits significand = fraction | (magnitude >> EXPONENT_SHIFT ? leading_bit : 0);
    i32 shift = exponent_of(largest) - exponent_of(magnitude);
    u64 amount = shift < TERM_BITS ? significand >> shift : 0;
    return term & leading_bit ? 0 - amount : amount;
#endif
}

// Once a term is not finite, the sum's first two words only count infinities of either sign.
FUNCTION void deposit(cell_pointer cell, int pass, u64 bits, u32 rank, u32 largest) {
#if DTYPE == DTYPE_F64
    term_bits term = bits;
#else
    term_bits term = as_uint(real_from_bits(bits));
#endif
    if (pass == 0) {
        atomic_max(cell, magnitude_of(term));
        return;
    }
    bool negative = term >> (TERM_BITS - 1), is_finite = largest < INFINITE_MAGNITUDE;
    u64 amount = to_fixed_point(term, largest);
    u64 infinities = magnitude_of(term) != INFINITE_MAGNITUDE ? 0 : negative ? (u64)1 << 32 : 1;
    add_words(cell_word(cell, 1), CELL_WORDS - 1, is_finite ? amount : infinities,
              is_finite && negative && amount ? ~0u : 0);
}

FUNCTION u64 finish(cell_pointer cell) {
    u32 lowest = *cell_word(cell, 1), next = *cell_word(cell, 2);
    real sum = (real)(i64)reduction_words(cell_word(cell, CELL_WORDS - 2), 2);
#if DTYPE == DTYPE_F64
    sum = sum * 4294967296.0 + (real)lowest;
    sum = ldexp(sum, exponent_of(cell[0]) - EXPONENT_BIAS - (TERM_BITS - 1));
#else
    // As ldexp(), which is slow under OpenCL.
    sum = sum * 0x1p-31f * as_float((u32)exponent_of(cell[0]) << FRACTION_BITS);
#endif
    if (cell[0] >= INFINITE_MAGNITUDE)
        sum = cell[0] > INFINITE_MAGNITUDE || (lowest && next) ? REAL_NAN
              : lowest                                         ? REAL_INFINITY
                                                               : -REAL_INFINITY;
    return bits_from_real(sum);
}

#endif

#endif
