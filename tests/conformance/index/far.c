// Gathers and scatters beyond 2^31 elements and 2^32 bytes.
#include "index/problem.h"

#include <string.h>

typedef struct far_case {
    const char *name;
    index_form form;
    tensor_reach index, indexed;
    bool aligned;
    unsigned scope; // Moving gigabytes takes a CPU too long.
} far_case;

typedef struct far_problem {
    const far_case *parameters;
    const index_problem *problem;
} far_problem;

static const void *prepare_far(arena *owner, generator *random, const void *data) {
    const far_case *parameters = data;
    ref_pattern shape = {1, 67, 2048, 32, NULL};
    ref_pattern index = random_pattern(owner, random, shape, PATTERN_HALF);
    ref_pattern indexed = random_pattern(owner, random, shape, PATTERN_THICK);
    index_problem *problem = index_problem_create(owner, random, parameters->form, 2, index,
                                                  indexed, parameters->aligned);
    far_problem far = {parameters, index_problem_evaluate(owner, problem)};
    return arena_copy(owner, &far, sizeof far);
}

static void check_far(test_trial *trial, const void *data) {
    const far_case *parameters = ((const far_problem *)data)->parameters;
    const index_problem *problem = ((const far_problem *)data)->problem;
    bool gathers = reads_through_index(problem->form.operation);
    int64_t rows = far_row_count(problem->index, problem->index->pattern.block);
    device_tensor index = device_tensor_upload_far(trial, problem->index, parameters->index, rows);
    // The rows that are passed over hold -1, which moves nothing. Fresh memory is often zero, and
    // whole rows would then contend for one element.
    if (parameters->index == FAR_ROWS)
        device_tensor_fill_far_rows(trial, &index, UINT8_MAX);
    device_tensor source = device_tensor_upload_far(
        trial, problem->source, gathers ? parameters->indexed : parameters->index, rows);
    device_tensor output = device_tensor_upload_far(
        trial, problem->output, gathers ? parameters->index : parameters->indexed, rows);
    blksp_status status = index_call(trial, problem->form.operation, &source.view, problem->axis,
                                     &index.view, &output.view, NULL);
    if (status == BLKSP_ERROR_DEVICE_MEMORY) // Scratch may be larger than any of the tensors.
        trial_skip(trial, "%s", blksp_last_error());
    expect_ok(trial, status, "the call");
    expect_index_result(trial, problem, &output);
}

// The rows that are passed over hold -1, and so get no blocks.
static void check_far_distribution(test_trial *trial, const void *data) {
    const index_problem *problem = ((const far_problem *)data)->problem;
    ref_pattern expected = problem->reference.indexed;
    int64_t rows = far_row_count(problem->index, expected.block);
    expected.rows += rows;
    expected = blank_pattern(&trial->arena, expected);
    ref_distribution(&problem->reference, expected.mask + ref_mask_index(&expected, 0, rows, 0));

    device_tensor index = device_tensor_upload_far(trial, problem->index, FAR_ROWS, rows);
    device_tensor_fill_far_rows(trial, &index, UINT8_MAX);
    blksp_layout_shape shape = {1, expected.rows, expected.columns, expected.block};
    blksp_layout *layout;
    EXPECT_OK(trial, blksp_layout_from_index(trial->context, shape, 2, &index.view, NULL, &layout));
    trial_adopt_layout(trial, layout);
    expect_layout(trial, layout, &expected);
}

