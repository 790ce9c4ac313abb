// The tensors that attention may have besides q, k and v: the mask, the bias and the relative
// terms, and their gradients. Functions that read or write them take only queries and keys that
// exist.
//
// Options: those of functions/functions.h, and these, each 0 if left out. What is compiled in may
// still be absent at run time, so that one program can serve many problems.
//   HAS_MASK, HAS_BIAS, HAS_RELATIVE, HAS_DROPOUT  Compile each in.
//   HAS_ALLOWING_MASK, HAS_FULL_BLOCKS             The same for the mask's options.
//   HAS_GRAD_BIAS                                  The pass stores the gradient of the bias.
#ifndef ATTENTION_SCORER_H
#define ATTENTION_SCORER_H

#include "kernels/attention/functions/functions.h"

// These need the dialect's integer types.
#include "kernels/attention/reach.h"
#include "kernels/attention/score_arguments.h"

#ifndef HAS_MASK
#define HAS_MASK 0
#endif
#ifndef HAS_ALLOWING_MASK
#define HAS_ALLOWING_MASK 0
#endif
#ifndef HAS_FULL_BLOCKS
#define HAS_FULL_BLOCKS 0
#endif
#ifndef HAS_BIAS
#define HAS_BIAS 0
#endif
#ifndef HAS_GRAD_BIAS
#define HAS_GRAD_BIAS 0
#endif
#ifndef HAS_RELATIVE
#define HAS_RELATIVE 0
#endif
#ifndef HAS_DROPOUT
#define HAS_DROPOUT 0
#endif

#define MASKS_PAIRS (HAS_MASK || HAS_MASK_FUNCTION)

// Those tensors, for one slice of the queries.
typedef struct scorer {
    score_arguments features;
    GLOBAL const u8 *mask, *bias;
    GLOBAL u8 *grad_bias;
    GLOBAL const int *mask_blocks, *bias_blocks, *grad_bias_blocks;
    GLOBAL const relative_terms *terms;
    GLOBAL const u8 *query_relations, *key_relations, *query_validity, *key_validity;
    GLOBAL u8 *scratch;
    int slice, heads, queries, own_shift, other_shift;
} scorer;

// For use in a kernel that has ATTENTION_PARAMETERS.
#define OPEN_SCORER(slice)                                                                  \
    {                                                                                       \
        features, mask, bias, grad_bias, mask_blocks, bias_blocks, grad_bias_blocks, terms, \
            query_relations, key_relations, query_validity, key_validity, scratch, slice,   \
            shape.heads, shape.queries, shape.own_shift, shape.other_shift                  \
    }

FUNCTION int batch_of(scorer s) {
    return (int)((u32)s.slice / (u32)s.heads);
}

FUNCTION int head_of(scorer s) {
    return (int)((u32)s.slice % (u32)s.heads);
}

FUNCTION bool is_full_block(scorer s, int query, int key) {
    if (!HAS_FULL_BLOCKS || !(s.features.flags & WITH_FULL_BLOCKS))
        return false;
    int row = query >> (PASS == PASS_GRAD_KV ? s.other_shift : s.own_shift);
    int column = key >> (PASS == PASS_GRAD_KV ? s.own_shift : s.other_shift);
    u32 sharers = (u32)s.heads / (u32)tensor_extent(s.scratch, FULL_BLOCKS_RECORD, 1);
    return read_bool(tensor_memory(s.scratch, FULL_BLOCKS_RECORD),
                     tensor_index(s.scratch, FULL_BLOCKS_RECORD, 4, batch_of(s),
                                  (int)((u32)head_of(s) / sharers), row, column));
}

// The mask's `present` if it has no block here, but the mask function applies.
#define FUNCTION_ALONE 2

// One block of a pair_matrix, or all of a dense one.
typedef struct pair_block {
    i64 origin;  // Where query 0 and key 0 would lie.
    i64 present; // A bool would leave padding, whose copies Oclgrind cannot load.
} pair_block;

FUNCTION pair_block find_pair_block(bool compiled, pair_matrix matrix, GLOBAL const int *blocks,
                                    scorer s, int query, int key) {
    pair_block found = {0, false};
    if (!compiled || matrix.map.count == 0)
        return found;
    if (!matrix.block_shift) {
        found.present = true;
        found.origin = matrix.origin + (u32)s.slice / (u32)s.heads * matrix.batch +
                       (u32)s.slice % (u32)s.heads / (u32)matrix.map.divisor * matrix.head;
        return found;
    }
    int row = query >> matrix.block_shift, column = key >> matrix.block_shift;
    GLOBAL const int *columns = blocks + matrix.map.count * matrix.block_rows + 1;
    GLOBAL const int *offsets = blocks + entry_of(matrix.map, s.slice) * matrix.block_rows + row;
    int block = offsets[0];
    for (int high = offsets[1]; block < high;) {
        int middle = block + (high - block) / 2;
        if (columns[middle] < column)
            block = middle + 1;
        else
            high = middle;
    }
    found.present = block < offsets[1] && columns[block] == column;
    found.origin = matrix.origin + block * matrix.batch -
                   (row << matrix.block_shift) * matrix.query -
                   (column << matrix.block_shift) * matrix.key;
    return found;
}

