// Conversions between dense and compressed storage, and finding a dense tensor's layout.
#include "base/outcome.h"
#include "workloads/stage.h"

typedef struct conversion {
    blksp_context *context;
    operand *dense, *sparse, *mask;
} conversion;

static bool enqueue_to_sparse(const void *user) {
    const conversion *c = user;
    return succeeded(blksp_to_sparse(c->context, &c->dense->tensor, &c->sparse->tensor));
}

static bool enqueue_to_dense(const void *user) {
    const conversion *c = user;
    return succeeded(blksp_to_dense(c->context, &c->sparse->tensor, 0, &c->dense->tensor));
}

static conversion prepare(stage *on, bool from_dense) {
    conversion c = {on->context, .dense = stage_full(on)};
    c.sparse = stage_sparse(on);
    stage_random(on, from_dense ? c.dense : c.sparse);
    return c;
}

static bool measure_to_sparse(stage *on) {
    conversion c = prepare(on, true);
    double bytes = 2 * (double)operand_bytes(c.sparse);
    reference expected = {expect_copy, .user = c.dense};
    return stage_measure(
        on, (transfer){"to_sparse", {enqueue_to_sparse, &c}, bytes, c.sparse, expected});
}

static bool measure_to_dense(stage *on) {
    conversion c = prepare(on, false);
    double bytes = (double)(operand_bytes(c.sparse) + operand_bytes(c.dense));
    reference expected = {expect_copy, .user = c.sparse};
    return stage_measure(on,
                         (transfer){"to_dense", {enqueue_to_dense, &c}, bytes, c.dense, expected});
}

static bool enqueue_block_mask(const void *user) {
    const conversion *c = user;
    return succeeded(
        blksp_block_mask(c->context, &c->dense->tensor, c->sparse->shape.block, &c->mask->tensor));
}

static expectation expect_mask(const void *layout, position at) {
    return (expectation){blksp_layout_find(layout, at.batch, at.row, at.column) >= 0, 0};
}

static bool build_layout(const void *user) {
    const conversion *c = user;
    blksp_layout *built;
    if (!succeeded(
            blksp_layout_from_dense(c->context, &c->dense->tensor, c->sparse->shape.block, &built)))
        return false;
    bool same = blksp_layout_is_equal(built, c->sparse->layout);
    blksp_layout_release(built);
    return same || STOP(OUTCOME_WRONG, "blksp_layout_from_dense() found other blocks");
}

static bool measure_build_layout(stage *on) {
    const blksp_layout_info *info = blksp_layout_get_info(on->layout);
    conversion c = prepare(on, false);
    if (on->has_failed || !enqueue_to_dense(&c))
        return false;
    c.mask = stage_dense(on, BLKSP_BOOL, info->shape.batch, info->block_rows, info->block_columns);
    transfer timed = {.kernel = "block_mask",
                      .call = {enqueue_block_mask, &c},
                      .bytes = (double)operand_bytes(c.dense),
                      .output = c.mask,
                      .expected = {expect_mask, on->layout, INT64_MAX, .read_all = true}};
    double wall_ms;
    if (!stage_measure(on, timed) ||
        !time_on_host(on->session, (call){build_layout, &c}, 1, &wall_ms))
        return false;
    add_figure(&on->measurement, "layout_from_dense_ms", wall_ms);
    return true;
}

static const workload workloads[] = {
    STAGED("to_sparse", measure_to_sparse, NULL),
    STAGED("to_dense", measure_to_dense, NULL),
    STAGED("build_layout", measure_build_layout, NULL),
};

const family convert_family = {"convert", workloads, COUNT_OF(workloads)};
