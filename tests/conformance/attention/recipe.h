// The description from which an attention problem is made.
#ifndef CONFORMANCE_ATTENTION_RECIPE_H
#define CONFORMANCE_ATTENTION_RECIPE_H

#include "harness/device_tensor.h"

typedef enum attention_operand {
    Q,
    K,
    V,
    O,
    LSE,
    MASK,
    BIAS,
    SINKS,
    QUERY_LENGTHS,
    KEY_LENGTHS,
    QUERY_DOCUMENTS,
    KEY_DOCUMENTS,
    EMBEDDINGS,
    QUERY_RELATIONS,
    KEY_RELATIONS,
    QUERY_VALIDITY,
    KEY_VALIDITY,
    INDICES,
    SELECTION_MASK,
    COUNTS,
    KEY_COUNTS,
    TABLE, // This and the next are the tensors of functions.h.
    LABELS,
    FULL_BLOCKS,
    PAGE_TABLE,
    GRAD_O,
    GRAD_LSE,
    GRAD_Q,
    GRAD_K,
    GRAD_V,
    GRAD_SINKS,
    GRAD_EMBEDDINGS,
    GRAD_BIAS,
    GRAD_TABLE,
    ATTENTION_OPERANDS
} attention_operand;

// q, k, v, o and their gradients.
bool attention_is_activation(attention_operand operand);

// How many entries an operand has, where it may be shared. For any other, whether it is there.
typedef enum attention_sharing {
    ABSENT,
    ONE,
    PER_HEAD,
    PER_BATCH,
    PER_SLICE,
    PER_KEY_HEAD, // The last two are for the layout, the mask and the bias.
    PER_KEY_SLICE
} attention_sharing;

typedef struct attention_operand_recipe {
    attention_sharing sharing;
    blksp_dtype
        dtype; // Of the bias, the relations, the indices and the counts. Others have no choice.
    bool compressed;
    bool flat; // The batch and the heads are one axis, where that says the same.
    pattern_kind pattern;
    const uint8_t *blocks; // Optional. The mask of its layout, in place of a drawn one.
    tensor_placement placement;
    tensor_reach reach;
    double scale; // The largest magnitude of its values.
} attention_operand_recipe;

// Where the inputs hold NaN, which must have no effect.
enum {
    NAN_IN_PADDING = 1,
    NAN_IN_HIDDEN_BIAS = 2,   // And infinity.
    NAN_IN_HIDDEN_TOKENS = 4, // In the tokens that are in no pair. And infinity.
    NAN_IN_ABSENT_BLOCKS = 8, // In tokens whose whole row or column of blocks is absent.
};

// Which of functions.h a problem with a TABLE has.
typedef enum attention_function_set {
    MASK_AND_GAIN,
    MASK_AND_OFFSET, // The score's derivative is 1.
    MASK_ALONE
} attention_function_set;

typedef struct attention_problem attention_problem;

typedef struct attention_recipe {
    bool backward;
    blksp_dtype dtype;
    int64_t batch, heads, key_heads, queries, keys, features, value_features, documents;
    int block; // Of the layout, and of whatever is compressed.
    // Unless 0, the layout that the next fields describe is given as a selection.
    int query_block, key_block;
    attention_sharing layout;
    bool flat_layout;
    pattern_kind layout_pattern;
    double entries_per_column; // Sets the length of a row of the selection's indices.
    int page_size;       // Unless 0, k and v are pools, and `keys` is rounded up to whole pages.
    int64_t cached_keys; // Unless 0, the length of the first sequence. The next has one more.
    bool first_tokens;   // The lengths have them.
    generator patterns;  // Apart from that of the values, so that two problems can have the same.
    attention_operand_recipe operands[ATTENTION_OPERANDS];
    blksp_attention_options options;
    attention_function_set functions;
    uint64_t seed, offset;
    unsigned nans;
    bool has_exact_extremes; // Rounding cannot change the probabilities of an extreme row.
    // Optional. Changes the layout or the inputs after they are drawn.
    void (*edit)(attention_problem *problem, generator *random);
} attention_recipe;

// Whether its documents are the sequences of a page table.
bool attention_is_varlen(const attention_recipe *recipe);

// The extents of the selection.
int64_t attention_query_blocks(const attention_recipe *recipe);
int64_t attention_key_blocks(const attention_recipe *recipe);

// How many heads a layout, mask or bias has for each of its sequences.
int64_t attention_heads_of(const attention_recipe *recipe, attention_sharing sharing);

// The same if it states them, and 0 if it is `flat` and need not.
int64_t attention_stated_heads(const attention_recipe *recipe, attention_sharing sharing,
                               bool flat);

// What a kernel is compiled with or without.
enum {
    WITH_SOFT_CAP = 1,
    WITH_MASK = 2,
    WITH_BIAS = 4,
    WITH_DROPOUT = 8,
    WITH_RELATIVE_TERMS = 16,
    WITH_EVERYTHING = 31,
    UNALIGNED = 32,
    WITH_FUNCTIONS = 64,
    WITH_FULL_BLOCKS = 128,
    WITH_ALLOWING_MASK = 256
};

// What decides which programs a problem needs.
typedef struct attention_form {
    blksp_dtype dtype;
    int features, block; // A block of 0 stands for no layout.
    unsigned extras;
    int value_features;         // 0 for as many as `features`.
    int query_block, key_block; // Of a selection, in the place of `block`.
    int page_size;
} attention_form;

// A few blocks of ragged tokens, with no option but those of the form.
attention_recipe attention_random_recipe(generator *random, attention_form form, bool backward);

// Each of these changes one side of a recipe, and draws the details.
typedef void attention_change(attention_recipe *recipe, generator *random);
attention_change attention_add_causality, attention_add_window, attention_add_sink_tokens,
    attention_add_lengths, attention_add_first_tokens, attention_add_documents,
    attention_add_groups, attention_add_sinks, attention_compress, attention_add_key_counts,
    attention_keep_pairs_dense;

// Sets the batch and the heads of all operands, and the tokens.
void attention_set_extents(attention_recipe *recipe, int64_t batch, int64_t heads, int64_t queries,
                           int64_t keys);

#endif
