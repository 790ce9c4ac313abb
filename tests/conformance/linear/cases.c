// blksp_linear(), its gradients and its layout.
#include "reference/linear.h"

#include "elementwise/cases.h"
#include "harness/compare.h"
#include "harness/planning.h"

#include <float.h>
#include <math.h>

enum {
    X,
    WEIGHT,
    BIAS,
    GRAD_Y,
    Y, // The first output.
    GRAD_X,
    GRAD_WEIGHT,
    GRAD_BIAS,
    TENSOR_COUNT
};

typedef struct layer_case {
    blksp_dtype dtype, output_dtype;
    unsigned compressed; // A bit for each of X, WEIGHT and Y, which their gradients follow.
    int block;
    bool aligned;
    // If the batch is not 0, these are the extents, every tensor is given, and the values are whole
    // numbers up to `bound`, whose sums are exact until the last rounding.
    int64_t batch, rows, inputs, outputs;
    int bound;
    tensor_reach reach; // Of grad_y. FAR_ROWS also lengthens the other tensors that have rows.
    bool forward_only;  // Its layouts then have a fixed density, so that it reaches a known kernel.
    bool is_y_column_major;
} layer_case;

typedef struct layer_problem {
    const layer_case *parameters;
    double beta;
    host_tensor *tensors[TENSOR_COUNT]; // NULL if left out.
    value_bounds bounds[TENSOR_COUNT];
} layer_problem;

// n additions err by at most n last places of the terms' magnitudes, here and in the reference
// together. The addend takes two more steps.
static value_bounds bounds_of(arena *owner, const host_tensor *output, const ref_sums *sums,
                              double beta, bool exact) {
    value_bounds bounds = bounds_create(owner, &output->pattern);
    double last_place = exact ? 0 : output->dtype == BLKSP_F64 ? DBL_EPSILON : FLT_EPSILON;
    for (tensor_cursor at = {0}; host_tensor_next(output, &at);) {
        if (at.overhang)
            continue;
        double addend = beta == 0 ? 0 : beta * ref_load(output->dtype, output->bytes + at.offset);
        bounds_set(&bounds, at.index, output->dtype, sums->value[at.index] + addend,
                   (sums->terms[at.index] + 2) * last_place *
                       (sums->magnitude[at.index] + fabs(addend)));
    }
    return bounds;
}

static void evaluate(arena *owner, layer_problem *problem) {
    host_tensor *const *tensors = problem->tensors;
    ref_matrix inputs[Y] = {0};
    ref_sums sums[TENSOR_COUNT];
    for (int i = X; i < Y; i++)
        if (tensors[i])
            inputs[i] = host_tensor_matrix(owner, tensors[i], false);
    for (int i = Y; i < TENSOR_COUNT; i++) {
        int64_t count = ref_element_count(&tensors[i]->pattern);
        sums[i] = (ref_sums){ARENA_NEW(owner, double, count), ARENA_NEW(owner, double, count),
                             ARENA_NEW(owner, double, count)};
    }
    ref_linear(&inputs[X], &inputs[WEIGHT], inputs[BIAS].values, &tensors[Y]->pattern, &sums[Y]);
    ref_linear_backward(&inputs[X], &inputs[WEIGHT], &inputs[GRAD_Y], &sums[GRAD_X],
                        &sums[GRAD_WEIGHT], &sums[GRAD_BIAS]);
    for (int i = Y; i < TENSOR_COUNT; i++)
        problem->bounds[i] = bounds_of(owner, tensors[i], &sums[i], i == Y ? 0 : problem->beta,
                                       problem->parameters->bound > 0);
}

static layer_case with_extents(generator *random, layer_case layer) {
    if (layer.batch)
        return layer;
    int64_t *extents[] = {&layer.rows, &layer.inputs, &layer.outputs, &layer.batch};
    layer.batch = random_between(random, 1, 3);
    for (int i = 0; i < 3; i++)
        *extents[i] =
            round_up(random_extent(random, layer.block, 40 + layer.block), layer.aligned ? 8 : 1);
    if (random_chance(random, 0.1))
        *RANDOM_CHOICE(random, extents) = 0;
    return layer;
}

