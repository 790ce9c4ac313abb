#include "index/problem.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

const char *const index_operation_names[INDEX_OPERATIONS] = {
    "gather", "scatter", "scatter_backward", "scatter_sum", "scatter_sum_deterministic"};

static bool is_sum(index_operation operation) {
    return operation == SCATTER_SUM || operation == DETERMINISTIC_SUM;
}

ref_pattern random_index_pattern(arena *owner, generator *random, const ref_pattern *indexed,
                                 int axis) {
    int64_t shape[] = {indexed->batch, indexed->rows, indexed->columns};
    for (int i = 0; i < 3; i++)
        if (i == axis)
            shape[i] = random_between(random, 1, shape[i] + (i == 0 ? 1 : indexed->block));
        else if (shape[i] > 0 && random_chance(random, 0.3))
            shape[i] = random_between(random, 1, shape[i]);
    pattern_kind kind =
        random_chance(random, 0.04) ? PATTERN_EMPTY : random_pattern_kind(random, true);
    return random_pattern(owner, random,
                          (ref_pattern){shape[0], shape[1], shape[2], indexed->block, NULL}, kind);
}

// Stores the low bytes, and returns what they stand for.
static int64_t store_index(host_tensor *index, size_t offset, int64_t value) {
    memcpy(index->bytes + offset, &value, ref_size(index->dtype));
    return index->dtype == BLKSP_I64 ? value
                                     : (int64_t)ref_load(index->dtype, index->bytes + offset);
}

ref_index fill_index(arena *owner, generator *random, host_tensor *index, int axis,
                     ref_pattern indexed, double bad_share) {
    int64_t *values = ARENA_NEW(owner, int64_t, ref_element_count(&index->pattern));
    ref_index reference = {index->pattern, values, axis, indexed};
    int64_t extent = ref_index_extent(&reference);
    // Some of these are good in their low 32 bits, and one may lie in the overhang.
    const int64_t bad[] = {-1,        extent,           extent + indexed.block, -extent,  INT32_MIN,
                           INT32_MAX, INT64_C(1) << 31, INT64_C(1) << 32,       INT64_MIN};
    int64_t value = 0;
    for (tensor_cursor at = {0}; host_tensor_next(index, &at);) {
        if (at.overhang) {
            store_index(index, at.offset,
                        random_chance(random, 0.5) ? 0 : RANDOM_CHOICE(random, bad));
            continue;
        }
        if (extent == 0 || random_chance(random, bad_share))
            value = RANDOM_CHOICE(random, bad);
        else if (random_chance(random, 0.8))
            value = random_between(random, 0, extent - 1);
        values[at.index] = store_index(index, at.offset, value);
    }
    return reference;
}

index_problem *index_problem_create(arena *owner, generator *random, index_form form, int axis,
                                    ref_pattern index, ref_pattern indexed, bool aligned) {
    tensor_placement placements[3];
    for (int i = 0; i < 3; i++)
        placements[i] = random_aligned_placement(random, false);
    if (!aligned)
        RANDOM_CHOICE(random, placements).offset++;
    bool gathers = reads_through_index(form.operation);
    index_problem *problem = ARENA_NEW(owner, index_problem, 1);
    problem->form = form;
    problem->axis = random_chance(random, 0.3) ? axis - 3 : axis;
    problem->index =
        host_tensor_create(owner, "index", INPUT, form.index_dtype, index, placements[0]);
    problem->source = host_tensor_create(owner, "source", INPUT, form.dtype,
                                         gathers ? indexed : index, placements[1]);
    problem->output = host_tensor_create(owner, "output", OUTPUT, form.dtype,
                                         gathers ? index : indexed, placements[2]);
    double bad_share = random_chance(random, 0.5) ? 0 : 0.02;
    problem->reference = fill_index(owner, random, problem->index, axis, indexed, bad_share);
    if (!is_sum(form.operation) || !ref_is_floating(form.dtype)) {
        fill_bits(problem->source, random);
        return problem;
    }
    // Terms of many scales, so that the order of a sum shows.
    fill_reals(problem->source, random, 4);
    for (tensor_cursor at = {0}; host_tensor_next(problem->source, &at);) {
        uint8_t *element = problem->source->bytes + at.offset;
        int scale = (int)random_between(random, -12, 0) * (form.dtype == BLKSP_F64 ? 3 : 1);
        ref_store(form.dtype, ldexp(ref_load(form.dtype, element), scale), element);
    }
    return problem;
}

