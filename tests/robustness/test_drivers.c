// Machines whose drivers are missing, old or broken. Drivers load once, so each gets a process.
#include "backends/cuda/nvrtc.h"
#include "processes.h"
#include "support.h"

typedef struct situation {
    machine machine;
    const char *cuda_problem, *opencl_problem; // NULL if the backend works.
    const char *notice;
} situation;

#define GPU .sm = 90, .first_dimension_threads = 256, .memory_bytes = INT64_C(64) << 30
#define OPENCL(list) .has_icd_loader = true, .platforms = list

static const situation situations[] = {
    {{0, 0, GPU}, "driver is not installed", "ICD loader is not installed", NULL},
    {{0, 13000, GPU, OPENCL("g")}, "driver is not installed", NULL, NULL},
    {{11080, 12000, GPU, OPENCL("g")}, "it runs CUDA 11.8", NULL, "it runs CUDA 11.8"},
    {{13000, 0, GPU, OPENCL("g")}, "NVRTC 12 or newer", NULL, "NVRTC 12 or newer"},
    {{12080, 13000, GPU, OPENCL("g")}, "too old for NVRTC 13.0", NULL, "too old for NVRTC 13.0"},
    // Within a major release, a later compiler's cubin loads but its PTX does not.
    {{12020, 12080, GPU, OPENCL("")}, NULL, "finds no platform", NULL},
    {{12020, 12080, .sm = 100, .memory_bytes = 1}, "too old for NVRTC 12.8", "ICD loader", NULL},
    {{13000, 13000, .sm = 70, .memory_bytes = 1},
     "no longer compiles for sm_70; install NVRTC 12",
     "ICD loader",
     NULL},
    {{0, 0, GPU, OPENCL("bngb")}, "driver", NULL, NULL},
    {{0, 0, GPU, OPENCL("nn")}, "driver", "no device on its 2 platform", NULL},
    {{0, 0, GPU, OPENCL("bn")}, "driver", "clGetDeviceIDs failed with CL_OUT_OF_RESOURCES", NULL},
    {{0, 0, GPU, OPENCL("g"), .is_embedded = true}, "driver", "no 64-bit integers", NULL},
    {{0, 0, OPENCL("g"), .first_dimension_threads = 128, .memory_bytes = 1},
     "driver",
     "fewer than 256",
     NULL},
};

static void take_the_tour(const char *device) {
    layout_set layouts = create_layouts();
    scene s = open_scene(device, &layouts);
    for (const step *which = tour; which->name; which++)
        assert_ok(run_step(&s, which));
    close_scene(&s);
    release_layouts(&layouts);
}

static void expect_problem(blksp_backend backend, const char *problem) {
    blksp_context *context;
    if (problem == NULL) {
        assert_null(blksp_backend_problem(backend));
        take_the_tour(blksp_backend_name(backend));
        return;
    }
    assert_contains(blksp_backend_problem(backend), problem);
    assert_fails(blksp_context_create(blksp_backend_name(backend), NULL, &context),
                 BLKSP_ERROR_NO_DEVICE, problem);
}

static bool is_explained(int number) {
    const situation *given = &situations[number];
    simulated = given->machine;
    expect_problem(BLKSP_BACKEND_CUDA, given->cuda_problem);
    expect_problem(BLKSP_BACKEND_OPENCL, given->opencl_problem);
    blksp_context *context;
    blksp_status status = blksp_context_create("auto", NULL, &context);
    if (given->cuda_problem && given->opencl_problem)
        assert_fails(status, BLKSP_ERROR_NO_DEVICE, given->cuda_problem);
    else if (given->notice)
        assert_contains(blksp_context_notice(context), given->notice);
    else
        assert_true(status == BLKSP_OK && blksp_context_notice(context) == NULL);
    return true;
}

static void each_lack_is_named_and_spares_the_other_backend(void **state) {
    (void)state;
    assert_true(passes_in_processes(BSP_COUNT(situations), is_explained));
}

static const struct {
    int driver, installed, loaded, sm;
    const char *chosen;
} compilers[] = {
    {13000, 13000, 12080, 90, "NVRTC 12.8"},
    // NVRTC 13 has dropped the V100, and the simulated 12 does not know sm_120.
    {13000, 13000, 12080, 70, "NVRTC 12.8"},
    {13000, 12080, 13000, 70, "NVRTC 12.8"},
    {13000, 13000, 12080, 120, "NVRTC 13.0"},
    // The driver cannot load what 13 compiles.
    {12080, 12040, 13000, 90, "NVRTC 12.4"},
    {12080, 12040, 13000, 120, "NVRTC 12.4"},
};

