// A call of each kind that the API has.
#include "base/error.h"
#include "blksp/cuda.h"
#include "blksp/opencl.h"
#include "runtime/context.h"
#include "scene.h"

#define CONTEXT required(s, s->context)
#define BUFFER required(s, s->buffer)
#define LAYOUT(name) required(s, s->layouts->layouts[name])
#define MADE required(s, &s->made)
#define ON(name) sparse(s, BLKSP_BF16, name)
#define X ON(SQUARE)
#define DENSE dense(s, BLKSP_BF16, BATCH, SIDE, SIDE)
#define COLUMN dense(s, BLKSP_BF16, BATCH, SIDE, 1)
#define LINE dense(s, BLKSP_BF16, 1, BATCH, SIDE)
#define WEIGHT optional(s, vector(s, BLKSP_BF16, SIDE))
#define INDEX sparse(s, BLKSP_I32, SQUARE)
#define MAYBE(tensor) optional(s, tensor)
#define NUMBERS(...) required(s, (const int32_t[]){__VA_ARGS__})
#define TWICE required(s, (const int64_t[]){2, 1, 1})

static const blksp_layout_shape shape = {1, SIDE, SIDE, BLOCK};
static const blksp_pattern_options window = {.causal = true, .window = 70};
static const blksp_index_options deterministic = {.deterministic = true};

static blksp_status new_context(scene *s) {
    blksp_context *context = NULL;
    blksp_status status =
        blksp_context_create(s->context->traits.info.selector, NULL, required(s, &context));
    blksp_context_release(context);
    return status;
}

static blksp_status new_buffer(scene *s) {
    blksp_tensor x = blksp_tensor_dense(NULL, BLKSP_F32, 1, 2, 3);
    blksp_status status = blksp_tensor_allocate(CONTEXT, required(s, &x));
    blksp_buffer_release(x.buffer);
    return status;
}

static blksp_status share_with_cuda(scene *s, blksp_context **context, blksp_buffer **buffer) {
    struct CUstream_st *stream = NULL;
    void *pointer = NULL;
    BSP_TRY(blksp_cuda_get_stream(CONTEXT, required(s, &stream)));
    BSP_TRY(blksp_cuda_buffer_pointer(BUFFER, required(s, &pointer)));
    BSP_TRY(blksp_cuda_context_create(0, stream, required(s, context)));
    BSP_TRY(blksp_cuda_set_stream(required(s, *context), stream));
    return blksp_cuda_buffer_wrap(required(s, *context), required(s, pointer), 64,
                                  required(s, buffer));
}

static blksp_status share_with_opencl(scene *s, blksp_context **context, blksp_buffer **buffer) {
    struct _cl_command_queue *queue = NULL;
    struct _cl_mem *memory = NULL;
    BSP_TRY(blksp_opencl_get_queue(CONTEXT, required(s, &queue)));
    BSP_TRY(blksp_opencl_buffer_memory(BUFFER, required(s, &memory)));
    BSP_TRY(blksp_opencl_context_create(required(s, queue), required(s, context)));
    BSP_TRY(blksp_opencl_set_queue(required(s, *context), required(s, queue)));
    return blksp_opencl_buffer_wrap(required(s, *context), required(s, memory),
                                    required(s, buffer));
}

static blksp_status share(scene *s) {
    blksp_context *context = NULL;
    blksp_buffer *buffer = NULL;
    bool is_cuda = s->context->traits.info.backend == BLKSP_BACKEND_CUDA;
    blksp_status status = (is_cuda ? share_with_cuda : share_with_opencl)(s, &context, &buffer);
    blksp_context_release(context);
    blksp_buffer_release(buffer);
    return status;
}

static blksp_status copy_both_ways(scene *s) {
    char host[64] = "";
    BSP_TRY(blksp_buffer_write(CONTEXT, BUFFER, 1, required(s, host), sizeof host));
    return blksp_buffer_read(CONTEXT, BUFFER, 1, required(s, host), sizeof host);
}

