// Attention problems without data or a device, for tests of the planner and of compilation.
#ifndef TESTS_ATTENTION_PROBLEMS_H
#define TESTS_ATTENTION_PROBLEMS_H

#include "choices.h"
#include "deviceless.h"
#include "ops/attention/families/families.h"
#include "ops/attention/plan.h"

typedef struct attention_spec {
    blksp_dtype dtype;
    int64_t heads, key_heads, queries, keys, features;
    const blksp_layout *layout;
    blksp_attention_options options;
    int query_block, key_block; // Unless 0, of a selection of 16 blocks for each row and key head.
    bool has_key_counts;
    int page; // Unless 0, the size of the pages that the keys lie in.
    // Their tensor 0 is f32, with an element for each head. A selection then has full blocks.
    blksp_attention_functions functions;
    bool has_tensor_gradient, has_mask, has_bias;
} attention_spec;

// Puts a first axis before the three of a packed tensor.
static inline blksp_tensor with_batch(blksp_tensor tensor, int64_t batch) {
    const int64_t *shape = tensor.shape, *strides = tensor.strides;
    return (blksp_tensor){.dtype = tensor.dtype,
                          .rank = 4,
                          .shape = {batch, shape[0], shape[1], shape[2]},
                          .strides = {shape[0] * strides[0], strides[0], strides[1], strides[2]}};
}

// Of the forward if `pass` is that, else of the backward.
static inline bsp_attention_problem attention_problem(attention_spec spec, int pass) {
    blksp_tensor q = blksp_tensor_dense(NULL, spec.dtype, spec.heads, spec.queries, spec.features);
    blksp_tensor k = blksp_tensor_dense(NULL, spec.dtype, spec.key_heads, spec.keys, spec.features);
    blksp_tensor lse = {.dtype = BLKSP_F32,
                        .rank = 2,
                        .shape = {spec.heads, spec.queries},
                        .strides = {spec.queries, 1}};
    blksp_attention_tensors tensors = {sizeof tensors, &q, &k, &k, &q, &lse, .layout = spec.layout};
    int64_t rows = spec.query_block ? (spec.queries - 1) / spec.query_block + 1 : 0;
    int64_t columns = spec.key_block ? (spec.keys - 1) / spec.key_block + 1 : 0;
    blksp_tensor indices =
        with_batch(blksp_tensor_dense(NULL, BLKSP_I32, spec.key_heads, rows, 16), 1);
    blksp_tensor key_counts = {.dtype = BLKSP_I32, .rank = 1, .shape = {columns}, .strides = {1}};
    blksp_selection selection = {sizeof selection, spec.query_block, spec.key_block, &indices,
                                 .key_counts = spec.has_key_counts ? &key_counts : NULL};
    tensors.selection = spec.key_block ? &selection : NULL;
    int64_t pages = spec.page ? spec.keys / spec.page : 0;
    blksp_tensor table = {
        .dtype = BLKSP_I32, .rank = 2, .shape = {1, pages}, .strides = {pages, 1}};
    if (spec.page) {
        q = with_batch(q, 1);
        k = with_batch(
            blksp_tensor_dense(NULL, spec.dtype, spec.key_heads, spec.page, spec.features), pages);
        tensors.page_table = &table;
    }
    blksp_attention_gradients gradients = {sizeof gradients, .o = &q, .q = &q, .k = &k, .v = &k};
    blksp_tensor slopes = {.dtype = BLKSP_F32, .rank = 1, .shape = {spec.heads}, .strides = {1}};
    blksp_tensor full = with_batch(blksp_tensor_dense(NULL, BLKSP_BOOL, 1, rows, columns), 1);
    blksp_tensor mask = blksp_tensor_dense(NULL, BLKSP_BOOL, 1, spec.queries, spec.keys);
    blksp_tensor bias = blksp_tensor_dense(NULL, spec.dtype, 1, spec.queries, spec.keys);
    spec.functions.tensors[0] = spec.functions.score ? &slopes : NULL;
    gradients.tensors[0] = spec.has_tensor_gradient ? &slopes : NULL;
    tensors.functions = &spec.functions;
    tensors.full_blocks = spec.key_block && (spec.functions.mask || spec.has_mask) ? &full : NULL;
    tensors.mask = spec.has_mask ? &mask : NULL;
    tensors.bias = spec.has_bias ? &bias : NULL;
    bsp_attention_call call;
    assert_ok(bsp_attention_read_tensors(&deviceless, &tensors,
                                         pass == PASS_FORWARD ? NULL : &gradients,
                                         BSP_BUFFER_OPTIONAL, &call));
    assert_ok(bsp_attention_check(&spec.options, &call));
    static bsp_text source; // Serves until the next problem is made.
    source.length = 0;
    assert_ok(bsp_attention_add_source(&call, &source));
    bsp_attention_problem problem;
    bsp_attention_describe(&call, &problem);
    return problem;
}

// As a layout would.
static inline void set_block(attention_arguments *shape, int block) {
    shape->own_shift = shape->other_shift = __builtin_ctz((unsigned)block);
}

typedef struct named_attention {
    const char *name;
    attention_spec spec;
} named_attention;

// Between them they have every option of kernels/attention/sequence.h, and every form of the matrix
// tier. Those with pages are for the forward alone.
static const named_attention chosen_on_device[] = {
    {"selected", {BLKSP_BF16, 4, 4, 4096, 4096, 128, .query_block = 128, .key_block = 128}},
    {"counted",
     {BLKSP_F16, 4, 2, 4096, 4096, 64, .query_block = 64, .key_block = 64, .has_key_counts = true}},
    {"by-token", {BLKSP_BF16, 32, 2, 4096, 4096, 128, .query_block = 1, .key_block = 64}},
    {"pages-16", {BLKSP_BF16, 8, 2, 1, 4096, 128, .query_block = 1, .key_block = 64, .page = 16}},
    {"pages-1", {BLKSP_F16, 2, 2, 4096, 4096, 64, .page = 1}},
};

#define NEIGHBOURS                                                                \
    .mask = "int down = query / 96 - key / 96, across = query % 96 - key % 96;\n" \
            "return (max(down, -down) <= 16) & (max(across, -across) <= 16);"
#define ALIBI .score = "return score + tensor0(head) * (key - query);", .derivative = "return 1;"
#define TEMPERATURE                                                                  \
    .score = "return score * tensor0(head);", .derivative = "return tensor0(head);", \
    .gradients = "add_gradient0(gradient * score, head);"

static const named_attention with_functions = {"functions",
                                               {BLKSP_F16, 4, 2, 4096, 4096, 64, .query_block = 64,
                                                .key_block = 64, .functions = {NEIGHBOURS, ALIBI}}};

static inline blksp_status choose_attention(const bsp_traits *traits,
                                            const bsp_attention_problem *problem, blksp_tier tier,
                                            int pass, const char *tile, bsp_choice *out) {
    const bsp_request request = {&bsp_attention_operation, problem,
                                 .lenient_passes = BSP_BACKWARD_PASSES, .tier = tier};
    return choose_with(traits, request, tile, pass, out);
}

#endif
