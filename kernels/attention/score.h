// What becomes of the product q·k of a query and a key, in every attention kernel:
//
//   score = add_to_score(modify_pair(q·k).score, added_score()), or -infinity if is_hidden()
//   p = softmax(score)      o = Σ p·dropout_factor()·v
//
// The score's gradient is ds = p·(dropout_factor()·dp - delta), where dp = grad_o·v. The bias and
// the relative terms receive ds, and q·k receives ds·modify_pair(q·k).slope·scale. Pairs outside a
// row's reach (reach.h) are hidden too, and mostly never computed. A pair that is not hidden
// "counts".
//
// Options: those of scorer.h, and
//   HAS_SOFT_CAP  Compiles the soft cap in.
//
// A kernel may define these before it includes this file:
//   FAST_SCORES   1 for a cheaper tanh. HAS_SOFT_CAP then means that there is a cap.
//   SCORE_TYPE    A vector of floats, to modify several scores at once.
#ifndef ATTENTION_SCORE_H
#define ATTENTION_SCORE_H

#include "kernels/attention/scorer.h"
#include "kernels/common/native_math.h"

#ifndef FAST_SCORES
#define FAST_SCORES 0
#endif
#ifndef SCORE_TYPE
#define SCORE_TYPE float
#define HAS_SCALAR_SCORES
#endif

// Whether modify_pair() gives a slope other than 1.
#define HAS_SLOPE (HAS_SOFT_CAP || HAS_DERIVATIVE)
// Without this a score is just scale·q·k, and a kernel may fold the scale into its exponential.
#define MODIFIES_SCORES (HAS_SOFT_CAP || HAS_SCORE_FUNCTION || HAS_BIAS || HAS_RELATIVE)

typedef struct modified_score {
    SCORE_TYPE score;
    SCORE_TYPE slope; // Its derivative by scale·q·k.
} modified_score;

// tanh(scale·product / soft_cap). The fast form is right to about 2^-22 in a third of the
// instructions. NVIDIA's tanh.approx would be too coarse once it is multiplied by the cap.
FUNCTION SCORE_TYPE cap_ratio(attention_arguments shape, SCORE_TYPE product) {
#if FAST_SCORES
    float growth = power_of_two(product * (2 * LOG2_E * shape.scale / shape.soft_cap));
    return fma(-2.0f, reciprocal(growth + 1), 1.0f);
#else
    return tanh(product * shape.scale * (1 / shape.soft_cap));
#endif
}

// Applies the scale and the soft cap. The score, but not the slope, is also multiplied by `factor`,
// which costs no instruction here.
FUNCTION modified_score modify_score_times(attention_arguments shape, SCORE_TYPE product,
                                           float factor) {
    modified_score modified = {product * (shape.scale * factor), (SCORE_TYPE)1};
    if (HAS_SOFT_CAP && (FAST_SCORES || shape.soft_cap != 0)) {
        SCORE_TYPE ratio = cap_ratio(shape, product);
        modified.score = ratio * (shape.soft_cap * factor);
        modified.slope = 1 - ratio * ratio;
    }
    return modified;
}

FUNCTION modified_score modify_score(attention_arguments shape, SCORE_TYPE product) {
    return modify_score_times(shape, product, 1);
}

// These four take any query and key. The score function follows modify_score().
FUNCTION void apply_score_function(scorer s, int query, int key, float *score, float *slope) {
    if (HAS_DERIVATIVE)
        *slope *= derivative_function(s.scratch, batch_of(s), head_of(s), query, key, *score);
    *score = score_function(s.scratch, batch_of(s), head_of(s), query, key, *score);
}

#ifdef HAS_SCALAR_SCORES
FUNCTION modified_score modify_pair(attention_arguments shape, scorer s, float product, int query,
                                    int key) {
    modified_score modified = modify_score(shape, product);
    apply_score_function(s, query, key, &modified.score, &modified.slope);
    return modified;
}
#endif

// `capped` is from modify_score(), and `gradient` is ds, or 0 unless the pair counts.
FUNCTION void add_tensor_gradients(scorer s, gradient_runs *runs, int query, int key, float capped,
                                   float gradient) {
    if (TENSOR_GRADIENTS != 0 && gradient != 0)
        gradients_function(s.scratch, batch_of(s), head_of(s), query, key, capped, gradient, runs);
}

FUNCTION bool function_hides(scorer s, pair_blocks at, int query, int key) {
    return at.mask.present && !mask_function(s.scratch, batch_of(s), head_of(s), query, key);
}

FUNCTION bool mask_hides(scorer s, pair_blocks at, int query, int key) {
    if (!HAS_MASK || !at.mask.present || (HAS_MASK_FUNCTION && at.mask.present == FUNCTION_ALONE))
        return false;
    bool is_set = s.mask[pair_offset(s.features.mask, at.mask, query, key)];
    return is_set != (HAS_ALLOWING_MASK && s.features.flags & WITH_ALLOWING_MASK);
}

FUNCTION bool is_hidden(scorer s, pair_blocks at, int query, int key) {
    return mask_hides(s, at, query, key) || function_hides(s, at, query, key);
}

// The bias and the relative terms.
FUNCTION float added_score(scorer s, pair_blocks at, int query, int key) {
    float sum = bias_of(s, at, query, key);
    NO_UNROLL
    for (int term = 0; term < term_count(s) && sum != MINUS_INFINITY; term++)
        sum += relative_score(s, term, query, key);
    return sum;
}

// Adding -infinity hides a pair, even one whose score is NaN. A pair that the score function has
// hidden stays so, even if NaN or infinity is added.
FUNCTION SCORE_TYPE add_to_score(SCORE_TYPE score, SCORE_TYPE added) {
    if (HAS_SCORE_FUNCTION)
        added = score == MINUS_INFINITY ? score : added;
    return added == MINUS_INFINITY ? (SCORE_TYPE)MINUS_INFINITY : score + added;
}

#endif
