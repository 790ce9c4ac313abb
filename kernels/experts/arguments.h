// What the host hands to the kernels around an expert layer's products. Both sides include this.
//
// A "slot" is one of a token's choices: slot = token·top + choice. Sorted by expert, and then by
// slot, those with an expert become the rows of the grouped products.
#ifndef EXPERTS_ARGUMENTS_H
#define EXPERTS_ARGUMENTS_H

#define MOST_EXPERTS 4096 // A counter for each must fit local memory.
#define TEAM 32           // The threads that share a row in the backward.
// The biases' gradients are products with a column of each row's weight, or of ones. The two lie in
// rows of this many bytes, so that each is aligned.
#define FACTOR_BYTES 32

// A matrix, in bytes.
typedef struct experts_view {
    i64 offset, row, column;
} experts_view;

typedef struct experts_task {
    experts_view index, weights; // Tokens x top.
    // In bytes of scratch, lists of i32: each chunk's count of each expert's slots, the end of each
    // expert's rows, the token of each row, and the row of each slot or -1.
    i64 counts_at, ends_at, tokens_at, rows_at;
    i32 tokens, top, experts;
    i32 width, hidden;       // The features of a token, and of an expert.
    i32 chunks, chunk_slots; // A work-group sorts one.
    i32 has_wide_index, has_f32_weights, unused;
} experts_task;

// The operands of activation_backward.cl.
typedef struct backward_task {
    experts_view grad_y, bias_out, grad_weights;
    i64 preactivation, gradients; // Their offsets.
    i64 hidden_at, factors_at;    // In scratch.
} backward_task;

#endif
