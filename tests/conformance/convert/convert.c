// blksp_to_sparse() and blksp_to_dense().
#include "harness/compare.h"
#include "operations.h"

#include <math.h>
#include <string.h>

typedef struct conversion_case {
    bool to_dense;
    blksp_dtype dtype;
    int block; // 0 for a random one that is not standard.
    tensor_reach dense_reach, sparse_reach;
} conversion_case;

typedef struct conversion {
    conversion_case parameters;
    double fill;
    host_tensor *dense, *sparse, *expected;
} conversion;

static double random_fill(generator *random, blksp_dtype dtype) {
    static const double floating[] = {0, 7, -0.0, 0.1, -65504, 0x1p-24, -INFINITY, NAN};
    // Storing these saturates them, which gives the ends of each dtype's range.
    static const double whole[] = {0, 1, 7, -3, -0x1p63, 0x1p62};
    if (ref_is_floating(dtype))
        return RANDOM_CHOICE(random, floating);
    uint64_t element;
    ref_store(dtype, RANDOM_CHOICE(random, whole), &element);
    return ref_load(dtype, &element);
}

static void evaluate(arena *owner, conversion *problem) {
    bool to_dense = problem->parameters.to_dense;
    const host_tensor *source = to_dense ? problem->sparse : problem->dense;
    problem->expected = host_tensor_copy(owner, to_dense ? problem->dense : problem->sparse);
    for (tensor_cursor at = {0}; host_tensor_next(problem->expected, &at);) {
        const uint8_t *element =
            at.overhang ? NULL : host_tensor_at(source, at.batch, at.row, at.column);
        if (element)
            memcpy(problem->expected->bytes + at.offset, element, ref_size(source->dtype));
        else
            ref_store(source->dtype, problem->fill, problem->expected->bytes + at.offset);
    }
}

static conversion *create(arena *owner, generator *random, const conversion_case *parameters,
                          ref_pattern pattern, tensor_placement dense, tensor_placement sparse) {
    bool to_dense = parameters->to_dense;
    conversion *problem = ARENA_NEW(owner, conversion, 1);
    problem->parameters = *parameters;
    problem->fill = to_dense ? random_fill(random, parameters->dtype) : 0;
    problem->dense = host_tensor_create(owner, "dense", to_dense ? OUTPUT : INPUT,
                                        parameters->dtype, dense_pattern(&pattern), dense);
    problem->sparse = host_tensor_create(owner, "sparse", to_dense ? INPUT : OUTPUT,
                                         parameters->dtype, pattern, sparse);
    fill_bits(to_dense ? problem->sparse : problem->dense, random);
    evaluate(owner, problem);
    return problem;
}

static const void *prepare_random(arena *owner, generator *random, const void *data) {
    const conversion_case *parameters = data;
    int block = parameters->block ? parameters->block : random_other_block(random);
    ref_pattern pattern = random_sparse_pattern(owner, random, block);
    tensor_placement dense = random_placement(random);
    tensor_placement sparse = random_chance(random, 0.7) ? random_aligned_placement(random, false)
                                                         : random_placement(random);
    if (!parameters->to_dense && random_chance(random, 0.15))
        dense.broadcast[random_between(random, 0, 2)] = true;
    return create(owner, random, parameters, pattern, dense, sparse);
}

// Packed and aligned, so that the widest copies are used, and a few blocks down and many across.
static const void *prepare_packed(arena *owner, generator *random, const void *data) {
    const conversion_case *parameters = data;
    ref_pattern shape = {1, 2 * parameters->block + 3, 4096, parameters->block, NULL};
    ref_pattern pattern = random_pattern(owner, random, shape, PATTERN_HALF);
    return create(owner, random, parameters, pattern, (tensor_placement){0}, (tensor_placement){0});
}

static blksp_status convert(test_trial *trial, const conversion *problem, const blksp_tensor *dense,
                            const blksp_tensor *sparse) {
    return problem->parameters.to_dense
               ? blksp_to_dense(trial->context, sparse, problem->fill, dense)
               : blksp_to_sparse(trial->context, dense, sparse);
}

