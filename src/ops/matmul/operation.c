// What the planner and the tuning rules know of a product.
#include "base/error.h"
#include "base/host.h"
#include "ops/matmul/families/families.h"
#include "ops/matmul/grouped/grouped.h"

enum {
    SIZE_UNIT = 64 * 64,
    GROUPED_PROPERTIES = 4 // The last ones, which other products lack.
};

typedef enum precision {
    HALF,
    F32,
    F64,
    TF32
} precision;

static const char *const precisions[] = {"half", "f32", "f64", "tf32", NULL};
// Bits 0 to 2 of an index are for X, Y and C.
static const char *const operand_sets[] = {"none", "x", "y", "xy", "c", "xc", "yc", "xyc", NULL};
static const char *const axes[] = {"mnm", "knm", "mkm", "kkm", "mnn", "knn", "mkn", "kkn", NULL};
static const char *const grouped_axes[] = {"m", "k", NULL};

static const bsp_property properties[] = {
    {"dtype", .words = precisions},
    {"output", .words = precisions},
    {"sparse", .words = operand_sets},
    {"compressed", .words = operand_sets},
    {"block", .starts = NULL},
    {"density", .starts = bsp_density_starts},
    {"m", .starts = bsp_extent_starts},
    {"n", .starts = bsp_extent_starts},
    {"k", .starts = bsp_extent_starts},
    {"size", .starts = bsp_size_starts},
    {"contiguous", .words = axes},
    {"aligned", .words = bsp_yes_or_no},
    {"grouped", .words = grouped_axes},
    {"groups", .starts = bsp_extent_starts},
    {"gathered", .words = bsp_yes_or_no},
    {"gated", .words = bsp_yes_or_no},
};

static precision precision_of(blksp_dtype dtype, bool allow_tf32) {
    return bsp_is_half(dtype) ? HALF : dtype == BLKSP_F64 ? F64 : allow_tf32 ? TF32 : F32;
}

static bsp_problem_class class_of(const bsp_matmul_problem *problem) {
    const bsp_operand *x = &problem->x, *y = &problem->y, *c = &problem->c;
    const bsp_operand *operands[] = {x, y, c};
    int sparse = 0, compressed = 0, contiguous = 0, block = 0;
    for (int i = 0; i < 3; i++) {
        sparse |= operands[i]->sparse << i;
        compressed |= (operands[i]->layout != NULL) << i;
        block = operands[i]->layout ? operands[i]->layout->info.block_height : block;
        contiguous |= (operands[i]->access.depth_major != 0) << i;
    }
    double outputs = c->layout
                         ? (double)c->layout->info.block_count * block * c->layout->info.block_width
                         : (double)c->batch * (double)problem->rows * (double)problem->columns;
    return (bsp_problem_class){
        problem->grouping ? &bsp_grouped_operation : &bsp_matmul_operation,
        {precision_of(x->dtype, problem->allow_tf32), precision_of(c->dtype, false), sparse,
         compressed, block, bsp_density_percent(x->sparse ? x->layout : c->layout), problem->rows,
         problem->columns, problem->depth, bsp_count_units(outputs, SIZE_UNIT), contiguous,
         x->access.aligned && y->access.aligned && c->access.aligned,
         problem->grouping == GROUPED_DEPTH, problem->groups, problem->gathers, problem->is_gated}};
}

static blksp_status describe(const void *call, void *described, bsp_description *out) {
    bsp_matmul_problem *problem = described;
    if (((const bsp_matmul_call *)call)->grouping.axis)
        bsp_grouped_describe(call, problem);
    else
        BSP_TRY(bsp_matmul_describe(call, problem));
    *out = (bsp_description){class_of(problem), problem->x.dtype, .passes = 1};
    return BLKSP_OK;
}

static blksp_status bind(bsp_run *run) {
    if (!((const bsp_matmul_state *)run->plan->state)->swapped)
        return BLKSP_OK;
    bsp_memory memory = run->memory[BSP_OPERAND_X];
    int64_t origin = run->origin[BSP_OPERAND_X];
    run->memory[BSP_OPERAND_X] = run->memory[BSP_OPERAND_Y];
    run->origin[BSP_OPERAND_X] = run->origin[BSP_OPERAND_Y];
    run->memory[BSP_OPERAND_Y] = memory;
    run->origin[BSP_OPERAND_Y] = origin;
    return BLKSP_OK;
}

const bsp_operation bsp_matmul_operation = {
    .name = "matmul",
    .properties = properties,
    .property_count = BSP_COUNT(properties) - GROUPED_PROPERTIES,
    .families = bsp_matmul_families,
    .operand_count = BSP_MATMUL_OPERANDS,
    .option_words = 1,
    .problem_bytes = sizeof(bsp_matmul_problem),
    .state_bytes = sizeof(bsp_matmul_state),
    .describe = describe,
    .emit = bsp_matmul_emit,
    .bind = bind,
    .self_test = bsp_matmul_self_test,
};

const bsp_operation bsp_grouped_operation = {
    .name = "grouped_matmul",
    .properties = properties,
    .property_count = BSP_COUNT(properties),
    .families = bsp_grouped_families,
    .operand_count = BSP_MATMUL_OPERANDS,
    .option_words = 3,
    .problem_bytes = sizeof(bsp_matmul_problem),
    .state_bytes = sizeof(bsp_matmul_state),
    .describe = describe,
    .emit = bsp_grouped_emit,
};

void bsp_matmul_as_call(bsp_matmul_call *call, bsp_call *out) {
    const blksp_matmul_options *options = &call->options;
    const bsp_grouping *grouping = &call->grouping;
    bsp_call_start(grouping->axis ? &bsp_grouped_operation : &bsp_matmul_operation, call,
                   options->tier, options->tile, out);
    out->options[0] = options->transpose_a | options->transpose_b << 1 | options->allow_tf32 << 2 |
                      options->sum_batches << 3 | call->is_gradient << 4 | options->activation << 5;
    if (grouping->axis) {
        out->options[1] = grouping->is_gated | grouping->has_rest << 1 | grouping->axis << 2;
        out->options[2] = grouping->b_up;
    }
    out->operands[BSP_OPERAND_X] = &call->a;
    out->operands[BSP_OPERAND_Y] = &call->b;
    out->operands[BSP_OPERAND_C] = &call->c;
    out->operands[BSP_OPERAND_COPY] = bsp_if_given(&call->copy);
    out->operands[BSP_OPERAND_BIAS] = bsp_if_given(&call->bias);
    out->operands[BSP_OPERAND_ENDS] = grouping->axis ? &grouping->ends : NULL;
    out->operands[BSP_OPERAND_X_ROWS] = grouping->axis ? bsp_if_given(&grouping->x_rows) : NULL;
    for (int i = BSP_OPERAND_X; i <= BSP_OPERAND_C; i++)
        out->patterns[i] = out->operands[i]->layout;
}