FUNCTION i64 pair_offset(pair_matrix matrix, pair_block block, int query, int key) {
    return block.origin + query * matrix.query + key * matrix.key;
}

// Serves all pairs that share their blocks with the one that it was found for.
typedef struct pair_blocks {
    pair_block mask, bias, grad_bias;
} pair_blocks;

FUNCTION pair_blocks find_blocks_given(scorer s, bool is_full, int query, int key) {
    pair_blocks found = {
        find_pair_block(HAS_MASK, s.features.mask, s.mask_blocks, s, query, key),
        find_pair_block(HAS_BIAS, s.features.bias, s.bias_blocks, s, query, key),
        find_pair_block(HAS_GRAD_BIAS, s.features.grad_bias, s.grad_bias_blocks, s, query, key)};
    if (HAS_MASK_FUNCTION && !found.mask.present)
        found.mask.present = FUNCTION_ALONE;
    if (HAS_FULL_BLOCKS && is_full)
        found.mask.present = false;
    return found;
}

FUNCTION pair_blocks find_pair_blocks(scorer s, int query, int key) {
    return find_blocks_given(s, is_full_block(s, query, key), query, key);
}

FUNCTION float bias_of(scorer s, pair_blocks at, int query, int key) {
    if (!at.bias.present)
        return 0;
    i64 offset = pair_offset(s.features.bias, at.bias, query, key);
    if (s.features.bias_dtype == DTYPE_F32)
        return ((GLOBAL const float *)s.bias)[offset];
    return widen(s.features.bias_dtype, ((GLOBAL const u16 *)s.bias)[offset]);
}

FUNCTION void store_grad_bias(scorer s, pair_blocks at, int query, int key, float gradient) {
    if (!at.grad_bias.present)
        return;
    i64 offset = pair_offset(s.features.grad_bias, at.grad_bias, query, key);
    if (s.features.bias_dtype == DTYPE_F32)
        ((GLOBAL float *)s.grad_bias)[offset] = gradient;
    else
        ((GLOBAL u16 *)s.grad_bias)[offset] = narrow(s.features.bias_dtype, gradient);
}

// A token's end of one relative term.
typedef struct relation {
    i64 position;
    bool valid;
} relation;

FUNCTION i64 relation_offset(relation_strides strides, int term, int slice, int token) {
    return term * strides.term + slice * strides.slice + token * strides.token;
}

FUNCTION relation relation_of(scorer s, bool of_key, int term, int token) {
    GLOBAL const u8 *positions = of_key ? s.key_relations : s.query_relations;
    GLOBAL const u8 *validity = of_key ? s.key_validity : s.query_validity;
    i64 at = of_key ? s.features.key_relations_origin +
                          relation_offset(s.terms->key_relations, term, s.slice, token)
                    : s.features.query_relations_origin +
                          relation_offset(s.terms->query_relations, term, s.slice, token);
    i64 valid_at = of_key ? s.features.key_validity_origin +
                                relation_offset(s.terms->key_validity, term, s.slice, token)
                          : s.features.query_validity_origin +
                                relation_offset(s.terms->query_validity, term, s.slice, token);
    bool wide = of_key ? s.terms->wide_keys : s.terms->wide_queries;
    relation end = {wide ? ((GLOBAL const i64 *)positions)[at]
                         : (i64)((GLOBAL const i32 *)positions)[at],
                    !(s.features.flags & WITH_VALIDITY) || validity[valid_at]};
    return end;
}

// The place in a query's row of the relative table, or -1 if the term does not count.
FUNCTION int relative_column(scorer s, int term, relation query, relation key) {
    // The difference of two i64 may overflow, but not its magnitude.
    bool ahead = query.position >= key.position;
    u64 apart =
        ahead ? (u64)query.position - (u64)key.position : (u64)key.position - (u64)query.position;
    i64 magnitude = (i64)min(apart, (u64)1 << 32), lowest = s.terms->lowest[term];
    i64 distance = max(lowest, min(ahead ? magnitude : -magnitude, (i64)s.terms->highest[term]));
    return query.valid && key.valid ? s.terms->start[term] + (int)(distance - lowest) : -1;
}

// `table_at` is that of the relative table or of its gradient.
FUNCTION GLOBAL float *relative_row(scorer s, i64 table_at, int query) {
    return (GLOBAL float *)(s.scratch + table_at) +
           ((i64)s.slice * s.queries + query) * s.features.widths;
}

FUNCTION int term_count(scorer s) {
    return HAS_RELATIVE ? s.features.term_count : 0;
}

FUNCTION float relative_score(scorer s, int term, int query, int key) {
    int column = relative_column(s, term, relation_of(s, false, term, query),
                                 relation_of(s, true, term, key));
    return column < 0 ? 0 : relative_row(s, s.features.relative_at, query)[column];
}

// Not atomic: one thread must make all the calls for a query, in a fixed order.
FUNCTION void add_relative_gradient(scorer s, int query, int key, float gradient) {
    NO_UNROLL
    for (int term = 0; term < term_count(s); term++) {
        int column = relative_column(s, term, relation_of(s, false, term, query),
                                     relation_of(s, true, term, key));
        if (column >= 0)
            relative_row(s, s.features.grad_relative_at, query)[column] += gradient;
    }
}

#endif
