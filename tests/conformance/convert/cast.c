// blksp_cast().
#include "harness/compare.h"
#include "operations.h"

#include <float.h>
#include <math.h>

typedef struct cast_case {
    blksp_dtype from, to;
    tensor_reach reach;
} cast_case;

typedef struct cast_problem {
    tensor_reach reach;
    host_tensor *source, *target, *expected;
    // Changes both views to another rank, keeping which element goes where. May be NULL.
    void (*reshape)(blksp_tensor *view);
} cast_problem;

// The ends of every dtype's range, and values on either side of them.
static double limit_value(generator *random) {
    static const double limits[] = {
        0,          0.5,        1,        1.5,      127,      128,      255,       256,
        32767,      32768,      65504,    65520,    0x1p31,   0x1p32,   0x1p63,    0x1p64,
        0x1.FEp127, 0x1.FFp127, FLT_MAX,  DBL_MAX,  INFINITY, NAN,      0x1p-14,   0x1p-24,
        0x1p-25,    FLT_MIN,    0x1p-133, 0x1p-134, 0x1p-149, 0x1p-150, 0x1p-1074, 0x1.FFFFFFp127};
    static const double steps[] = {0, 0, 0x1p-52, -0x1p-53, 0x1p-23, -0x1p-24, 0x1p-7, -0x1p-8};
    double value = RANDOM_CHOICE(random, limits);
    value *= 1 + RANDOM_CHOICE(random, steps);
    return random_chance(random, 0.5) ? value : -value;
}

// Halfway between two values of the target, or the least that the source allows to either side.
// Rounding twice, by way of a dtype in between, goes wrong on the latter.
static int64_t near_tie(generator *random, int source_bits, int target_bits) {
    int dropped = source_bits - target_bits;
    if (dropped <= 0)
        return random_between(random, 1, 255);
    int64_t kept =
        random_between(random, INT64_C(1) << (target_bits - 1), (INT64_C(1) << target_bits) - 1);
    int64_t tie = (2 * kept + 1) << (dropped - 1);
    return tie + random_between(random, -1, dropped > 1);
}

static void store_hard_value(generator *random, const cast_case *dtypes, uint8_t *element) {
    if (!ref_is_floating(dtypes->to) || random_chance(random, 0.4)) {
        ref_store(dtypes->from, limit_value(random), element);
        return;
    }
    bool floating = ref_is_floating(dtypes->from);
    int bits = floating ? ref_precision(dtypes->from) : 8 * (int)ref_size(dtypes->from) - 1;
    int64_t tie = near_tie(random, bits, ref_precision(dtypes->to));
    tie = random_chance(random, 0.5) ? tie : -tie;
    if (floating)
        ref_store(dtypes->from, ldexp((double)tie, (int)random_between(random, -14, 15) - bits),
                  element);
    else
        ref_cast(BLKSP_I64, &tie, dtypes->from, element);
}

// Half of the source is random bits, and half is values that are hard to convert.
static cast_problem *create(arena *owner, generator *random, const cast_case *dtypes,
                            ref_pattern pattern, tensor_placement source, tensor_placement target) {
    cast_problem *problem = ARENA_NEW(owner, cast_problem, 1);
    problem->reach = dtypes->reach;
    // The two must agree in rank.
    target.drop_unit_batch = source.drop_unit_batch;
    problem->source = host_tensor_create(owner, "source", INPUT, dtypes->from, pattern, source);
    problem->target = host_tensor_create(owner, "target", OUTPUT, dtypes->to, pattern, target);
    fill_bits(problem->source, random);
    for (tensor_cursor at = {0}; host_tensor_next(problem->source, &at);)
        if (!at.overhang && random_chance(random, 0.5))
            store_hard_value(random, dtypes, problem->source->bytes + at.offset);
    problem->expected = host_tensor_copy(owner, problem->target);
    for (tensor_cursor at = {0}; host_tensor_next(problem->expected, &at);)
        ref_cast(dtypes->from, host_tensor_at(problem->source, at.batch, at.row, at.column),
                 dtypes->to, problem->expected->bytes + at.offset);
    return problem;
}

