// Compiling, caching and launching kernels.
#include "base/error.h"
#include "base/os.h"
#include "jit/compile.h"
#include "jit/disk_cache.h"
#include "jit/pool_fallback.h"
#include "probe_kernel.h"

#include <time.h>

#define THREADS 4

// The largest pool that the device offers, up to what a GPU may have.
static bsp_kernel_spec large_probe(const blksp_context *context) {
    return probe_spec((size_t)bsp_min((int64_t)context->traits.chip_local_bytes, 227 << 10));
}

typedef struct worker {
    pthread_t thread;
    blksp_context *context;
    blksp_buffer *out;
    const bsp_kernel *kernel;
    int32_t base;
    bool right;
} worker;

static void *launch_repeatedly(void *argument) {
    worker *self = argument;
    bsp_kernel_spec spec = large_probe(self->context);
    self->right = bsp_kernel_get(self->context, &spec, &self->kernel) == BLKSP_OK;
    for (int32_t base = self->base; base < self->base + 100 && self->right; base++)
        self->right =
            probe_launch(self->context, self->kernel, self->out, base, NULL) == BLKSP_OK &&
            probe_is_right(self->context, self->out, base, NULL);
    if (!self->right)
        print_error("%s\n", blksp_last_error());
    return NULL;
}

// The first test of each device, so that the threads also race to compile.
static void threads_share_one_kernel(void **state) {
    (void)state;
    worker workers[THREADS];
    for (int i = 0; i < THREADS; i++) {
        blksp_context *context = open_context();
        workers[i] = (worker){.context = context, .out = probe_buffer(context), .base = i * 1000};
    }
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&workers[i].thread, NULL, launch_repeatedly, &workers[i]),
                         0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(workers[i].thread, NULL);
    for (int i = 0; i < THREADS; i++) {
        assert_true(workers[i].right);
        assert_ptr_equal(workers[i].kernel, workers[0].kernel);
        blksp_buffer_release(workers[i].out);
        blksp_context_release(workers[i].context);
    }
}

static void the_pool_probe_builds_at_the_promised_size(void **state) {
    blksp_context *context = *state;
    bsp_kernel_spec spec = bsp_pool_probe_spec(context->traits.local_bytes);
    const bsp_kernel *kernel;
    assert_ok(bsp_kernel_get(context, &spec, &kernel));
}

static void a_kernel_reads_a_table_or_null(void **state) {
    blksp_context *context = *state;
    bsp_kernel_spec spec = large_probe(context);
    const bsp_kernel *kernel;
    assert_ok(bsp_kernel_get(context, &spec, &kernel));
    const int32_t extra[PROBE_GROUPS] = {100, 200, 300};
    bsp_table table;
    assert_ok(bsp_table_upload(context, extra, PROBE_GROUPS, &table));
    blksp_buffer *out = probe_buffer(context);
    assert_ok(probe_launch(context, kernel, out, 7, table.memory));
    bsp_table_release(&table);
    assert_true(probe_is_right(context, out, 7, extra));
    assert_ok(probe_launch(context, kernel, out, -7, NULL));
    assert_true(probe_is_right(context, out, -7, NULL));
    blksp_buffer_release(out);

    assert_ok(bsp_kernel_launch(context, kernel, &(bsp_launch){.groups = 0}));
    assert_fails(bsp_kernel_launch(context, kernel, &(bsp_launch){.groups = INT64_C(1) << 31}),
                 BLKSP_ERROR_UNSUPPORTED, "2147483648 work-groups");
}

static void a_compiler_log_names_the_file_and_line(void **state) {
    bsp_kernel_spec spec = {.file = "broken.cl",
                            .entry = "broken",
                            .text = "#if 0\n#include \"kernels/common/half.h\"\n#endif\n"
                                    "#include \"kernels/common/dialect.h\"\n"
                                    "KERNEL(1) broken(GLOBAL int *out) { *out = missing; }\n"};
    const bsp_kernel *kernel;
    assert_fails(bsp_kernel_get(*state, &spec, &kernel), BLKSP_ERROR_COMPILE, "missing");
    bool cuda = blksp_context_device(*state)->backend == BLKSP_BACKEND_CUDA;
    assert_contains(blksp_last_error(), cuda ? "broken.cl(5)" : "broken.cl:5");
}

static void a_barrier_between_work_items_does_not_compile_for_a_cpu(void **state) {
    if (blksp_context_device(*state)->is_gpu)
        skip();
    bsp_kernel_spec spec = probe_spec(1024);
    spec.serial_on_cpu = false;
    const bsp_kernel *kernel;
    assert_fails(bsp_kernel_get(*state, &spec, &kernel), BLKSP_ERROR_COMPILE,
                 "a_cpu_gets_no_barrier");
}

