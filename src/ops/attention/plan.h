// Attention as the planner sees it. Its operands are numbered by bsp_role.
#ifndef BSP_ATTENTION_PLAN_H
#define BSP_ATTENTION_PLAN_H

#include "ops/attention/describe.h"
#include "ops/attention/functions/functions.h"
#include "plan/plan.h"

extern const bsp_operation bsp_attention_operation, bsp_attention_backward_operation;

enum {
    BSP_BACKWARD_PASSES = 1 << PASS_GRAD_Q | 1 << PASS_GRAD_KV
};

void bsp_attention_as_call(bsp_attention_call *call, bsp_call *out);

// What a kernel with ATTENTION_PARAMETERS gets besides the run's operands.
typedef struct bsp_attention_pass {
    attention_arguments shape;
    bsp_memory schedule;
} bsp_attention_pass;

// Each is made from the one before.
typedef enum bsp_list_stage {
    BSP_NO_LISTS,
    BSP_ROW_LISTS,
    BSP_UNSORTED_COLUMNS,
    BSP_COLUMN_LISTS
} bsp_list_stage;

// Where a selection's lists lie in scratch, and how far the planned commands take them.
typedef struct bsp_selection_lists {
    transpose_arguments places;
    i32 key_ends_at;
    int64_t early_pieces; // The most that the latest order can have.
    bsp_list_stage stage;
} bsp_selection_lists;

// A plan's `state`.
typedef struct bsp_attention_state {
    bsp_attention_pass passes[3], repairs[3];
    score_arguments features;
    bsp_memory terms;
    bsp_selection_lists lists;
    bsp_function_tensors function_tensors;
    bool is_fused; // Whether PASS_GRAD_KV also gives the gradient of q.
    int64_t dense_copy_at[BSP_ROLES], statistics_at, alarm_at; // Places in scratch.
} bsp_attention_state;

static inline bsp_attention_state *bsp_state_of(const bsp_plan *plan) {
    return plan->state;
}

static inline const bsp_attention_call *bsp_call_of(const bsp_run *run) {
    return run->call;
}

static inline const bsp_attention_problem *bsp_problem_of(const bsp_planner *planner) {
    return planner->request.problem;
}

// As in bsp_operation.
blksp_status bsp_attention_emit(bsp_planner *planner);
blksp_status bsp_attention_bind(bsp_run *run);

#endif