static cast_problem *create_packed(arena *owner, generator *random, const cast_case *dtypes,
                                   ref_pattern pattern) {
    return create(owner, random, dtypes, pattern, (tensor_placement){0}, (tensor_placement){0});
}

// The count is no multiple of any vector's width.
static const void *prepare_packed(arena *owner, generator *random, const void *dtypes) {
    return create_packed(owner, random, dtypes, (ref_pattern){3, 7, 1001, 0, NULL});
}

static const void *prepare_strided(arena *owner, generator *random, const void *dtypes) {
    ref_pattern sparse = random_sparse_pattern(owner, random, 4);
    tensor_placement source = random_placement(random);
    tensor_placement target = random_placement(random);
    if (random_chance(random, 0.15))
        source.broadcast[random_between(random, 0, 2)] = true;
    return create(owner, random, dtypes, dense_pattern(&sparse), source, target);
}

// The two layouts are equal, but not the same object.
static const void *prepare_compressed(arena *owner, generator *random, const void *dtypes) {
    int block = 4 << random_between(random, 0, 3);
    ref_pattern pattern = random_sparse_pattern(owner, random, block);
    tensor_placement source = random_placement(random);
    return create(owner, random, dtypes, pattern, source, random_placement(random));
}

static void to_rank_0(blksp_tensor *view) {
    view->rank = 0;
}

static void to_rank_1(blksp_tensor *view) {
    view->rank = 1;
}

// The even rows and the odd rows become two steps of a new last axis.
static void to_rank_4(blksp_tensor *view) {
    view->rank = 4;
    view->shape[3] = 2;
    view->strides[3] = view->strides[1];
    view->shape[1] /= 2;
    view->strides[1] *= 2;
}

static const void *prepare_rank_0(arena *owner, generator *random, const void *dtypes) {
    cast_problem *problem = create_packed(owner, random, dtypes, (ref_pattern){1, 1, 1, 0, NULL});
    problem->reshape = to_rank_0;
    return problem;
}

static const void *prepare_rank_1(arena *owner, generator *random, const void *dtypes) {
    cast_problem *problem = create(owner, random, dtypes, (ref_pattern){777, 1, 1, 0, NULL},
                                   (tensor_placement){.batch_gap = 2}, (tensor_placement){0});
    problem->reshape = to_rank_1;
    return problem;
}

// Gaps and differing orders keep the axes from being merged.
static const void *prepare_rank_4(arena *owner, generator *random, const void *dtypes) {
    cast_problem *problem =
        create(owner, random, dtypes, (ref_pattern){3, 10, 37, 0, NULL},
               (tensor_placement){.interleave_batches = true, .line_gap = 3, .batch_gap = 5},
               (tensor_placement){.column_major = true, .line_gap = 1, .batch_gap = 7});
    problem->reshape = to_rank_4;
    return problem;
}

static void check_cast(test_trial *trial, const void *data) {
    const cast_problem *problem = data;
    int64_t rows = problem->reach == FAR_ROWS ? far_row_count(problem->source, 1) : 0;
    device_tensor source = device_tensor_upload_far(trial, problem->source, problem->reach, rows);
    device_tensor target = device_tensor_upload_far(trial, problem->target, problem->reach, rows);
    if (problem->reshape) {
        problem->reshape(&source.view);
        problem->reshape(&target.view);
    }
    blksp_status status = blksp_cast(trial->context, &source.view, &target.view);
    if (source.view.dtype != target.view.dtype) {
        skip_if_device_lacks(trial, source.view.dtype, status);
        skip_if_device_lacks(trial, target.view.dtype, status);
    }
    expect_ok(trial, status, "blksp_cast");
    expect_bits_or_nan(trial, &target, problem->expected);
    expect_unchanged(trial, &source);
}

