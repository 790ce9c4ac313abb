// Attention's mask and score functions, as text and for the reference.
#ifndef BENCH_DATA_FUNCTIONS_H
#define BENCH_DATA_FUNCTIONS_H

#include "data/operand.h"
#include "reference/attention.h"

// Tensor 0 has a slope for each head. The reference gets only that of the head that it checks.
typedef struct function_pair {
    blksp_attention_functions text;
    ref_functions reference;
    int64_t (*count_keys)(int64_t query, int64_t keys); // That the mask allows.
} function_pair;

extern const function_pair causal_alibi, image_neighbourhood;

typedef struct function_operands {
    operand slopes, blocks, full_blocks;
    blksp_attention_functions functions;
} function_operands;

// `shape` has the heads, the queries, the keys and the block. All heads share the blocks.
bool functions_create(session *s, const function_pair *pair, blksp_layout_shape shape,
                      function_operands *out);

#endif
