#include "scene.h"

#include "assertions.h"
#include "runtime/context.h"

#define TENSOR_BYTES ((size_t)256 << 20)

static blksp_layout *two_blocks_in_three(blksp_layout_shape shape, int64_t phase) {
    uint8_t mask[8192];
    for (size_t i = 0; i < sizeof mask; i++)
        mask[i] = (i + (size_t)phase) % 3 != 0;
    blksp_layout *layout;
    assert_ok(blksp_layout_from_mask(shape, mask, &layout));
    return layout;
}

layout_set create_layouts(void) {
    static const blksp_layout_shape shapes[] = {[SQUARE] = {BATCH, SIDE, SIDE, BLOCK},
                                                [OTHER_BLOCKS] = {BATCH, SIDE, SIDE, BLOCK},
                                                [ONE_BATCH] = {1, SIDE, SIDE, BLOCK},
                                                [SMALL_BLOCKS] = {BATCH, SIDE, SIDE, 16},
                                                [TWICE_THE_BATCH] = {2 * BATCH, SIDE, SIDE, BLOCK},
                                                [SPLIT_ROWS] = {2 * BATCH, SIDE / 2, SIDE, BLOCK},
                                                [VERY_WIDE] = {1, BLOCK, 1 << 18, BLOCK},
                                                [ODD_SHAPE] = {3, 77, 333, 8},
                                                [BLOCKS_OF_SIX] = {BATCH, SIDE, SIDE, 6}};
    layout_set set;
    for (int i = 0; i < LAYOUT_COUNT; i++)
        set.layouts[i] = two_blocks_in_three(shapes[i], i);
    return set;
}

void release_layouts(layout_set *set) {
    for (int i = 0; i < LAYOUT_COUNT; i++)
        blksp_layout_release(set->layouts[i]);
}

scene open_scene(const char *device, const layout_set *layouts) {
    scene s = {.layouts = layouts};
    blksp_context *other;
    assert_ok(blksp_context_create(device, NULL, &s.context));
    assert_ok(blksp_context_create(device, NULL, &other));
    assert_ok(blksp_buffer_create(s.context, MOST_TENSORS * TENSOR_BYTES, &s.buffer));
    assert_ok(blksp_buffer_create(other, MOST_TENSORS * TENSOR_BYTES, &s.foreign_buffer));
    blksp_context_release(other);
    s.context->is_self_test = true;
    return s;
}

void close_scene(scene *s) {
    blksp_context_release(s->context);
    blksp_buffer_release(s->buffer);
    blksp_buffer_release(s->foreign_buffer);
}

void forget_kernels(const char *device) {
    blksp_context *context;
    assert_ok(blksp_context_create(device, NULL, &context));
    bsp_device *opened = context->device;
    bsp_jit_hooks.close_device(opened);
    bsp_plan_hooks.close_device(opened);
    assert_ok(bsp_jit_hooks.open_device(opened));
    assert_ok(bsp_plan_hooks.open_device(opened));
    blksp_context_release(context);
}

blksp_status run_step(scene *s, const step *which) {
    s->tensor_count = s->argument_count = 0;
    s->is_spoilt = false;
    blksp_status status = which->run(s);
    if (status != BLKSP_OK)
        assert_null(s->made);
    blksp_layout_release(s->made);
    s->made = NULL;
    return status;
}

static flaw next_flaw(scene *s) {
    return s->argument_count++ == s->flawed_argument ? s->flaw : NO_FLAW;
}

void *required(scene *s, const void *pointer) {
    if (next_flaw(s) != IS_NULL)
        return (void *)pointer;
    s->is_spoilt = true;
    return NULL;
}

// False if such a tensor cannot have the flaw.
static bool spoil(const scene *s, flaw kind, blksp_tensor *x) {
    size_t bytes = 0, element_bytes = blksp_dtype_size(x->dtype);
    switch (kind) {
    case NO_BUFFER:
    case FOREIGN_BUFFER:
        x->buffer = kind == NO_BUFFER ? NULL : s->foreign_buffer;
        return true;
    case SHORT_BUFFER:
        assert_ok(blksp_tensor_bytes(x, &bytes));
        x->offset = blksp_buffer_size(x->buffer) - bytes + element_bytes;
        return true;
    case MISALIGNED:
        x->offset += element_bytes / 2;
        return element_bytes > 1;
    case NO_DTYPE:
    case OTHER_DTYPE:
        x->dtype = kind == NO_DTYPE ? (blksp_dtype)99 : BLKSP_I16;
        return true;
    case OFFSET_OVERFLOWS:
        x->offset = SIZE_MAX - 15;
        return true;
    case SHAPE_OVERFLOWS:
    case NEGATIVE_EXTENT:
        for (int i = 0; i < x->rank; i++) {
            x->shape[i] = kind == NEGATIVE_EXTENT ? -1 : (1 << 30) + 1;
            x->strides[i] = INT64_C(1) << 34; // The span wraps to 0.
        }
        return !x->layout;
    case OTHER_SHAPE:
        x->layout = x->layout ? s->layouts->layouts[ODD_SHAPE] : NULL;
        x->shape[x->rank > 0 ? x->rank - 1 : 0] /= 2;
        return true;
    case OTHER_FORM:
        x->layout = x->layout ? NULL : s->layouts->layouts[SQUARE];
        return true;
    default:
        return kind == IS_NULL;
    }
}

static const blksp_tensor *place(scene *s, blksp_tensor tensor) {
    assert_true(s->tensor_count < MOST_TENSORS);
    tensor.offset = (size_t)s->tensor_count * TENSOR_BYTES;
    flaw kind = next_flaw(s);
    s->is_spoilt |= spoil(s, kind, &tensor);
    if (kind == IS_NULL)
        s->withheld = &s->tensors[s->tensor_count];
    s->tensors[s->tensor_count++] = tensor;
    return kind == IS_NULL ? NULL : &s->tensors[s->tensor_count - 1];
}

const blksp_tensor *sparse(scene *s, blksp_dtype dtype, layout_name name) {
    return place(s, blksp_tensor_compressed(s->buffer, dtype, s->layouts->layouts[name]));
}

const blksp_tensor *dense(scene *s, blksp_dtype dtype, int64_t batch, int64_t rows,
                          int64_t columns) {
    return place(s, blksp_tensor_dense(s->buffer, dtype, batch, rows, columns));
}

const blksp_tensor *vector(scene *s, blksp_dtype dtype, int64_t length) {
    return place(s, (blksp_tensor){s->buffer, 0, dtype, 1, NULL, {length}, {1}});
}

const blksp_tensor *optional(scene *s, const blksp_tensor *tensor) {
    if (tensor != NULL)
        return tensor;
    s->is_spoilt = false;
    return s->withheld;
}
