// The dropout mask of docs/operations.md.
#ifndef REFERENCE_DROPOUT_H
#define REFERENCE_DROPOUT_H

#include <stdbool.h>
#include <stdint.h>

// Philox-4x32-10. Replaces the counter in `words` with the result.
void ref_philox(uint32_t words[4], const uint32_t key[2]);

typedef struct ref_dropout {
    double probability;
    uint64_t seed, offset;
} ref_dropout;

bool ref_dropout_keeps(ref_dropout dropout, int64_t batch, int64_t row, int64_t column);

#endif