static blksp_status measure_time(scene *s) {
    blksp_event *event = NULL;
    double time;
    BSP_TRY(blksp_event_record(CONTEXT, required(s, &event)));
    blksp_status status =
        blksp_event_elapsed_ms(required(s, event), required(s, event), required(s, &time));
    blksp_event_release(event);
    return status;
}

static blksp_status take_report(scene *s) {
    blksp_index_report *report = NULL;
    blksp_bad_index bad;
    BSP_TRY(blksp_index_report_create(s->context, required(s, &report)));
    blksp_status status = blksp_index_report_take(CONTEXT, required(s, report), required(s, &bad));
    blksp_index_report_release(report);
    return status;
}

static blksp_status wrap_report(scene *s) {
    blksp_index_report *report = NULL;
    BSP_TRY(blksp_index_report_wrap(CONTEXT, BUFFER, required(s, &report)));
    blksp_index_report_release(report);
    return BLKSP_OK;
}

static blksp_status planned_matmul(scene *s) {
    const blksp_tensor *a = X, *b = DENSE, *c = DENSE;
    blksp_matmul_plan *plan = NULL;
    BSP_TRY(blksp_matmul_plan_create(CONTEXT, a, b, c, NULL, required(s, &plan)));
    blksp_status status = blksp_matmul_plan_run(required(s, plan), 1, a, b, 0, c);
    blksp_matmul_plan_destroy(plan);
    return status;
}

// Other tiers lack these parameters, and a spoilt tensor may be valid but not suit them.
static blksp_status hopper_matmul(scene *s, const blksp_tensor *a, const blksp_tensor *c,
                                  const char *tile) {
    bool suits = s->context->traits.info.best_tier == BLKSP_TIER_HOPPER && s->flaw == NO_FLAW;
    const blksp_matmul_options options = {.struct_size = sizeof options,
                                          .tile = suits ? tile : NULL};
    return blksp_matmul(CONTEXT, 1, a, DENSE, 0, c, &options);
}

static blksp_status banded_matmul(scene *s) {
    return hopper_matmul(s, X, DENSE, "group=2");
}

static blksp_status reordered_tall_matmul(scene *s) {
    return hopper_matmul(s, DENSE, ON(SMALL_BLOCKS), "height=128,reorder=1");
}

static blksp_status paired_matmul(scene *s) {
    return hopper_matmul(s, DENSE, X, "multicast=1");
}

#define MATRIX(rows, columns) dense(s, BLKSP_BF16, 1, rows, columns)
#define ENDS vector(s, BLKSP_I32, BATCH)

static blksp_experts_tensors expert_layer(scene *s) {
    blksp_experts_tensors tensors = {sizeof tensors, .x = MATRIX(SIDE, SIDE)};
    tensors.w_in = DENSE;
    tensors.w_out = dense(s, BLKSP_BF16, BATCH, SIDE, SIDE / 2);
    tensors.top_k_weights = MATRIX(SIDE, 1);
    tensors.top_k_index = dense(s, BLKSP_I64, 1, SIDE, 1);
    return tensors;
}

static const blksp_experts_options swiglu = {.activation = BLKSP_SILU, .gating = BLKSP_STACKED};

static blksp_status experts(scene *s) {
    blksp_experts_tensors tensors = expert_layer(s);
    tensors.bias_in = MAYBE(LINE);
    tensors.preactivation = MAYBE(dense(s, BLKSP_BF16, 2, SIDE, SIDE / 2));
    return blksp_experts(CONTEXT, required(s, &tensors), MATRIX(SIDE, SIDE), &swiglu);
}

static blksp_status experts_backward(scene *s) {
    blksp_experts_tensors tensors = expert_layer(s);
    tensors.preactivation = dense(s, BLKSP_BF16, 2, SIDE, SIDE / 2);
    blksp_experts_gradients gradients = {sizeof gradients, .x = MAYBE(MATRIX(SIDE, SIDE))};
    gradients.w_in = MAYBE(DENSE);
    return blksp_experts_backward(CONTEXT, required(s, &tensors), MATRIX(SIDE, SIDE), 0,
                                  required(s, &gradients), &swiglu);
}

