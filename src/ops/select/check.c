// The rules of blksp_select_blocks().
#include "ops/select/call.h"

#include <float.h>
#include <math.h>

#include "base/error.h"
#include "base/host.h"
#include "ops/common/checks.h"

enum {
    LARGEST_BLOCK = 1024,
    MOST_TERMS = 1 << 20 // Of a mean, which the kernel divides by a reciprocal of 32 bits.
};

static blksp_status check_block(const char *name, int block) {
    if (!bsp_is_power_of_two(block) || block > LARGEST_BLOCK)
        return BSP_INVALID("options.%s is %d, but must be a power of two from 1 to %d", name, block,
                           LARGEST_BLOCK);
    return BLKSP_OK;
}

static blksp_status check_count(const char *name, int count) {
    if (count < 0)
        return BSP_INVALID("options.%s is %d, but must not be negative", name, count);
    return BLKSP_OK;
}

static blksp_status check_options(const blksp_select_options *options) {
    BSP_TRY(check_block("query_block", options->query_block));
    BSP_TRY(check_block("key_block", options->key_block));
    BSP_TRY(check_count("top", options->top));
    BSP_TRY(check_count("local", options->local));
    BSP_TRY(check_count("sinks", options->sinks));
    if (options->top > 0 && options->top - options->local < options->sinks)
        return BSP_INVALID("options.top is %d, but must include the %d local and %d sinks blocks",
                           options->top, options->local, options->sinks);
    if (!(options->mass >= 0 && options->mass <= 1))
        return BSP_INVALID("options.mass is %g, but must be from 0 to 1", options->mass);
    if (options->has_scale && !(fabs(options->scale) <= FLT_MAX))
        return BSP_INVALID("options.scale is %g, but must be finite in f32", options->scale);
    return BLKSP_OK;
}

// The tensor is dense, and has that rank or leaves out the batch.
static blksp_status read_array(const blksp_context *context, const blksp_tensor *tensor,
                               const char *name, unsigned flags, int rank, bsp_array *out) {
    BSP_TRY(bsp_array_from_tensor(context, tensor, name, flags, out));
    BSP_TRY(bsp_require_dense(&out->matrix));
    if (out->rank != rank && out->rank != rank - 1)
        return BSP_INVALID("%s has rank %d, but must have rank %d, or %d without the batch", name,
                           out->rank, rank, rank - 1);
    return BLKSP_OK;
}

static blksp_status require_i32(const bsp_array *array) {
    if (array->matrix.dtype != BLKSP_I32)
        return BSP_INVALID("%s has dtype %s, but must be i32", array->matrix.name,
                           blksp_dtype_name(array->matrix.dtype));
    return BLKSP_OK;
}

static blksp_status require_batch_or_one(const bsp_array *array, int axis, int64_t batch) {
    if (array->shape[axis] != batch && array->shape[axis] != 1)
        return BSP_INVALID("%s has a batch of %" PRId64 ", but must have q's, %" PRId64 ", or 1",
                           array->matrix.name, array->shape[axis], batch);
    return BLKSP_OK;
}

static blksp_status check_inputs(const blksp_context *context, const blksp_tensor *q,
                                 const blksp_tensor *k, bsp_select_call *call) {
    BSP_TRY(read_array(context, q, "q", BSP_INPUT, 4, &call->q));
    BSP_TRY(read_array(context, k, "k", BSP_INPUT, 4, &call->k));
    if (!bsp_is_half(q->dtype) && q->dtype != BLKSP_F32)
        return BSP_INVALID("q has dtype %s, but must be f16, bf16 or f32",
                           blksp_dtype_name(q->dtype));
    BSP_TRY(bsp_require_same_dtype(&call->q.matrix, &call->k.matrix));
    const int64_t *queries = call->q.shape, *keys = call->k.shape;
    BSP_TRY(require_batch_or_one(&call->k, 0, queries[0]));
    call->group = keys[1] > 0 ? queries[1] / keys[1] : 1;
    if (call->group < 1 || call->group * keys[1] != queries[1])
        return BSP_INVALID("q has %" PRId64 " heads, but must have a multiple of k's %" PRId64,
                           queries[1], keys[1]);
    if (queries[3] != keys[3])
        return BSP_INVALID("q has %" PRId64 " features and k has %" PRId64
                           ", but they must have as many",
                           queries[3], keys[3]);
    const blksp_tensor *lengths = call->options.key_lengths;
    if (!lengths)
        return BLKSP_OK;
    bool has_first = lengths->rank == 2;
    BSP_TRY(read_array(context, lengths, "options.key_lengths", BSP_INPUT, 1 + has_first,
                       &call->lengths));
    BSP_TRY(require_i32(&call->lengths));
    if (has_first)
        BSP_TRY(bsp_require_token_ranges(&call->lengths));
    return require_batch_or_one(&call->lengths, 3 - has_first, queries[0]);
}

