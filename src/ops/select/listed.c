// blksp_listed_blocks(): see kernels/select/listed.cl.
#include "ops/select/call.h"

#include "base/error.h"
#include "base/host.h"

// In the order of the kernel's parameters.
enum {
    INDICES,
    COUNTS,
    FULL_INDICES,
    FULL_COUNTS,
    BLOCKS,
    FULL_BLOCKS,
    TENSORS
};

bsp_kernel_spec bsp_select_listed_spec(void) {
    bsp_kernel_spec spec = {
        .file = "kernels/select/listed.cl", .entry = "select_listed", .serial_on_cpu = true};
    bsp_define(&spec, "THREADS", BSP_MOVEMENT_THREADS);
    return spec;
}

static int rank_of(int which) {
    return which == COUNTS || which == FULL_COUNTS ? 3 : 4;
}

static blksp_status read_tensor(const blksp_context *context, const blksp_tensor *tensor, int which,
                                bsp_array *out) {
    static const char *const names[TENSORS] = {"indices",     "counts", "full_indices",
                                               "full_counts", "blocks", "full_blocks"};
    bool is_output = which >= BLOCKS;
    blksp_dtype dtype = is_output ? BLKSP_BOOL : BLKSP_I32;
    BSP_TRY(bsp_array_from_tensor(context, tensor, names[which], is_output ? BSP_OUTPUT : BSP_INPUT,
                                  out));
    BSP_TRY(bsp_require_dense(&out->matrix));
    if (out->matrix.dtype != dtype || out->rank > rank_of(which))
        return BSP_INVALID("%s is %s of rank %d, but must be %s of rank %d or less", names[which],
                           blksp_dtype_name(out->matrix.dtype), out->rank, blksp_dtype_name(dtype),
                           rank_of(which));
    return BLKSP_OK;
}

static blksp_status check_beside_blocks(const bsp_array *arrays, int which) {
    static const char *const axes[] = {"sequences", "heads", "rows", "columns"};
    const bsp_array *own = &arrays[which];
    bool is_list = which < BLOCKS;
    for (int axis = 0; axis < (is_list ? 3 : 4); axis++) {
        int64_t extent = own->shape[BLKSP_MAX_RANK - rank_of(which) + axis];
        if (extent != arrays[BLOCKS].shape[axis] && !(is_list && extent == 1))
            return BSP_INVALID("%s has %" PRId64 " %s, but must have %" PRId64 " as blocks has%s",
                               own->matrix.name, extent, axes[axis], arrays[BLOCKS].shape[axis],
                               is_list ? ", or 1" : "");
    }
    for (int output = (int)bsp_max(BLOCKS, which + 1); output < TENSORS; output++)
        BSP_TRY(bsp_require_disjoint(&arrays[output].matrix, &own->matrix));
    return BLKSP_OK;
}

static column_lists lists_of(const bsp_array *indices, const bsp_array *counts) {
    return (column_lists){bsp_select_view(indices, 4), bsp_select_view(counts, 3),
                          .entries = (i32)indices->shape[3]};
}

blksp_status blksp_listed_blocks(blksp_context *context, const blksp_tensor *indices,
                                 const blksp_tensor *counts, const blksp_tensor *full_indices,
                                 const blksp_tensor *full_counts, const blksp_tensor *blocks,
                                 const blksp_tensor *full_blocks) {
    BSP_REQUIRE(context);
    const blksp_tensor *given[TENSORS] = {indices,     counts, full_indices,
                                          full_counts, blocks, full_blocks};
    bool has_full = full_indices || full_counts || full_blocks;
    bsp_array arrays[TENSORS] = {0};
    for (int i = 0; i < TENSORS; i++)
        if (has_full || i == INDICES || i == COUNTS || i == BLOCKS)
            BSP_TRY(read_tensor(context, given[i], i, &arrays[i]));
    for (int i = 0; i < TENSORS; i++)
        if (given[i])
            BSP_TRY(check_beside_blocks(arrays, i));
    if (arrays[BLOCKS].matrix.bytes == 0)
        return BLKSP_OK;

    const int64_t *shape = arrays[BLOCKS].shape;
    const listed_task task = {.partial = lists_of(&arrays[INDICES], &arrays[COUNTS]),
                              .full = lists_of(&arrays[FULL_INDICES], &arrays[FULL_COUNTS]),
                              .blocks = bsp_select_view(&arrays[BLOCKS], 4),
                              .full_blocks = bsp_select_view(&arrays[FULL_BLOCKS], 4),
                              .heads = (i32)shape[1],
                              .rows = (i32)shape[2],
                              .columns = (i32)shape[3],
                              .windows = (i32)bsp_ceil_div(shape[3], LISTED_WINDOW),
                              .has_full = has_full};
    bsp_argument arguments[1 + TENSORS] = {BSP_ARGUMENT(task)};
    for (int i = 0; i < TENSORS; i++)
        arguments[1 + i] = BSP_ARGUMENT(arrays[i].matrix.memory);
    const bsp_kernel_spec spec = bsp_select_listed_spec();
    return bsp_movement_launch(context, &spec, shape[0] * shape[1] * shape[2] * task.windows,
                               arguments, BSP_COUNT(arguments));
}
