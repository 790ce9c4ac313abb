// Products as the planner sees them.
#ifndef BSP_MATMUL_PLAN_H
#define BSP_MATMUL_PLAN_H

#include "ops/matmul/schedule/schedule.h"
#include "plan/plan.h"

extern const bsp_operation bsp_matmul_operation, bsp_grouped_operation;

// A call has A and B in the first two places. A run has them as the plan's X and Y.
enum {
    BSP_OPERAND_X,
    BSP_OPERAND_Y,
    BSP_OPERAND_C,
    BSP_OPERAND_COPY,
    BSP_OPERAND_BIAS,
    BSP_OPERAND_ENDS,
    BSP_OPERAND_X_ROWS,
    BSP_MATMUL_OPERANDS
};

void bsp_matmul_as_call(bsp_matmul_call *call, bsp_call *out);

// A plan's `state`.
typedef struct bsp_matmul_state {
    matmul_arguments shape; // Without what each run supplies.
    bsp_memory schedule;    // NULL for a grouped product, whose `task` writes one into scratch.
    grouping_task task;
    double flops;
    bool swapped;   // X is B and Y is A.
    bool is_packed; // The kernel reads `packed_y` in scratch, in place of Y.
    matmul_operand packed_y;
} bsp_matmul_state;

// With the origins and factors of the run.
matmul_arguments bsp_matmul_shape(const bsp_run *run);

// Every family's kernel gets the same operands, and then `extra` unless that is NULL.
blksp_status bsp_matmul_launch(const bsp_run *run, const bsp_command *command,
                               const bsp_argument *extra);

// The kernel that adds up the partial sums of split-K, for every family.
bsp_kernel_spec bsp_matmul_reduction_spec(blksp_dtype c_dtype);

// The parts of bsp_matmul_emit() that grouped products share.
bsp_chooser bsp_matmul_choose;
blksp_status bsp_matmul_reserve_partials(bsp_planner *planner, const bsp_matmul_problem *problem,
                                         const bsp_tile *tile, int64_t count);
blksp_status bsp_matmul_add_commands(bsp_planner *planner, const bsp_matmul_problem *problem,
                                     const bsp_choice *choice, const bsp_kernel *kernel,
                                     const bsp_schedule *schedule);

blksp_status bsp_matmul_emit(bsp_planner *planner);
blksp_status bsp_matmul_self_test(blksp_context *context, bsp_tested_kernel tested);

#endif
