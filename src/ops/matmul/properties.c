#include "ops/matmul/properties.h"

#include "base/host.h"
#include "ops/matmul/tile.h"

enum {
    SIZE_UNIT = 64 * 64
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

static const bsp_property properties[] = {
    {"dtype", .words = precisions},     {"output", .words = precisions},
    {"sparse", .words = operand_sets},  {"compressed", .words = operand_sets},
    {"block", .starts = NULL},          {"density", .starts = bsp_density_starts},
    {"m", .starts = bsp_extent_starts}, {"n", .starts = bsp_extent_starts},
    {"k", .starts = bsp_extent_starts}, {"size", .starts = bsp_size_starts},
    {"contiguous", .words = axes},      {"aligned", .words = bsp_yes_or_no},
};

static blksp_status check_tile(const char *text) {
    bsp_tile tile;
    return bsp_tile_parse(text, &tile);
}

const bsp_tunable bsp_tunable_matmul = {"matmul", properties, BSP_COUNT(properties), check_tile};

static precision precision_of(blksp_dtype dtype, bool allow_tf32) {
    return bsp_is_half(dtype) ? HALF : dtype == BLKSP_F64 ? F64 : allow_tf32 ? TF32 : F32;
}

bsp_problem_class bsp_matmul_class(const bsp_matmul_problem *problem) {
    const bsp_operand *x = &problem->x, *y = &problem->y, *c = &problem->c;
    const bsp_operand *operands[] = {x, y, c};
    int sparse = 0, compressed = 0, contiguous = 0;
    for (int i = 0; i < 3; i++) {
        sparse |= operands[i]->sparse << i;
        compressed |= (operands[i]->layout != NULL) << i;
        contiguous |= (operands[i]->access.depth_major != 0) << i;
    }
    double outputs = c->layout
                         ? (double)c->layout->info.block_count * problem->block * problem->block
                         : (double)c->batch * (double)problem->rows * (double)problem->columns;
    return (bsp_problem_class){
        &bsp_tunable_matmul,
        {precision_of(x->dtype, problem->allow_tf32), precision_of(c->dtype, false), sparse,
         compressed, compressed ? problem->block : 0,
         bsp_density_percent(x->sparse ? x->layout : c->layout), problem->rows, problem->columns,
         problem->depth, bsp_count_units(outputs, SIZE_UNIT), contiguous,
         x->access.aligned && y->access.aligned && c->access.aligned}};
}