static void wrong_specifications_are_refused(void **state) {
    blksp_context *context = *state;
    const bsp_kernel *kernel;
    bsp_kernel_spec spec = {.file = "kernels/none.cl", .entry = "none"};
    assert_fails(bsp_kernel_get(context, &spec, &kernel), BLKSP_ERROR_COMPILE, "kernels/none.cl");
    spec = probe_spec(context->traits.chip_local_bytes + 16);
    assert_fails(bsp_kernel_get(context, &spec, &kernel), BLKSP_ERROR_UNSUPPORTED, "local memory");
    spec = large_probe(context);
    spec.entry = "absent";
    assert_int_not_equal(bsp_kernel_get(context, &spec, &kernel), BLKSP_OK);
    assert_contains(blksp_last_error(), "loading absent of probe.cl");
    for (int i = 0; i < 100; i++)
        bsp_define(&spec, "ONE_OF_MANY", i);
    assert_fails(bsp_kernel_get(context, &spec, &kernel), BLKSP_ERROR_COMPILE, "do not fit");
}

static blksp_status refuse_to_compile(void *device, const bsp_traits *traits, const char *source,
                                      const char *defines, void **binary, size_t *bytes) {
    (void)device, (void)traits, (void)source, (void)defines;
    *binary = NULL;
    *bytes = 0;
    return BSP_FAIL(BLKSP_ERROR_COMPILE, "not on disk");
}

static bool loads_from_disk(const bsp_device *real, const bsp_traits *traits,
                            const bsp_kernel_spec *spec) {
    bsp_backend backend = *real->backend;
    backend.compile = refuse_to_compile;
    bsp_device device = {.backend = &backend, .native = real->native, .traits = traits};
    void *kernel;
    if (bsp_kernel_build(&device, spec, &kernel) != BLKSP_OK) {
        assert_contains(blksp_last_error(), "not on disk");
        return false;
    }
    backend.unload_kernel(device.native, kernel);
    return true;
}

static void the_disk_serves_only_the_same_source_defines_device_and_driver(void **state) {
    const blksp_context *context = *state;
    const bsp_device *device = context->device;
    bsp_kernel_spec spec = large_probe(context);
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    assert_true(loads_from_disk(device, device->traits, &spec));
    clock_gettime(CLOCK_MONOTONIC, &end);
    print_message("Loaded from disk in %.1f ms.\n",
                  (double)(end.tv_sec - start.tv_sec) * 1e3 +
                      (double)(end.tv_nsec - start.tv_nsec) / 1e6);

    bsp_traits traits = *device->traits;
    traits.info.driver[0]++;
    assert_false(loads_from_disk(device, &traits, &spec));
    traits = *device->traits;
    traits.info.name[0]++;
    assert_false(loads_from_disk(device, &traits, &spec));
    bsp_define(&spec, "UNUSED", 1);
    assert_false(loads_from_disk(device, device->traits, &spec));
    spec = large_probe(context);
    spec.text = "";
    assert_false(loads_from_disk(device, device->traits, &spec));
}

// The dumped source is the cache's key, which lets the test plant an entry.
static void an_entry_that_the_driver_refuses_is_replaced(void **state) {
    const blksp_context *context = *state;
    const bsp_device *device = context->device;
    bsp_kernel_spec spec = large_probe(context);
    test_path dumps = make_temporary_folder();
    setenv("BLKSP_DUMP_DIR", dumps.text, 1);
    assert_true(loads_from_disk(device, device->traits, &spec));
    unsetenv("BLKSP_DUMP_DIR");
    assert_int_equal(find_files(dumps.text, "probe-", NULL), 2);
    test_path path;
    assert_int_equal(find_files(dumps.text, "bin", &path) + find_files(dumps.text, ".ptx", &path),
                     1);
    remove_tree(path.text);
    assert_int_equal(find_files(dumps.text, "", &path), 1);
    void *source;
    size_t bytes;
    assert_true(bsp_file_read(path.text, &source, &bytes));
    bsp_text key = {0};
    bsp_text_append(&key, source, bytes);
    static const char no_program[256] = "no program";
    bsp_disk_cache_write(key.data, no_program, sizeof no_program);
    free(key.data);
    free(source);
    remove_tree(dumps.text);

    assert_false(loads_from_disk(device, device->traits, &spec));
    bsp_set_error("an earlier failure");
    void *kernel;
    assert_ok(bsp_kernel_build(device, &spec, &kernel));
    assert_string_equal(blksp_last_error(), "an earlier failure");
    device->backend->unload_kernel(device->native, kernel);
    assert_true(loads_from_disk(device, device->traits, &spec));
}

int main(void) {
    test_path cache = make_temporary_folder();
    setenv("BLKSP_CACHE_DIR", cache.text, 1);
    unsetenv("BLKSP_DISK_CACHE");
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(threads_share_one_kernel),
        DEVICE_TEST(the_pool_probe_builds_at_the_promised_size),
        DEVICE_TEST(a_kernel_reads_a_table_or_null),
        DEVICE_TEST(a_compiler_log_names_the_file_and_line),
        DEVICE_TEST(a_barrier_between_work_items_does_not_compile_for_a_cpu),
        DEVICE_TEST(wrong_specifications_are_refused),
        DEVICE_TEST(the_disk_serves_only_the_same_source_defines_device_and_driver),
        DEVICE_TEST(an_entry_that_the_driver_refuses_is_replaced),
    };
    int status = run_on_devices(0, tests, BSP_COUNT(tests));
    remove_tree(cache.text);
    return status;
}