static blksp_status experts_input_backward(scene *s) {
    blksp_experts_tensors tensors = expert_layer(s);
    const blksp_tensor *grad_preactivation = dense(s, BLKSP_BF16, 2, SIDE, SIDE / 2);
    return blksp_experts_input_backward(CONTEXT, required(s, &tensors), grad_preactivation, 0,
                                        MAYBE(MATRIX(SIDE, SIDE)), MAYBE(DENSE), &swiglu);
}

static blksp_status matmul_after_self_test(scene *s) {
    s->context->is_self_test = false;
    blksp_status status = blksp_matmul(s->context, 1, X, DENSE, 0, DENSE, NULL);
    s->context->is_self_test = true;
    return status;
}

static const blksp_tensor *tokens(scene *s, int64_t count) {
    return dense(s, BLKSP_BF16, BATCH, count, 64);
}

static blksp_attention_tensors attending(scene *s, int64_t queries, int64_t keys) {
    return (blksp_attention_tensors){.q = tokens(s, queries),
                                     .k = tokens(s, keys),
                                     .v = tokens(s, keys),
                                     .o = tokens(s, queries)};
}

static const blksp_tensor *log_sums(scene *s) {
    blksp_tensor *sums = (blksp_tensor *)dense(s, BLKSP_F32, BATCH, SIDE, 1);
    if (sums != NULL && sums->rank == 3)
        sums->rank = 2;
    return sums;
}

static blksp_attention_gradients gradients_of(scene *s, blksp_attention_tensors *tensors) {
    tensors->lse = log_sums(s);
    tensors->layout = s->layouts->layouts[SQUARE];
    return (blksp_attention_gradients){.o = tokens(s, SIDE),
                                       .q = MAYBE(tokens(s, SIDE)),
                                       .k = MAYBE(tokens(s, SIDE)),
                                       .v = MAYBE(tokens(s, SIDE))};
}

static blksp_status decoding(scene *s) {
    blksp_attention_tensors tensors = attending(s, 1, 1 << 16);
    tensors.key_lengths = MAYBE(vector(s, BLKSP_I32, BATCH));
    return blksp_attention(CONTEXT, required(s, &tensors), NULL);
}

static blksp_status compressed_attention(scene *s) {
    const blksp_attention_tensors tensors = {
        .q = X, .k = X, .v = X, .o = X, .layout = s->layouts->layouts[SQUARE]};
    return blksp_attention(CONTEXT, &tensors, NULL);
}

static blksp_status attention_with_everything(scene *s) {
    blksp_attention_tensors tensors = attending(s, SIDE, SIDE);
    blksp_attention_gradients gradients = gradients_of(s, &tensors);
    tensors.mask = MAYBE(sparse(s, BLKSP_BOOL, SQUARE));
    tensors.bias = MAYBE(X);
    gradients.bias = MAYBE(X);
    tensors.sinks = MAYBE(vector(s, BLKSP_F32, BATCH));
    gradients.sinks = MAYBE(vector(s, BLKSP_F32, BATCH));
    tensors.embeddings = tokens(s, 8);
    gradients.embeddings = MAYBE(tokens(s, 8));
    tensors.query_relations = dense(s, BLKSP_I32, 1, BATCH, SIDE);
    tensors.key_relations = dense(s, BLKSP_I32, 1, BATCH, SIDE);
    const blksp_attention_options options = {
        .dropout = 0.1, .relative_terms = 1, .relative_bounds = {{-4, 3}}};
    return blksp_attention_backward(CONTEXT, &tensors, required(s, &gradients), &options);
}

static blksp_status selected_attention_backward(scene *s) {
    blksp_attention_tensors tensors = attending(s, SIDE, SIDE);
    const blksp_attention_gradients gradients = gradients_of(s, &tensors);
    const blksp_selection selection = {.query_block = 1,
                                       .key_block = BLOCK,
                                       .indices = dense(s, BLKSP_I32, BATCH, SIDE, 2),
                                       .key_counts =
                                           MAYBE(vector(s, BLKSP_I64, (SIDE + BLOCK - 1) / BLOCK))};
    tensors.layout = NULL;
    tensors.selection = &selection;
    return blksp_attention_backward(CONTEXT, &tensors, &gradients, NULL);
}

