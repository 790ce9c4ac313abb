// A plan is a list of commands that share one scratch buffer. Running it only enqueues them.
#ifndef BSP_PLAN_PLAN_H
#define BSP_PLAN_PLAN_H

#include "plan/operation.h"
#include "plan/tuning/tuning.h"

enum {
    BSP_MOST_COMMANDS = 32,
    BSP_PLAN_TABLES = 4
};

typedef struct bsp_plan bsp_plan;

// One run of a plan, with its operands as bsp_call numbers them.
typedef struct bsp_run {
    blksp_context *context;
    const bsp_plan *plan;
    void *call; // The operation's own.
    bsp_memory scratch;
    bsp_memory memory[BSP_MOST_OPERANDS];
    int64_t origin[BSP_MOST_OPERANDS];    // In elements.
    bsp_memory blocks[BSP_MOST_OPERANDS]; // A table of its layout, if the operation binds one.
    bool is_finished;                     // A command has made the rest needless.
} bsp_run;

// The launch of a kernel, a fill, or a call of another library.
typedef struct bsp_command {
    blksp_status (*enqueue)(bsp_run *run, const struct bsp_command *command);
    const bsp_kernel *kernel;
    int threads;
    int64_t groups, groups_per_launch; // The second may be 0, for all.
    int subject;                       // Such as the pass or the operand.
    int64_t at, bytes;                 // Its own piece of scratch, if it has one.
    void *data;                        // From bsp_plan_add_with_data().
} bsp_command;

// Holds neither its context nor its layouts, so that a context can keep it.
struct bsp_plan {
    const bsp_operation *operation;
    const bsp_family *family;
    char kernel_name[48], tile_text[448];
    bsp_tuning_note tuning;
    size_t scratch_bytes, table_bytes;
    int table_count, command_count;
    bsp_table tables[BSP_PLAN_TABLES];
    bsp_command commands[BSP_MOST_COMMANDS];
    void *state; // The operation's own, which starts as zeros.
};

// Tries the tuning rules, and then the defaults.
blksp_status bsp_plan_create(blksp_context *context, const bsp_call *call, bsp_plan **out);
void bsp_plan_destroy(bsp_plan *plan);

// The operands must match the plan. `scratch` has the plan's `scratch_bytes`.
blksp_status bsp_plan_run(blksp_context *context, const bsp_plan *plan, const bsp_call *call,
                          bsp_memory scratch);

blksp_status bsp_command_launch(const bsp_run *run, const bsp_command *command,
                                const bsp_argument *arguments, size_t count);

// A plan while an operation fills it.
typedef struct bsp_planner {
    blksp_context *context;
    const void *call; // The operation's own.
    bsp_request request;
    bool is_rule; // The request's tier and settings are those of a tuning rule.
    bsp_description description;
    bsp_plan *plan;
    int64_t zeros_at, zeros_end; // The scratch that the next clearing is for.
} bsp_planner;

// Sets `out->family`, and may fill in the rest. It needs no device.
typedef blksp_status bsp_chooser(const bsp_planner *planner, const bsp_traits *traits, int pass,
                                 bsp_choice *out);

// Chooses again until the family has passed its self-test, and makes that the plan's. With
// `needs_kernel` it also compiles, as bsp_kernel_choose() does. Otherwise `*kernel` is NULL.
blksp_status bsp_plan_choose(bsp_planner *planner, bsp_chooser *choose, int pass, bool needs_kernel,
                             bsp_choice *out, const bsp_kernel **kernel);

// Appends the command. Compiles its kernel first, unless `spec` is NULL.
blksp_status bsp_plan_add(bsp_planner *planner, const bsp_kernel_spec *spec, bsp_command command);
// The plan keeps a copy of `data`, which runs may change.
blksp_status bsp_plan_add_with_data(bsp_planner *planner, bsp_command command, const void *data,
                                    size_t bytes);
// Appends the command that launches the chosen kernel, by way of its family. One without `emit`
// gets bsp_plan_clearing() first.
blksp_status bsp_plan_add_choice(bsp_planner *planner, const bsp_query *query,
                                 const bsp_choice *choice, bsp_command command);

// The words stay on the device while the plan lives.
blksp_status bsp_plan_upload(bsp_planner *planner, const int32_t *words, size_t count,
                             bsp_memory *out);

// Sets aside `matrices` x `rows` x `row_bytes` of scratch.
blksp_status bsp_reserve_scratch(bsp_planner *planner, int64_t matrices, int64_t rows,
                                 int64_t row_bytes, int64_t *at);
// The same for scratch that starts as zeros. Nothing else may be set aside before
// bsp_plan_clearing(), which fills all such pieces at once.
blksp_status bsp_reserve_zeros(bsp_planner *planner, int64_t matrices, int64_t rows,
                               int64_t row_bytes, int64_t *at);
blksp_status bsp_plan_clearing(bsp_planner *planner);

#endif
