// Softmax, row reductions and norms on random values, over shapes, dtypes and forms.
#include "operations.h"
#include "rows/problem.h"

typedef enum shape_kind {
    SHAPE_RANDOM,
    SHAPE_UNEVEN, // From an empty block row to one that no work-group can hold.
    SHAPE_TALL,   // More block rows than a work-group looks up at a time.
    SHAPE_NO_COLUMNS,
    SHAPE_NO_BLOCKS,
    SHAPE_WIDE // For the far cases, which then need few rows.
} shape_kind;

typedef struct row_case {
    row_setup setup; // Its pattern gives only the block, which is 0 for dense matrices.
    shape_kind kind;
} row_case;

static ref_pattern uneven_pattern(arena *owner, generator *random, int block) {
    static const double densities[] = {0.03, 1, 0, 0.002, 0.55, 0.2, 0.008, 0.09};
    ref_pattern pattern = {block <= 4 ? 2 : 1, (block <= 16 ? 7 : 1) * block + 3, 0, block, NULL};
    pattern.columns = random_between(random, 16400, 17000);
    pattern = blank_pattern(owner, pattern);
    for (int64_t i = 0; block && i < ref_mask_size(&pattern); i++) {
        int64_t block_row = i / ref_block_columns(&pattern);
        pattern.mask[i] = random_chance(random, densities[block_row % COUNT_OF(densities)]);
    }
    return pattern;
}

static ref_pattern draw_pattern(arena *owner, generator *random, shape_kind kind, int block) {
    switch (kind) {
    case SHAPE_UNEVEN:
        return uneven_pattern(owner, random, block);
    case SHAPE_TALL:
        return random_pattern(owner, random, (ref_pattern){3, 2001, 101, block, NULL},
                              PATTERN_THIN);
    case SHAPE_NO_COLUMNS:
        return blank_pattern(owner, (ref_pattern){1, 32, 0, block, NULL});
    case SHAPE_NO_BLOCKS:
        return blank_pattern(owner, (ref_pattern){2, 21, 40, block, NULL});
    case SHAPE_WIDE:
        return random_pattern(owner, random, (ref_pattern){1, 67, 4096, block, NULL}, PATTERN_HALF);
    default:
        break;
    }
    ref_pattern pattern = random_sparse_pattern(owner, random, block ? block : 64);
    return block ? pattern : dense_pattern(&pattern);
}

static const void *prepare(arena *owner, generator *random, const void *data) {
    const row_case *parameters = data;
    row_setup setup = parameters->setup;
    setup.pattern = draw_pattern(owner, random, parameters->kind, setup.pattern.block);
    // Vectors and dense rows are moved in wide units only if they divide into them.
    bool needs_whole_units = !setup.pattern.block || row_operation_takes(setup.operation, WEIGHT);
    if (setup.packed && needs_whole_units && (!setup.pattern.block || setup.pattern.block >= 8))
        setup.pattern.columns = round_up(setup.pattern.columns, 8);
    return row_problem_solve(owner, row_problem_create(owner, random, setup));
}

static void add(case_registry *registry, unsigned scope, row_case parameters, const char *kind,
                int number) {
    const row_setup *setup = &parameters.setup;
    bool is_far = setup->reach != NEAR;
    test_case test = {scope, prepare, check_row_problem,
                      arena_copy(&registry->arena, &parameters, sizeof parameters),
                      is_far ? FAR_GROUP : "rows"};
    registry_add(registry, test, "rows/%s/%s/%s-%d/%d", row_operation_name(setup->operation), kind,
                 blksp_dtype_name(setup->dtype), setup->pattern.block, number);
}

static bool has_values(row_operation operation) {
    return row_operation_takes(operation, GIVEN_VALUES) ||
           row_operation_takes(operation, RESULT_VALUES);
}

