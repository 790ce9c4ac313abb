// Gather and scatter on random shapes, and on rows and columns that take strips through every path.
#include "index/problem.h"
#include "operations.h"

#include <stdio.h>

typedef struct random_case {
    index_form form;
    int axis, block;
} random_case;

static const void *prepare_random(arena *owner, generator *random, const void *data) {
    const random_case *parameters = data;
    ref_pattern indexed = random_sparse_pattern(owner, random, parameters->block);
    if (parameters->axis == 0 && indexed.batch == 1 && parameters->block <= 256) {
        indexed.batch = 2;
        indexed = random_pattern(owner, random, indexed, PATTERN_HALF);
    }
    ref_pattern index = random_index_pattern(owner, random, &indexed, parameters->axis);
    bool aligned = random_chance(random, 0.7);
    return index_problem_evaluate(owner,
                                  index_problem_create(owner, random, parameters->form,
                                                       parameters->axis, index, indexed, aligned));
}

typedef struct row_shape {
    const char *name;
    ref_pattern index, indexed;
    pattern_kind index_kind, indexed_kind;
} row_shape;

static const row_shape row_shapes[] = {
    {"several-fit", {2, 37, 700, 16, NULL}, {3, 50, 899, 16, NULL}, PATTERN_HALF, PATTERN_HALF},
    {"uneven", {2, 45, 1501, 4, NULL}, {2, 45, 4000, 4, NULL}, PATTERN_THIN, PATTERN_LONG_ROW},
    {"one-too-long", {1, 64, 999, 8, NULL}, {1, 64, 9001, 8, NULL}, PATTERN_HALF, PATTERN_LONG_ROW},
    {"long-index", {1, 9, 9000, 32, NULL}, {1, 9, 70, 32, NULL}, PATTERN_THICK, PATTERN_FULL},
    {"empty-rows",
     {1, 90, 500, 16, NULL},
     {1, 90, 500, 16, NULL},
     PATTERN_EMPTY_LINES,
     PATTERN_EMPTY_LINES},
    {"large-blocks",
     {1, 3, 1500, 1024, NULL},
     {1, 5, 2100, 1024, NULL},
     PATTERN_FULL,
     PATTERN_FULL},
    {"too-wide", {1, 6, 999, 4, NULL}, {1, 6, 40000, 4, NULL}, PATTERN_THICK, PATTERN_HALF},
};

typedef struct row_case {
    index_form form;
    const row_shape *shape;
    int axis; // 1 transposes the shape.
} row_case;

static const void *prepare_rows(arena *owner, generator *random, const void *data) {
    const row_case *parameters = data;
    const row_shape *shape = parameters->shape;
    ref_pattern index = random_pattern(owner, random, shape->index, shape->index_kind);
    ref_pattern indexed = random_pattern(owner, random, shape->indexed, shape->indexed_kind);
    if (parameters->axis == 1) {
        index = transposed_pattern(owner, &index);
        indexed = transposed_pattern(owner, &indexed);
    }
    return index_problem_evaluate(owner,
                                  index_problem_create(owner, random, parameters->form,
                                                       parameters->axis, index, indexed, true));
}

// Each form takes two programs, so a CPU gets every kind of cell and every size once.
static bool runs_on_cpu(index_form form) {
    static const index_form forms[] = {
        {GATHER, BLKSP_F32, BLKSP_I32},       {GATHER, BLKSP_U8, BLKSP_I64},
        {SCATTER, BLKSP_F64, BLKSP_I32},      {SCATTER_BACKWARD, BLKSP_F64, BLKSP_I32},
        {SCATTER_SUM, BLKSP_BF16, BLKSP_I32}, {SCATTER_SUM, BLKSP_F64, BLKSP_I32},
        {SCATTER_SUM, BLKSP_I64, BLKSP_I64},  {DETERMINISTIC_SUM, BLKSP_F32, BLKSP_I32},
    };
    for (int i = 0; i < COUNT_OF(forms); i++)
        if (forms[i].operation == form.operation && forms[i].dtype == form.dtype &&
            forms[i].index_dtype == form.index_dtype)
            return true;
    return false;
}

static bool exists(index_form form) {
    if (form.operation == DETERMINISTIC_SUM)
        return ref_is_floating(form.dtype);
    return form.operation != SCATTER_SUM || ref_is_floating(form.dtype) || form.dtype >= BLKSP_I32;
}

static void add_form(case_registry *registry, index_form form) {
    const char *operation = index_operation_names[form.operation];
    bool thorough = registry->full || runs_on_cpu(form);
    char name[64];
    snprintf(name, sizeof name, "index/%s/%s-%s", operation, blksp_dtype_name(form.dtype),
             blksp_dtype_name(form.index_dtype));
    test_case test = {thorough ? ON_DEVICES : ON_GPU, prepare_random, check_index_problem, NULL,
                      operation};
    for (int axis = 0; axis < 3; axis++)
        for (int block = 4; block <= (thorough ? 1024 : 64); block *= thorough ? 2 : 4) {
            random_case parameters = {form, axis, block};
            test.parameters = arena_copy(&registry->arena, &parameters, sizeof parameters);
            registry_add(registry, test, "%s/axis-%d/%d", name, axis, block);
        }
    test.prepare = prepare_rows;
    // A GPU's work-items share these rows.
    if (runs_on_cpu(form) && form.index_dtype == BLKSP_I32)
        test.scope |= ON_EMULATOR;
    for (int axis = form.operation == GATHER ? 2 : 1; axis <= 2; axis++)
        for (int i = 0; i < COUNT_OF(row_shapes); i++) {
            row_case parameters = {form, &row_shapes[i], axis};
            test.parameters = arena_copy(&registry->arena, &parameters, sizeof parameters);
            registry_add(registry, test, "%s/%s/%s", name, axis == 1 ? "columns" : "rows",
                         row_shapes[i].name);
        }
}

void add_index_cases(case_registry *registry) {
    for (index_operation operation = GATHER; operation < INDEX_OPERATIONS; operation++)
        for (blksp_dtype dtype = BLKSP_F16; dtype <= BLKSP_I64; dtype++)
            for (blksp_dtype index = BLKSP_I32; index <= BLKSP_I64; index++)
                if (exists((index_form){operation, dtype, index}))
                    add_form(registry, (index_form){operation, dtype, index});
    add_index_value_cases(registry);
    add_index_far_cases(registry);
    add_index_validation_cases(registry);
    add_index_gradient_cases(registry);
    add_distribution_cases(registry);
}
