// A tensor on the device, and for an input the host's record of its values.
#ifndef BENCH_OPERAND_H
#define BENCH_OPERAND_H

#include "measure/session.h"
#include "reference/rearrange.h"

typedef ref_place position;

// Packed row-major, or compressed. All zeros is an operand that holds nothing.
typedef struct operand {
    blksp_tensor tensor;
    blksp_layout *layout;
    blksp_layout_shape shape;
    int64_t count; // Of stored elements.
    // Stored element i equals values[i % period], so a large operand needs no large host copy.
    void *values;
    int64_t period;
} operand;

// Compressed on `layout`, which has that shape, or dense if it is NULL. The contents are undefined.
bool operand_create(session *s, blksp_dtype dtype, blksp_layout_shape shape, blksp_layout *layout,
                    operand *out);

// Gives the host a 0 for each stored element.
bool operand_allocate_values(operand *x);

bool operand_fill_random(const session *s, operand *x, uint64_t seed);

// Sends `values` to the device, and repeats them there to the operand's end.
bool operand_upload(const session *s, const operand *x);

// Gives the host all that the device holds, as new `values`.
bool operand_download(const session *s, operand *x);

// A dense operand with a batch of 1, without its first axis (rank 2) or its first two (rank 1).
blksp_tensor operand_as_vector(const operand *x, int rank);

// Where an element is stored, or -1 if its block is absent.
int64_t operand_index(const operand *x, position at);

// The reverse. False for the overhang of an edge block.
bool operand_position(const operand *x, int64_t index, position *out);

// How far apart two neighbours in a column are stored, within one block.
int64_t operand_row_stride(const operand *x);

// An element, or 0 if its block is absent.
double value_at(const operand *x, position at);

double operand_value(const operand *x, int64_t index);
void operand_copy_values(const operand *x, int64_t first, int64_t count, void *target);
size_t operand_bytes(const operand *x);

// Those of a layout's present blocks, without the overhang.
double count_elements(const blksp_layout *layout);

#endif
