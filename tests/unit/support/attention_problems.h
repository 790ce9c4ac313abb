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
} attention_spec;

// Of the forward if `pass` is that, else of the backward.
static inline bsp_attention_problem attention_problem(attention_spec spec, int pass) {
    blksp_tensor q = blksp_tensor_dense(NULL, spec.dtype, spec.heads, spec.queries, spec.features);
    blksp_tensor k = blksp_tensor_dense(NULL, spec.dtype, spec.key_heads, spec.keys, spec.features);
    blksp_tensor lse = {.dtype = BLKSP_F32,
                        .rank = 2,
                        .shape = {spec.heads, spec.queries},
                        .strides = {spec.queries, 1}};
    blksp_attention_tensors tensors = {sizeof tensors, &q, &k, &k, &q, &lse, .layout = spec.layout};
    blksp_attention_gradients gradients = {sizeof gradients, .o = &q, .q = &q, .k = &k, .v = &k};
    bsp_attention_call call;
    assert_ok(bsp_attention_read_tensors(&deviceless, &tensors,
                                         pass == PASS_FORWARD ? NULL : &gradients,
                                         BSP_BUFFER_OPTIONAL, &call));
    assert_ok(bsp_attention_check(&spec.options, &call));
    bsp_attention_problem problem;
    bsp_attention_describe(&call, &problem);
    return problem;
}

static inline blksp_status choose_attention(const bsp_traits *traits,
                                            const bsp_attention_problem *problem, blksp_tier tier,
                                            int pass, const char *tile, bsp_choice *out) {
    const bsp_request request = {&bsp_attention_operation, problem,
                                 .lenient_passes = BSP_BACKWARD_PASSES, .tier = tier};
    return choose_with(traits, request, tile, pass, out);
}

#endif
