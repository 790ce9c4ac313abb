// A warpgroup's 64 rows against WIDTH tokens of the other side: the two products, and the scores
// between them. A thread holds parts of two rows, 8 apart.
//
// Each side has a "first" tensor, with the features of q and k, and a "second", with those of v.
// The keys' are k and v. The queries' are q and, in the backward, the gradient of o.
#ifndef ATTENTION_SM90_PRODUCTS_CUH
#define ATTENTION_SM90_PRODUCTS_CUH

#define FAST_SCORES 1
#define FAST_DIVISION

#include "kernels/attention/epilogue.h"
#include "kernels/attention/score.h"
#include "kernels/sm90/async.cuh"
#include "kernels/sm90/wgmma.cuh"

#define IS_F16 (DTYPE == DTYPE_F16)
#define SCORES (WIDTH / 2)  // Of a thread.
#define NO_TOKEN 0x7fff8000 // Beyond every extent, so TMA gives zeros.

// In shared memory a tensor is chunks of 64 features, each holding all of its rows.
#define FIRST_CHUNKS ((FEATURES + 63) / 64)
#define SECOND_CHUNKS ((VALUE_FEATURES + 63) / 64)
#define OWN_CHUNKS (FIRST_CHUNKS + (PASS == PASS_FORWARD ? 0 : SECOND_CHUNKS))
#define ROW_BYTES 128

// Functions take the shape by reference.
#define GRID_CONSTANT_PARAMETER(type, name) const __grid_constant__ type name

FUNCTION int half_of(int sum) {
    return sum / 2 % 2;
}

FUNCTION float quad_max(float value) {
    value = fmaxf(value, __shfl_xor_sync(0xffffffffu, value, 1));
    return fmaxf(value, __shfl_xor_sync(0xffffffffu, value, 2));
}

FUNCTION float quad_sum(float value) {
    value += __shfl_xor_sync(0xffffffffu, value, 1);
    return value + __shfl_xor_sync(0xffffffffu, value, 2);
}

// Gives p, and turns `score`, which is q·k, into p times the score's slope.
FUNCTION float probability(const attention_arguments &shape, float &score, float log_total) {
    if (!MODIFIES_SCORES)
        return score = power_of_two(fmaf(score, shape.scale * LOG2_E, -log_total));
    modified_score modified = modify_score_times(shape, score, LOG2_E);
    float p = power_of_two(modified.score - log_total);
    score = p * modified.slope;
    return p;
}

FUNCTION void narrow_scores(const float (&values)[SCORES], u32 (&weights)[SCORES / 2]) {
    UNROLL
    for (int i = 0; i < SCORES / 2; i++) {
        weights[i] = narrow_pair(DTYPE, values[2 * i], values[2 * i + 1]);
        // Otherwise the conversion may sink to between the fence and the wgmma.
        asm volatile("" : "+r"(weights[i])::"memory");
    }
}

// Starts scores = (64 rows from `own`)·(WIDTH rows from `other`)ᵀ, of tensors with so many rows,
// plus the old scores if `adds`.
template <int features, int own_rows, int other_rows, bool adds = false>
FUNCTION void start_products(u32 own, u32 other, float (&scores)[SCORES]) {
    const panel left = {own_rows, features, 64, true}, right = {other_rows, features, 64, true};
    u64 a = smem_descriptor(left, own), b = smem_descriptor(right, other);
    wgmma_fence();
    wgmma<IS_F16, true, true, adds>(scores, a, b);
    UNROLL
    for (int k = 16; k < features; k += 16)
        wgmma<IS_F16, true, true>(scores, a + panel_offset(left, 0, k) / 16,
                                  b + panel_offset(right, 0, k) / 16);
    wgmma_commit();
}

// Starts sums += weights·(WIDTH rows from `other`).
template <int other_rows, int count>
FUNCTION void start_weighing(u32 other, const u32 (&weights)[SCORES / 2], float (&sums)[count]) {
    const panel rows = {2 * count, other_rows, 64, false};
    u64 b = smem_descriptor(rows, other);
    pin(sums);
    wgmma_fence();
    UNROLL
    for (int k = 0; k < WIDTH; k += 16)
        wgmma_from_registers<IS_F16>(sums, weights + k / 4, b + panel_offset(rows, 0, k) / 16);
    wgmma_commit();
}

#endif
