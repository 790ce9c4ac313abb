// What the host tells a kernel of the mask, the bias, dropout and the relative terms. Both sides
// include this file. A problem that has any of them, or a function, packs no heads.
#ifndef ATTENTION_SCORE_ARGUMENTS_H
#define ATTENTION_SCORE_ARGUMENTS_H

#include "kernels/attention/arguments.h"

#define MOST_RELATIVE_TERMS 8

// Queries x keys, for each entry of `map`. Strides count elements.
typedef struct pair_matrix {
    i64 origin, batch, head, query, key; // If compressed, the strides are block², 0, block and 1.
    slice_map map;                       // A count of 0 if there is none, else of its matrices.
    i32 block_shift, block_rows;         // Of its layout. 0 if it is dense.
} pair_matrix;

// Of relations or their validity, in elements.
typedef struct relation_strides {
    i64 term, slice, token;
} relation_strides;

// What a plan knows of the relative terms. It is a table on the device, since OpenCL promises room
// for only 1024 bytes of parameters.
typedef struct relative_terms {
    relation_strides query_relations, key_relations, query_validity, key_validity;
    i32 lowest[MOST_RELATIVE_TERMS], highest[MOST_RELATIVE_TERMS];
    i32 start[MOST_RELATIVE_TERMS]; // The width of the earlier terms.
    i32 wide_queries, wide_keys;    // Whether those relations are i64 rather than i32.
} relative_terms;

#define WITH_VALIDITY 1      // Of the relative terms.
#define WITH_ALLOWING_MASK 2 // Its false elements hide.
#define WITH_FULL_BLOCKS 4

typedef struct score_arguments {
    // PASS_GRAD_Q writes `grad_bias` where a pair counts. The host fills it with zeros first.
    pair_matrix mask, bias, grad_bias;
    i64 query_relations_origin, key_relations_origin, query_validity_origin, key_validity_origin;
    // Places in scratch, in bytes, of floats by [slice][query][width]: q·embeddingsᵀ, and its
    // gradient, which the host fills with zeros and PASS_GRAD_Q adds to.
    i64 relative_at, grad_relative_at;
    i64 seed, offset;
    i32 term_count, widths, flags;
    i32 bias_dtype;        // Also that of its gradient.
    i32 dropout_threshold; // The share to drop in units of 2^-16, rounded to nearest.
    float dropout_scale;   // 1 / (1 - share), and so 1 without dropout.
} score_arguments;

#endif
