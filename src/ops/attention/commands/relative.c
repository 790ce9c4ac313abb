// The relative terms' table, q·embeddingsᵀ, and the two products of its gradient.
#include "base/error.h"
#include "base/host.h"
#include "ops/attention/commands/commands.h"

enum {
    TABLE,
    INTO_Q,
    INTO_EMBEDDINGS
};

enum {
    CHUNK_QUERIES = 512 // Each chunk of a slice has a sum of its own for the embeddings' gradient.
};

static attention_view transposed(attention_view view) {
    return (attention_view){view.origin, view.batch, view.head, view.feature, view.token, 0, 1};
}

// Packed floats in scratch.
static attention_view scratch_view(const bsp_attention_call *call, int64_t at, int64_t rows,
                                   int64_t columns) {
    return (attention_view){at / (int64_t)sizeof(float),
                            call->heads * rows * columns,
                            rows * columns,
                            columns,
                            1,
                            0,
                            1};
}

static blksp_status enqueue_product(bsp_run *run, const bsp_command *command) {
    const bsp_attention_call *call = run->call;
    const score_arguments *features = &bsp_state_of(run->plan)->features;
    i32 dtype = call->arrays[BSP_Q].matrix.dtype, widths = features->widths;
    attention_view q = bsp_placed_view(run, BSP_Q);
    attention_view embeddings = bsp_placed_view(run, BSP_EMBEDDINGS);
    product_arguments shape = {
        .left = scratch_view(call, features->grad_relative_at, call->queries, widths),
        .left_dtype = BLKSP_F32,
        .right_dtype = dtype,
        .out_dtype = BLKSP_F32,
        .heads = (i32)call->heads,
        .slices = (i32)call->slices,
        .rows = (i32)call->queries,
        .columns = (i32)call->features,
        .skips_zeros = command->subject != TABLE,
    };
    bsp_memory left = run->scratch, right = run->memory[BSP_EMBEDDINGS], out = run->scratch;
    int64_t chunks = 1;
    if (command->subject == TABLE) {
        left = run->memory[BSP_Q];
        shape.left = q;
        shape.left_dtype = dtype;
        shape.right = transposed(embeddings);
        shape.out = scratch_view(call, features->relative_at, call->queries, widths);
        shape.columns = widths;
        shape.depth = shape.chunk = (i32)call->features;
    } else if (command->subject == INTO_Q) {
        out = run->memory[BSP_GRAD_Q];
        shape.right = embeddings;
        shape.out = bsp_placed_view(run, BSP_GRAD_Q);
        shape.out_dtype = dtype;
        shape.depth = shape.chunk = widths;
        shape.adds = 1;
    } else {
        right = run->memory[BSP_Q];
        shape.left = transposed(shape.left);
        shape.right = q;
        shape.out = scratch_view(call, command->at, widths, call->features);
        shape.rows = widths;
        shape.depth = (i32)call->queries;
        shape.chunk = CHUNK_QUERIES;
        chunks = bsp_ceil_div(call->queries, CHUNK_QUERIES);
    }
    const bsp_argument arguments[] = {BSP_ARGUMENT(shape), BSP_ARGUMENT(left), BSP_ARGUMENT(right),
                                      BSP_ARGUMENT(out)};
    int64_t tiles =
        bsp_ceil_div(shape.rows, PRODUCT_SIDE) * bsp_ceil_div(shape.columns, PRODUCT_SIDE);
    return bsp_launch_helper(run, command, chunks * call->slices * tiles, arguments,
                             BSP_COUNT(arguments));
}

static blksp_status plan_product(bsp_planner *planner, int product, int64_t at) {
    return bsp_plan_add(planner, &BSP_TEAM_SPEC(product),
                        (bsp_command){enqueue_product, .subject = product, .at = at});
}

blksp_status bsp_plan_relative_table(bsp_planner *planner) {
    if (!bsp_problem_of(planner)->has_relative_terms)
        return BLKSP_OK;
    bsp_attention_state *state = planner->plan->state;
    const union {
        relative_terms terms;
        int32_t words[sizeof(relative_terms) / sizeof(int32_t)];
    } table = {bsp_attention_relative_terms(planner->call)};
    BSP_TRY(bsp_plan_upload(planner, table.words, BSP_COUNT(table.words), &state->terms));
    const bsp_attention_call *call = planner->call;
    int64_t row_bytes = call->widths * (int64_t)sizeof(float);
    BSP_TRY(bsp_reserve_scratch(planner, call->slices, call->queries, row_bytes,
                                &state->features.relative_at));
    if (call->is_backward)
        BSP_TRY(bsp_reserve_zeros(planner, call->slices, call->queries, row_bytes,
                                  &state->features.grad_relative_at));
    return plan_product(planner, TABLE, 0);
}

blksp_status bsp_plan_relative_gradients(bsp_planner *planner) {
    const bsp_attention_call *call = planner->call;
    if (bsp_problem_of(planner)->has_relative_terms && call->given[BSP_GRAD_Q])
        BSP_TRY(plan_product(planner, INTO_Q, 0));
    if (!call->given[BSP_GRAD_EMBEDDINGS])
        return BLKSP_OK;
    int64_t matrices = bsp_ceil_div(call->queries, CHUNK_QUERIES) * call->slices, at;
    int64_t row_bytes = call->features * (int64_t)sizeof(float);
    BSP_TRY(bsp_reserve_scratch(planner, matrices, call->widths, row_bytes, &at));
    BSP_TRY(plan_product(planner, INTO_EMBEDDINGS, at));
    return bsp_plan_sum(planner, BSP_GRAD_EMBEDDINGS, at, row_bytes * matrices * call->widths);
}
