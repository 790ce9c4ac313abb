// The choice of attention's kernels: a pure function of the device's traits and the problem.
#ifndef BSP_ATTENTION_TIER_H
#define BSP_ATTENTION_TIER_H

#include "jit/program.h"
#include "ops/attention/problem.h"
#include "ops/matmul/tile.h"

// The kernel of one pass.
typedef struct bsp_attention_choice {
    bsp_tile tile; // `height` own tokens, at most a block, meet `width` others in each step.
    bsp_kernel_spec spec;
    int threads; // Of a group.
    int workers; // Groups that run at once.
    int parts;
    bool persistent; // At most `workers` groups are launched, and take items from the counter.
    // If it names a file, PASS_GRAD_KV also adds up the gradient of q in scratch, and this kernel
    // writes it out. A group takes BSP_FUSED_SIDE queries by as many features.
    bsp_kernel_spec fused_output;
} bsp_attention_choice;

enum {
    BSP_FUSED_THREADS = 128,
    BSP_FUSED_SIDE = 64,
    // The fast tiers' tanh errs by 2^-22, and so a score by that times the cap.
    BSP_LARGEST_FAST_CAP = 1024
};

// The memory of q, k, v and the gradient of o.
typedef struct bsp_attention_inputs {
    bsp_memory memory[4];
} bsp_attention_inputs;

// Room for the parameter that follows ATTENTION_PARAMETERS in a tier that has `bind`.
typedef struct bsp_attention_binding {
    bsp_tensor_map maps[4];
} bsp_attention_binding;

// A tier declines with BLKSP_ERROR_UNSUPPORTED and the reason.
typedef struct bsp_attention_tier {
    blksp_status (*accept)(const bsp_traits *traits, const bsp_attention_problem *problem,
                           int pass);
    // Completes a choice whose tile holds the caller's overrides. `split` is the planner's.
    blksp_status (*configure)(const bsp_traits *traits, const bsp_attention_problem *problem,
                              int pass, bsp_attention_choice *choice);
    // Optional. Makes the kernel's last parameter at each run, which then has no
    // FEATURE_PARAMETERS.
    blksp_status (*bind)(const blksp_context *context, const attention_arguments *shape, int pass,
                         const bsp_tile *tile, const bsp_attention_inputs *inputs,
                         bsp_attention_binding *out);
} bsp_attention_tier;

extern const bsp_attention_tier bsp_portable_attention, bsp_matrix_attention, bsp_hopper_attention;

#endif