static const void *prepare(arena *owner, generator *random, const void *data) {
    static const char *const names[] = {"x", "weight", "bias",        "grad_y",
                                        "y", "grad_x", "grad_weight", "grad_bias"};
    static const int operands[] = {X, WEIGHT, BIAS, Y, Y, X, WEIGHT, BIAS};
    layer_problem *problem = ARENA_NEW(owner, layer_problem, 1);
    problem->parameters = data;
    problem->beta = random_chance(random, 0.6) ? 0 : -2;
    layer_case layer = with_extents(random, *problem->parameters);
    const ref_pattern shapes[] = {[X] = {layer.batch, layer.rows, layer.inputs, 0, NULL},
                                  [WEIGHT] = {1, layer.outputs, layer.inputs, 0, NULL},
                                  [BIAS] = {1, 1, layer.outputs, 0, NULL},
                                  [Y] = {layer.batch, layer.rows, layer.outputs, 0, NULL}};
    for (int i = 0; i < TENSOR_COUNT; i++) {
        ref_pattern pattern = shapes[operands[i]];
        pattern.block = layer.compressed >> operands[i] & 1 ? layer.block : 0;
        pattern_kind kind = !layer.forward_only ? random_pattern_kind(random, true)
                            : i == Y            ? PATTERN_THICK
                                                : PATTERN_HALF;
        pattern = random_pattern(owner, random, pattern, kind);
        tensor_placement placement =
            layer.aligned ? random_aligned_placement(random, i == Y && layer.is_y_column_major)
                          : random_placement(random);
        // No tier needs an aligned bias.
        if (i == BIAS && random_chance(random, 0.5))
            placement = random_placement(random);
        if (i == GRAD_Y && !layer.aligned && random_chance(random, 0.3))
            placement.broadcast[random_between(random, 0, 2)] = true;
        host_tensor *tensor = problem->tensors[i] = host_tensor_create(
            owner, names[i], i < Y ? INPUT : OUTPUT,
            i >= Y || i == BIAS ? layer.output_dtype : layer.dtype, pattern, placement);
        if (i == Y || (i > Y && problem->beta == 0))
            continue;
        if (layer.bound == 1)
            fill_constant(tensor, 1);
        else if (layer.bound)
            fill_whole_numbers(tensor, random, layer.bound);
        else
            fill_reals(tensor, random, 1);
    }
    if (!layer.bound && random_chance(random, 0.25))
        problem->tensors[BIAS] = NULL;
    evaluate(owner, problem);
    for (int i = GRAD_X; i < TENSOR_COUNT; i++)
        if (layer.forward_only || (!layer.bound && random_chance(random, 0.15)))
            problem->tensors[i] = NULL;
    return problem;
}

static void run(test_trial *trial, const layer_problem *problem, const device_tensor *tensors) {
    const blksp_tensor *views[TENSOR_COUNT];
    for (int i = 0; i < TENSOR_COUNT; i++)
        views[i] = problem->tensors[i] ? &tensors[i].view : NULL;
    blksp_linear_options options = {sizeof options, .tier = trial->target->tier};
    blksp_status status =
        blksp_linear(trial->context, views[X], views[WEIGHT], views[BIAS], views[Y], &options);
    expect_accepted(trial, status, problem->parameters->dtype, true);
    EXPECT_OK(trial, blksp_linear_backward(trial->context, views[X], views[WEIGHT], views[GRAD_Y],
                                           problem->beta, views[GRAD_X], views[GRAD_WEIGHT],
                                           views[GRAD_BIAS], &options));
}

static device_tensor upload(test_trial *trial, const layer_problem *problem, int operand) {
    const layer_case *layer = problem->parameters;
    const host_tensor *host = problem->tensors[operand];
    if (layer->reach != FAR_ROWS)
        return device_tensor_upload_far(trial, host, operand == GRAD_Y ? layer->reach : NEAR, 0);
    static const tensor_reach reaches[TENSOR_COUNT] = {
        [X] = AFTER_EMPTY_ROWS, [GRAD_X] = AFTER_EMPTY_ROWS, [Y] = FAR_ROWS, [GRAD_Y] = FAR_ROWS};
    int64_t rows = far_row_count(problem->tensors[Y], layer->block);
    device_tensor tensor = device_tensor_upload_far(trial, host, reaches[operand], rows);
    if (operand == GRAD_Y)
        device_tensor_fill_far_rows(trial, &tensor, 0);
    return tensor;
}

// A first run with another weight must leave no trace, and a third must repeat the second's bits.
static void check_layer(test_trial *trial, const void *data) {
    const layer_problem *problem = data;
    device_tensor tensors[TENSOR_COUNT] = {0};
    const host_tensor *results[TENSOR_COUNT] = {0};
    for (int i = 0; i < TENSOR_COUNT; i++)
        if (problem->tensors[i])
            tensors[i] = upload(trial, problem, i);
    trial_note(trial, "beta %g", problem->beta);
    blksp_buffer *weight = tensors[WEIGHT].view.buffer;
    if (weight)
        EXPECT_OK(trial,
                  blksp_buffer_fill(trial->context, weight, 0, 0, blksp_buffer_size(weight)));
    for (int round = 0; round < 3; round++) {
        run(trial, problem, tensors);
        for (int i = 0; i < TENSOR_COUNT; i++) {
            if (!problem->tensors[i])
                continue;
            if (round == 1 && i >= Y)
                results[i] = expect_within(trial, &tensors[i], &problem->bounds[i]);
            else if (round == 1)
                expect_unchanged(trial, &tensors[i]);
            else if (results[i])
                expect_bits(trial, &tensors[i], results[i]);
            device_tensor_restore(trial, &tensors[i]);
        }
    }
}