static bool has_its_compiler(int number) {
    simulated.cuda_version = compilers[number].driver;
    simulated.nvrtc_version = compilers[number].installed;
    simulated.loaded_nvrtc_version = compilers[number].loaded;
    simulated.sm = compilers[number].sm;
    expect_problem(BLKSP_BACKEND_CUDA, NULL);
    assert_contains(blksp_device_get(0)->driver, compilers[number].chosen);
    return true;
}

static void the_loaded_nvrtc_comes_first_unless_another_serves_the_card_better(void **state) {
    (void)state;
    assert_true(passes_in_processes(BSP_COUNT(compilers), has_its_compiler));
}

static bool serves_two_cards(int number) {
    (void)number;
    simulated.loaded_nvrtc_version = 12080;
    for (int i = 0; i < 4; i++) {
        bsp_nvrtc_target target;
        assert_ok(bsp_nvrtc_find_target(i % 2 ? 70 : 120, &target));
        assert_int_equal(target.major, i % 2 ? 12 : 13);
    }
    return true;
}

static void each_card_of_a_machine_gets_its_own_nvrtc(void **state) {
    (void)state;
    assert_true(passes_in_processes(1, serves_two_cards));
}

// The simulated kernels compute nothing, so every tier fails.
static bool notices_add_up(int number) {
    (void)number;
    blksp_context *context;
    assert_ok(blksp_context_create("cuda:0", NULL, &context));
    assert_fails(blksp_context_self_test(context, BLKSP_TIER_HOPPER), BLKSP_ERROR_UNSUPPORTED,
                 "self-test");
    const char *first = blksp_context_notice(context);
    assert_fails(blksp_context_self_test(context, BLKSP_TIER_MATRIX), BLKSP_ERROR_UNSUPPORTED,
                 "self-test");
    const char *second = blksp_context_notice(context);
    assert_contains(second, "the hopper tier failed");
    assert_contains(second, "; the matrix tier failed");
    assert_contains(first, "the hopper tier failed");
    assert_null(strstr(first, "matrix"));
    assert_ptr_equal(blksp_context_notice(context), second);
    return true;
}

static void a_later_notice_joins_the_earlier_and_leaves_its_text_alone(void **state) {
    (void)state;
    assert_true(passes_in_processes(1, notices_add_up));
}

enum {
    FAULT_NOT_MET = 2
};

// A device that opens in spite of the fault must work, and one that is listed must open later.
static int open_first_context(const char *device, fault_kind kind, int calls) {
    blksp_context *context;
    start_fault(kind, calls, false);
    blksp_status status = blksp_context_create(device, NULL, &context);
    if (end_fault() == NULL)
        return status == BLKSP_OK ? FAULT_NOT_MET : EXIT_FAILURE;
    assert_true(status == BLKSP_OK || (context == NULL && blksp_last_error()[0] != '\0'));
    blksp_context_release(context);
    if (blksp_backend_problem(device[0] == 'c' ? BLKSP_BACKEND_CUDA : BLKSP_BACKEND_OPENCL) == NULL)
        take_the_tour(device);
    else
        assert_int_equal(present_usage().objects, 0);
    return EXIT_SUCCESS;
}

static void each_call_of_the_first_opening_fails_in_turn(void **state) {
    for (int kind = 0; kind < FAULT_KINDS; kind += DRIVER_FAULT) {
        int status = EXIT_SUCCESS, calls = 0;
        for (; status == EXIT_SUCCESS; calls++) {
            if (start_child() == 0)
                _exit(open_first_context(*state, (fault_kind)kind, calls));
            status = status_of_child();
        }
        if (status != FAULT_NOT_MET || calls < 5)
            fail_msg("a fault of kind %d in call %d gives the status %d", kind, calls - 1, status);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_lack_is_named_and_spares_the_other_backend),
        cmocka_unit_test(the_loaded_nvrtc_comes_first_unless_another_serves_the_card_better),
        cmocka_unit_test(each_card_of_a_machine_gets_its_own_nvrtc),
        cmocka_unit_test(a_later_notice_joins_the_earlier_and_leaves_its_text_alone),
        ON_BOTH_BACKENDS(each_call_of_the_first_opening_fails_in_turn),
    };
    return cmocka_run_group_tests(tests, isolate, NULL);
}
