// The mask and score functions of the cases, as text and for the reference. The score is multiplied
// by a gain of at most 1 and gets an offset, both from TABLE, and the mask reads LABELS.
#ifndef CONFORMANCE_ATTENTION_FUNCTIONS_H
#define CONFORMANCE_ATTENTION_FUNCTIONS_H

#include "attention/recipe.h"
#include "reference/attention.h"

enum {
    TABLE_COLUMNS = 10
};

// Neither has its tensors yet.
blksp_attention_functions function_texts(attention_function_set set);
ref_functions reference_functions(attention_function_set set);

// In TABLE.
int64_t gain_index(ref_pair_place at);
int64_t offset_index(ref_pair_place at);

#endif