static const void *prepare_layout(arena *owner, generator *random, const void *data) {
    (void)data;
    ref_pattern x = random_sparse_pattern(owner, random, 32);
    return arena_copy(owner, &x, sizeof x);
}

static void check_layout(test_trial *trial, const void *data) {
    static const int64_t widths[] = {0, 1, 64, 100};
    const ref_pattern *x = data;
    for (int i = 0; i < 2 * COUNT_OF(widths); i++) {
        bool has_bias = i % 2;
        ref_pattern y = *x;
        y.columns = widths[i / 2];
        y = blank_pattern(&trial->arena, y);
        for (int64_t entry = 0; entry < ref_mask_size(&y); entry++) {
            const uint8_t *row = x->mask + entry / ref_block_columns(&y) * ref_block_columns(x);
            y.mask[entry] = has_bias;
            for (int64_t column = 0; column < ref_block_columns(x); column++)
                y.mask[entry] |= row[column];
        }
        blksp_layout *layout = NULL;
        EXPECT_OK(trial, blksp_layout_linear(trial_layout(trial, x), y.columns, has_bias, &layout));
        trial_adopt_layout(trial, layout);
        expect_layout(trial, layout, &y);
    }
}

enum {
    SPARSE_X = 1 << X,
    SPARSE_WEIGHT = 1 << WEIGHT,
    SPARSE_Y = 1 << Y
};

static void add_random_cases(case_registry *registry) {
    static const blksp_dtype dtypes[][2] = {{BLKSP_F32, BLKSP_F32},
                                            {BLKSP_BF16, BLKSP_BF16},
                                            {BLKSP_F64, BLKSP_F64},
                                            {BLKSP_F16, BLKSP_F16},
                                            {BLKSP_BF16, BLKSP_F32}};
    static const int blocks[] = {16, 4, 64, 8, 32};
    for (int d = 0; d < COUNT_OF(dtypes); d++)
        for (int i = 0; i < 16; i++) {
            layer_case layer = {dtypes[d][0], dtypes[d][1], (i & 3) | (i & 4 ? SPARSE_Y : 0),
                                blocks[(i + d) % COUNT_OF(blocks)], .aligned = i < 8};
            // Each dtype costs a CPU a few programs, and each case costs a GPU three.
            unsigned scope = (d < 2 || (layer.aligned && layer.block >= 8) ? ON_CPU : 0) |
                             ((i + d) % 4 == 0 ? ON_GPU : 0);
            test_case test = {scope            ? scope
                              : registry->full ? ON_DEVICES
                                               : 0,
                              prepare, check_layer,
                              arena_copy(&registry->arena, &layer, sizeof layer), "elementwise"};
            if (test.scope)
                registry_add(registry, test, "linear/random/%s-%s/%d",
                             blksp_dtype_name(layer.dtype), blksp_dtype_name(layer.output_dtype),
                             i);
        }
}

#define BF16 BLKSP_BF16, BLKSP_BF16

