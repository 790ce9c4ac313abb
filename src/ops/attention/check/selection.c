// The rules of a selection. They concern its shapes alone.
#include "base/host.h"
#include "ops/attention/check/rules.h"

#define INTEGERS (ONE_OF(BLKSP_I32) | ONE_OF(BLKSP_I64))

enum {
    LEAST_SIDE = 4,
    MOST_SIDE = 1024
};

static blksp_status check_side(const bsp_attention_call *call, const char *name, int side,
                               bool may_be_one) {
    if (!bsp_is_power_of_two(side) || side > MOST_SIDE ||
        (side < LEAST_SIDE && !(may_be_one && side == 1)))
        return BSP_INVALID("selection.%s is %d, but must be %sa power of two from %d to %d", name,
                           side, may_be_one ? "1, or " : "", LEAST_SIDE, MOST_SIDE);
    if (call->block && side > call->block)
        return BSP_INVALID("selection.%s is %d, but must not exceed the blocks of the compressed "
                           "mask or bias, of %d",
                           name, side, call->block);
    return BLKSP_OK;
}

static blksp_status check_counts(const bsp_attention_call *call) {
    if (!call->given[BSP_COUNTS])
        return BLKSP_OK;
    BSP_TRY(require_beside(call, BSP_COUNTS, BSP_INDICES));
    BSP_TRY(require_dtype(call, BSP_COUNTS, INTEGERS, "i32 or i64"));
    int rank = rank_of(call, BSP_INDICES) - 1;
    BSP_TRY(require_dense(call, BSP_COUNTS, rank, rank,
                          "that of selection.indices without the last axis"));
    static const char *const axes[] = {"sequences", "heads", "rows"};
    for (int axis = 0; axis < 3; axis++) {
        int64_t extent = call->arrays[BSP_COUNTS].shape[axis + 1];
        if (extent != 1)
            BSP_TRY(require_extent(bsp_role_name(BSP_COUNTS), axes[axis], extent,
                                   call->arrays[BSP_INDICES].shape[axis],
                                   "as selection.indices has, or else 1"));
    }
    return BLKSP_OK;
}

blksp_status bsp_check_selection(bsp_attention_call *call) {
    if (!call->has_selection)
        return BLKSP_OK;
    if (call->layout)
        return BSP_INVALID("layout and selection are both given, but a call takes only one");
    if (!call->given[BSP_INDICES] == !call->given[BSP_BLOCK_MASK])
        return BSP_INVALID("selection has %s, but must have one of them",
                           call->given[BSP_INDICES] ? "both indices and a mask"
                                                    : "neither indices nor a mask");
    BSP_TRY(check_side(call, "query_block", call->query_block, true));
    BSP_TRY(check_side(call, "key_block", call->key_block, false));
    BSP_TRY(require_dtype(call, BSP_INDICES, INTEGERS, "i32 or i64"));
    BSP_TRY(require_dtype(call, BSP_BLOCK_MASK, ONE_OF(BLKSP_BOOL), "bool"));
    BSP_TRY(require_dtype(call, BSP_KEY_COUNTS, INTEGERS, "i32 or i64"));
    BSP_TRY(require_dense(call, BSP_INDICES, 3, 4, "(batch, heads, query blocks, entries)"));
    BSP_TRY(require_dense(call, BSP_BLOCK_MASK, 3, 4, "(batch, heads, query blocks, key blocks)"));
    BSP_TRY(require_dense(call, BSP_KEY_COUNTS, 1, 1, "(key blocks)"));

    bsp_role role = bsp_selection_role(call);
    const bsp_matrix *given = matrix_of(call, role);
    int64_t rows = bsp_ceil_div(call->queries, call->query_block);
    int64_t columns = bsp_ceil_div(call->keys, call->key_block);
    if (role == BSP_INDICES || given->rows != 1)
        BSP_TRY(require_extent(given->name, "rows", given->rows, rows, "one for each query block"));
    if (role == BSP_BLOCK_MASK && given->columns != 1)
        BSP_TRY(require_extent(given->name, "columns", given->columns, columns,
                               "one for each key block"));
    if (call->given[BSP_KEY_COUNTS])
        BSP_TRY(require_extent(bsp_role_name(BSP_KEY_COUNTS), "elements",
                               matrix_of(call, BSP_KEY_COUNTS)->columns, columns,
                               "one for each key block"));
    BSP_TRY(check_counts(call));
    return bsp_tensor_sharing(call, role, &call->sharing.layout);
}