// Indices up to the largest there is go into their distribution layout, and come back.
static void check_largest_index(test_trial *trial, const void *data) {
    (void)data;
    const int32_t indices[] = {BLKSP_MAX_EXTENT - 1, 0, BLKSP_MAX_EXTENT - 1025};
    uint8_t present = 1;
    ref_pattern shape = {1, 1, COUNT_OF(indices), 1024, &present};
    tensor_placement packed = {0};
    host_tensor *index =
        host_tensor_create(&trial->arena, "index", INPUT, BLKSP_I32, shape, packed);
    host_tensor *source =
        host_tensor_create(&trial->arena, "source", INPUT, BLKSP_F32, shape, packed);
    host_tensor *back = host_tensor_create(&trial->arena, "back", OUTPUT, BLKSP_F32, shape, packed);
    fill_constant(index, 0);
    memcpy(host_tensor_at(index, 0, 0, 0), indices, sizeof indices);
    fill_constant(source, 0);
    host_tensor *expected = host_tensor_copy(&trial->arena, back);
    fill_constant(expected, 0);
    for (int i = 0; i < COUNT_OF(indices); i++) {
        ref_store(BLKSP_F32, i + 1, host_tensor_at(source, 0, 0, i));
        ref_store(BLKSP_F32, i + 1, host_tensor_at(expected, 0, 0, i));
    }
    device_tensor on_index = device_tensor_upload(trial, index);
    device_tensor on_source = device_tensor_upload(trial, source);
    device_tensor on_back = device_tensor_upload(trial, back);

    ref_pattern wide =
        blank_pattern(&trial->arena, (ref_pattern){1, 1, BLKSP_MAX_EXTENT, 1024, NULL});
    for (int i = 0; i < COUNT_OF(indices); i++)
        wide.mask[ref_mask_index(&wide, 0, 0, indices[i])] = 1;
    blksp_layout *layout;
    EXPECT_OK(trial, blksp_layout_from_index(trial->context,
                                             (blksp_layout_shape){1, 1, wide.columns, 1024}, 2,
                                             &on_index.view, NULL, &layout));
    trial_adopt_layout(trial, layout);
    expect_layout(trial, layout, &wide);
    device_tensor spread = device_tensor_upload(
        trial, host_tensor_create(&trial->arena, "spread", OUTPUT, BLKSP_F32, wide, packed));
    EXPECT_OK(trial, index_call(trial, DETERMINISTIC_SUM, &on_source.view, 2, &on_index.view,
                                &spread.view, NULL));
    EXPECT_OK(trial,
              index_call(trial, GATHER, &spread.view, 2, &on_index.view, &on_back.view, NULL));
    expect_bits(trial, &on_back, expected);
}

void add_index_far_cases(case_registry *registry) {
#define GATHER_F32 \
    { GATHER, BLKSP_F32, BLKSP_I32 }
#define GATHER_U8 \
    { GATHER, BLKSP_U8, BLKSP_I64 }
#define SUM_BF16 \
    { SCATTER_SUM, BLKSP_BF16, BLKSP_I32 }
    static const far_case cases[] = {
        {"offsets", GATHER_U8, NEAR, FAR_OFFSET, true, ON_DEVICES},
        {"offsets", SUM_BF16, NEAR, FAR_OFFSET, true, ON_DEVICES},
        {"all-offsets", GATHER_F32, FAR_OFFSET, FAR_OFFSET, false, ON_GPU},
        {"all-offsets", SUM_BF16, FAR_OFFSET, FAR_OFFSET, false, ON_GPU},
        {"source-rows", GATHER_U8, AFTER_EMPTY_ROWS, FAR_ROWS, true, ON_DEVICES},
        {"rows", GATHER_F32, FAR_ROWS, FAR_ROWS, true, ON_GPU},
        {"rows", SUM_BF16, FAR_ROWS, FAR_ROWS, true, ON_GPU},
        {"unaligned-rows", GATHER_F32, FAR_ROWS, FAR_ROWS, false, ON_GPU},
        {"unaligned-rows", SUM_BF16, FAR_ROWS, FAR_ROWS, false, ON_GPU},
        {"rows", {SCATTER, BLKSP_U8, BLKSP_I32}, FAR_ROWS, FAR_ROWS, true, ON_GPU},
        {"target-rows", {SCATTER, BLKSP_U8, BLKSP_I32}, AFTER_EMPTY_ROWS, FAR_ROWS, false, ON_GPU},
        {"source-rows",
         {SCATTER_BACKWARD, BLKSP_U8, BLKSP_I32},
         AFTER_EMPTY_ROWS,
         FAR_ROWS,
         true,
         ON_GPU},
        {"rows", {DETERMINISTIC_SUM, BLKSP_BF16, BLKSP_I32}, FAR_ROWS, FAR_ROWS, true, ON_GPU},
    };
    static const far_case distribution = {.form = {GATHER, BLKSP_U8, BLKSP_I16}, .aligned = true};
    for (int i = 0; i < COUNT_OF(cases); i++)
        registry_add(
            registry, (test_case){cases[i].scope, prepare_far, check_far, &cases[i], FAR_GROUP},
            "index/%s/far/%s", index_operation_names[cases[i].form.operation], cases[i].name);
    registry_add(registry,
                 (test_case){ON_GPU, prepare_far, check_far_distribution, &distribution, FAR_GROUP},
                 "index/distribution/far/rows");
    registry_add(registry, (test_case){ON_DEVICES, NULL, check_largest_index, NULL, FAR_GROUP},
                 "index/far/largest-index");
}
