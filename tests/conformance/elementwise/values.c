// What the element-wise operations compute, on tensors of every form.
#include "elementwise/call.h"
#include "elementwise/cases.h"

#include <math.h>

typedef enum storage {
    ONE_LAYOUT,
    WHOLE_BLOCKS, // One layout, without an overhang.
    PACKED,
    STRIDED,
    MIXED, // Dense or on a layout of its own, and aligned to 16 bytes.
    UNALIGNED,
    STORAGE_COUNT
} storage;

typedef struct map_case {
    map_function function;
    bool backward;
    blksp_dtype dtype;
    storage form;
    int block; // If not 0, the shape is fixed and nothing is in place.
    bool special_values;
    tensor_reach input_reach, output_reach;
    bool other_block; // The random block is not a standard one.
} map_case;

typedef struct map_problem {
    map_case parameters;
    map_call call;
    int overwritten; // The input that is also the result, or -1.
    value_bounds bounds[MAP_TENSOR_COUNT];
} map_problem;

static ref_pattern draw_pattern(arena *owner, generator *random, const map_case *parameters) {
    static const int blocks[] = {4, 4, 8, 8, 16, 16, 16, 32, 32, 64, 128};
    int block = parameters->block;
    ref_pattern shape = {1, block + 3, block + 40, block, NULL};
    if (!block)
        shape = random_sparse_pattern(owner, random,
                                      parameters->other_block ? random_other_block(random)
                                                              : RANDOM_CHOICE(random, blocks));
    if (!block && parameters->form == ONE_LAYOUT)
        return shape;
    if (parameters->form == STRIDED || parameters->form == MIXED)
        shape.columns = round_up(shape.columns, 8);
    if (parameters->form == WHOLE_BLOCKS) {
        shape.rows = round_up(shape.rows, ref_block_height(&shape));
        shape.columns = round_up(shape.columns, ref_block_width(&shape));
    }
    return random_pattern(owner, random, shape, PATTERN_THICK);
}

// Magnitudes from 2^-7 to 8.
static void fill_spread(host_tensor *tensor, generator *random) {
    fill_reals(tensor, random, 8);
    for (tensor_cursor at = {0}; host_tensor_next(tensor, &at);) {
        uint8_t *element = tensor->bytes + at.offset;
        double value = ref_load(tensor->dtype, element);
        ref_store(tensor->dtype, ldexp(value, -(int)random_between(random, 0, 9)), element);
    }
}

static void fill_special(host_tensor *tensor, generator *random) {
    static const double values[] = {0, INFINITY, NAN, 1e30, 6e4, 100, 87, 30, 13, 9.5, 1e-30};
    for (tensor_cursor at = {0}; host_tensor_next(tensor, &at);) {
        double value = at.overhang ? 0 : RANDOM_CHOICE(random, values);
        ref_store(tensor->dtype, random_chance(random, 0.5) ? value : -value,
                  tensor->bytes + at.offset);
    }
}

static host_tensor *draw_tensor(arena *owner, generator *random, const map_case *parameters,
                                ref_pattern pattern, int index) {
    static const char *const names[] = {"a", "b", "grad_y", "the result", "grad_b"};
    storage form = parameters->form;
    tensor_role role = index < MAP_RESULT ? INPUT : OUTPUT;
    tensor_placement placement = {0};
    if (form == UNALIGNED)
        placement = random_placement(random);
    else if (form != PACKED)
        placement = random_aligned_placement(random, false);
    if (form >= STRIDED && role == INPUT && !parameters->block && random_chance(random, 0.2))
        placement.broadcast[random_between(random, 0, form == UNALIGNED ? 2 : 1)] = true;

    bool own_form = form >= MIXED;
    if (form == PACKED || form == STRIDED ||
        (own_form && !parameters->block && random_chance(random, 0.4)))
        pattern = dense_pattern(&pattern);
    else if (own_form)
        pattern = random_pattern(owner, random, pattern, random_pattern_kind(random, true));
    host_tensor *tensor =
        host_tensor_create(owner, names[index], role, parameters->dtype, pattern, placement);
    if (index == MAP_A && parameters->special_values)
        fill_special(tensor, random);
    else if (role == INPUT)
        fill_spread(tensor, random);
    return tensor;
}

