// A grouped call in the kernels' terms.
#include "base/error.h"
#include "blksp/experts.h"
#include "ops/matmul/grouped/grouped.h"

bsp_matrix bsp_transposed(bsp_matrix dense) {
    bsp_matrix other = dense;
    other.rows = dense.columns;
    other.columns = dense.rows;
    other.row_stride = dense.column_stride;
    other.column_stride = dense.row_stride;
    return other;
}

blksp_status bsp_check_group_count(const char *name, int64_t count) {
    if (count > BLKSP_MAX_GROUPS)
        return BSP_UNSUPPORTED(
            "%s has %lld matrices, but there may be at most %d groups or experts", name,
            (long long)count, BLKSP_MAX_GROUPS);
    return BLKSP_OK;
}

static void require_for_alignment(matmul_operand *access, bool holds) {
    access->aligned = access->aligned && holds;
    access->compact = access->compact && holds;
}

// A group may start anywhere, so only runs across the grouped axis are aligned.
static void cut(bsp_operand *operand, bool along_depth) {
    require_for_alignment(&operand->access, (operand->access.depth_major != 0) != along_depth);
}

static void set_up(bsp_operand *operand, int64_t up) {
    operand->access.up = up;
    require_for_alignment(&operand->access,
                          up * (int64_t)blksp_dtype_size(operand->dtype) % 16 == 0);
}

void bsp_grouped_describe(const bsp_matmul_call *call, bsp_matmul_problem *out) {
    const bsp_grouping *grouping = &call->grouping;
    bool by_depth = grouping->axis == GROUPED_DEPTH;
    bsp_matmul_describe_dense(call, out);
    out->grouping = grouping->axis;
    out->groups = grouping->ends.columns;
    out->batch = call->c.batch;
    out->gathers = grouping->x_rows.name != NULL;
    out->is_gated = grouping->is_gated;
    out->rows = out->stored_rows = out->x.lines = call->c.rows;
    out->depth = out->x.depth = call->b.rows;

    // The kernels add a group's offset in 64 bits.
    matmul_operand *y = &out->y.access;
    y->compact = y->aligned && (y->span - (out->y.batch - 1) * y->batch) / 2 <= UINT32_MAX;
    cut(&out->x, by_depth);
    cut(by_depth ? &out->y : &out->c, by_depth);
    if (out->gathers)
        out->x.access.depth_major = !by_depth;
    if (out->is_gated) {
        out->c.access.depth_major = true;
        set_up(&out->y, grouping->b_up);
        set_up(&out->c, call->copy.batch_stride);
    }
}
