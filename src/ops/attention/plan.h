// A scheduled and compiled forward or backward: a list of launches that share one scratch buffer.
#ifndef BSP_ATTENTION_PLAN_H
#define BSP_ATTENTION_PLAN_H

#include "ops/attention/describe.h"
#include "ops/attention/tier.h"
#include "plan/tuning/tuning.h"

enum {
    BSP_MOST_ATTENTION_STEPS = 32
};

typedef struct bsp_attention_plan bsp_attention_plan;
typedef struct bsp_attention_step bsp_attention_step;

// One run of a plan. A staged tensor lies in scratch.
typedef struct bsp_attention_run {
    blksp_context *context;
    const bsp_attention_plan *plan;
    const bsp_attention_call *call;
    bsp_memory scratch;
    bsp_memory memory[BSP_ROLES];
    i64 origin[BSP_ROLES];        // In elements.
    bsp_memory blocks[BSP_ROLES]; // The table of a compressed tensor's layout.
} bsp_attention_run;

typedef blksp_status bsp_attention_launcher(const bsp_attention_run *run,
                                            const bsp_attention_step *step);

struct bsp_attention_step {
    bsp_attention_launcher *launch;
    const bsp_kernel *kernel;
    int subject;       // The pass, role or product.
    int64_t at, bytes; // Its own piece of scratch, if it has one.
};

// Of a kernel that has ATTENTION_PARAMETERS.
typedef struct bsp_attention_launch {
    attention_arguments shape;
    bsp_memory schedule;
    int threads;
    int64_t groups, groups_per_launch;
} bsp_attention_launch;

typedef struct bsp_attention_pass {
    bsp_attention_launch launch;
    bsp_tile tile;
    bsp_table schedule;
} bsp_attention_pass;

// Holds neither its context nor its layouts, so that a context can keep it.
struct bsp_attention_plan {
    blksp_attention_plan_info info;
    char kernel_name[48], tile_text[448];
    bsp_tuning_note tuning;
    size_t table_bytes;
    bsp_attention_pass passes[3];
    bsp_attention_launch repairs[3];
    feature_arguments features;
    bsp_table terms;
    int64_t staged_at[BSP_ROLES], statistics_at, alarm_at; // Places in scratch.
    bsp_attention_step steps[BSP_MOST_ATTENTION_STEPS];
    int step_count;
};

// Fills `out`, which must then stay where it is, and be released also after a failure.
blksp_status bsp_attention_plan_build(blksp_context *context, const bsp_attention_call *call,
                                      bsp_attention_plan *out);
void bsp_attention_plan_release(bsp_attention_plan *plan);

// The tensors of `call` must match the plan. `scratch` has the plan's `scratch_bytes`.
blksp_status bsp_attention_plan_launch(blksp_context *context, const bsp_attention_plan *plan,
                                       const bsp_attention_call *call, bsp_memory scratch);

#endif
