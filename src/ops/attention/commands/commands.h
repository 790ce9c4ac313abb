// What a plan is made of. Each bsp_plan_* compiles its kernels and appends its commands.
#ifndef BSP_ATTENTION_COMMANDS_H
#define BSP_ATTENTION_COMMANDS_H

#include "jit/ahead.h"
#include "ops/attention/plan.h"

// This needs the integer types of the above.
#include "kernels/attention/helpers/arguments.h"

// commands.c

// One of the small kernels around the passes, in kernels/attention/helpers/.
#define BSP_HELPER_SPEC(name)                                            \
    ((bsp_kernel_spec){.file = "kernels/attention/helpers/" #name ".cl", \
                       .entry = "attention_" #name})

// The same in kernels/attention/selection/.
#define BSP_SELECTION_SPEC(name, has_barriers)                             \
    ((bsp_kernel_spec){.file = "kernels/attention/selection/" #name ".cl", \
                       .entry = "attention_" #name,                        \
                       .serial_on_cpu = (has_barriers)})

// A helper with barriers.
#define BSP_TEAM_SPEC(name)                                              \
    ((bsp_kernel_spec){.file = "kernels/attention/helpers/" #name ".cl", \
                       .entry = "attention_" #name,                      \
                       .serial_on_cpu = true})

blksp_status bsp_launch_helper(const bsp_run *run, const bsp_command *command, int64_t groups,
                               const bsp_argument *arguments, size_t count);

// With the run's origin.
attention_view bsp_placed_view(const bsp_run *run, bsp_role role);

// Sets the run's origins of all that the passes have in common.
void bsp_place_inputs(const bsp_run *run, attention_arguments *shape);
attention_arguments bsp_placed_common_shape(const bsp_run *run);

// passes.c

// Chooses the kernel, and schedules it.
blksp_status bsp_plan_pass(bsp_planner *planner, int pass);

// With the origins of the run.
attention_arguments bsp_placed_shape(const bsp_run *run, const bsp_attention_pass *planned,
                                     int pass);

// Launches a kernel with ATTENTION_PARAMETERS, and then `extra` unless that is NULL. The command's
// subject is the pass.
blksp_status bsp_launch_pass(const bsp_run *run, const bsp_command *command,
                             const bsp_attention_pass *planned, const bsp_argument *extra);

// Launches a kernel that turns the sums of a fused pass into the gradient of q.
blksp_status bsp_enqueue_grad_q(bsp_run *run, const bsp_command *command);

// An upper bound.
double bsp_rough_flops(const bsp_attention_problem *problem, int pass);

// function_tensors.c

// Comes before all else, since the kernels find these at the start of scratch.
blksp_status bsp_plan_function_tensors(bsp_planner *planner);
blksp_status bsp_plan_function_gradients(bsp_planner *planner);

// lists.c

// Sets scratch aside for a selection's lists. It comes early, since words count their places.
blksp_status bsp_reserve_lists(bsp_planner *planner);
// Makes what earlier commands have not. `shape` then walks the columns if they are sorted, and
// otherwise the rows.
blksp_status bsp_plan_lists(bsp_planner *planner, bsp_list_stage stage, attention_arguments *shape);
bsp_kernel_spec bsp_list_spec(int team);

// order.c

// Lets the device reorder a selection's scheduled tiles, where their lengths may differ.
blksp_status bsp_plan_order(bsp_planner *planner, int pass, int workers);
// Follows PASS_GRAD_KV, whose tiles that may have cut up.
blksp_status bsp_plan_key_reduction(bsp_planner *planner);

// gather.c

// In the place of a schedule and its launch, for a tile that `gathers`.
blksp_status bsp_plan_gathering(bsp_planner *planner, int pass, bsp_choice *choice,
                                const bsp_kernel *kernel);
bsp_kernel_spec bsp_combine_spec(int pass, blksp_dtype dtype);

// repair.c

// Sets the alarm aside, if the plan needs one.
blksp_status bsp_reserve_alarm(bsp_planner *planner);
// A `dtype` of 0 gives one program for all.
bsp_kernel_spec bsp_repair_spec(const bsp_attention_problem *problem, int pass, int dtype);
// Each pair of functions has its own programs, so those of its repair compile beside the others.
void bsp_start_repairs(bsp_planner *planner, bsp_ahead ahead[2]);
blksp_status bsp_plan_repair(bsp_planner *planner, int pass);

// bounds.c

blksp_status bsp_plan_bounds_check(bsp_planner *planner);

// dense_copies.c

// The table that a compressed tensor's kernels need.
blksp_status bsp_attention_blocks(blksp_context *context, const bsp_attention_call *call,
                                  bsp_role role, bsp_memory *out);
// Sets scratch aside for all dense copies, and copies the inputs there.
blksp_status bsp_plan_dense_inputs(bsp_planner *planner);
blksp_status bsp_plan_dense_outputs(bsp_planner *planner);

// statistics.c

blksp_status bsp_plan_statistics(bsp_planner *planner);
blksp_status bsp_plan_sink_gradient(bsp_planner *planner);

// relative.c

blksp_status bsp_plan_relative_table(bsp_planner *planner);
// Passes the table's gradient on to q and the embeddings.
blksp_status bsp_plan_relative_gradients(bsp_planner *planner);

// sums.c

// The output `role` becomes the sum of the floats at `at`, which are whole copies of it, packed.
// No bytes give zeros.
blksp_status bsp_plan_sum(bsp_planner *planner, bsp_role role, int64_t at, int64_t bytes);

#endif
