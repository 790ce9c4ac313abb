// The fallback to the promised local memory, on a backend that refuses what the test tells it to.
#include "assertions.h"
#include "base/error.h"
#include "base/host.h"
#include "jit/pool_fallback.h"

#include <stdlib.h>

enum {
    PROMISED = 48 << 10,
    MEDIUM = 64 << 10,
    LARGE = 96 << 10,
    CHIP = 227 << 10
};

static struct {
    size_t largest_pool;
    blksp_status large_kernels; // What loading one beyond the promise gives. Probes are exempt.
    bool broken;
    int compilations;
} driver;

static blksp_status compile(void *native, const bsp_traits *traits, const char *source,
                            const char *defines, void **binary, size_t *bytes) {
    (void)native, (void)traits, (void)source, (void)defines;
    driver.compilations++;
    if (driver.broken)
        return BSP_FAIL(BLKSP_ERROR_COMPILE, "the compiler is broken");
    *bytes = 1;
    *binary = bsp_allocate(1, 1);
    return BLKSP_OK;
}

static blksp_status load_kernel(void *native, const void *binary, size_t bytes, const char *entry,
                                size_t pool_bytes, int registers, void **kernel) {
    (void)native, (void)binary, (void)bytes, (void)registers;
    *kernel = NULL;
    if (pool_bytes > PROMISED && strcmp(entry, "work") == 0 && driver.large_kernels != BLKSP_OK)
        return BSP_FAIL(driver.large_kernels, "another fault");
    return pool_bytes > driver.largest_pool ? BSP_FAIL(BLKSP_ERROR_COMPILE, "no room") : BLKSP_OK;
}

static void unload_kernel(void *native, void *kernel) {
    (void)native, (void)kernel;
}

static const bsp_backend backend = {.compiler_options = "",
                                    .compile = compile,
                                    .load_kernel = load_kernel,
                                    .unload_kernel = unload_kernel};
static const bsp_traits chip = {.local_bytes = PROMISED, .chip_local_bytes = CHIP};
static bsp_device device = {.backend = &backend, .traits = &chip};
static blksp_context context;

static int set_up(void **state) {
    (void)state;
    memset(&driver, 0, sizeof driver);
    driver.largest_pool = CHIP;
    context = (blksp_context){.device = &device, .traits = chip};
    return bsp_jit_hooks.open_device(&device) != BLKSP_OK;
}

static int tear_down(void **state) {
    (void)state;
    bsp_jit_hooks.close_device(&device);
    return 0;
}

typedef struct request {
    int64_t least, most;
    bsp_kernel_spec spec;
} request;

static blksp_status choose(const bsp_traits *traits, void *user, const bsp_kernel_spec **spec) {
    request *self = user;
    int64_t bytes = bsp_min(self->most, (int64_t)traits->chip_local_bytes);
    if (bytes < self->least)
        return BSP_UNSUPPORTED("the tile is too large");
    self->spec = (bsp_kernel_spec){
        .file = "work.cl", .entry = "work", .pool_bytes = (size_t)bytes, .text = "\n"};
    *spec = &self->spec;
    return BLKSP_OK;
}

static blksp_status try_between(int64_t least, int64_t most) {
    const bsp_kernel *kernel;
    return bsp_kernel_choose(&context, choose, &(request){.least = least, .most = most}, &kernel);
}

static size_t pool_given(int64_t wanted) {
    request asked = {.most = wanted};
    const bsp_kernel *kernel, *expected;
    assert_ok(bsp_kernel_choose(&context, choose, &asked, &kernel));
    assert_ok(bsp_kernel_get(&context, &asked.spec, &expected));
    assert_ptr_equal(kernel, expected);
    return asked.spec.pool_bytes;
}

static void a_generous_driver_costs_one_compilation(void **state) {
    (void)state;
    assert_int_equal(pool_given(LARGE), LARGE);
    assert_int_equal(driver.compilations, 1);
}

static void a_refused_pool_gives_way_to_the_promised_one_without_a_trace(void **state) {
    (void)state;
    driver.largest_pool = PROMISED;
    bsp_set_error("earlier");
    assert_int_equal(pool_given(LARGE), PROMISED);
    assert_string_equal(blksp_last_error(), "earlier");
    assert_fails(try_between(LARGE, LARGE), BLKSP_ERROR_UNSUPPORTED, "too large");
}

static void a_refusal_rules_out_larger_pools_only(void **state) {
    (void)state;
    driver.largest_pool = MEDIUM;
    assert_int_equal(pool_given(LARGE), PROMISED);
    int compilations = driver.compilations;
    assert_int_equal(pool_given(LARGE), PROMISED);
    assert_int_equal(pool_given(CHIP), PROMISED);
    assert_int_equal(driver.compilations, compilations);
    assert_int_equal(pool_given(MEDIUM), MEDIUM);
}

static void other_failures_are_reported_and_limit_nothing(void **state) {
    (void)state;
    const blksp_status faults[] = {BLKSP_ERROR_COMPILE, BLKSP_ERROR_DRIVER, BLKSP_ERROR_HOST_MEMORY,
                                   BLKSP_ERROR_DEVICE_MEMORY};
    driver.broken = true;
    assert_fails(try_between(0, LARGE), BLKSP_ERROR_COMPILE, "compiling work.cl");
    driver.broken = false;
    for (size_t i = 0; i < BSP_COUNT(faults); i++) {
        driver.large_kernels = faults[i];
        assert_fails(try_between(0, LARGE), faults[i], "another fault");
    }
    driver.large_kernels = BLKSP_OK;
    assert_int_equal(pool_given(LARGE), LARGE);
}

#define FALLBACK_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    setenv("BLKSP_DISK_CACHE", "0", 1);
    const struct CMUnitTest tests[] = {
        FALLBACK_TEST(a_generous_driver_costs_one_compilation),
        FALLBACK_TEST(a_refused_pool_gives_way_to_the_promised_one_without_a_trace),
        FALLBACK_TEST(a_refusal_rules_out_larger_pools_only),
        FALLBACK_TEST(other_failures_are_reported_and_limit_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
