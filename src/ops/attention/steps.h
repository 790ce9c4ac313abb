// What a plan is made of. Each bsp_plan_* compiles its kernels and appends its steps.
#ifndef BSP_ATTENTION_STEPS_H
#define BSP_ATTENTION_STEPS_H

#include "ops/attention/plan.h"

// This needs the integer types of the above.
#include "kernels/attention/helpers.h"

typedef struct bsp_attention_planner {
    blksp_context *context;
    const bsp_attention_call *call;
    bsp_attention_problem problem;
    bsp_attention_plan *plan;
    bool is_fused;               // Whether PASS_GRAD_KV also gives the gradient of q.
    int64_t zeros_at, zeros_end; // The scratch that the next clearing is for.
} bsp_attention_planner;

// steps.c

// Sets aside `matrices` x `rows` x `row_bytes` of scratch.
blksp_status bsp_reserve_scratch(bsp_attention_planner *planner, int64_t matrices, int64_t rows,
                                 int64_t row_bytes, int64_t *at);
// The same for scratch that starts as zeros. Nothing else may be set aside before
// bsp_plan_clearing(), which fills all such pieces at once.
blksp_status bsp_reserve_zeros(bsp_attention_planner *planner, int64_t matrices, int64_t rows,
                               int64_t row_bytes, int64_t *at);
blksp_status bsp_plan_clearing(bsp_attention_planner *planner);

// Gets the step's kernel, unless `spec` is NULL.
blksp_status bsp_plan_step(bsp_attention_planner *planner, const bsp_kernel_spec *spec,
                           bsp_attention_step step);

// One of the small kernels around the passes, in kernels/attention/.
#define BSP_HELPER_SPEC(name) \
    ((bsp_kernel_spec){.file = "kernels/attention/" #name ".cl", .entry = "attention_" #name})

// The same for one with barriers.
#define BSP_TEAM_SPEC(name)                                      \
    ((bsp_kernel_spec){.file = "kernels/attention/" #name ".cl", \
                       .entry = "attention_" #name,              \
                       .serial_on_cpu = true})

blksp_status bsp_launch_helper(const bsp_attention_run *run, const bsp_attention_step *step,
                               int64_t groups, const bsp_argument *arguments, size_t count);

// With the run's origin.
attention_view bsp_placed_view(const bsp_attention_run *run, bsp_role role);

// Sets the run's origins of all that the passes have in common.
void bsp_place_inputs(const bsp_attention_run *run, attention_arguments *shape);

// passes.c

// Chooses the kernel, and schedules it.
blksp_status bsp_plan_pass(bsp_attention_planner *planner, int pass);

// `tile` is given for a tier's own kernel.
blksp_status bsp_launch_pass(const bsp_attention_run *run, const bsp_attention_step *step,
                             const bsp_attention_launch *planned, const bsp_tile *tile);
// An upper bound.
double bsp_rough_flops(const blksp_layout *layout, const attention_arguments *shape, int pass);

// repair.c

// Sets the alarm aside, if the plan needs one.
blksp_status bsp_reserve_alarm(bsp_attention_planner *planner);
// A `dtype` of 0 gives one program for all.
bsp_kernel_spec bsp_repair_spec(int pass, int dtype);
blksp_status bsp_plan_repair(bsp_attention_planner *planner, int pass);

// bounds.c

blksp_status bsp_plan_bounds_check(bsp_attention_planner *planner);

// staging.c

// The table that a compressed tensor's kernels need.
blksp_status bsp_attention_blocks(blksp_context *context, const bsp_attention_call *call,
                                  bsp_role role, bsp_memory *out);
// Sets scratch aside for all staged tensors, and copies the inputs there.
blksp_status bsp_plan_staged_inputs(bsp_attention_planner *planner);
blksp_status bsp_plan_staged_outputs(bsp_attention_planner *planner);

// statistics.c

blksp_status bsp_plan_statistics(bsp_attention_planner *planner);
blksp_status bsp_plan_sink_gradient(bsp_attention_planner *planner);

// relative.c

blksp_status bsp_plan_relative_table(bsp_attention_planner *planner);
// Passes the table's gradient on to q and the embeddings.
blksp_status bsp_plan_relative_gradients(bsp_attention_planner *planner);

// sums.c

// The output `role` becomes the sum of the floats at `at`, which are whole copies of it, packed.
// No bytes give zeros.
blksp_status bsp_plan_sum(bsp_attention_planner *planner, bsp_role role, int64_t at, int64_t bytes);

#endif
