// What an operation tells the planner about itself, and about one call.
#ifndef BSP_PLAN_OPERATION_H
#define BSP_PLAN_OPERATION_H

#include "layout/tensor.h"
#include "plan/cache.h"
#include "plan/family.h"
#include "plan/tuning/problem_class.h"

enum {
    BSP_MOST_OPERANDS = 48,
    BSP_OPTION_WORDS = 25
};

struct bsp_run;

// What the planner and the tuning rules ask about a problem.
typedef struct bsp_description {
    bsp_problem_class problem_class;
    blksp_dtype dtype;               // Of the factors.
    unsigned passes, lenient_passes; // As in bsp_request.
} bsp_description;

// What one self-test covers.
typedef struct bsp_tested_kernel {
    blksp_tier tier;
    blksp_dtype dtype;
    bool has_small_blocks; // As in bsp_family.
} bsp_tested_kernel;

typedef struct bsp_operation {
    const char *name; // In tuning rules.
    const bsp_property *properties;
    int property_count;
    const bsp_family *const *families; // Ends with NULL.
    const char *const *pass_prefixes;  // In options.tile. Ends with NULL, or is NULL for one pass.
    int operand_count, option_words;   // The entries of a bsp_call that it fills in.
    size_t problem_bytes, state_bytes; // Of its own structs. A plan keeps the second.

    blksp_status (*describe)(const void *call, void *problem, bsp_description *out);
    // Chooses the kernels, and adds the plan's commands. May run again after a failure.
    blksp_status (*emit)(struct bsp_planner *planner);
    // Optional. Adjusts the operands of a run before its first command.
    blksp_status (*bind)(struct bsp_run *run);
    // Optional. Fails unless that kernel gets a known result right.
    blksp_status (*self_test)(blksp_context *context, bsp_tested_kernel tested);
} bsp_operation;

// The operations register here, in src/ops/operations.c. Ends with NULL.
extern const bsp_operation *const bsp_operations[];

// A checked call. Two share a plan if all but `checked` agrees, and the operands differ in nothing
// but their memory and the patterns of their own layouts.
typedef struct bsp_call {
    const bsp_operation *operation;
    void *checked; // In the operation's own type.
    blksp_tier tier;
    const char *tile;
    const char *source;                // The caller's own code for the kernels, or NULL.
    int64_t options[BSP_OPTION_WORDS]; // Whatever else the plan depends on.
    const blksp_layout *patterns[BSP_PLAN_LAYOUTS]; // Those that the schedule is built from.
    // By the operation's own enumeration, and NULL where there is none.
    const bsp_matrix *operands[BSP_MOST_OPERANDS];
    const bsp_array *arrays; // If not NULL, the same operands with their fourth axis.
} bsp_call;

// Leaves the options and operands for the operation to fill in.
static inline void bsp_call_start(const bsp_operation *operation, void *checked, blksp_tier tier,
                                  const char *tile, bsp_call *out) {
    out->operation = operation;
    out->checked = checked;
    out->tier = tier;
    out->tile = tile;
    out->source = NULL;
    out->arrays = NULL;
    for (int i = 0; i < BSP_PLAN_LAYOUTS; i++)
        out->patterns[i] = NULL;
}

#endif
