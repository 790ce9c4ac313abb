// The mask and score functions of the cases, as text and for the reference. The score is multiplied
// by a gain of at most 1 and gets an offset, both from TABLE, and the mask reads LABELS.
#ifndef CONFORMANCE_ATTENTION_FUNCTIONS_H
#define CONFORMANCE_ATTENTION_FUNCTIONS_H

#include "reference/attention.h"

enum {
    TABLE_COLUMNS = 10
};

extern const blksp_attention_functions function_texts;

bool reference_mask(const ref_attention *attention, ref_pair_place at);
double reference_score(const ref_attention *attention, ref_pair_place at, double score,
                       double *slope);

// In TABLE.
int64_t gain_index(ref_pair_place at);
int64_t offset_index(ref_pair_place at);

#endif
