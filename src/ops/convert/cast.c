// Copies between dtypes and between strides.
#include <inttypes.h>

#include "base/error.h"
#include "base/host.h"
#include "blksp/convert.h"
#include "layout/layout.h"
#include "ops/common/overhang.h"

enum {
    ITEMS_PER_THREAD = 4,
    OCCUPANCY = 6,
    QUAD = 4 // The elements in an item of cast_floats.cl.
};

bsp_kernel_spec bsp_cast_spec(void) {
    return bsp_movement_spec("kernels/convert/cast.cl", "cast", ITEMS_PER_THREAD);
}

bsp_kernel_spec bsp_cast_floats_spec(blksp_dtype source, blksp_dtype target) {
    bsp_kernel_spec spec =
        bsp_movement_spec("kernels/convert/cast_floats.cl", "cast_floats", ITEMS_PER_THREAD);
    bsp_define(&spec, "SOURCE_DTYPE", source);
    bsp_define(&spec, "TARGET_DTYPE", target);
    bsp_define(&spec, "OCCUPANCY", OCCUPANCY);
    return spec;
}

static blksp_status check_same_form(const blksp_tensor *source, const blksp_tensor *target) {
    if (!source->layout != !target->layout)
        return BSP_INVALID("only %s has a layout, but source and target must both be dense or both "
                           "compressed",
                           source->layout ? "source" : "target");
    if (source->layout)
        return bsp_layout_equal(source->layout, target->layout)
                   ? BLKSP_OK
                   : BSP_INVALID("source.layout and target.layout differ, but must have the same "
                                 "shape and blocks");
    if (source->rank != target->rank)
        return BSP_INVALID(
            "source has rank %d and target rank %d, but they must have the same shape",
            source->rank, target->rank);
    for (int axis = 0; axis < source->rank; axis++)
        if (source->shape[axis] != target->shape[axis])
            return BSP_INVALID("source.shape[%d] is %" PRId64 " and target.shape[%d] is %" PRId64
                               ", but they must have the same shape",
                               axis, source->shape[axis], axis, target->shape[axis]);
    return BLKSP_OK;
}

typedef struct cast_problem {
    cast_view source, target;
    cast_shape shape;
} cast_problem;

static cast_view view_without_strides(const bsp_matrix *matrix) {
    return (cast_view){.offset = (i64)matrix->offset,
                       .dtype = (i32)matrix->dtype,
                       .element_bytes = (i32)blksp_dtype_size(matrix->dtype)};
}

// Whether one step of `stride` equals `extent` steps of `inner_stride`. It does not overflow.
static bool continues(int64_t stride, int64_t extent, int64_t inner_stride) {
    return stride % extent == 0 && stride / extent == inner_stride;
}

// Orders the axes as the target stores them, and joins those that both tensors store as one run.
static cast_problem arrange(const bsp_array *source, const bsp_array *target) {
    cast_problem problem = {.source = view_without_strides(&source->matrix),
                            .target = view_without_strides(&target->matrix)};
    i64 extents[BLKSP_MAX_RANK] = {1, 1, 1, 1};
    int axes[BLKSP_MAX_RANK], last = -1;
    bsp_axes_by_stride(target, axes);
    for (int i = 0; i < BLKSP_MAX_RANK; i++) {
        if (target->shape[axes[i]] == 1)
            continue;
        i64 source_stride = source->strides[axes[i]] * problem.source.element_bytes;
        i64 target_stride = target->strides[axes[i]] * problem.target.element_bytes;
        if (last < 0 || !continues(source_stride, extents[last], problem.source.strides[last]) ||
            !continues(target_stride, extents[last], problem.target.strides[last])) {
            last++;
            problem.source.strides[last] = source_stride;
            problem.target.strides[last] = target_stride;
        }
        extents[last] *= target->shape[axes[i]];
    }
    problem.shape = (cast_shape){.columns = extents[0],
                                 .inner_lines = extents[1],
                                 .middle_lines = extents[2],
                                 .lines = extents[1] * extents[2] * extents[3]};
    return problem;
}

static bool has_contiguous_lines(const cast_view *view) {
    return view->strides[0] == view->element_bytes;
}

static bool is_plain_copy(const cast_problem *problem) {
    return problem->source.dtype == problem->target.dtype && problem->shape.lines == 1 &&
           has_contiguous_lines(&problem->source) && has_contiguous_lines(&problem->target);
}

static bool holds_float_quads(const cast_view *view, int alignment) {
    i64 steps = alignment | view->strides[1] | view->strides[2] | view->strides[3];
    return bsp_dtype_is_float((blksp_dtype)view->dtype) && view->dtype != BLKSP_F64 &&
           has_contiguous_lines(view) && steps % (QUAD * view->element_bytes) == 0;
}

static blksp_status enqueue_cast(blksp_context *context, const bsp_array *from,
                                 const bsp_array *to) {
    const bsp_matrix *source = &from->matrix, *target = &to->matrix;
    cast_problem problem = arrange(from, to);
    if (is_plain_copy(&problem))
        return context->device->backend->copy(context->device->native, context->queue,
                                              target->memory, target->offset, source->memory,
                                              source->offset, target->bytes);

    bool by_quads = source->dtype != target->dtype &&
                    holds_float_quads(&problem.source, source->alignment) &&
                    holds_float_quads(&problem.target, target->alignment);
    bsp_kernel_spec spec =
        by_quads ? bsp_cast_floats_spec(source->dtype, target->dtype) : bsp_cast_spec();
    int64_t items = bsp_ceil_div(problem.shape.columns, by_quads ? QUAD : 1), groups;
    line_grid grid = bsp_line_grid(problem.shape.lines, items, ITEMS_PER_THREAD, &groups);
    const bsp_argument arguments[] = {BSP_ARGUMENT(source->memory), BSP_ARGUMENT(problem.source),
                                      BSP_ARGUMENT(target->memory), BSP_ARGUMENT(problem.target),
                                      BSP_ARGUMENT(problem.shape),  BSP_ARGUMENT(grid)};
    return bsp_movement_launch(context, &spec, groups, arguments, BSP_COUNT(arguments));
}

blksp_status blksp_cast(blksp_context *context, const blksp_tensor *source,
                        const blksp_tensor *target) {
    BSP_REQUIRE(context);
    bsp_array from, to;
    BSP_TRY(bsp_array_from_tensor(context, source, "source", BSP_INPUT | BSP_ANY_BLOCK, &from));
    BSP_TRY(bsp_array_from_tensor(context, target, "target", BSP_OUTPUT | BSP_ANY_BLOCK, &to));
    BSP_TRY(check_same_form(source, target));
    BSP_TRY(bsp_require_disjoint(&to.matrix, &from.matrix));
    if ((source->dtype == BLKSP_F64) != (target->dtype == BLKSP_F64) &&
        !context->traits.info.has_f64)
        return BSP_UNSUPPORTED("a cast from %s to %s needs a device with f64, which %s lacks",
                               blksp_dtype_name(source->dtype), blksp_dtype_name(target->dtype),
                               context->traits.info.name);
    if (to.matrix.bytes == 0)
        return BLKSP_OK;
    BSP_TRY(enqueue_cast(context, &from, &to));
    return bsp_clear_overhang(context, &to.matrix);
}