static blksp_status attention_with_functions(scene *s) {
    blksp_attention_tensors tensors = attending(s, SIDE, SIDE);
    blksp_attention_gradients gradients = gradients_of(s, &tensors);
    const blksp_attention_functions functions = {.mask = "return query >= key;",
                                                 .score = "return score + tensor0(head);",
                                                 .derivative = "return 1;",
                                                 .gradients = "add_gradient0(gradient, head);",
                                                 .tensors = {MAYBE(vector(s, BLKSP_F32, BATCH))}};
    tensors.functions = &functions;
    gradients.tensors[0] = functions.tensors[0] ? MAYBE(vector(s, BLKSP_F32, BATCH)) : NULL;
    return blksp_attention_backward(CONTEXT, &tensors, &gradients, NULL);
}

static blksp_status planned_attention_backward(scene *s) {
    blksp_attention_tensors tensors = attending(s, SIDE, SIDE);
    const blksp_attention_gradients gradients = gradients_of(s, &tensors);
    blksp_attention_plan *plan = NULL;
    BSP_TRY(blksp_attention_plan_create(CONTEXT, required(s, &tensors), &gradients, NULL,
                                        required(s, &plan)));
    blksp_status status =
        blksp_attention_plan_run(required(s, plan), required(s, &tensors), required(s, &gradients));
    blksp_attention_plan_destroy(plan);
    return status;
}