// Strides of 0 let a tensor have more elements than the kernels can count.
static blksp_status measure(bsp_select_call *call) {
    const blksp_select_options *options = &call->options;
    const int64_t *queries = call->q.shape, *keys = call->k.shape;
    call->members = options->per_group ? 1 : call->group;
    call->rows = bsp_ceil_div(queries[2], options->query_block);
    call->columns = bsp_ceil_div(keys[2], options->key_block);
    call->slices = queries[0] * keys[1];
    int64_t lengths = call->lengths.shape[call->lengths.rank == 2 ? 2 : 3];
    call->key_slices = keys[0] > 1 || lengths > 1 ? call->slices : keys[1];
    const struct {
        const char *what;
        int64_t count, limit;
    } sizes[] = {
        {"key heads in all sequences", call->slices, BLKSP_MAX_EXTENT},
        {"lists for a key head", call->rows * call->members, BLKSP_MAX_EXTENT},
        {"features in the means of a key head", call->columns * bsp_ceil_div(keys[3], 4) * 4,
         BLKSP_MAX_EXTENT},
        {"queries in a mean", call->group / call->members * options->query_block, MOST_TERMS}};
    for (size_t i = 0; i < BSP_COUNT(sizes); i++)
        if (sizes[i].count > sizes[i].limit)
            return BSP_UNSUPPORTED("there are %" PRId64 " %s, but at most %" PRId64 " are possible",
                                   sizes[i].count, sizes[i].what, sizes[i].limit);
    return BLKSP_OK;
}

// `rank` is 4 for the indices, and 3 for the counts.
static blksp_status check_output(const blksp_context *context, const blksp_tensor *tensor,
                                 const char *name, int rank, const bsp_select_call *call,
                                 bsp_array *out) {
    BSP_TRY(read_array(context, tensor, name, BSP_OUTPUT, rank, out));
    BSP_TRY(require_i32(out));
    const int64_t *shape = out->shape + BLKSP_MAX_RANK - rank;
    int64_t batch = call->q.shape[0], heads = call->k.shape[1] * call->members;
    if (shape[0] != batch || shape[1] != heads || shape[2] != call->rows)
        return BSP_INVALID("the batch, heads and rows of %s are " BSP_EXTENTS
                           ", but must be " BSP_EXTENTS ": a row for each query block of each %s",
                           name, shape[0], shape[1], shape[2], batch, heads, call->rows,
                           call->options.per_group ? "key head" : "query head");
    BSP_TRY(bsp_require_disjoint(&out->matrix, &call->q.matrix));
    BSP_TRY(bsp_require_disjoint(&out->matrix, &call->k.matrix));
    return bsp_require_disjoint(&out->matrix, &call->lengths.matrix);
}

blksp_status bsp_select_check(const blksp_context *context, const blksp_tensor *q,
                              const blksp_tensor *k, const blksp_tensor *indices,
                              const blksp_tensor *counts, const blksp_select_options *options,
                              bsp_select_call *call) {
    BSP_REQUIRE(context);
    BSP_REQUIRE(options);
    *call = (bsp_select_call){0};
    BSP_TRY(bsp_read_struct("options", options, &call->options, sizeof call->options));
    BSP_TRY(check_options(options));
    BSP_TRY(check_inputs(context, q, k, call));
    BSP_TRY(measure(call));
    BSP_TRY(check_output(context, indices, "indices", 4, call, &call->indices));
    if (call->indices.shape[3] < bsp_min((int64_t)options->local + options->sinks, call->columns))
        return BSP_INVALID("a row of indices has %" PRId64
                           " entries, but must have room for the %d local and %d sinks blocks",
                           call->indices.shape[3], options->local, options->sinks);
    if (!counts)
        return BLKSP_OK;
    BSP_TRY(check_output(context, counts, "counts", 3, call, &call->counts));
    return bsp_require_disjoint(&call->counts.matrix, &call->indices.matrix);
}