void index_problem_set(index_problem *problem, const tensor_cursor *at, int64_t value) {
    ((int64_t *)problem->reference.values)[at->index] =
        store_index(problem->index, at->offset, value);
}

static double *zeros_like(arena *owner, const host_tensor *tensor) {
    return ARENA_NEW(owner, double, ref_element_count(&tensor->pattern));
}

// The reference moves each element's place in the source, and the bits follow.
static void evaluate_copies(arena *owner, index_problem *problem) {
    double *places = zeros_like(owner, problem->source),
           *moved = zeros_like(owner, problem->output);
    for (tensor_cursor at = {0}; host_tensor_next(problem->source, &at);)
        if (!at.overhang)
            places[at.index] = (double)at.offset;
    if (problem->form.operation == GATHER)
        ref_gather(&problem->reference, places, moved);
    else if (problem->form.operation == SCATTER)
        ref_scatter(&problem->reference, places, moved);
    else
        ref_scatter_backward(&problem->reference, places, moved);
    for (tensor_cursor at = {0}; host_tensor_next(problem->expected, &at);)
        if (!at.overhang && moved[at.index] != 0)
            memcpy(problem->expected->bytes + at.offset,
                   problem->source->bytes + (size_t)moved[at.index], ref_size(problem->form.dtype));
}

static void evaluate_integer_sums(arena *owner, index_problem *problem) {
    size_t size = ref_size(problem->form.dtype);
    uint64_t *sums = ARENA_NEW(owner, uint64_t, ref_element_count(&problem->output->pattern));
    for (tensor_cursor at = {0}; host_tensor_next(problem->source, &at);) {
        int64_t target = at.overhang ? -1 : ref_index_target(&problem->reference, at.index);
        uint64_t term = 0;
        memcpy(&term, problem->source->bytes + at.offset, size);
        if (target >= 0)
            sums[target] += term;
    }
    for (tensor_cursor at = {0}; host_tensor_next(problem->expected, &at);)
        if (!at.overhang)
            memcpy(problem->expected->bytes + at.offset, &sums[at.index], size);
}

static void evaluate_floating_sums(arena *owner, index_problem *problem) {
    const host_tensor *output = problem->output;
    const double *terms = host_tensor_matrix(owner, problem->source, false).values;
    double *sum = zeros_like(owner, output), *magnitude = zeros_like(owner, output);
    double *largest = zeros_like(owner, output), *count = zeros_like(owner, output);
    ref_scatter_sum(&problem->reference, terms, sum);
    for (int64_t i = 0; i < ref_element_count(&problem->source->pattern); i++) {
        int64_t target = ref_index_target(&problem->reference, i);
        if (target >= 0) {
            magnitude[target] += fabs(terms[i]);
            largest[target] = fmax(largest[target], fabs(terms[i]));
            count[target]++;
        }
    }
    bool wide = output->dtype == BLKSP_F64;
    bool fixed_point = wide || problem->form.operation == DETERMINISTIC_SUM;
    problem->bounds = bounds_create(owner, &output->pattern);
    for (int64_t i = 0; i < ref_element_count(&output->pattern); i++) {
        double additions = fmax(count[i] - 1, 0);
        // The header's cut of each term but the largest and the final rounding, or else a rounding
        // for each addition. The reference rounds too.
        double error = fixed_point ? additions * (wide ? 0x1p-63 : 0x1p-31) * largest[i] +
                                         (wide ? 0x1p-52 : 0x1p-24) * fabs(sum[i])
                                   : expm1(additions * 0x1p-24) * magnitude[i];
        error += additions * 0x1p-53 * magnitude[i];
        bounds_set(&problem->bounds, i, output->dtype, sum[i], additions > 0 ? error : 0);
    }
}