// The bias in each kernel's epilogue. The kernels see y transposed if the weight alone is sparse,
// or if it is the shorter input, and the bias then varies along their rows.
static void add_bias_cases(case_registry *registry) {
#define INTO_F32 BLKSP_F16, BLKSP_F32
    static const struct {
        const char *name;
        layer_case layer;
        bool is_emulated; // By default.
    } cases[] = {
        {"rows-b64", {BF16, SPARSE_WEIGHT, 64, true, 2, 136, 128, 200, .bound = 15}, true},
        {"rows-column-major",
         {BF16, SPARSE_WEIGHT, 64, true, 1, 136, 128, 200, .bound = 15, .is_y_column_major = true},
         false},
        {"rows-b16", {BF16, SPARSE_WEIGHT, 16, true, 1, 136, 48, 88, .bound = 15}, false},
        {"rows-b8", {BF16, SPARSE_WEIGHT, 8, true, 2, 136, 90, 300, .bound = 15}, false},
        {"rows-split-b8", {BF16, SPARSE_WEIGHT, 8, true, 1, 72, 6000, 200, .bound = 3}, false},
        {"rows-b32-f32",
         {INTO_F32, SPARSE_WEIGHT | SPARSE_Y, 32, true, 2, 136, 48, 90, .bound = 15},
         false},
        {"rows-grouped-b32",
         {BF16, SPARSE_WEIGHT, 32, true, 1, 2040, 64, 3400, .bound = 15},
         false},
        {"rows-grouped-b64",
         {BF16, SPARSE_WEIGHT, 64, true, 1, 2040, 64, 3400, .bound = 15},
         false},
        {"rows-split", {BF16, SPARSE_WEIGHT, 64, true, 1, 72, 6000, 72, .bound = 3}, false},
        {"rows-narrow", {BF16, SPARSE_WEIGHT, 16, true, 1, 8, 600, 136, .bound = 3}, false},
        {"rows-no-steps", {BF16, 0, 0, true, 2, 136, 0, 72, .bound = 15}, false},
        {"columns-b128", {BF16, SPARSE_X, 128, true, 2, 136, 136, 328, .bound = 15}, false},
        {"columns-column-major",
         {BF16, SPARSE_X, 64, true, 1, 136, 128, 200, .bound = 15, .is_y_column_major = true},
         false},
        {"columns-b16", {BF16, SPARSE_X, 16, true, 1, 88, 48, 328, .bound = 15}, false},
        {"columns-b8", {BF16, SPARSE_X, 8, true, 1, 88, 48, 328, .bound = 15}, false},
        {"columns-b64-f32",
         {INTO_F32, SPARSE_X | SPARSE_Y, 64, true, 1, 136, 72, 200, .bound = 15},
         false},
        {"columns-dense", {BF16, 0, 0, true, 1, 2040, 64, 3400, .bound = 15}, false},
        {"columns-sampled", {BF16, SPARSE_Y, 16, true, 1, 3000, 16, 3016, .bound = 15}, false},
        {"columns-split", {BF16, 0, 0, true, 1, 72, 6000, 136, .bound = 3}, false},
        {"columns-narrow", {BF16, SPARSE_X, 16, true, 1, 136, 600, 8, .bound = 3}, true},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        layer_case layer = cases[i].layer;
        layer.forward_only = true;
        bool is_small = layer.rows < 1000; // The others are large enough for Hopper's widest tiles.
        bool is_emulated = cases[i].is_emulated || (is_small && registry->full);
        unsigned scope =
            ON_EVERY_TIER | ON_GPU | (is_small ? ON_CPU : 0) | (is_emulated ? ON_EMULATOR : 0);
        registry_add(registry,
                     (test_case){scope, prepare, check_layer,
                                 arena_copy(&registry->arena, &layer, sizeof layer), NULL},
                     "linear/bias/%s", cases[i].name);
    }
}

void add_linear_cases(case_registry *registry) {
    static const struct {
        const char *name;
        layer_case layer;
    } cases[] = {
        // Sums of more than 8 bits show a second rounding.
        {"rounds-once", {BF16, SPARSE_WEIGHT, 64, true, 2, 64, 128, 128, 15, .reach = NEAR}},
        {"sums-16384-ones", {BF16, 0, 0, true, 4, 4096, 8, 8, 1, .reach = NEAR}},
        {"many-short-batches", {BF16, SPARSE_Y, 8, true, 301, 5, 8, 300, 3, .reach = NEAR}},
        {"long-ragged-sums", {BF16, 0, 0, false, 3, 701, 3, 37, 3, .reach = NEAR}},
        {"any-block-weight", {BF16, SPARSE_WEIGHT, 3, true, 2, 24, 41, 32, 15, .reach = NEAR}},
        {"no-inputs", {BF16, SPARSE_X | SPARSE_Y, 16, true, 1, 32, 0, 24, 3, .reach = NEAR}},
        {"no-rows", {BF16, 0, 0, true, 2, 0, 8, 24, 3, .reach = NEAR}},
        {"far-offset", {BF16, SPARSE_Y, 16, true, 2, 40, 16, 40, 3, .reach = FAR_OFFSET}},
        {"far-stride", {BF16, 0, 0, true, 2, 40, 16, 40, 3, .reach = FAR_STRIDE}},
        {"far-rows",
         {BF16, SPARSE_X | SPARSE_Y, 128, true, 1, 300, 200, 2048, 3, .reach = FAR_ROWS}},
    };
    add_random_cases(registry);
    add_bias_cases(registry);
    for (int i = 0; i < COUNT_OF(cases); i++)
        registry_add(registry,
                     (test_case){cases[i].layer.reach == FAR_ROWS ? ON_GPU : ON_DEVICES, prepare,
                                 check_layer, &cases[i].layer,
                                 cases[i].layer.reach == NEAR ? "elementwise" : FAR_GROUP},
                     "linear/%s", cases[i].name);
    for (int i = 0; i < 12; i++)
        registry_add(registry, (test_case){ON_HOST, prepare_layout, check_layout, NULL, NULL},
                     "linear/layout/%d", i);
}
