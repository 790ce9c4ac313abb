// A product with a known result, which every tier with a matrix unit must get right.
#include "base/error.h"
#include "base/host.h"
#include "ops/matmul/plan.h"

#include <stdlib.h>

enum {
    SIDE = 64,
    ELEMENTS = SIDE * SIDE,
    POISON = 0xff
};

// Whole numbers, so that the product is exact in every dtype. They follow no pattern, so that any
// lane in a wrong place shows.
typedef struct known_product {
    float values[3][ELEMENTS]; // A, B, and what the device gave.
    uint16_t halves[ELEMENTS];
    blksp_tensor tensors[3];
} known_product;

static blksp_status upload_input(blksp_context *context, known_product *p, int which) {
    blksp_tensor *tensor = &p->tensors[which];
    for (int i = 0; i < ELEMENTS; i++) {
        float value = (float)(bsp_hash((uint64_t)which, &i, sizeof i) % 31) - 15;
        p->values[which][i] = value;
        p->halves[i] = tensor->dtype == BLKSP_F16 ? blksp_f16_from_double(value)
                                                  : blksp_bf16_from_double(value);
    }
    const void *source = tensor->dtype == BLKSP_F32 ? (void *)p->values[which] : p->halves;
    return blksp_buffer_write(context, tensor->buffer, 0, source,
                              ELEMENTS * blksp_dtype_size(tensor->dtype));
}

static blksp_status check_result(const known_product *p) {
    for (int i = 0; i < ELEMENTS; i++) {
        int row = i / SIDE, column = i % SIDE;
        float sum = 0;
        for (int k = 0; k < SIDE; k++)
            sum += p->values[0][row * SIDE + k] * p->values[1][k * SIDE + column];
        if (p->values[2][i] != sum)
            return BSP_UNSUPPORTED("row %d, column %d of a product is %g, not %g", row, column,
                                   p->values[2][i], sum);
    }
    return BLKSP_OK;
}

static blksp_status multiply(blksp_context *context, blksp_tier tier, blksp_dtype dtype,
                             known_product *p) {
    blksp_tensor *x = p->tensors;
    for (int i = 0; i < 3; i++) {
        x[i] = blksp_tensor_dense(NULL, i < 2 ? dtype : BLKSP_F32, 1, SIDE, SIDE);
        BSP_TRY(blksp_tensor_allocate(context, &x[i]));
    }
    BSP_TRY(upload_input(context, p, 0));
    BSP_TRY(upload_input(context, p, 1));
    BSP_TRY(blksp_buffer_fill(context, x[2].buffer, 0, POISON, sizeof p->values[2]));
    // Naming any tile parameter sets the tuning rules aside.
    const blksp_matmul_options options = {sizeof options, .allow_tf32 = true, .tier = tier,
                                          .tile = "split=0"};
    BSP_TRY(blksp_matmul(context, 1, &x[0], &x[1], 0, &x[2], &options));
    BSP_TRY(blksp_buffer_read(context, x[2].buffer, 0, p->values[2], sizeof p->values[2]));
    return check_result(p);
}

blksp_status bsp_matmul_self_test(blksp_context *context, blksp_tier tier, blksp_dtype dtype) {
    known_product *p = bsp_allocate(1, sizeof *p);
    if (!p)
        return BLKSP_ERROR_HOST_MEMORY;
    blksp_status status = multiply(context, tier, dtype, p);
    for (int i = 0; i < 3; i++)
        blksp_buffer_release(p->tensors[i].buffer);
    free(p);
    return status;
}