static void choose_outputs(map_problem *problem, generator *random) {
    map_call *call = &problem->call;
    int input = call->backward ? MAP_GRAD_Y : MAP_A;
    if (!call->backward && call->tensors[MAP_B] && random_chance(random, 0.5))
        input = MAP_B;
    // The gradient of exp keeps y in the result.
    if (call->function == MAP_EXP)
        input = MAP_A;
    const bool *broadcast = call->tensors[input]->placement.broadcast;
    if (call->tensors[MAP_GRAD_B] && random_chance(random, 0.25)) {
        call->tensors[random_between(random, MAP_RESULT, MAP_GRAD_B)] = NULL;
    } else if (!broadcast[0] && !broadcast[1] && !broadcast[2] && random_chance(random, 0.35)) {
        problem->overwritten = input;
        call->tensors[MAP_RESULT] = call->tensors[input];
    }
}

static const void *prepare(arena *owner, generator *random, const void *data) {
    static const double probabilities[] = {0.1, 0.1, 0.5, 0.5, 0.73, 0.9, 0, 1};
    const map_case *parameters = data;
    map_problem *problem = ARENA_NEW(owner, map_problem, 1);
    *problem =
        (map_problem){.parameters = *parameters,
                      .call = {.function = parameters->function, .backward = parameters->backward},
                      .overwritten = -1};
    map_call *call = &problem->call;
    call->dropout.probability = parameters->block ? 0.3 : RANDOM_CHOICE(random, probabilities);
    call->dropout.seed = random_bits(random);
    call->dropout.offset = random_bits(random);

    bool binary = map_descriptions[call->function].inputs == 2;
    const bool takes[] = {true, binary, call->backward, true, binary && call->backward};
    ref_pattern pattern = draw_pattern(owner, random, parameters);
    for (int i = 0; i < MAP_TENSOR_COUNT; i++)
        if (takes[i])
            call->tensors[i] = draw_tensor(owner, random, parameters, pattern, i);
    if (!parameters->block)
        choose_outputs(problem, random);
    for (int i = MAP_RESULT; i < MAP_TENSOR_COUNT; i++)
        if (call->tensors[i])
            problem->bounds[i] = map_call_bounds(owner, call, i);
    return problem;
}

static void check(test_trial *trial, const void *data) {
    const map_problem *problem = data;
    const map_case *parameters = &problem->parameters;
    host_tensor *const *hosts = problem->call.tensors;
    device_tensor tensors[MAP_TENSOR_COUNT] = {0};
    blksp_tensor views[MAP_TENSOR_COUNT] = {0};
    int64_t rows =
        parameters->input_reach == FAR_ROWS ? far_row_count(hosts[MAP_A], parameters->block) : 0;
    for (int i = 0; i < MAP_TENSOR_COUNT; i++) {
        tensor_reach reach = i < MAP_RESULT ? parameters->input_reach : parameters->output_reach;
        if (i == MAP_RESULT && problem->overwritten >= 0)
            tensors[i] = tensors[problem->overwritten];
        else if (hosts[i])
            tensors[i] = device_tensor_upload_far(trial, hosts[i], reach, rows);
        views[i] = tensors[i].view;
        if (parameters->form <= WHOLE_BLOCKS)
            views[i].layout = views[MAP_A].layout;
    }
    trial_note(trial, "the result overwrites input %d", problem->overwritten);
    blksp_status status = map_call_run(trial, &problem->call, views);
    skip_if_device_lacks(trial, parameters->dtype, status);
    expect_ok(trial, status, "the call");
    for (int i = 0; i < MAP_TENSOR_COUNT; i++)
        if (hosts[i] && i >= MAP_RESULT)
            expect_within(trial, &tensors[i], &problem->bounds[i]);
        else if (hosts[i] && i != problem->overwritten)
            expect_unchanged(trial, &tensors[i]);
}

// The state on the device adds to the arguments, and carries between their halves.
static void check_dropout_state(test_trial *trial, const void *data) {
    const map_problem *problem = data;
    ref_dropout dropout = problem->call.dropout;
    host_tensor *host = host_tensor_create(&trial->arena, "state", INPUT, BLKSP_I64,
                                           (ref_pattern){1, 1, 2, 0, NULL}, (tensor_placement){0});
    ref_store(BLKSP_I64, 7, host_tensor_at(host, 0, 0, 0));
    ref_store(BLKSP_I64, 0x1p32 - 1, host_tensor_at(host, 0, 0, 1));
    device_tensor state = device_tensor_upload(trial, host);
    device_tensor x = device_tensor_upload(trial, problem->call.tensors[MAP_A]);
    device_tensor y = device_tensor_upload(trial, problem->call.tensors[MAP_RESULT]);
    blksp_dropout_options options = {.struct_size = sizeof options, .state = &state.view};
    EXPECT_OK(trial, blksp_dropout(trial->context, dropout.probability, dropout.seed - 7,
                                   dropout.offset - UINT32_MAX, &x.view, &y.view, &options));
    expect_within(trial, &y, &problem->bounds[MAP_RESULT]);
    expect_unchanged(trial, &state);
}

