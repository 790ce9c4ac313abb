// The benchmark's check of attention must pass the library's results, and catch those of a problem
// that differs only slightly.
#include "check/attention.h"
#include "support.h"

enum {
    HEADS = 4,
    QUERIES = 300,
    KEYS = 400,
    FEATURES = 24,
    WINDOW = 200
};

static const options chosen = {.seed = 1};
static session *device;
static attention_problem p = {.causal = true, .window = WINDOW};
static operand *const operands[] = {&p.q, &p.o,      &p.grad_o, &p.grad_q, &p.k,
                                    &p.v, &p.grad_k, &p.grad_v, &p.lse};

static const blksp_attention_tensors tensors = {
    .q = &p.q.tensor, .k = &p.k.tensor, .v = &p.v.tensor, .o = &p.o.tensor, .lse = &p.lse.tensor};
static const blksp_attention_options right = {.causal = true, .window = WINDOW};
static const blksp_attention_options wrong[] = {
    {.causal = true, .window = WINDOW - 1},
    {.causal = true, .window = WINDOW, .sink_tokens = 1},
    {.causal = true, .window = WINDOW, .has_scale = true, .scale = 0.21}}; // 3% too much.

static bool forward_passes(const blksp_attention_options *how) {
    assert_works(succeeded(blksp_attention(device->context, &tensors, how)));
    accuracy found;
    return attention_verify_forward(device, &p, &found);
}

static void run_backward(blksp_attention_gradients outputs, const blksp_attention_options *how) {
    outputs.o = &p.grad_o.tensor;
    assert_works(succeeded(blksp_attention_backward(device->context, &tensors, &outputs, how)));
}

static void a_wrong_forward_is_caught(void **state) {
    (void)state;
    assert_works(forward_passes(&right));
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        assert_false(forward_passes(&wrong[i]));
        assert_int_equal(last_outcome(), OUTCOME_WRONG);
    }
}

static void each_wrong_gradient_is_caught(void **state) {
    (void)state;
    static const blksp_attention_gradients alone[] = {
        {.q = &p.grad_q.tensor}, {.k = &p.grad_k.tensor}, {.v = &p.grad_v.tensor}};
    static const char *const names[] = {"dq: ", "dk: ", "dv: "};
    assert_works(forward_passes(&right));
    for (size_t i = 0; i < COUNT_OF(alone); i++)
        run_backward(alone[i], &right);
    accuracy found;
    assert_works(attention_verify_backward(device, &p, &found));
    for (size_t i = 0; i < COUNT_OF(alone); i++) {
        for (size_t fault = 0; fault < COUNT_OF(wrong); fault++) {
            run_backward(alone[i], &wrong[fault]);
            assert_false(attention_verify_backward(device, &p, &found));
            assert_int_equal(last_outcome(), OUTCOME_WRONG);
            assert_message_has(names[i]);
        }
        run_backward(alone[i], &right);
    }
}

static void pairs_are_counted(void **state) {
    (void)state;
    // The first query sees 101 keys, and each later one another, up to the window.
    assert_true(attention_pairs(&p) == HEADS * (100 * (101 + 200) / 2.0 + 200 * WINDOW));
}

static int create_operands(void **state) {
    (void)state;
    device = session_open(&chosen, NULL);
    const blksp_layout_shape queries = {HEADS, QUERIES, FEATURES, 0};
    const blksp_layout_shape keys = {HEADS / 2, KEYS, FEATURES, 0};
    bool ok = device != NULL;
    for (size_t i = 0; ok && operands[i] != &p.lse; i++)
        ok = operand_create(device, BLKSP_BF16, i < 4 ? queries : keys, NULL, operands[i]) &&
             operand_fill_random(device, operands[i], i);
    ok = ok && operand_create(device, BLKSP_F32, (blksp_layout_shape){HEADS, QUERIES, 1, 0}, NULL,
                              &p.lse);
    p.lse.tensor.rank = 2;
    return !ok;
}

int main(void) {
    if (!has_device())
        return SKIPPED;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_wrong_forward_is_caught),
        cmocka_unit_test(each_wrong_gradient_is_caught),
        cmocka_unit_test(pairs_are_counted),
    };
    return cmocka_run_group_tests(tests, create_operands, release_everything);
}
