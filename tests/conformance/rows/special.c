// Operations along rows on the values that trouble them.
#include "reference/rows.h"
#include "rows/problem.h"

#include <math.h>

typedef struct special_case {
    const char *name;
    row_operation operation;
    blksp_dtype dtype;
    double (*value)(generator *random, const tensor_cursor *at, int64_t columns);
    double number;
    bool zero_masked_rows;
    unsigned scope;
} special_case;

typedef struct special_shape {
    const special_case *values;
    int64_t columns;
} special_shape;

static double extreme(generator *random, const tensor_cursor *at, int64_t columns) {
    bool is_last = at->column == columns - 1;
    switch (at->row % 10) {
    case 0:
        return -INFINITY;
    case 1:
        return is_last ? NAN : 0;
    case 2:
        return at->column == 0 ? NAN : -INFINITY;
    case 3:
        return is_last ? INFINITY : 1;
    case 4:
        return 1000;
    case 5:
        return -1000;
    case 6:
        return is_last ? -0.0 : -0x1.fffffep127;
    case 7:
        return at->column % 2 ? -4 : -1;
    case 8: // Masks whole parts of a long row.
        return at->column < columns - 5 ? -INFINITY : -2000 - random_fraction(random);
    default:
        return 30000 + 40 * random_fraction(random);
    }
}

static double one(generator *random, const tensor_cursor *at, int64_t columns) {
    (void)random, (void)at, (void)columns;
    return 1;
}

static double nan_or_infinity_last(generator *random, const tensor_cursor *at, int64_t columns) {
    static const double last[] = {NAN, INFINITY, -INFINITY, 2};
    return at->column == columns - 1 ? RANDOM_CHOICE(random, last) : 0;
}

// The mean drifts along a row, so that the parts of a long one have different centres.
static double large_mean(generator *random, const tensor_cursor *at, int64_t columns) {
    double drift = at->row % 2 ? 3.0 * (double)at->column / (double)columns : 0;
    return at->row % 5 == 0 ? 100000 : -100000 + drift + random_fraction(random);
}

static const special_case specials[] = {
    {"extremes", ROW_SOFTMAX, BLKSP_F32, extreme, 1, false, ON_DEVICES},
    {"extremes-zeroed", ROW_SOFTMAX, BLKSP_F32, extreme, 0.3, true, ON_DEVICES},
    {"extremes-negated", ROW_SOFTMAX, BLKSP_F32, extreme, -0.3, true, ON_DEVICES},
    {"extremes-ignored", ROW_SOFTMAX, BLKSP_F32, extreme, 0, true, ON_DEVICES},
    {"extremes-zeroed", ROW_SOFTMAX, BLKSP_BF16, extreme, 0.3, true, ON_DEVICES},
    {"extremes-zeroed", ROW_SOFTMAX, BLKSP_F64, extreme, 0.3, true, ON_DEVICES},
    {"extremes", ROW_MAX, BLKSP_F32, extreme, 0, false, ON_DEVICES},
    {"extremes", ROW_MAX, BLKSP_F16, extreme, 0, false, ON_GPU},
    {"extremes", ROW_MAX, BLKSP_F64, extreme, 0, false, ON_GPU},
    {"extremes", ROW_MAX_BACKWARD, BLKSP_F32, extreme, 0, false, ON_DEVICES},
    {"not-finite", ROW_SUM, BLKSP_F32, nan_or_infinity_last, 0, false, ON_DEVICES},
    {"ones", ROW_SUM, BLKSP_BF16, one, 0, false, ON_DEVICES},
    {"large-mean", ROW_LAYER_NORM, BLKSP_F32, large_mean, 1e-5, false, ON_DEVICES},
    {"large-mean", ROW_LAYER_NORM_BACKWARD, BLKSP_F32, large_mean, 1e-5, false, ON_DEVICES},
};

static const void *prepare(arena *owner, generator *random, const void *data) {
    const special_shape *shape = data;
    const special_case *special = shape->values;
    ref_pattern pattern = {1, 26, shape->columns, 16, NULL};
    pattern = random_pattern(owner, random, pattern, PATTERN_FULL);
    pattern.mask[ref_block_columns(&pattern) + 1] = 0;
    row_problem *problem = row_problem_create(owner, random,
                                              (row_setup){.operation = special->operation,
                                                          .dtype = special->dtype,
                                                          .pattern = pattern,
                                                          .packed = true,
                                                          .all_operands = true});
    problem->number = special->number;
    problem->zero_masked_rows = special->zero_masked_rows;
    host_tensor *x = problem->tensors[FIRST_MATRIX];
    for (tensor_cursor at = {0}; host_tensor_next(x, &at);)
        if (!at.overhang)
            ref_store(x->dtype, special->value(random, &at, shape->columns), x->bytes + at.offset);
    return row_problem_solve(owner, problem);
}

static void expect_numbers(test_trial *trial, const char *name, const double *actual,
                           const double *expected, int count) {
    for (int i = 0; i < count; i++)
        EXPECT(trial, actual[i] == expected[i] || (isnan(actual[i]) && isnan(expected[i])),
               "%s[%d] is %g, not %g", name, i, actual[i], expected[i]);
}

// The reference, against results that are known without it.
static void check_reference(test_trial *trial, const void *data) {
    (void)data;
    const ref_pattern pairs = {1, 4, 2, 0, NULL};
    const double x[] = {1000, 1000, -INFINITY, -INFINITY, 0, NAN, -INFINITY, -4};
    double y[8];
    ref_softmax(&pairs, 1, false, x, y);
    expect_numbers(trial, "softmax", y, (double[]){0.5, 0.5, NAN, NAN, NAN, NAN, 0, 1}, 8);
    ref_softmax(&pairs, 1, true, x, y);
    expect_numbers(trial, "zeroed softmax", y, (double[]){0.5, 0.5, 0, 0, NAN, NAN, 0, 1}, 8);
    ref_row_max(&pairs, x, y);
    expect_numbers(trial, "max", y, (double[]){1000, -INFINITY, NAN, -4}, 4);
    ref_row_max_backward(&pairs, x, (double[]){6, 2, 1, 3}, y);
    expect_numbers(trial, "grad_x", y, (double[]){3, 3, 1, 1, NAN, NAN, 0, 3}, 8);

    // Four sixes and four absent zeros have a mean and a deviation of 3.
    const ref_pattern half_absent = {1, 1, 8, 4, (uint8_t[]){1, 0}};
    ref_normalise(&half_absent, &(ref_norm){.centred = true},
                  (double[]){6, 6, 6, 6, NAN, NAN, NAN, NAN}, y);
    expect_numbers(trial, "layer norm", y, (double[]){1, 1, 1, 1}, 4);
}

void add_row_special_cases(case_registry *registry) {
    static const int lengths[] = {43, 16384, 40003};
    for (int i = 0; i < COUNT_OF(specials); i++) {
        for (int j = 0; j < COUNT_OF(lengths); j++) {
            const special_case *special = &specials[i];
            special_shape shape = {special, lengths[j]};
            unsigned emulated = special->dtype == BLKSP_F32 && j == 1 ? ON_EMULATOR : 0;
            test_case test = {special->scope | emulated, prepare, check_row_problem,
                              arena_copy(&registry->arena, &shape, sizeof shape), "rows"};
            registry_add(registry, test, "rows/%s/%s/%s/%d", row_operation_name(special->operation),
                         special->name, blksp_dtype_name(special->dtype), lengths[j]);
        }
    }
    registry_add(registry, (test_case){ON_HOST, NULL, check_reference, NULL, NULL},
                 "rows/reference/known-results");
}
