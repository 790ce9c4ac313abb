// Where the tensors of the mask and score functions lie. Both sides include this file.
#ifndef ATTENTION_FUNCTIONS_ARGUMENTS_H
#define ATTENTION_FUNCTIONS_ARGUMENTS_H

#define FUNCTION_TENSORS 8

// The passes have no room for more parameters, so each call copies these tensors to scratch. That
// begins with a record for each: the caller's tensors, the full blocks, and the gradients in f32.
#define FULL_BLOCKS_RECORD FUNCTION_TENSORS
#define FIRST_GRADIENT_RECORD (FULL_BLOCKS_RECORD + 1)
#define TENSOR_RECORDS (FIRST_GRADIENT_RECORD + FUNCTION_TENSORS)

// Of a row-major copy, which has at least one element. Missing axes come first.
typedef struct tensor_record {
    i64 at; // Bytes of scratch.
    i32 extents[4];
} tensor_record;

typedef struct copy_arguments {
    tensor_record record;
    i64 elements;
    i64 origin, strides[4]; // Of the source, in elements.
    i32 number, element_bytes;
} copy_arguments;

// For blocks.cl. The strides are those of the batch, the head, the row and the column.
typedef struct block_flags {
    i64 origin, strides[4];
} block_flags;

typedef struct blocks_arguments {
    block_flags any, all;
    i32 heads, rows, columns;
    i32 queries, keys, query_block, key_block, unused;
} blocks_arguments;

#define BLOCKS_THREADS 128

#endif
