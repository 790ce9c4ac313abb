// Attention on a new length must not wait for the compiler.
#include "runtime/context.h"
#include "runtime_testing.h"

enum {
    FEATURES = 64,
    MOST_TOKENS = 40000
};

static const bsp_backend *real_backend;
static int loads;

static blksp_status count_load(void *device, const void *binary, size_t bytes, const char *entry,
                               size_t pool_bytes, int registers, void **kernel) {
    loads++;
    return real_backend->load_kernel(device, binary, bytes, entry, pool_bytes, registers, kernel);
}

static int set_up_counting(void **state) {
    static bsp_backend counting;
    blksp_context *context = open_context();
    real_backend = context->device->backend;
    counting = *real_backend;
    counting.load_kernel = count_load;
    context->device->backend = &counting;
    *state = context;
    return 0;
}

static int tear_down_counting(void **state) {
    ((blksp_context *)*state)->device->backend = real_backend;
    return tear_down_context(state);
}

// Returns how many kernels the plan had to load.
static int plan(blksp_context *context, int64_t queries, int64_t keys, bool backward) {
    blksp_tensor q = blksp_tensor_dense(NULL, BLKSP_F16, 4, queries, FEATURES);
    blksp_tensor k = blksp_tensor_dense(NULL, BLKSP_F16, 2, keys, FEATURES);
    blksp_tensor lse = {
        .dtype = BLKSP_F32, .rank = 2, .shape = {4, queries}, .strides = {queries, 1}};
    blksp_attention_tensors tensors = {
        .struct_size = sizeof tensors, .q = &q, .k = &k, .v = &k, .o = &q, .lse = &lse};
    blksp_attention_gradients gradients = {
        .struct_size = sizeof gradients, .o = &q, .q = &q, .k = &k, .v = &k};
    blksp_attention_options options = {.struct_size = sizeof options, .causal = true};
    blksp_attention_plan *made;
    loads = 0;
    assert_ok(blksp_attention_plan_create(context, &tensors, backward ? &gradients : NULL, &options,
                                          &made));
    blksp_attention_plan_destroy(made);
    return loads;
}

// Shorter sequences may have shorter tiles.
static void sequences_longer_than_a_tile_share_their_kernels(void **state) {
    for (int backward = 0; backward < 2; backward++) {
        assert_true(plan(*state, 129, 129, backward) > 0);
        for (int64_t tokens = 130; tokens < MOST_TOKENS; tokens += tokens / 7)
            assert_int_equal(plan(*state, tokens, tokens, backward), 0);
    }
}

static void decoding_compiles_only_for_its_first_token(void **state) {
    plan(*state, 1, 1, false);
    for (int64_t keys = 2; keys < MOST_TOKENS; keys += keys / 7 + 1)
        assert_int_equal(plan(*state, 1, keys, false), 0);
}

#define COUNTING_TEST(test) \
    cmocka_unit_test_setup_teardown(test, set_up_counting, tear_down_counting)

int main(void) {
    const struct CMUnitTest tests[] = {
        COUNTING_TEST(sequences_longer_than_a_tile_share_their_kernels),
        COUNTING_TEST(decoding_compiles_only_for_its_first_token),
    };
    return run_on_devices(0, tests, BSP_COUNT(tests));
}