static const void *prepare_one_batch(arena *owner, generator *random, const void *dtypes) {
    return create_packed(owner, random, dtypes, (ref_pattern){1, 24, 1000, 0, NULL});
}

static void check_invalid(test_trial *trial, const void *data) {
    const cast_problem *problem = data;
    device_tensor source = device_tensor_upload(trial, problem->source);
    device_tensor target = device_tensor_upload(trial, problem->target);
    blksp_tensor wrong = target.view;
    wrong.shape[2]--;
    expect_invalid(trial, blksp_cast(trial->context, &source.view, &wrong), "shape");
    wrong = target.view;
    wrong.buffer = source.view.buffer;
    expect_invalid(trial, blksp_cast(trial->context, &source.view, &wrong), "overlap");
    wrong = target.view;
    wrong.strides[2] = 0;
    expect_invalid(trial, blksp_cast(trial->context, &source.view, &wrong), "overlap");

    uint8_t left[] = {1, 0}, right[] = {0, 1};
    wrong = target.view;
    wrong.layout = trial_layout(trial, &(ref_pattern){1, 16, 32, 16, left});
    expect_invalid(trial, blksp_cast(trial->context, &source.view, &wrong), "layout");
    source.view.layout = trial_layout(trial, &(ref_pattern){1, 16, 32, 16, right});
    expect_invalid(trial, blksp_cast(trial->context, &source.view, &wrong), "layout");
    expect_unchanged(trial, &source);
    expect_unchanged(trial, &target);
}

static void add_pair(case_registry *registry, cast_case dtypes) {
    static const struct {
        const char *name;
        case_prepare *prepare;
        bool every_pair; // Else only from f32, and between the two 16-bit floats.
    } kinds[] = {{"packed", prepare_packed, true},          {"strided", prepare_strided, true},
                 {"compressed", prepare_compressed, false}, {"rank-0", prepare_rank_0, false},
                 {"rank-1", prepare_rank_1, false},         {"rank-4", prepare_rank_4, false}};
    bool chosen =
        dtypes.from == BLKSP_F32 || (dtypes.from <= BLKSP_BF16 && dtypes.to <= BLKSP_BF16);
    const cast_case *parameters = arena_copy(&registry->arena, &dtypes, sizeof dtypes);
    for (int i = 0; i < COUNT_OF(kinds); i++)
        if (kinds[i].every_pair || chosen || registry->full)
            registry_add(registry,
                         (test_case){ON_DEVICES, kinds[i].prepare, check_cast, parameters, "cast"},
                         "cast/%s/%s-%s", kinds[i].name, blksp_dtype_name(dtypes.from),
                         blksp_dtype_name(dtypes.to));
}

void add_cast_cases(case_registry *registry) {
    static const struct {
        const char *name;
        cast_case parameters;
        unsigned scope; // Converting gigabytes takes a CPU too long.
    } far[] = {{"offsets", {BLKSP_F16, BLKSP_BF16, FAR_OFFSET}, ON_DEVICES},
               {"strides", {BLKSP_F16, BLKSP_I16, FAR_STRIDE}, ON_DEVICES},
               {"floats", {BLKSP_F16, BLKSP_BF16, FAR_ROWS}, ON_GPU},
               {"integers", {BLKSP_I16, BLKSP_F16, FAR_ROWS}, ON_GPU}};
    static const cast_case halves = {BLKSP_F16, BLKSP_BF16, NEAR};
    for (blksp_dtype from = BLKSP_F16; from <= BLKSP_I64; from++)
        for (blksp_dtype to = BLKSP_F16; to <= BLKSP_I64; to++)
            add_pair(registry, (cast_case){from, to, NEAR});
    for (int i = 0; i < COUNT_OF(far); i++)
        registry_add(
            registry,
            (test_case){far[i].scope, prepare_one_batch, check_cast, &far[i].parameters, FAR_GROUP},
            "cast/far/%s", far[i].name);
    registry_add(registry, (test_case){ON_DEVICES, prepare_one_batch, check_invalid, &halves, NULL},
                 "cast/invalid");
}
