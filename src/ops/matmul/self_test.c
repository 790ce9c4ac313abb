// A product with a known result, which every tier with a matrix unit must get right.
#include "base/error.h"
#include "base/host.h"
#include "ops/matmul/families/families.h"
#include "ops/matmul/plan.h"

#include <stdlib.h>

enum {
    SIDE = 64,
    ELEMENTS = SIDE * SIDE,
    BLOCKS = ELEMENTS / (BSP_SMALL_BLOCK * BSP_SMALL_BLOCK),
    LARGEST = 15,
    LARGEST_F64 = 1 << 23, // So that both words of a double count.
    POISON = 0xff
};

// Whole numbers, so that the product is exact in every dtype. They follow no pattern, so that any
// lane in a wrong place shows.
typedef struct known_product {
    double inputs[2][ELEMENTS]; // Row by row, with zeros for absent blocks.
    union {
        uint16_t halves[ELEMENTS];
        float floats[ELEMENTS];
        double doubles[ELEMENTS];
    } stored;
    uint8_t mask[BLOCKS];
    blksp_layout *layout; // Of A, with small blocks.
    blksp_tensor tensors[3];
} known_product;

static void store(known_product *p, blksp_dtype dtype, size_t at, double value) {
    if (dtype == BLKSP_F64)
        p->stored.doubles[at] = value;
    else if (dtype == BLKSP_F32)
        p->stored.floats[at] = (float)value;
    else
        p->stored.halves[at] =
            dtype == BLKSP_F16 ? blksp_f16_from_double(value) : blksp_bf16_from_double(value);
}

// A dense input lies like a single block.
static blksp_status upload_input(blksp_context *context, known_product *p, int which) {
    blksp_tensor *tensor = &p->tensors[which];
    int side = tensor->layout ? BSP_SMALL_BLOCK : SIDE, across = SIDE / side;
    uint64_t largest = tensor->dtype == BLKSP_F64 ? LARGEST_F64 : LARGEST;
    size_t count = 0;
    for (int i = 0; i < ELEMENTS; i++) {
        int block = i / (side * side);
        if (tensor->layout && !p->mask[block])
            continue;
        int row = block / across * side + i / side % side,
            column = block % across * side + i % side;
        double value =
            (double)(bsp_hash((uint64_t)which, &i, sizeof i) % (2 * largest + 1)) - (double)largest;
        p->inputs[which][row * SIDE + column] = value;
        store(p, tensor->dtype, count++, value);
    }
    return blksp_buffer_write(context, tensor->buffer, 0, &p->stored,
                              count * blksp_dtype_size(tensor->dtype));
}

static blksp_status check_result(const known_product *p) {
    for (int i = 0; i < ELEMENTS; i++) {
        int row = i / SIDE, column = i % SIDE;
        double sum = 0;
        for (int k = 0; k < SIDE; k++)
            sum += p->inputs[0][row * SIDE + k] * p->inputs[1][k * SIDE + column];
        double found =
            p->tensors[2].dtype == BLKSP_F64 ? p->stored.doubles[i] : p->stored.floats[i];
        if (found != sum)
            return BSP_UNSUPPORTED("row %d, column %d of a product is %.17g, not %.17g", row,
                                   column, found, sum);
    }
    return BLKSP_OK;
}

// Block row r lacks r scattered blocks, so that stages end after any number of steps.
static blksp_status make_layout(known_product *p) {
    const int across = SIDE / BSP_SMALL_BLOCK;
    for (int i = 0; i < BLOCKS; i++)
        p->mask[i] = 3 * i % across >= i / across;
    return blksp_layout_from_mask((blksp_layout_shape){1, SIDE, SIDE, BSP_SMALL_BLOCK}, p->mask,
                                  &p->layout);
}

static blksp_status multiply(blksp_context *context, bsp_tested_kernel tested, known_product *p) {
    blksp_tensor *x = p->tensors;
    blksp_dtype result = tested.dtype == BLKSP_F64 ? BLKSP_F64 : BLKSP_F32;
    size_t result_bytes = ELEMENTS * blksp_dtype_size(result);
    if (tested.has_small_blocks)
        BSP_TRY(make_layout(p));
    for (int i = 0; i < 3; i++) {
        x[i] = i == 0 && p->layout
                   ? blksp_tensor_compressed(NULL, tested.dtype, p->layout)
                   : blksp_tensor_dense(NULL, i < 2 ? tested.dtype : result, 1, SIDE, SIDE);
        BSP_TRY(blksp_tensor_allocate(context, &x[i]));
    }
    BSP_TRY(upload_input(context, p, 0));
    BSP_TRY(upload_input(context, p, 1));
    BSP_TRY(blksp_buffer_fill(context, x[2].buffer, 0, POISON, result_bytes));
    // Naming any tile parameter sets the tuning rules aside.
    const blksp_matmul_options options = {sizeof options, .allow_tf32 = true, .tier = tested.tier,
                                          .tile = "split=0"};
    BSP_TRY(blksp_matmul(context, 1, &x[0], &x[1], 0, &x[2], &options));
    BSP_TRY(blksp_buffer_read(context, x[2].buffer, 0, &p->stored, result_bytes));
    return check_result(p);
}

blksp_status bsp_matmul_self_test(blksp_context *context, bsp_tested_kernel tested) {
    known_product *p = bsp_allocate(1, sizeof *p);
    if (!p)
        return BLKSP_ERROR_HOST_MEMORY;
    blksp_status status = multiply(context, tested, p);
    for (int i = 0; i < 3; i++)
        blksp_buffer_release(p->tensors[i].buffer);
    blksp_layout_release(p->layout);
    free(p);
    return status;
}
