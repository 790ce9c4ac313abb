// The products of an expert layer, without data or a device.
#ifndef TESTS_GROUPED_PROBLEMS_H
#define TESTS_GROUPED_PROBLEMS_H

#include "choices.h"
#include "deviceless.h"
#include "ops/matmul/grouped/grouped.h"

typedef struct grouped_spec {
    const char *name;
    int axis;
    int64_t rows; // Of all 128 experts.
    bool gathers, is_gated;
} grouped_spec;

static const grouped_spec grouped_specs[] = {
    {"gated", GROUPED_ROWS, 131072, true, true},
    {"decoding", GROUPED_ROWS, 256, true, true},
    {"rows", GROUPED_ROWS, 131072, false, false},
    {"gathered-depth", GROUPED_DEPTH, 131072, true, false},
    {"depth", GROUPED_DEPTH, 131072, false, false},
};

static inline bsp_matrix packed_matrix(blksp_dtype dtype, int64_t batch, int64_t rows,
                                       int64_t columns) {
    const blksp_tensor tensor = blksp_tensor_dense(NULL, dtype, batch, rows, columns);
    bsp_matrix matrix;
    assert_ok(bsp_matrix_from_tensor(&deviceless, &tensor, "x", BSP_BUFFER_OPTIONAL, &matrix));
    return matrix;
}

// A gated product has a bias, and keeps its preactivation.
static inline bsp_choice choose_grouped(const bsp_traits *traits, grouped_spec spec,
                                        blksp_dtype dtype) {
    const int64_t experts = 128, width = 2048, hidden = 768;
    bsp_matmul_call call = {packed_matrix(dtype, 1, spec.rows, width),
                            bsp_transposed(packed_matrix(dtype, experts, hidden, width)),
                            packed_matrix(dtype, 1, spec.rows, hidden),
                            .grouping = {spec.axis, packed_matrix(BLKSP_I32, 1, 1, experts),
                                         .is_gated = spec.is_gated}};
    if (spec.gathers)
        call.grouping.x_rows = packed_matrix(BLKSP_I32, 1, 1, spec.rows);
    if (spec.is_gated) {
        call.options.activation = BLKSP_SILU;
        call.bias = packed_matrix(dtype, 1, experts, hidden);
        call.copy = packed_matrix(dtype, 2, spec.rows, hidden);
    }
    if (spec.axis == GROUPED_DEPTH) {
        call.a = bsp_transposed(call.a);
        call.b = call.c;
        call.c = packed_matrix(dtype, experts, width, hidden);
    }
    bsp_matmul_problem problem;
    bsp_grouped_describe(&call, &problem);
    bsp_choice choice;
    assert_ok(choose_with(traits, (bsp_request){&bsp_grouped_operation, .problem = &problem}, NULL,
                          0, &choice));
    return choice;
}

#endif
