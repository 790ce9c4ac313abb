// Choosing devices, and a context's life.
#include "base/error.h"
#include "blksp/cuda.h"
#include "blksp/opencl.h"
#include "plan/cache.h"
#include "runtime/context.h"
#include "runtime_testing.h"

static void the_device_is_described(void **state) {
    const blksp_context *context = *state;
    const blksp_device_info *info = blksp_context_device(context);
    print_message("%s, %s, %s, PCI %s, tier %s, cache %zu, local %zu of %zu\n", info->vendor,
                  info->driver, info->architecture, info->pci_address,
                  blksp_tier_name(info->best_tier), (size_t)info->cache_bytes,
                  context->traits.local_bytes, context->traits.chip_local_bytes);
    assert_string_equal(info->selector, (*tested_device())->selector);
    assert_true(info->name[0] != '\0' && info->vendor[0] != '\0' && info->driver[0] != '\0');
    assert_true(info->compute_units > 0 && info->memory_bytes > 0 && info->max_buffer_bytes > 0);
    assert_null(blksp_backend_problem(info->backend));
    assert_null(blksp_context_notice(context));

    int sm = context->traits.nvidia_sm;
    blksp_tier tier = sm >= 80 ? BLKSP_TIER_MATRIX : BLKSP_TIER_PORTABLE;
    bool hopper = sm == 90 && info->backend == BLKSP_BACKEND_CUDA;
    assert_int_equal(info->best_tier, hopper ? BLKSP_TIER_HOPPER : tier);
    assert_in_range(context->traits.local_bytes, 32768, context->traits.chip_local_bytes);
}

static int preference(const blksp_device_info *info) {
    return (info->backend == BLKSP_BACKEND_CUDA) + info->is_gpu;
}

static void assert_selects_at_least(const char *selector, const blksp_device_info *rival) {
    blksp_context *context;
    bsp_set_error("an earlier failure");
    assert_ok(blksp_context_create(selector, NULL, &context));
    assert_string_equal(blksp_last_error(), "an earlier failure");
    assert_true(preference(blksp_context_device(context)) >= preference(rival));
    if (strcmp(selector, "auto") != 0)
        assert_int_equal(blksp_context_device(context)->backend, rival->backend);
    blksp_context_release(context);
}

static void automatic_choices_prefer_the_better_device(void **state) {
    const blksp_device_info *info = blksp_context_device(*state);
    assert_selects_at_least("auto", info);
    assert_selects_at_least(blksp_backend_name(info->backend), info);
}

static void the_environment_chooses_only_if_the_caller_does_not(void **state) {
    const char *selector = blksp_context_device(*state)->selector;
    blksp_context *context;
    setenv("BLKSP_DEVICE", selector, 1);
    assert_ok(blksp_context_create("", NULL, &context));
    assert_string_equal(blksp_context_device(context)->selector, selector);
    blksp_context_release(context);
    setenv("BLKSP_DEVICE", "gpu", 1);
    assert_invalid(blksp_context_create(NULL, NULL, &context), "BLKSP_DEVICE is \"gpu\"");
    blksp_context_release(open_context());
    unsetenv("BLKSP_DEVICE");
}

static void wrong_selectors_are_refused(void **state) {
    static const char *const malformed[] = {"cuda:",  "cuda:-1", "opencl:0x", "opencl0",
                                            "auto:0", "CUDA",    " cuda",     "cuda:4294967296"};
    for (size_t i = 0; i < BSP_COUNT(malformed); i++) {
        blksp_context *context = *state;
        assert_invalid(blksp_context_create(malformed[i], NULL, &context), malformed[i]);
        assert_null(context);
    }
    blksp_context *context;
    assert_fails(blksp_context_create("opencl:999", NULL, &context), BLKSP_ERROR_NO_DEVICE,
                 "opencl:999");
    assert_invalid(blksp_context_create("auto", NULL, NULL), "out is NULL");
    assert_null(blksp_device_get(-1));
    assert_null(blksp_device_get(blksp_device_count()));
}

static void emulation_changes_one_context_alone(void **state) {
    const blksp_context *plain = *state;
    const char *selector = plain->traits.info.selector;
    blksp_context *context;
    assert_invalid(
        blksp_context_create(selector, &(blksp_context_options){.emulate = "amd"}, &context),
        "emulate is \"amd\", but must be \"nvidia\", \"cdna\", \"rdna3\", \"rdna4\", "
        "\"intel8\", \"intel16\" or NULL");
    blksp_status status =
        blksp_context_create(selector, &(blksp_context_options){.emulate = "nvidia"}, &context);
    if (plain->traits.nvidia_sm != 0) {
        assert_fails(status, BLKSP_ERROR_UNSUPPORTED, "is an NVIDIA device");
        return;
    }
    if (strstr(plain->traits.info.driver, "PoCL 5.") ||
        strstr(plain->traits.info.driver, "PoCL 6.")) {
        assert_fails(status, BLKSP_ERROR_UNSUPPORTED, "PoCL 5 or 6");
        return;
    }
    assert_ok(status);
    assert_true(context->traits.emulated && context->traits.nvidia_sm == 0);
    assert_int_equal(context->traits.matrix_unit, BSP_MATRIX_UNIT_NVIDIA);
    assert_int_equal(blksp_context_device(context)->best_tier, BLKSP_TIER_MATRIX);
    assert_ptr_equal(context->device, plain->device);
    assert_int_equal(plain->device->traits->info.best_tier, BLKSP_TIER_PORTABLE);
    blksp_context_release(context);
}

