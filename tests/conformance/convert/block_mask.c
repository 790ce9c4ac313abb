// blksp_block_mask() and blksp_layout_from_dense().
#include "harness/compare.h"
#include "operations.h"

#include <math.h>
#include <string.h>

typedef struct mask_case {
    blksp_dtype dtype;
    int block; // 0 for a random one that is not standard.
    tensor_reach reach;
} mask_case;

typedef struct mask_problem {
    tensor_reach reach;
    host_tensor *dense, *mask, *expected_mask;
    ref_pattern expected;
} mask_problem;

// A value that is easily taken for zero: NaN, a subnormal, or one bit of an integer, which may be
// the bit that is a float's sign.
static void store_faint_value(generator *random, blksp_dtype dtype, uint8_t *element) {
    bool floating = ref_is_floating(dtype);
    int64_t bits = dtype == BLKSP_BOOL ? 1 : 8 * (int64_t)ref_size(dtype) - floating;
    const int64_t places[] = {0, bits - 1, random_between(random, 0, bits - 1)};
    uint64_t value = UINT64_C(1) << RANDOM_CHOICE(random, places);
    memcpy(element, &value, ref_size(dtype));
    if (floating && random_chance(random, 0.25))
        ref_store(dtype, NAN, element);
}

// Within a block that starts at `first`: often on one of its edges.
static int64_t random_place(generator *random, int64_t first, int block, int64_t extent) {
    int64_t last = (first + block < extent ? first + block : extent) - 1;
    const int64_t places[] = {first, last, random_between(random, first, last)};
    return RANDOM_CHOICE(random, places);
}

// Zeros of either sign, and a single other value in each block of `pattern`.
static void plant_values(const host_tensor *dense, generator *random, const ref_pattern *pattern) {
    for (tensor_cursor at = {0}; host_tensor_next(dense, &at);)
        ref_store(dense->dtype, random_bits(random) % 8 ? 0.0 : -0.0, dense->bytes + at.offset);
    for (int64_t batch = 0; batch < pattern->batch; batch++)
        for (int64_t top = 0; top < pattern->rows; top += ref_block_height(pattern))
            for (int64_t left = 0; left < pattern->columns; left += ref_block_width(pattern)) {
                int64_t row = random_place(random, top, ref_block_height(pattern), pattern->rows);
                int64_t column =
                    random_place(random, left, ref_block_width(pattern), pattern->columns);
                if (ref_is_present(pattern, batch, top, left))
                    store_faint_value(random, dense->dtype,
                                      host_tensor_at(dense, batch, row, column));
            }
}

static mask_problem *create(arena *owner, generator *random, const mask_case *parameters,
                            const ref_pattern *planted, tensor_placement placement) {
    mask_problem *problem = ARENA_NEW(owner, mask_problem, 1);
    problem->reach = parameters->reach;
    problem->dense = host_tensor_create(owner, "dense", INPUT, parameters->dtype,
                                        dense_pattern(planted), placement);
    plant_values(problem->dense, random, planted);
    // Not simply `planted`: a stride of 0 repeats values.
    problem->expected = blank_pattern(owner, *planted);
    ref_pattern_of_values(host_tensor_matrix(owner, problem->dense, false).values,
                          &problem->expected);

    ref_pattern grid = {planted->batch, ref_block_rows(planted), ref_block_columns(planted), 0,
                        NULL};
    tensor_placement packed = {.offset = (int)random_between(random, 0, 3)};
    problem->mask = host_tensor_create(owner, "mask", OUTPUT, BLKSP_BOOL, grid, packed);
    problem->expected_mask = host_tensor_copy(owner, problem->mask);
    memcpy(problem->expected_mask->bytes + problem->mask->offset, problem->expected.mask,
           (size_t)ref_mask_size(planted));
    return problem;
}

static const void *prepare_random(arena *owner, generator *random, const void *data) {
    const mask_case *parameters = data;
    int block = parameters->block ? parameters->block : random_other_block(random);
    ref_pattern planted = random_sparse_pattern(owner, random, block);
    tensor_placement placement = random_placement(random);
    if (random_chance(random, 0.1))
        placement.broadcast[random_between(random, 0, 2)] = true;
    return create(owner, random, parameters, &planted, placement);
}

static const void *prepare_packed(arena *owner, generator *random, const void *data) {
    const mask_case *parameters = data;
    ref_pattern shape = {2, parameters->block + 3, 4096, parameters->block, NULL};
    ref_pattern planted = random_pattern(owner, random, shape, PATTERN_HALF);
    return create(owner, random, parameters, &planted, (tensor_placement){0});
}