static void check_conversion(test_trial *trial, const void *data) {
    const conversion *problem = data;
    const conversion_case *parameters = &problem->parameters;
    int64_t rows =
        parameters->dense_reach == FAR_ROWS ? far_row_count(problem->dense, parameters->block) : 0;
    device_tensor dense =
        device_tensor_upload_far(trial, problem->dense, parameters->dense_reach, rows);
    device_tensor sparse =
        device_tensor_upload_far(trial, problem->sparse, parameters->sparse_reach, rows);
    if (parameters->to_dense)
        trial_note(trial, "fill %g", problem->fill);
    EXPECT_OK(trial, convert(trial, problem, &dense.view, &sparse.view));
    const device_tensor *output = parameters->to_dense ? &dense : &sparse;
    // The bits of a NaN fill are the library's to choose.
    if (isnan(problem->fill))
        expect_bits_or_nan(trial, output, problem->expected);
    else
        expect_bits(trial, output, problem->expected);
    expect_unchanged(trial, parameters->to_dense ? &sparse : &dense);
}

// A GPU writes absent and present blocks in two passes if few are present, their rows fill cache
// lines, and the result outgrows the cache. The emulator does so at any size.
static void check_two_passes(test_trial *trial, const void *seed) {
    static const conversion_case parameters = {true, BLKSP_F64, 16, NEAR, NEAR};
    generator random = *(const generator *)seed;
    uint64_t bytes = trial->target->place == ON_GPU ? trial->target->device->cache_bytes : 0;
    ref_pattern shape = {2, 67, 1000, parameters.block, NULL};
    shape.rows += (int64_t)(bytes / sizeof(double)) / (shape.batch * shape.columns);
    ref_pattern pattern = random_pattern(&trial->arena, &random, shape, PATTERN_THIN);
    check_conversion(trial, create(&trial->arena, &random, &parameters, pattern,
                                   (tensor_placement){0}, (tensor_placement){0}));
}

static void check_invalid_tensors(test_trial *trial, const void *data) {
    const conversion *problem = data;
    device_tensor dense = device_tensor_upload(trial, problem->dense);
    device_tensor sparse = device_tensor_upload(trial, problem->sparse);
    blksp_tensor wrong = dense.view;
    wrong.shape[1]--;
    expect_invalid(trial, convert(trial, problem, &wrong, &sparse.view), "shape");
    wrong = dense.view;
    wrong.dtype = BLKSP_I16;
    expect_invalid(trial, convert(trial, problem, &wrong, &sparse.view), "dtype");
    wrong = sparse.view;
    wrong.buffer = dense.view.buffer;
    expect_invalid(trial, convert(trial, problem, &dense.view, &wrong), "overlap");
    wrong = sparse.view;
    wrong.offset = blksp_buffer_size(wrong.buffer) - ALIGNMENT;
    expect_invalid(trial, convert(trial, problem, &dense.view, &wrong), "buffer");
    wrong = sparse.view;
    wrong.layout = NULL;
    expect_invalid(trial, convert(trial, problem, &dense.view, &wrong), "layout");
    expect_unchanged(trial, &dense);
    expect_unchanged(trial, &sparse);
}

// The tensors are read as each dtype in turn, none wider than their own.
static void check_invalid_fills(test_trial *trial, const void *data) {
    static const struct {
        blksp_dtype dtype;
        double fill;
    } fills[] = {{BLKSP_F16, 70000},  {BLKSP_BF16, 1e39}, {BLKSP_F32, -1e39},
                 {BLKSP_BOOL, 2},     {BLKSP_U8, -1},     {BLKSP_U8, 256},
                 {BLKSP_I8, 128},     {BLKSP_I16, 0.5},   {BLKSP_I32, 0x1p31},
                 {BLKSP_I64, 0x1p63}, {BLKSP_I32, NAN},   {BLKSP_I64, INFINITY}};
    const conversion *problem = data;
    device_tensor dense = device_tensor_upload(trial, problem->dense);
    device_tensor sparse = device_tensor_upload(trial, problem->sparse);
    for (int i = 0; i < COUNT_OF(fills); i++) {
        trial_note(trial, "fill %g for %s", fills[i].fill, blksp_dtype_name(fills[i].dtype));
        dense.view.dtype = sparse.view.dtype = fills[i].dtype;
        expect_invalid(trial,
                       blksp_to_dense(trial->context, &sparse.view, fills[i].fill, &dense.view),
                       "fill");
    }
    expect_unchanged(trial, &dense);
}

