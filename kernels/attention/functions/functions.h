// The caller's mask and score functions. src/ops/attention/functions/source.c writes the insertion.
//
// Options, each 0 if left out:
//   HAS_MASK_FUNCTION, HAS_SCORE_FUNCTION  The insertion has each.
//   HAS_DERIVATIVE                         The pass needs the second's derivative, which is not 1.
//   TENSOR_GRADIENTS                       A bit for each tensor whose gradient the pass adds to.
#ifndef ATTENTION_FUNCTIONS_FUNCTIONS_H
#define ATTENTION_FUNCTIONS_FUNCTIONS_H

#include "kernels/attention/functions/tensors.h"

#ifndef HAS_MASK_FUNCTION
#define HAS_MASK_FUNCTION 0
#endif
#ifndef HAS_SCORE_FUNCTION
#define HAS_SCORE_FUNCTION 0
#endif
#ifndef HAS_DERIVATIVE
#define HAS_DERIVATIVE 0
#endif
#ifndef TENSOR_GRADIENTS
#define TENSOR_GRADIENTS 0
#endif

typedef struct gradient_runs {
    gradient_run of[FUNCTION_TENSORS];
} gradient_runs;

#define PAIR_PARAMETERS GLOBAL u8 *blksp_scratch, int batch, int head, int query, int key
#define MASK_FUNCTION FUNCTION bool mask_function(PAIR_PARAMETERS)
#define SCORE_FUNCTION FUNCTION float score_function(PAIR_PARAMETERS, float score)
#define DERIVATIVE_FUNCTION FUNCTION float derivative_function(PAIR_PARAMETERS, float score)
#define GRADIENTS_FUNCTION                                                         \
    FUNCTION void gradients_function(PAIR_PARAMETERS, float score, float gradient, \
                                     gradient_runs *blksp_runs)

// What tensorN() and add_gradientN() stand for.
#define READ_TENSOR(read, number, rank, a, b, c, d) \
    read(tensor_memory(blksp_scratch, number),      \
         tensor_index(blksp_scratch, number, rank, a, b, c, d))
#define ADD_GRADIENT(amount, number, rank, a, b, c, d)                                        \
    (TENSOR_GRADIENTS >> number & 1                                                           \
         ? add_to_run(                                                                        \
               blksp_scratch, number, &blksp_runs->of[number],                                \
               tensor_index(blksp_scratch, FIRST_GRADIENT_RECORD + number, rank, a, b, c, d), \
               amount)                                                                        \
         : (void)0)

#if HAS_MASK_FUNCTION || HAS_SCORE_FUNCTION
// Ends a body, which may lack a return on some path. OpenCL cannot be made to refuse that.
#ifdef __OPENCL_VERSION__
#define NO_RESULT(value) return value;
#else
#define NO_RESULT(value)
#pragma nv_diag_error implicit_return_from_non_void_function
#endif
#define NOT_A_NUMBER as_float(0x7fc00000u)
#include "insertion"
#endif

// Stand-ins for those that the pass does without.
#if !HAS_MASK_FUNCTION
#define mask_function(scratch, batch, head, query, key) true
#endif
#if !HAS_SCORE_FUNCTION
#define score_function(scratch, batch, head, query, key, score) (score)
#endif
#if !HAS_DERIVATIVE
#define derivative_function(scratch, batch, head, query, key, score) 1.0f
#endif
#if !TENSOR_GRADIENTS
#define gradients_function(scratch, batch, head, query, key, score, gradient, runs) ((void)0)
#endif

// Every thread calls this after its last pair.
FUNCTION void end_runs(GLOBAL u8 *scratch, gradient_runs *runs) {
#if TENSOR_GRADIENTS
    UNROLL
    for (int tensor = 0; tensor < FUNCTION_TENSORS; tensor++)
        if (TENSOR_GRADIENTS >> tensor & 1)
            end_run(scratch, tensor, &runs->of[tensor]);
#endif
}

#endif