static void check_mask(test_trial *trial, const void *data) {
    const mask_problem *problem = data;
    int block = problem->expected.block;
    device_tensor dense = device_tensor_upload_far(trial, problem->dense, problem->reach, 0);
    device_tensor mask = device_tensor_upload(trial, problem->mask);
    EXPECT_OK(trial, blksp_block_mask(trial->context, &dense.view, block, &mask.view));
    expect_bits(trial, &mask, problem->expected_mask);

    blksp_layout *layout = NULL;
    EXPECT_OK(trial, blksp_layout_from_dense(trial->context, &dense.view, block, &layout));
    trial_adopt_layout(trial, layout);
    expect_layout(trial, layout, &problem->expected);
    expect_unchanged(trial, &dense);
}

// More blocks than f16 or a 16-bit integer can count.
static const void *prepare_many_blocks(arena *owner, generator *random, const void *data) {
    const mask_case *parameters = data;
    ref_pattern shape = {1, 256 * parameters->block, 256 * parameters->block, parameters->block,
                         NULL};
    ref_pattern planted = random_pattern(owner, random, shape, PATTERN_FULL);
    return create(owner, random, parameters, &planted, (tensor_placement){0});
}

static void check_invalid(test_trial *trial, const void *data) {
    const mask_problem *problem = data;
    blksp_context *context = trial->context;
    int block = problem->expected.block;
    device_tensor dense = device_tensor_upload(trial, problem->dense);
    device_tensor mask = device_tensor_upload(trial, problem->mask);
    blksp_tensor wrong = mask.view;
    wrong.dtype = BLKSP_U8;
    expect_invalid(trial, blksp_block_mask(context, &dense.view, block, &wrong), "bool");
    wrong = mask.view;
    wrong.strides[0]++;
    expect_invalid(trial, blksp_block_mask(context, &dense.view, block, &wrong), "packed");
    expect_invalid(trial, blksp_block_mask(context, &dense.view, 2 * block, &mask.view), "shape");
    expect_unchanged(trial, &mask);

    static const int bad_blocks[] = {0, -16, 33, 48, 2048};
    for (int i = 0; i < COUNT_OF(bad_blocks); i++) {
        blksp_layout *layout = (blksp_layout *)&wrong;
        expect_invalid(trial, blksp_layout_from_dense(context, &dense.view, bad_blocks[i], &layout),
                       "block");
        EXPECT(trial, !layout, "the layout was not set to NULL for block %d", bad_blocks[i]);
    }
}

static void add_other_blocks(case_registry *registry) {
    for (blksp_dtype dtype = BLKSP_F16; dtype <= BLKSP_I64; dtype++) {
        const mask_case parameters = {dtype, 0, NEAR};
        const test_case test = {ON_DEVICES, prepare_random, check_mask,
                                arena_copy(&registry->arena, &parameters, sizeof parameters),
                                "any-block"};
        for (int number = 0; (registry->full || ref_size(dtype) == 4) && number < 8; number++)
            registry_add(registry, test, "block_mask/any-block/%s/%d", blksp_dtype_name(dtype),
                         number);
    }
}

void add_block_mask_cases(case_registry *registry) {
    add_other_blocks(registry);
    static const mask_case far_offset = {BLKSP_F16, 32, FAR_OFFSET};
    static const mask_case far_stride = {BLKSP_F16, 32, FAR_STRIDE};
    static const mask_case smallest = {BLKSP_F16, 4, NEAR};
    for (blksp_dtype dtype = BLKSP_F16; dtype <= BLKSP_I64; dtype++)
        for (int block = 4; block <= 1024; block *= 2) {
            mask_case parameters = {dtype, block, NEAR};
            const char *name = blksp_dtype_name(dtype);
            test_case test = {ON_DEVICES, prepare_random, check_mask,
                              arena_copy(&registry->arena, &parameters, sizeof parameters),
                              "block_mask"};
            for (int number = 0; number < (registry->full ? 8 : 1); number++)
                registry_add(registry, test, "block_mask/random/%s-%d/%d", name, block, number);
            test.prepare = prepare_packed;
            if (block == 16 || (block <= 128 && (registry->full || dtype == BLKSP_BF16)))
                registry_add(registry, test, "block_mask/packed/%s-%d", name, block);
        }
    test_case far = {ON_DEVICES, prepare_packed, check_mask, &far_offset, FAR_GROUP};
    registry_add(registry, far, "block_mask/far/offset");
    far.parameters = &far_stride;
    registry_add(registry, far, "block_mask/far/stride");
    registry_add(registry,
                 (test_case){ON_DEVICES, prepare_many_blocks, check_mask, &smallest, "block_mask"},
                 "block_mask/many-blocks");
    registry_add(registry, (test_case){ON_DEVICES, prepare_packed, check_invalid, &smallest, NULL},
                 "block_mask/invalid");
}
