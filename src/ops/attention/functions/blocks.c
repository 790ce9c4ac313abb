// blksp_mask_blocks(): see kernels/attention/functions/blocks.cl.
#include "layout/layout.h"
#include "ops/attention/check/rules.h"
#include "ops/attention/functions/functions.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_SIDE = 1024,
    PAIR_FLOPS = 32 // A guess, which keeps a launch short on a GPU that drives a display.
};

typedef struct block_search {
    bsp_attention_call call;
    bsp_array any, all;
    blocks_arguments shape;
} block_search;

static blksp_status check_side(const char *name, int64_t tokens, const char *side_name, int side) {
    BSP_TRY(bsp_check_extent(name, tokens, 0));
    if (side < 1 || side > MOST_SIDE)
        return BSP_INVALID("%s is %d, but must be from 1 to %d", side_name, side, MOST_SIDE);
    return BLKSP_OK;
}

static blksp_status read_flags(const blksp_context *context, const blksp_tensor *tensor,
                               const char *name, const block_search *search, bsp_array *array,
                               block_flags *out) {
    BSP_TRY(bsp_array_from_tensor(context, tensor, name, BSP_OUTPUT, array));
    if (array->rank != BLKSP_MAX_RANK || array->matrix.dtype != BLKSP_BOOL)
        return BSP_INVALID("%s is %s of rank %d, but must be bool and dense, of rank 4", name,
                           blksp_dtype_name(array->matrix.dtype), array->rank);
    BSP_TRY(
        require_extent(name, "sequences", array->shape[0], search->any.shape[0], "as blocks has"));
    BSP_TRY(require_extent(name, "heads", array->shape[1], search->any.shape[1], "as blocks has"));
    BSP_TRY(require_extent(name, "rows", array->shape[2], search->shape.rows,
                           "one for each query block"));
    BSP_TRY(require_extent(name, "columns", array->shape[3], search->shape.columns,
                           "one for each key block"));
    for (bsp_role role = BSP_FUNCTION_TENSOR; role < BSP_FULL_BLOCKS; role++)
        BSP_TRY(bsp_require_disjoint(&array->matrix, matrix_of(&search->call, role)));
    out->origin = (i64)array->matrix.offset;
    memcpy(out->strides, array->strides, sizeof out->strides);
    return BLKSP_OK;
}

bsp_kernel_spec bsp_mask_blocks_spec(const char *source) {
    bsp_kernel_spec spec = {.file = "kernels/attention/functions/blocks.cl",
                            .entry = "attention_blocks",
                            .serial_on_cpu = true,
                            .insertion = source};
    bsp_define(&spec, "HAS_MASK_FUNCTION", 1);
    return spec;
}

static blksp_status launch(blksp_context *context, const block_search *search,
                           const bsp_function_tensors *placed, bsp_memory scratch) {
    const blocks_arguments *shape = &search->shape;
    const bsp_kernel *kernel;
    bsp_kernel_spec spec = bsp_function_copy_spec();
    if (placed->bytes > 0) {
        BSP_TRY(bsp_kernel_get(context, &spec, &kernel));
        BSP_TRY(bsp_copy_function_tensors(context, kernel, &search->call, placed, scratch));
    }
    spec = bsp_mask_blocks_spec(search->call.source);
    BSP_TRY(bsp_kernel_get(context, &spec, &kernel));
    const bsp_argument arguments[] = {BSP_ARGUMENT(*shape), BSP_ARGUMENT(scratch),
                                      BSP_ARGUMENT(search->any.matrix.memory),
                                      BSP_ARGUMENT(search->all.matrix.memory)};
    int64_t groups = search->any.shape[0] * shape->heads * shape->rows * shape->columns;
    double flops = (double)groups * shape->query_block * shape->key_block * PAIR_FLOPS;
    return bsp_kernel_launch_in_parts(
        context, kernel, &(bsp_launch){groups, BLOCKS_THREADS, arguments, BSP_COUNT(arguments)},
        bsp_groups_per_launch(&context->traits, BLKSP_TIER_PORTABLE, groups, flops));
}

static blksp_status search_blocks(blksp_context *context, const block_search *search) {
    bsp_function_tensors placed;
    bsp_scratch scratch;
    BSP_TRY(bsp_place_function_tensors(&search->call, &placed));
    BSP_TRY(bsp_scratch_acquire(context, (size_t)placed.bytes, false, &scratch));
    blksp_status status = launch(context, search, &placed, scratch.memory);
    bsp_scratch_release(context, &scratch);
    return status;
}

blksp_status blksp_mask_blocks(blksp_context *context, const blksp_attention_functions *functions,
                               int64_t queries, int64_t keys, int query_block, int key_block,
                               const blksp_tensor *blocks, const blksp_tensor *full_blocks) {
    BSP_REQUIRE(context);
    BSP_REQUIRE(functions);
    block_search search;
    BSP_TRY(bsp_attention_read_functions(context, functions, &search.call));
    BSP_REQUIRE(functions->mask);
    search.call.functions.score = NULL;
    BSP_TRY(bsp_check_functions(&search.call));
    BSP_TRY(check_side("queries", queries, "query_block", query_block));
    BSP_TRY(check_side("keys", keys, "key_block", key_block));
    search.shape = (blocks_arguments){.rows = (i32)bsp_ceil_div(queries, query_block),
                                      .columns = (i32)bsp_ceil_div(keys, key_block),
                                      .queries = (i32)queries,
                                      .keys = (i32)keys,
                                      .query_block = query_block,
                                      .key_block = key_block};
    BSP_TRY(read_flags(context, blocks, "blocks", &search, &search.any, &search.shape.any));
    BSP_TRY(
        read_flags(context, full_blocks, "full_blocks", &search, &search.all, &search.shape.all));
    BSP_TRY(bsp_require_disjoint(&search.all.matrix, &search.any.matrix));
    search.shape.heads = (i32)search.any.shape[1];
    if (search.any.matrix.bytes == 0)
        return BLKSP_OK;
    bsp_text source = {0};
    blksp_status status = bsp_attention_add_source(&search.call, &source);
    if (status == BLKSP_OK)
        status = search_blocks(context, &search);
    free(source.data);
    return status;
}
