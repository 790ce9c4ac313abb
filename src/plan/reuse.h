// The two ways to use a plan again: the context's cache, and a plan that the caller holds.
#ifndef BSP_PLAN_REUSE_H
#define BSP_PLAN_REUSE_H

#include "plan/plan.h"

// The context's plan for a one-call operation, valid as bsp_plan_cache_get() says.
blksp_status bsp_plan_find(blksp_context *context, const bsp_call *call, const bsp_plan **out);

// All of an operand that a plan depends on, but for the pattern of its layout. It has no padding.
typedef struct bsp_signature {
    int16_t operand, dtype, rank, aligned;
    int64_t block; // 0 if it is dense.
    int64_t shape[BLKSP_MAX_RANK], strides[BLKSP_MAX_RANK];
} bsp_signature;

// What every public plan consists of. It keeps its context, layouts and scratch alive.
typedef struct bsp_held_plan {
    bsp_plan *plan;
    blksp_context *context;
    bsp_scratch scratch;
    blksp_layout *patterns[BSP_PLAN_LAYOUTS];
    struct bsp_held_operand {
        const char *name; // NULL if the plan was made without it.
        blksp_layout *layout;
        bsp_signature signature;
    } operands[BSP_MOST_OPERANDS];
} bsp_held_plan;

// `bytes` is the size of the public plan, which begins with the held one. The rest is zeroed.
blksp_status bsp_held_plan_create(blksp_context *context, const bsp_call *call, size_t bytes,
                                  bsp_held_plan **out);
void bsp_held_plan_destroy(bsp_held_plan *held);

// Fails, and names the difference, unless the call has operands like the planned ones.
blksp_status bsp_held_plan_check(const bsp_held_plan *held, const bsp_call *call);

#endif