index_problem *index_problem_evaluate(arena *owner, index_problem *problem) {
    if (is_sum(problem->form.operation) && ref_is_floating(problem->form.dtype)) {
        evaluate_floating_sums(owner, problem);
        return problem;
    }
    problem->expected = host_tensor_copy(owner, problem->output);
    fill_constant(problem->expected, 0);
    if (is_sum(problem->form.operation))
        evaluate_integer_sums(owner, problem);
    else
        evaluate_copies(owner, problem);
    return problem;
}

blksp_status index_call(test_trial *trial, index_operation operation, const blksp_tensor *source,
                        int axis, const blksp_tensor *index, const blksp_tensor *output,
                        const blksp_index_options *options) {
    blksp_context *context = trial->context;
    if (operation == GATHER)
        return blksp_gather(context, source, axis, index, output, options);
    if (operation == SCATTER)
        return blksp_scatter(context, source, axis, index, output, options);
    if (operation == SCATTER_BACKWARD)
        return blksp_scatter_backward(context, source, axis, index, output, options);
    blksp_index_options deterministic = options ? *options : (blksp_index_options){0};
    deterministic.deterministic = true;
    blksp_status status = blksp_scatter_sum(context, source, axis, index, output,
                                            operation == SCATTER_SUM ? options : &deterministic);
    if (source)
        skip_if_device_lacks(trial, source->dtype, status);
    return status;
}

void expect_report(test_trial *trial, blksp_index_report *report, const ref_index *index) {
    const ref_pattern *own = &index->pattern;
    bool any = false;
    for (int64_t i = 0; i < ref_element_count(own) && !any; i++)
        any = ref_index_is_bad(index, i);
    blksp_bad_index bad;
    EXPECT_OK(trial, blksp_index_report_take(trial->context, report, &bad));
    trial_note(trial,
               "reported: %" PRId64 " at [%" PRId64 ", %" PRId64 ", %" PRId64
               "], axis %d of %" PRId64,
               bad.value, bad.batch, bad.row, bad.column, bad.axis, bad.extent);
    EXPECT(trial, bad.found == any, "a bad index was %s", any ? "not reported" : "made up");
    if (!any)
        return;
    int64_t element = (bad.batch * own->rows + bad.row) * own->columns + bad.column;
    EXPECT(trial,
           element >= 0 && bad.batch < own->batch && bad.row < own->rows &&
               bad.column < own->columns && ref_index_is_bad(index, element),
           "the reported position holds no bad index");
    EXPECT(trial,
           bad.value == index->values[element] && bad.axis == index->axis &&
               bad.extent == ref_index_extent(index),
           "the reported value, axis or extent is wrong");
    EXPECT_OK(trial, blksp_index_report_take(trial->context, report, &bad));
    EXPECT(trial, !bad.found, "taking the report did not empty it");
}

void expect_index_result(test_trial *trial, const index_problem *problem,
                         const device_tensor *output) {
    if (problem->expected)
        expect_bits(trial, output, problem->expected);
    else
        expect_within(trial, output, &problem->bounds);
}

void check_index_problem(test_trial *trial, const void *data) {
    const index_problem *problem = data;
    index_operation operation = problem->form.operation;
    device_tensor index = device_tensor_upload(trial, problem->index);
    device_tensor source = device_tensor_upload(trial, problem->source);
    device_tensor output = device_tensor_upload(trial, problem->output);
    trial_note(trial, "axis %d", problem->axis);
    blksp_index_options options = {.struct_size = sizeof options, .report = trial_report(trial)};
    EXPECT_OK(trial, index_call(trial, operation, &source.view, problem->axis, &index.view,
                                &output.view, &options));
    expect_index_result(trial, problem, &output);
    expect_report(trial, options.report, &problem->reference);

    const host_tensor *first = device_tensor_download(trial, &output);
    device_tensor_restore(trial, &output);
    trial_note(trial, "again, without a report");
    EXPECT_OK(trial, index_call(trial, operation, &source.view, problem->axis, &index.view,
                                &output.view, NULL));
    if (operation == SCATTER_SUM && problem->form.dtype != BLKSP_F64)
        expect_index_result(trial, problem, &output);
    else
        expect_bits(trial, &output, first);
    expect_unchanged(trial, &index);
    expect_unchanged(trial, &source);
}
