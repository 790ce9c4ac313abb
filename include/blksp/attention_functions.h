// Mask and score functions: source text that is compiled into attention's kernels.
#ifndef BLKSP_ATTENTION_FUNCTIONS_H
#define BLKSP_ATTENTION_FUNCTIONS_H

#include "blksp/context.h"
#include "blksp/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

#define BLKSP_MAX_FUNCTION_TENSORS 8

// Each text is the body of a function, or NULL. It is written in what OpenCL C and CUDA C++ share,
// with `i64`, MINUS_INFINITY and PLUS_INFINITY. Other names in capitals may be taken. It is code
// that runs on the device, so never take it from a source that you do not trust. A fault in it
// gives BLKSP_ERROR_COMPILE and the compiler's message, with the field's name and the line.
//
// All have the ints `batch`, `head` (of the queries), `query` and `key`. Tokens count from the
// start of the sequence's tensor, whatever its lengths or documents. A function may also be called
// for pairs that do not count, even beyond the last token, and its result is then ignored.
//
// A new text, or a new dtype or rank of a tensor, compiles new kernels. New extents and values do
// not.
typedef struct blksp_attention_functions {
    size_t struct_size;
    // Returns a bool: true lets the pair count. As in "return query % 2 == key % 2;".
    const char *mask;
    // Also has the float `score`, and returns the new one. -infinity hides the pair.
    const char *score;
    // Has the same, and returns the new score's derivative by `score`. A backward needs it if there
    // is a `score`. If it is exactly "return 1;", the backward is faster.
    const char *derivative;
    // Also has `score`, and the new score's `gradient`. For each element of tensor N that the score
    // depends on, it calls add_gradientN(amount, indices...). A backward needs it for the gradients
    // of `tensors`. It is called once for each pair that counts, unless `gradient` is 0.
    const char *gradients;

    // Dense, of any rank and strides, and of any dtype but f64. Any may be NULL.
    // tensorN(indices...) takes an int for each axis, and gives a float, an i64 for that dtype, or
    // else an int. A negative index counts from the end, and one that is out of bounds reads some
    // other element. Each call copies them to scratch, without the repeats of a stride of 0.
    const blksp_tensor *tensors[BLKSP_MAX_FUNCTION_TENSORS];
} blksp_attention_functions;

// Runs `functions->mask` on every pair, without storing the results. `blocks` gets whether it
// allows any pair of a block, and serves as a selection's `mask`. `full_blocks` gets whether it
// allows all, and serves as attention's. Both are dense and bool, with any strides and the same
// shape: (batch, heads, ⌈queries / query_block⌉, ⌈keys / key_block⌉). The blocks' sides are from 1
// to 1024.
BLKSP_API blksp_status blksp_mask_blocks(blksp_context *context,
                                         const blksp_attention_functions *functions,
                                         int64_t queries, int64_t keys, int query_block,
                                         int key_block, const blksp_tensor *blocks,
                                         const blksp_tensor *full_blocks);

#ifdef __cplusplus
}
#endif

#endif
