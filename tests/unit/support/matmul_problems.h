// Matmul problems without data or a device, for tests of the planner and of compilation.
#ifndef TESTS_MATMUL_PROBLEMS_H
#define TESTS_MATMUL_PROBLEMS_H

#include <stdlib.h>
#include <string.h>

#include "choices.h"
#include "deviceless.h"
#include "ops/matmul/families/bsr/bsr.h"
#include "ops/matmul/plan.h"

typedef struct problem_spec {
    const char *sparse; // Which of "abc" lack blocks. Capitals are stored as full layouts.
    int block;
    blksp_dtype dtype, c_dtype; // C has `dtype` if its own is 0.
    int64_t batch, m, n, k;
    blksp_matmul_options options;
} problem_spec;

typedef struct test_problem {
    bsp_matmul_problem problem;
    bsp_description description;
    blksp_layout *layouts[3];
} test_problem;

// About a quarter of the blocks, in rows of unequal length.
static inline blksp_layout *scattered_layout(blksp_layout_shape shape) {
    blksp_layout_info grid;
    assert_ok(bsp_layout_grid(shape, &grid));
    size_t count = (size_t)(shape.batch * grid.block_rows * grid.block_columns);
    uint8_t *mask = malloc(count);
    assert_non_null(mask);
    uint32_t state = (uint32_t)(shape.rows * 31 + shape.columns);
    for (size_t i = 0; i < count; i++) {
        state = state * 1664525U + 1013904223U;
        mask[i] = state >> 30 == 0;
    }
    blksp_layout *layout = NULL;
    assert_ok(blksp_layout_from_mask(shape, mask, &layout));
    free(mask);
    return layout;
}

static inline test_problem make_problem(problem_spec spec) {
    bool ta = spec.options.transpose_a, tb = spec.options.transpose_b;
    const blksp_layout_shape shapes[] = {
        {spec.batch, ta ? spec.k : spec.m, ta ? spec.m : spec.k, spec.block},
        {spec.batch, tb ? spec.n : spec.k, tb ? spec.k : spec.n, spec.block},
        {spec.options.sum_batches ? 1 : spec.batch, spec.m, spec.n, spec.block},
    };
    test_problem made = {0};
    blksp_tensor tensors[3];
    for (int i = 0; i < 3; i++) {
        blksp_dtype dtype = i == 2 && spec.c_dtype ? spec.c_dtype : spec.dtype;
        if (strchr(spec.sparse, 'a' + i))
            made.layouts[i] = scattered_layout(shapes[i]);
        else if (strchr(spec.sparse, 'A' + i))
            assert_ok(blksp_layout_full(shapes[i], &made.layouts[i]));
        tensors[i] = made.layouts[i] ? blksp_tensor_compressed(NULL, dtype, made.layouts[i])
                                     : blksp_tensor_dense(NULL, dtype, shapes[i].batch,
                                                          shapes[i].rows, shapes[i].columns);
    }
    bsp_matmul_call call;
    assert_ok(bsp_matmul_read_call(&deviceless, &tensors[0], &tensors[1], &tensors[2],
                                   &spec.options, BSP_BUFFER_OPTIONAL, &call));
    assert_ok(bsp_matmul_operation.describe(&call, &made.problem, &made.description));
    return made;
}

// Gives tensor `index`, which is `operand` to the planner, another pattern.
static inline void replace_layout(test_problem *made, int index, bsp_operand *operand,
                                  const uint8_t *mask) {
    blksp_layout_shape shape = blksp_layout_get_info(made->layouts[index])->shape;
    blksp_layout_release(made->layouts[index]);
    assert_ok(blksp_layout_from_mask(shape, mask, &made->layouts[index]));
    operand->layout = made->layouts[index];
}

static inline void release_problem(test_problem *made) {
    for (int i = 0; i < 3; i++)
        blksp_layout_release(made->layouts[i]);
}

static inline blksp_status choose_matmul(const bsp_traits *traits,
                                         const bsp_matmul_problem *problem,
                                         const blksp_matmul_options *options, bsp_choice *out) {
    bsp_settings settings;
    BSP_TRY(bsp_settings_parse(&bsp_matmul_operation, options->tile, &settings));
    const bsp_request request = {&bsp_matmul_operation, problem, 1, .tier = options->tier,
                                 .settings = &settings};
    return bsp_choose_for_blocks(traits, &request, out);
}

static inline blksp_status choose_for_spec(const bsp_traits *traits, problem_spec spec,
                                           bsp_choice *out) {
    test_problem made = make_problem(spec);
    blksp_status status = choose_matmul(traits, &made.problem, &spec.options, out);
    release_problem(&made);
    return status;
}

#endif
