// The copies of the functions' tensors: see kernels/attention/functions/arguments.h.
#include "base/error.h"
#include "ops/attention/functions/functions.h"

// This needs the integer types of the above.
#include "kernels/attention/helpers/arguments.h"

#define MOST_ELEMENTS 0x1p38 // What one launch copies.

enum {
    ALIGNMENT = 16
};

_Static_assert(FUNCTION_TENSORS == BLKSP_MAX_FUNCTION_TENSORS &&
                   BSP_FUNCTION_TENSOR + FULL_BLOCKS_RECORD == BSP_FULL_BLOCKS,
               "records are numbered as the roles are");

static bsp_role role_of(int record) {
    return record < FIRST_GRADIENT_RECORD
               ? BSP_FUNCTION_TENSOR + record
               : BSP_GRAD_FUNCTION_TENSOR + record - FIRST_GRADIENT_RECORD;
}

blksp_status bsp_place_function_tensors(const bsp_attention_call *call, bsp_function_tensors *out) {
    *out = (bsp_function_tensors){0};
    for (int record = 0; record < TENSOR_RECORDS; record++) {
        const bsp_array *array = &call->arrays[role_of(record)];
        if (record == FULL_BLOCKS_RECORD ? !bsp_uses_full_blocks(call)
                                         : !call->given[role_of(record)])
            continue;
        copy_arguments *copy = &out->copies[record];
        double elements = 1;
        for (int axis = 0; axis < BLKSP_MAX_RANK; axis++) {
            bool varies = array->strides[axis] != 0 && array->matrix.bytes > 0;
            copy->record.extents[axis] = varies ? (i32)array->shape[axis] : 1;
            copy->strides[axis] = array->strides[axis];
            elements *= copy->record.extents[axis];
        }
        if (elements > MOST_ELEMENTS)
            return BSP_UNSUPPORTED("%s has %.3g elements, but at most 2^38 are possible",
                                   array->matrix.name, elements);
        copy->elements = (i64)elements;
        copy->number = record;
        copy->element_bytes =
            (i32)blksp_dtype_size(record < FIRST_GRADIENT_RECORD ? array->matrix.dtype : BLKSP_F32);
        int64_t used = bsp_max(out->bytes, TENSOR_RECORDS * sizeof(tensor_record));
        copy->record.at = bsp_ceil_div(used, ALIGNMENT) * ALIGNMENT;
        out->bytes = copy->record.at + copy->elements * copy->element_bytes;
    }
    return BLKSP_OK;
}

bsp_kernel_spec bsp_function_copy_spec(void) {
    return (bsp_kernel_spec){.file = "kernels/attention/functions/copy.cl",
                             .entry = "attention_copy"};
}

blksp_status bsp_copy_function_tensors(blksp_context *context, const bsp_kernel *kernel,
                                       const bsp_attention_call *call,
                                       const bsp_function_tensors *placed, bsp_memory scratch) {
    for (int record = 0; record < TENSOR_RECORDS; record++) {
        copy_arguments copy = placed->copies[record];
        if (copy.elements == 0)
            continue;
        const bsp_matrix *matrix = &call->arrays[role_of(record)].matrix;
        bsp_memory source = record < FIRST_GRADIENT_RECORD && matrix->bytes ? matrix->memory : NULL;
        copy.origin = (i64)matrix->offset / copy.element_bytes;
        const bsp_argument arguments[] = {BSP_ARGUMENT(copy), BSP_ARGUMENT(source),
                                          BSP_ARGUMENT(scratch)};
        const bsp_launch launch = {bsp_ceil_div(copy.elements, HELPER_THREADS), HELPER_THREADS,
                                   arguments, BSP_COUNT(arguments)};
        BSP_TRY(bsp_kernel_launch(context, kernel, &launch));
    }
    return BLKSP_OK;
}
