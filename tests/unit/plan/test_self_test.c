// Every tier of every device passes its self-test. tests/bench plants the faults.
#include "runtime/context.h"
#include "runtime_testing.h"

static void each_tier_that_the_device_has_passes(void **state) {
    blksp_context *context = *state;
    for (blksp_tier tier = BLKSP_TIER_MATRIX; tier <= BLKSP_TIER_HOPPER; tier++) {
        if (tier <= blksp_context_device(context)->best_tier)
            assert_ok(blksp_context_self_test(context, tier));
        else
            assert_fails(blksp_context_self_test(context, tier), BLKSP_ERROR_UNSUPPORTED,
                         "does not have it");
    }
    assert_invalid(blksp_context_self_test(context, BLKSP_TIER_AUTO), "must be matrix or hopper");
}

static void an_emulated_unit_passes(void **state) {
    const blksp_device_info *device = blksp_context_device(*state);
    if (device->is_gpu || ((const blksp_context *)*state)->traits.miscompiles_barriers)
        skip();
    blksp_context *context;
    const blksp_context_options options = {sizeof options, .emulate = "cdna"};
    assert_ok(blksp_context_create(device->selector, &options, &context));
    assert_ok(blksp_context_self_test(context, BLKSP_TIER_MATRIX));
    blksp_context_release(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(each_tier_that_the_device_has_passes),
        DEVICE_TEST(an_emulated_unit_passes),
    };
    return run_on_devices(0, tests, BSP_COUNT(tests));
}