// CALL(name, function without "blksp_", arguments...)
// clang-format off
#define CALLS(CALL) \
    CALL(synchronize, context_synchronize, CONTEXT) \
    CALL(set_tuning, context_set_tuning, CONTEXT, NULL) \
    CALL(set_allocator, context_set_allocator, CONTEXT, NULL) \
    CALL(hold_plans, context_hold_plans, CONTEXT, false) \
    CALL(copy, buffer_copy, CONTEXT, BUFFER, 0, BUFFER, 64, 64) \
    CALL(fill, buffer_fill, CONTEXT, BUFFER, 3, 1, (size_t)5 << 30) \
    CALL(full, layout_full, shape, MADE) \
    CALL(from_mask, layout_from_mask, shape, required(s, (const uint8_t[16]){1, 0, 1}), MADE) \
    CALL(from_bsr, layout_from_bsr, shape, 2, NUMBERS(0, 1, 1, 2, 2), NUMBERS(3, 0), MADE) \
    CALL(from_coo, layout_from_coo, shape, 2, NULL, NUMBERS(3, 0), NUMBERS(1, 1), MADE) \
    CALL(transposed, layout_transpose, LAYOUT(SQUARE), MADE) \
    CALL(with_heads, layout_with_heads, LAYOUT(SQUARE), 1, MADE) \
    CALL(product, layout_product, LAYOUT(SQUARE), LAYOUT(ONE_BATCH), BLKSP_PRODUCT_EXACT, MADE) \
    CALL(outer, layout_product, LAYOUT(SQUARE), LAYOUT(ONE_BATCH), BLKSP_PRODUCT_OUTER, MADE) \
    CALL(either, layout_union, LAYOUT(SQUARE), LAYOUT(ONE_BATCH), MADE) \
    CALL(both, layout_intersection, LAYOUT(SQUARE), LAYOUT(OTHER_BLOCKS), MADE) \
    CALL(difference, layout_difference, LAYOUT(SQUARE), LAYOUT(OTHER_BLOCKS), MADE) \
    CALL(stripes, layout_row_stripes, LAYOUT(SQUARE), 100, MADE) \
    CALL(packed_rows, layout_without_empty_rows, LAYOUT(SQUARE), MADE) \
    CALL(reduced, layout_reduce_rows, LAYOUT(SQUARE), MADE) \
    CALL(linear_layout, layout_linear, LAYOUT(SQUARE), 100, false, MADE) \
    CALL(adapted, layout_adapt, LAYOUT(SMALL_BLOCKS), 32, MADE) \
    CALL(repeated, layout_repeat, LAYOUT(VERY_WIDE), TWICE, NULL, MADE) \
    CALL(interleaved, layout_repeat_interleave, LAYOUT(SQUARE), 2, NULL, MADE) \
    CALL(parts, layout_split, LAYOUT(SQUARE), 2, 8, MADE) \
    CALL(merged, layout_merge, LAYOUT(SQUARE), 1, 2, MADE) \
    CALL(causal, layout_causal, shape, MADE) \
    CALL(windowed, layout_window, shape, &window, MADE) \
    CALL(documents, layout_documents, shape, 2, NUMBERS(0, 99, 200), NULL, NULL, MADE) \
    CALL(longformer, layout_longformer, shape, 1, NUMBERS(5), &window, MADE) \
    CALL(bigbird, layout_bigbird, shape, 1, NUMBERS(5), 1, 7, &window, MADE) \
    CALL(strided, layout_strided, shape, 128, &window, MADE) \
    CALL(lengths, layout_causal_lengths, shape, NUMBERS(200), 0, MADE) \
    CALL(to_mask, layout_to_mask, LAYOUT(SQUARE), required(s, (uint8_t[32]){0}), 32) \
    CALL(to_rows, layout_to_occupied_rows, LAYOUT(SQUARE), required(s, (int64_t[8]){0}), 8) \
    CALL(to_places, layout_to_coordinates, LAYOUT(SQUARE), required(s, (int64_t[96]){0}), 96) \
    CALL(to_lut, layout_to_reverse_lut, LAYOUT(SQUARE), required(s, (int64_t[32]){0}), 32) \
    CALL(from_dense, layout_from_dense, CONTEXT, DENSE, BLOCK, MADE) \
    CALL(from_compressed, layout_from_compressed, CONTEXT, X, 16, MADE) \
    CALL(from_index, layout_from_index, CONTEXT, (blksp_layout_shape){BATCH, SIDE, SIDE, BLOCK}, \
         2, INDEX, NULL, MADE) \
    CALL(to_sparse, to_sparse, CONTEXT, DENSE, X) \
    CALL(to_dense, to_dense, CONTEXT, X, 0, DENSE) \
    CALL(block_mask, block_mask, CONTEXT, DENSE, BLOCK, dense(s, BLKSP_BOOL, BATCH, 4, 4)) \
    CALL(cast, cast, CONTEXT, X, INDEX) \
    CALL(ragged_cast, cast, CONTEXT, ON(ODD_SHAPE), ON(ODD_SHAPE)) \
    CALL(matmul, matmul, CONTEXT, 1, X, DENSE, 0, DENSE, NULL) \
    CALL(sampled_matmul, matmul, CONTEXT, 1, DENSE, DENSE, 0, ON(SMALL_BLOCKS), NULL) \
    CALL(sparse_matmul, matmul, CONTEXT, 1, X, ON(ONE_BATCH), 1, ON(OTHER_BLOCKS), NULL) \
    CALL(split_matmul, matmul, CONTEXT, 1, ON(VERY_WIDE), dense(s, BLKSP_BF16, 1, 1 << 18, 8), 0, \
         dense(s, BLKSP_F32, 1, BLOCK, 8), NULL) \
    CALL(packed_matmul, matmul, CONTEXT, 1, ON(VERY_WIDE), dense(s, BLKSP_BF16, 1, 1 << 18, 3), 0, \
         dense(s, BLKSP_F32, 1, BLOCK, 3), NULL) \
    CALL(matmul_backward, matmul_backward, CONTEXT, 1, X, DENSE, DENSE, 0, MAYBE(X), \
         MAYBE(DENSE), NULL) \
    CALL(fused_matmul, matmul, CONTEXT, 1, X, DENSE, 0, DENSE, \
         &(blksp_matmul_options){.bias = WEIGHT, .activation = BLKSP_GELU, \
                                 .preactivation = MAYBE(DENSE)}) \
    CALL(grouped, grouped_matmul, CONTEXT, MATRIX(SIDE, SIDE), DENSE, ENDS, MATRIX(SIDE, SIDE), \
         NULL) \
    CALL(grouped_backward, grouped_matmul_backward, CONTEXT, MATRIX(4096, SIDE), DENSE, ENDS, \
         MATRIX(4096, SIDE), 0, MAYBE(MATRIX(4096, SIDE)), MAYBE(DENSE), NULL) \
    CALL(linear, linear, CONTEXT, DENSE, ON(ONE_BATCH), WEIGHT, DENSE, NULL) \
    CALL(linear_backward, linear_backward, CONTEXT, DENSE, ON(ONE_BATCH), DENSE, 0, MAYBE(DENSE), \
         MAYBE(ON(ONE_BATCH)), WEIGHT, NULL) \
    CALL(scale, scale, CONTEXT, 2, X, X) \
    CALL(add, add, CONTEXT, X, ON(OTHER_BLOCKS), DENSE) \
    CALL(subtract, sub, CONTEXT, X, X, X) \
    CALL(add_scaled, add_scaled, CONTEXT, 2, X, 3, X, X) \
    CALL(multiply, mul, CONTEXT, X, X, X) \
    CALL(divide, div, CONTEXT, X, X, X) \
    CALL(multiply_backward, mul_backward, CONTEXT, X, X, X, MAYBE(X), MAYBE(X)) \
    CALL(divide_backward, div_backward, CONTEXT, X, X, X, MAYBE(X), MAYBE(X)) \
    CALL(exponential, exp, CONTEXT, X, X) \
    CALL(activate, activate, CONTEXT, BLKSP_GELU, X, X) \
    CALL(activate_backward, activate_backward, CONTEXT, BLKSP_GELU, X, X, X) \
    CALL(dropout, dropout, CONTEXT, 0.5, 1, 2, X, X, \
         &(blksp_dropout_options){.state = MAYBE(vector(s, BLKSP_I64, 2))}) \
    CALL(select_blocks, select_blocks, CONTEXT, tokens(s, SIDE), tokens(s, SIDE), \
         dense(s, BLKSP_I32, BATCH, SIDE, 2), MAYBE(dense(s, BLKSP_I32, 1, BATCH, SIDE)), \
         required(s, &(blksp_select_options){.query_block = 1, .key_block = BLOCK, \
                                             .key_lengths = MAYBE(vector(s, BLKSP_I32, 1))})) \
    CALL(listed_blocks, listed_blocks, CONTEXT, dense(s, BLKSP_I32, BATCH, SIDE, 2), \
         vector(s, BLKSP_I32, SIDE), dense(s, BLKSP_I32, BATCH, SIDE, 2), \
         vector(s, BLKSP_I32, SIDE), dense(s, BLKSP_BOOL, BATCH, SIDE, 3), \
         dense(s, BLKSP_BOOL, BATCH, SIDE, 3)) \
    CALL(softmax, softmax, CONTEXT, 1, X, X, NULL) \
    CALL(long_softmax, softmax, CONTEXT, 1, ON(VERY_WIDE), ON(VERY_WIDE), NULL) \
    CALL(softmax_backward, softmax_backward, CONTEXT, 1, X, X, X) \
    CALL(row_sum, row_sum, CONTEXT, X, COLUMN) \
    CALL(row_sum_backward, row_sum_backward, CONTEXT, COLUMN, X) \
    CALL(row_max, row_max, CONTEXT, X, COLUMN) \
    CALL(row_max_backward, row_max_backward, CONTEXT, X, COLUMN, X) \
    CALL(row_add, row_add, CONTEXT, X, COLUMN, X) \
    CALL(row_sub, row_sub, CONTEXT, X, COLUMN, X) \
    CALL(row_sub_backward, row_sub_backward, CONTEXT, X, COLUMN) \
    CALL(layer_norm, layer_norm, CONTEXT, 1e-5, X, WEIGHT, WEIGHT, X) \
    CALL(rms_norm, rms_norm, CONTEXT, 1e-5, DENSE, WEIGHT, WEIGHT, DENSE) \
    CALL(layer_norm_backward, layer_norm_backward, CONTEXT, 1e-5, X, WEIGHT, X, MAYBE(X), WEIGHT, \
         WEIGHT) \
    CALL(rms_norm_backward, rms_norm_backward, CONTEXT, 1e-5, X, WEIGHT, X, MAYBE(X), WEIGHT, \
         WEIGHT) \
    CALL(outer_sum, broadcast_add, CONTEXT, LINE, LINE, X) \
    CALL(outer_difference, broadcast_sub, CONTEXT, LINE, LINE, X) \
    CALL(outer_sum_backward, broadcast_add_backward, CONTEXT, X, MAYBE(LINE), MAYBE(LINE)) \
    CALL(outer_difference_backward, broadcast_sub_backward, CONTEXT, X, MAYBE(LINE), MAYBE(LINE)) \
    CALL(gather, gather, CONTEXT, ON(OTHER_BLOCKS), 2, INDEX, X, NULL) \
    CALL(scatter, scatter, CONTEXT, X, 1, INDEX, ON(OTHER_BLOCKS), NULL) \
    CALL(scatter_backward, scatter_backward, CONTEXT, X, 1, INDEX, X, NULL) \
    CALL(scatter_sum, scatter_sum, CONTEXT, X, 2, INDEX, X, NULL) \
    CALL(exact_scatter_sum, scatter_sum, CONTEXT, X, 0, INDEX, X, &deterministic) \
    CALL(adapt, adapt_layout, CONTEXT, X, ON(SMALL_BLOCKS)) \
    CALL(bsr_backward, matmul_backward, CONTEXT, 1, DENSE, ON(BLOCKS_OF_SIX), DENSE, 0, \
         MAYBE(DENSE), MAYBE(ON(BLOCKS_OF_SIX)), NULL) \
    CALL(any_block_mul, mul, CONTEXT, ON(BLOCKS_OF_SIX), DENSE, ON(BLOCKS_OF_SIX)) \
    CALL(any_block_adapt, adapt_layout, CONTEXT, X, ON(BLOCKS_OF_SIX)) \
    CALL(any_block_layout, layout_from_compressed, CONTEXT, ON(BLOCKS_OF_SIX), 16, MADE) \
    CALL(transpose, transpose, CONTEXT, X, ON(OTHER_BLOCKS)) \
    CALL(repeat, repeat, CONTEXT, X, TWICE, ON(TWICE_THE_BATCH)) \
    CALL(repeat_backward, repeat_backward, CONTEXT, ON(TWICE_THE_BATCH), TWICE, X) \
    CALL(interleave, repeat_interleave, CONTEXT, X, 2, ON(TWICE_THE_BATCH)) \
    CALL(interleave_backward, repeat_interleave_backward, CONTEXT, ON(TWICE_THE_BATCH), 2, X) \
    CALL(split, split, CONTEXT, X, 1, 2, ON(SPLIT_ROWS)) \
    CALL(merge, merge, CONTEXT, ON(SPLIT_ROWS), 1, 2, X)
// clang-format on

#define DEFINE(name, function, ...)             \
    static blksp_status call_##name(scene *s) { \
        return blksp_##function(__VA_ARGS__);   \
    }
CALLS(DEFINE)

#define STEP(function) \
    { #function, function, false }
#define LIST(name, ...) {#name, call_##name, false},

const step tour[] = {
    STEP(new_context),
    STEP(new_buffer),
    STEP(share),
    STEP(copy_both_ways),
    STEP(measure_time),
    STEP(take_report),
    STEP(wrap_report),
    STEP(planned_matmul),
    STEP(banded_matmul),
    STEP(reordered_tall_matmul),
    STEP(paired_matmul),
    STEP(experts),
    STEP(experts_backward),
    STEP(experts_input_backward),
    STEP(decoding),
    STEP(compressed_attention),
    STEP(attention_with_everything),
    STEP(selected_attention_backward),
    STEP(attention_with_functions),
    STEP(planned_attention_backward),
    CALLS(LIST)
    // Last, because the simulated kernels fail it and the context then loses its faster tiers.
    {"matmul_after_self_test", matmul_after_self_test, true},
    {NULL, NULL, false},
};