static void add(case_registry *registry, map_case parameters, unsigned scope, const char *kind,
                int number) {
    bool far = parameters.input_reach != NEAR;
    const char *dtype = blksp_dtype_name(parameters.dtype);
    test_case test = {scope, prepare, check,
                      arena_copy(&registry->arena, &parameters, sizeof parameters),
                      far                             ? FAR_GROUP
                      : parameters.dtype == BLKSP_F32 ? "elementwise-f32"
                                                      : "elementwise"};
    registry_add(registry, test, "elementwise/%s%s/%s/%s/%d",
                 map_descriptions[parameters.function].name, parameters.backward ? "-backward" : "",
                 kind, dtype, number);
}

// A GPU compiles a program for nearly every case, so by default it takes a third of them.
static void add_function(case_registry *registry, map_function function, bool backward) {
    static const char *const names[] = {"one-layout", "whole-blocks", "packed",
                                        "strided",    "mixed",        "unaligned"};
    for (blksp_dtype dtype = BLKSP_F16; dtype <= BLKSP_F64; dtype++) {
        map_case parameters = {.function = function, .backward = backward, .dtype = dtype};
        for (storage form = 0; form < STORAGE_COUNT; form++) {
            parameters.form = form;
            bool on_gpu = (function + dtype + form) % 3 == 0;
            for (int number = 0; number < (registry->full ? 6 : form >= MIXED ? 2 : 1); number++)
                add(registry, parameters, on_gpu && number == 0 ? ON_DEVICES : ON_CPU, names[form],
                    number);
        }
        static const storage compressed[] = {ONE_LAYOUT, WHOLE_BLOCKS, MIXED, UNALIGNED};
        for (int i = 0; (registry->full || dtype == BLKSP_F32) && i < COUNT_OF(compressed); i++)
            add(registry, (map_case){function, backward, dtype, compressed[i], .other_block = true},
                ON_DEVICES, "any-block", i);
        parameters.form = ONE_LAYOUT;
        parameters.block = 16;
        parameters.special_values = true;
        if (!backward || map_descriptions[function].activation)
            add(registry, parameters, ON_DEVICES, "special-values", 0);
    }
}

static void add_far_cases(case_registry *registry) {
    // Passing over gigabytes takes a CPU too long.
    static const struct {
        map_function function;
        storage form;
        tensor_reach inputs, output;
        unsigned scope;
    } cases[] = {{MAP_DROPOUT, ONE_LAYOUT, FAR_OFFSET, FAR_OFFSET, ON_DEVICES},
                 {MAP_DROPOUT, STRIDED, FAR_STRIDE, FAR_STRIDE, ON_DEVICES},
                 {MAP_SILU, MIXED, FAR_ROWS, AFTER_EMPTY_ROWS, ON_DEVICES},
                 {MAP_SILU, WHOLE_BLOCKS, FAR_ROWS, FAR_ROWS, ON_GPU},
                 {MAP_SILU, ONE_LAYOUT, FAR_ROWS, FAR_ROWS, ON_GPU},
                 {MAP_SILU, STRIDED, FAR_ROWS, FAR_ROWS, ON_GPU},
                 {MAP_MUL, MIXED, FAR_ROWS, FAR_ROWS, ON_GPU}};
    for (int i = 0; i < COUNT_OF(cases); i++)
        add(registry,
            (map_case){cases[i].function, false, BLKSP_F16, cases[i].form, 128, false,
                       cases[i].inputs, cases[i].output, false},
            cases[i].scope, "far", i);
}

void add_elementwise_value_cases(case_registry *registry) {
    for (map_function function = 0; function < MAP_FUNCTION_COUNT; function++) {
        add_function(registry, function, false);
        add_function(registry, function, true);
    }
    for (int block = 4; block <= 1024; block *= 2) {
        map_case ragged = {MAP_DROPOUT, .dtype = BLKSP_BF16, .form = ONE_LAYOUT, .block = block};
        map_case mixed = {MAP_DIV, .dtype = BLKSP_F32, .form = MIXED, .block = block};
        // A GPU's specialised program, too.
        add(registry, ragged, ON_DEVICES | (block == 16 ? ON_EMULATOR : 0), "block", block);
        add(registry, mixed, ON_DEVICES | (block == 16 ? ON_EMULATOR : 0), "block", block);
    }
    add_far_cases(registry);
    static const map_case stateful = {MAP_DROPOUT, .dtype = BLKSP_F32, .form = PACKED, .block = 8};
    registry_add(
        registry,
        (test_case){ON_DEVICES, prepare, check_dropout_state, &stateful, "elementwise-f32"},
        "elementwise/dropout/state");
}
