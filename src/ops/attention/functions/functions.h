// The caller's mask and score functions, as attention and blksp_mask_blocks() both need them.
#ifndef BSP_ATTENTION_FUNCTIONS_H
#define BSP_ATTENTION_FUNCTIONS_H

#include "base/host.h"
#include "jit/program.h"
#include "ops/attention/call.h"

// This needs the integer types of the above.
#include "kernels/attention/functions/arguments.h"

// source.c

// Writes the kernels' insertion into `text`, which starts empty, and points the checked call to it.
// Does nothing without functions. Release `text->data` with free(), also after a failure.
blksp_status bsp_attention_add_source(bsp_attention_call *call, bsp_text *text);

// tensors.c

// The copies in scratch. One that is not made has no elements.
typedef struct bsp_function_tensors {
    copy_arguments copies[TENSOR_RECORDS];
    int64_t bytes; // With the records. 0 if there are no copies.
} bsp_function_tensors;

blksp_status bsp_place_function_tensors(const bsp_attention_call *call, bsp_function_tensors *out);

bsp_kernel_spec bsp_function_copy_spec(void);

// Copies the call's tensors to the start of `scratch`, and clears the sums of their gradients.
blksp_status bsp_copy_function_tensors(blksp_context *context, const bsp_kernel *kernel,
                                       const bsp_attention_call *call,
                                       const bsp_function_tensors *placed, bsp_memory scratch);

// blocks.c

bsp_kernel_spec bsp_mask_blocks_spec(const char *source);

#endif