// Each operation, dtype and unit is a program. A CPU gets all of f32, and a sample of the rest.
// The emulator gets the widest units of f32, and of bf16 in that sample.
static unsigned scope_of(const row_setup *setup) {
    row_operation operation = setup->operation;
    bool is_sampled = (setup->dtype == BLKSP_BF16 &&
                       (operation == ROW_SOFTMAX || operation == ROW_LAYER_NORM_BACKWARD)) ||
                      (setup->dtype == BLKSP_F16 && operation == ROW_RMS_NORM) ||
                      (setup->dtype == BLKSP_F64 && operation == ROW_SOFTMAX);
    bool is_cheap =
        setup->dtype == BLKSP_F32 || (is_sampled && setup->packed && setup->pattern.block != 4);
    bool is_emulated = is_cheap && setup->packed && setup->reach == NEAR &&
                       (setup->dtype == BLKSP_F32 || setup->dtype == BLKSP_BF16);
    return (is_cheap ? ON_DEVICES : ON_GPU) | (is_emulated ? ON_EMULATOR : 0);
}

static void add_shapes(case_registry *registry, row_operation operation, blksp_dtype dtype) {
    static const int blocks[] = {0, 4, 8, 16, 32, 64, 128, 256, 1024};
    for (int i = 0; i < COUNT_OF(blocks); i++) {
        int block = blocks[i];
        int draws = (block <= 64 ? 4 : 1) * (registry->full ? 2 : 1);
        for (int number = 0; number < draws; number++) {
            row_setup setup = {.operation = operation,
                               .dtype = dtype,
                               .pattern.block = block,
                               .form = block ? (values_form)((number + i) % 4) : AS_VECTOR,
                               .packed = number % 2 == 1,
                               .in_place = (number + i) % 3 == 0};
            unsigned scope = scope_of(&setup);
            if (block < 1024 || dtype == BLKSP_F32 || registry->full)
                add(registry, scope, (row_case){setup, SHAPE_RANDOM}, "random", number);
            setup.all_operands = true;
            bool is_quick = block == 0 || block == 4 || (block == 16 && number == 1);
            if (number < 2 && (is_quick || (registry->full && block <= 128)))
                add(registry, scope, (row_case){setup, SHAPE_UNEVEN}, "uneven", number);
        }
    }
}

static void add_edges(case_registry *registry, row_operation operation) {
    row_setup setup = {
        .operation = operation, .dtype = BLKSP_F32, .packed = true, .all_operands = true};
    setup.pattern.block = 16;
    for (int form = AS_VECTOR; form <= (has_values(operation) ? AS_OTHER_BLOCKS : 0); form++) {
        setup.form = (values_form)form;
        add(registry, ON_DEVICES, (row_case){setup, SHAPE_NO_COLUMNS}, "no-columns", form);
        add(registry, ON_DEVICES, (row_case){setup, SHAPE_NO_BLOCKS}, "no-blocks", form);
    }
    setup.form = AS_SLICES;
    setup.pattern.block = 4;
    add(registry, ON_DEVICES | ON_EMULATOR, (row_case){setup, SHAPE_TALL}, "tall", 0);
    setup.form = AS_VECTOR;
    setup.pattern.block = 0;
    add(registry, ON_DEVICES, (row_case){setup, SHAPE_TALL}, "tall", 0);
    add(registry, ON_DEVICES, (row_case){setup, SHAPE_NO_COLUMNS}, "no-columns", 0);
}

// A CPU takes too long to move gigabytes, and has no buffer for 2^31 elements of f32.
static void add_far_cases(case_registry *registry, row_operation operation) {
    row_setup setup = {.operation = operation,
                       .dtype = BLKSP_BF16,
                       .packed = true,
                       .all_operands = true,
                       .in_place = true,
                       .reach = FAR_STRIDE};
    add(registry, scope_of(&setup), (row_case){setup, SHAPE_WIDE}, "far-strides", 0);
    setup.pattern.block = 32;
    setup.reach = FAR_OFFSET;
    add(registry, scope_of(&setup), (row_case){setup, SHAPE_WIDE}, "far-offsets", 0);
    setup.dtype = BLKSP_F16;
    setup.reach = FAR_ROWS;
    add(registry, ON_GPU, (row_case){setup, SHAPE_WIDE}, "far-rows", 0);
}

void add_rows_cases(case_registry *registry) {
    for (row_operation operation = 0; operation < ROW_OPERATIONS; operation++) {
        for (blksp_dtype dtype = BLKSP_F16; dtype <= BLKSP_F64; dtype++)
            add_shapes(registry, operation, dtype);
        add_edges(registry, operation);
        add_far_cases(registry, operation);
    }
    add_row_special_cases(registry);
    add_row_validation_cases(registry);
    add_row_gradient_cases(registry);
}
