// The benchmark's check of attention must pass the library's results, and catch those of a problem
// that differs only slightly.
#include "base/numbers.h"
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

// Runs with `given`, which describe `problem`. Then once more after changing a number on the
// device.
static void assert_change_is_caught(const attention_problem *problem,
                                    const blksp_attention_tensors *given, const operand *changed,
                                    int64_t index, int32_t value) {
    const blksp_attention_options causal = {.causal = true};
    accuracy found;
    assert_works(succeeded(blksp_attention(device->context, given, &causal)) &&
                 attention_verify_forward(device, problem, &found));
    assert_works(
        succeeded(blksp_buffer_write(device->context, changed->tensor.buffer,
                                     (size_t)index * sizeof value, &value, sizeof value)) &&
        succeeded(blksp_attention(device->context, given, &causal)));
    assert_false(attention_verify_forward(device, problem, &found));
    assert_int_equal(last_outcome(), OUTCOME_WRONG);
}

static void a_missing_block_is_caught(void **state) {
    (void)state;
    attention_problem selected = p;
    selected.window = 0;
    selected.lists = (block_lists){QUERIES, KEYS, 1, 16, .causal = true};
    assert_works(lists_draw(device, &selected.lists, HEADS, 0.25, 1));
    const operand *indices = &selected.lists.indices;
    blksp_attention_tensors given = tensors;
    given.selection =
        &(blksp_selection){.query_block = 1, .key_block = 16, .indices = &indices->tensor};
    assert_change_is_caught(&selected, &given, indices, indices->count - 1, -1);
}

// Of the second sequence's single query, which is neither the first row nor the last.
static void a_wrong_page_is_caught(void **state) {
    (void)state;
    enum {
        SEQUENCES = 4,
        SLOTS = 8,
        PAGES = 25
    }; // k holds all of them, with one head.
    attention_problem packed = {p.q,
                                p.k,
                                p.v,
                                p.o,
                                .causal = true,
                                .tokens_first = true,
                                .page_size = SLOTS,
                                .packed_decodes = SEQUENCES - 1};
    packed.k.shape = packed.v.shape = (blksp_layout_shape){SEQUENCES, PAGES * SLOTS, FEATURES, 0};
    operand documents;
    assert_works(page_table_draw(device, SEQUENCES, PAGES, 1, &packed.page_table) &&
                 ramp_create(device, SEQUENCES + 1, 0, 1, QUERIES, &documents));
    blksp_tensor q = {p.q.tensor.buffer,
                      0,
                      BLKSP_BF16,
                      4,
                      .shape = {1, HEADS, QUERIES, FEATURES},
                      .strides = {0, FEATURES, HEADS * FEATURES, 1}};
    blksp_tensor k = {p.k.tensor.buffer,
                      0,
                      BLKSP_BF16,
                      4,
                      .shape = {SEQUENCES * PAGES, 1, SLOTS, FEATURES},
                      .strides = {SLOTS * FEATURES, 0, FEATURES, 1}};
    blksp_tensor o = q, v = k, table = operand_as_vector(&packed.page_table, 2),
                 starts = operand_as_vector(&documents, 2);
    o.buffer = p.o.tensor.buffer;
    v.buffer = p.v.tensor.buffer;
    blksp_attention_tensors given = {
        .q = &q, .k = &k, .v = &v, .o = &o, .query_documents = &starts, .page_table = &table};
    assert_change_is_caught(&packed, &given, &packed.page_table, PAGES,
                            *(int32_t *)packed.page_table.values);
}

// Returns the list's pairs, found one by one.
static int64_t check_list(const block_lists *lists, int64_t slice, int64_t query) {
    const int32_t *list = list_of(lists, slice, query);
    int64_t own_key = query + lists->keys - lists->queries, pairs = 0;
    bool is_listed[KEYS] = {false};
    for (int64_t i = 0; i < lists->indices.shape.columns && list[i] >= 0; i++) {
        assert_false(is_listed[list[i]]);
        is_listed[list[i]] = true;
    }
    assert_true(is_listed[0]);
    for (int64_t key = 0; key <= own_key; key++)
        pairs += is_listed[key / lists->key_block];
    if (lists->query_block == 1) {
        assert_true(is_listed[own_key / lists->key_block]);
        assert_int_equal(pairs,
                         smaller(own_key, 4 * lists->key_block + own_key % lists->key_block) + 1);
    }
    return pairs;
}

static void lists_have_their_blocks_and_pairs(void **state) {
    (void)state;
    for (int query_block = 1; query_block <= 32; query_block += 31) {
        block_lists lists = {QUERIES, KEYS, query_block, 32, .causal = true, .with_sink = true};
        assert_works(lists_draw(device, &lists, HEADS, 5.0 / 13, 1));
        int64_t pairs = 0;
        for (int64_t i = 0; i < HEADS * QUERIES; i++)
            pairs += check_list(&lists, i / QUERIES, i % QUERIES);
        assert_int_equal((int64_t)lists_pairs(&lists), pairs);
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
        cmocka_unit_test(a_missing_block_is_caught),
        cmocka_unit_test(a_wrong_page_is_caught),
        cmocka_unit_test(lists_have_their_blocks_and_pairs),
        cmocka_unit_test(pairs_are_counted),
    };
    return cmocka_run_group_tests(tests, create_operands, release_everything);
}