typedef struct witness {
    blksp_context *context;
    int releases;
} witness;

static blksp_status build_witness(blksp_context *context, const void *user, void **plan,
                                  size_t *bytes) {
    (void)context;
    *plan = (void *)user;
    *bytes = 0;
    return BLKSP_OK;
}

static void release_witness(void *plan) {
    witness *self = plan;
    assert_ok(blksp_context_synchronize(self->context));
    self->releases++;
}

static void cached_plans_go_with_the_last_reference_and_before_the_queue(void **state) {
    (void)state;
    witness cached = {open_context(), 0};
    bsp_plan_recipe recipe = {
        .build = build_witness, .destroy = release_witness, .user = &cached, .key = ""};
    void *plan;
    assert_ok(bsp_plan_cache_get(cached.context, &recipe, &plan));
    blksp_context_release(bsp_context_retain(cached.context));
    assert_int_equal(cached.releases, 0);
    blksp_context_release(cached.context);
    assert_int_equal(cached.releases, 1);
}

static void the_other_backends_interop_is_refused(void **state) {
    blksp_context *context = *state;
    blksp_buffer *buffer = filled_buffer(context, 4, 0);
    if (context->traits.info.backend == BLKSP_BACKEND_OPENCL) {
        void *pointer;
        assert_invalid(blksp_cuda_set_stream(context, NULL), "context is on opencl:");
        assert_invalid(blksp_cuda_buffer_pointer(buffer, &pointer), "buffer is on opencl:");
    } else {
        struct _cl_mem *memory;
        assert_invalid(blksp_opencl_set_queue(context, NULL), "context is on cuda:");
        assert_invalid(blksp_opencl_buffer_memory(buffer, &memory), "buffer is on cuda:");
    }
    blksp_buffer_release(buffer);
}

static void events_measure_the_work_between_them(void **state) {
    blksp_context *context = *state;
    const size_t bytes = (size_t)8 << 20;
    blksp_buffer *buffer = filled_buffer(context, bytes, 0);
    blksp_event *events[3];
    assert_ok(blksp_event_record(context, &events[0]));
    for (int i = 1; i < 3; i++) {
        assert_ok(blksp_buffer_fill(context, buffer, 0, 1, bytes));
        assert_ok(blksp_event_record(context, &events[i]));
    }
    double part, whole;
    assert_ok(blksp_event_elapsed_ms(events[0], events[1], &part));
    assert_ok(blksp_event_elapsed_ms(events[0], events[2], &whole));
    // No memory takes 8 MB in less than 0.2 microseconds, and none needs a minute.
    assert_true(part > 2e-4 && whole > part && whole < 6e4);
    for (int i = 0; i < 3; i++)
        blksp_event_release(events[i]);
    blksp_buffer_release(buffer);
}

static void events_outlive_their_context_and_do_not_mix(void **state) {
    blksp_context *other = open_context();
    blksp_event *ours, *theirs;
    assert_ok(blksp_event_record(*state, &ours));
    assert_ok(blksp_event_record(other, &theirs));
    blksp_context_release(other);
    double elapsed = 1;
    assert_invalid(blksp_event_elapsed_ms(ours, theirs, &elapsed), "two contexts");
    assert_invalid(blksp_event_elapsed_ms(ours, NULL, &elapsed), "end is NULL");
    assert_ok(blksp_event_elapsed_ms(theirs, theirs, &elapsed));
    assert_true(elapsed == 0);
    blksp_event_release(ours);
    blksp_event_release(theirs);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(the_device_is_described),
        DEVICE_TEST(automatic_choices_prefer_the_better_device),
        DEVICE_TEST(the_environment_chooses_only_if_the_caller_does_not),
        DEVICE_TEST(wrong_selectors_are_refused),
        DEVICE_TEST(emulation_changes_one_context_alone),
        DEVICE_TEST(cached_plans_go_with_the_last_reference_and_before_the_queue),
        DEVICE_TEST(the_other_backends_interop_is_refused),
        DEVICE_TEST(events_measure_the_work_between_them),
        DEVICE_TEST(events_outlive_their_context_and_do_not_mix),
    };
    return run_on_devices(0, tests, BSP_COUNT(tests));
}
