// What the kernels in plain arithmetic share: a PASS in terms of the tokens that it owns, and those
// of the other side.
//
//   scores = own_first·other_firstᵀ      dp = own_second·other_secondᵀ
//
// The first tensors are q and k, and the second ones the gradient of o and v.
#ifndef ATTENTION_SIDES_H
#define ATTENTION_SIDES_H

#include "kernels/attention/dropout.h"
#include "kernels/attention/epilogue.h"
#include "kernels/attention/score.h"
#include "kernels/attention/token_rows.h"

#define OWNS_KEYS (PASS == PASS_GRAD_KV)

// Stands for a token that a step lacks. No reach holds it.
#define NO_TOKEN 0x7fffffff

typedef struct sides {
    token_rows own_first, own_second, other_first, other_second;
} sides;

// `slice` is of the queries.
FUNCTION sides open_sides(attention_arguments shape, int dtype, GLOBAL const u8 *q,
                          GLOBAL const u8 *k, GLOBAL const u8 *v, GLOBAL const u8 *grad_o,
                          sequence tokens, int slice) {
    int queries = OWNS_KEYS ? tokens.other_count : tokens.own_rows;
    token_rows q_rows = open_query_rows(shape, dtype, q, shape.q, slice, queries, shape.features);
    token_rows k_rows = open_key_rows(shape, dtype, k, shape.k, tokens, slice, shape.features);
    token_rows v_rows =
        open_key_rows(shape, dtype, v, shape.v, tokens, slice, shape.value_features);
    token_rows grad_rows =
        open_query_rows(shape, dtype, grad_o, shape.grad_o, slice, queries, shape.value_features);
#if OWNS_KEYS
    sides both = {k_rows, v_rows, q_rows, grad_rows};
#else
    sides both = {q_rows, grad_rows, k_rows, v_rows};
#endif
    return both;
}

// Of a query, or those of padding if it is none.
FUNCTION float2 statistics_of(attention_arguments shape, GLOBAL u8 *scratch, int slice, int query) {
    return query < shape.queries ? *statistics_at(shape, scratch, slice, query)
                                 : make_float2(PLUS_INFINITY, 0.0f);
}

// The granules of a step of `width` tokens.
FUNCTION int step_granule_shift(attention_arguments shape, int width) {
    int shift = 31 - leading_zeros(width);
    shift = is_paged(shape) ? min(shift, shape.page_shift) : shift;
    return shape.layout_map.count ? min(shift, shape.other_shift) : shift;
}

// The token in column `column` of a step.
FUNCTION int step_token(attention_arguments shape, tables t, sequence tokens, walk path, int width,
                        int step, int column) {
    int index = step * (width >> path.granule_shift) + (column >> path.granule_shift);
    if (index >= path.count)
        return NO_TOKEN;
    int token = walk_token(shape, path, index) + (column & ((1 << path.granule_shift) - 1));
    if (HAS_KEY_COUNTS && token >= other_end_near(shape, tokens, token))
        return NO_TOKEN;
    use_page(shape, t, tokens, token);
    return token;
}

FUNCTION int step_count(walk path, int width) {
    return ((path.count << path.granule_shift) + width - 1) / width;
}

// What the masks, the bias, the relative terms and dropout do to a pair that is within reach.
typedef struct pair_terms {
    float added; // -infinity if it is hidden.
    float dropout;
} pair_terms;

// For a pair that is within reach, and all that share its blocks.
FUNCTION pair_blocks blocks_of(scorer s, int own, int other) {
    return find_pair_blocks(s, OWNS_KEYS ? other : own, OWNS_KEYS ? own : other);
}

FUNCTION pair_terms terms_of(scorer s, pair_blocks at, int own, int other) {
    int query = OWNS_KEYS ? other : own, key = OWNS_KEYS ? own : other;
    pair_terms terms = {is_hidden(s, at, query, key) ? MINUS_INFINITY
                                                     : added_score(s, at, query, key),
                        dropout_factor(s, query, key)};
    return terms;
}

#endif
