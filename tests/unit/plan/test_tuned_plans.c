// Plans follow the tuning rules on a real device.
#include "tuning_files.h"

static blksp_context *open_with_rules(const char *rules) {
    char text[1024];
    bsp_format(text, sizeof text, HEADER "device opencl *\n%sdevice cuda *\n%s", rules, rules);
    write_tuning(text);
    setenv("BLKSP_TUNING", tuning_file.text, 1);
    blksp_context *context = open_context();
    unsetenv("BLKSP_TUNING");
    return context;
}

static void expect_product(blksp_context *context, const char *tile, const char *rule) {
    blksp_tensor square = blksp_tensor_dense(NULL, BLKSP_F32, 1, 96, 96);
    blksp_matmul_plan *plan;
    assert_ok(blksp_matmul_plan_create(context, &square, &square, &square, NULL, &plan));
    const blksp_matmul_plan_info *info = blksp_matmul_plan_get_info(plan);
    assert_contains(info->problem_class, "matmul dtype=f32 output=f32 sparse=none");
    assert_int_equal(strstr(info->tile, tile) != NULL, rule != NULL);
    assert_contains(info->rule, rule ? rule : "");
    assert_int_equal(info->rule[0] != '\0', rule != NULL);
    blksp_matmul_plan_destroy(plan);
}

static void a_product_passes_over_rules_that_the_device_declines(void **state) {
    (void)state;
    blksp_context *context = open_with_rules("matmul -> portable panel=8\n"
                                             "matmul -> portable width=48\n"
                                             "matmul -> hopper\n"
                                             "nonsense\n");
    assert_contains(blksp_context_notice(context), "tuning.txt:6: ");
    bool is_cuda = blksp_context_device(context)->backend == BLKSP_BACKEND_CUDA;
    expect_product(context, "panel=8,", is_cuda ? "tuning.txt:8" : "tuning.txt:3");
    assert_ok(blksp_context_set_tuning(context, "none"));
    assert_null(blksp_context_notice(context));
    expect_product(context, "panel=8,", NULL);
    blksp_context_release(context);
}

static void each_pass_of_attention_gets_its_own_tile(void **state) {
    (void)state;
    blksp_context *context = open_with_rules(
        "attention features=..32 -> portable panel=3\n"
        "attention-backward reach=causal -> portable grad_q.panel=5,grad_kv.panel=7\n");
    blksp_tensor x = blksp_tensor_dense(NULL, BLKSP_F32, 2, 40, 16);
    blksp_tensor lse = blksp_tensor_dense(NULL, BLKSP_F32, 2, 40, 1);
    lse.rank = 2;
    blksp_attention_tensors tensors = {sizeof tensors, &x, &x, &x, &x, .lse = &lse};
    blksp_attention_gradients gradients = {sizeof gradients, .o = &x, .q = &x, .k = &x, .v = &x};
    blksp_attention_options options = {sizeof options, .causal = true};
    blksp_attention_plan *forward, *backward;
    assert_ok(blksp_attention_plan_create(context, &tensors, NULL, &options, &forward));
    assert_ok(blksp_attention_plan_create(context, &tensors, &gradients, &options, &backward));
    assert_contains(blksp_attention_plan_get_info(forward)->tile, "panel=3");
    const blksp_attention_plan_info *info = blksp_attention_plan_get_info(backward);
    assert_contains(info->tile, "grad_q.panel=5");
    assert_contains(info->tile, "grad_kv.panel=7");
    assert_string_equal(info->problem_class,
                        "attention-backward dtype=f32 block=0 density=75.. reach=causal "
                        "features=0..32 queries=17..64 keys=17..64 size=0..31 extras=no "
                        "deterministic=no");
    blksp_attention_plan_destroy(forward);
    blksp_attention_plan_destroy(backward);
    blksp_context_release(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FILE_TEST(a_product_passes_over_rules_that_the_device_declines),
        FILE_TEST(each_pass_of_attention_gets_its_own_tile),
    };
    return run_on_devices(0, tests, BSP_COUNT(tests));
}