static const void *keep(case_registry *registry, conversion_case parameters) {
    return arena_copy(&registry->arena, &parameters, sizeof parameters);
}

static void add_far_cases(case_registry *registry, bool to_dense, const char *name) {
    static const struct {
        const char *name;
        tensor_reach dense, sparse;
        unsigned scope; // Moving gigabytes takes a CPU too long.
    } cases[] = {{"offsets", FAR_OFFSET, FAR_OFFSET, ON_DEVICES},
                 {"strides", FAR_STRIDE, NEAR, ON_DEVICES},
                 {"rows", FAR_ROWS, FAR_ROWS, ON_GPU}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        conversion_case far = {to_dense, BLKSP_F16, 32, cases[i].dense, cases[i].sparse};
        registry_add(registry,
                     (test_case){cases[i].scope, prepare_packed, check_conversion,
                                 keep(registry, far), FAR_GROUP},
                     "%s/far/%s", name, cases[i].name);
    }
}

static void add_direction(case_registry *registry, bool to_dense, const char *name) {
    for (blksp_dtype dtype = BLKSP_F16; dtype <= BLKSP_I64; dtype++)
        for (int block = 4; block <= 1024; block *= 2) {
            const char *dtype_name = blksp_dtype_name(dtype);
            test_case test = {ON_DEVICES, prepare_random, check_conversion,
                              keep(registry, (conversion_case){to_dense, dtype, block, NEAR, NEAR}),
                              name};
            int draws = (block <= 128 ? 2 : 1) * (registry->full ? 4 : 1);
            for (int number = 0; number < draws; number++)
                registry_add(registry, test, "%s/random/%s-%d/%d", name, dtype_name, block, number);
            test.prepare = prepare_packed;
            if (block <= 128 && (registry->full || dtype == BLKSP_BF16 || dtype == BLKSP_U8))
                registry_add(registry, test, "%s/packed/%s-%d", name, dtype_name, block);
        }
    for (blksp_dtype dtype = BLKSP_F16; dtype <= BLKSP_I64; dtype++) {
        const test_case test = {ON_DEVICES, prepare_random, check_conversion,
                                keep(registry, (conversion_case){to_dense, dtype, 0, NEAR, NEAR}),
                                "any-block"};
        for (int number = 0; (registry->full || ref_size(dtype) >= 4) && number < 6; number++)
            registry_add(registry, test, "%s/any-block/%s/%d", name, blksp_dtype_name(dtype),
                         number);
    }
    add_far_cases(registry, to_dense, name);
    registry_add(registry,
                 (test_case){ON_DEVICES, prepare_packed, check_invalid_tensors,
                             keep(registry, (conversion_case){to_dense, BLKSP_F16, 16, NEAR, NEAR}),
                             NULL},
                 "%s/invalid/tensors", name);
}

void add_convert_cases(case_registry *registry) {
    static const conversion_case widest = {true, BLKSP_I64, 4, NEAR, NEAR};
    add_direction(registry, false, "to_sparse");
    add_direction(registry, true, "to_dense");
    registry_add(
        registry,
        (test_case){ON_GPU | ON_EMULATOR, prepare_seed, check_two_passes, NULL, "to_dense"},
        "to_dense/two-passes");
    registry_add(registry,
                 (test_case){ON_DEVICES, prepare_packed, check_invalid_fills, &widest, NULL},
                 "to_dense/invalid/fills");
}
