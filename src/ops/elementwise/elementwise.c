// The element-wise operations: their checks, and the formula of each.
#include "blksp/elementwise.h"

#include <math.h>

#include "base/error.h"
#include "base/host.h"
#include "layout/layout.h"
#include "ops/elementwise/map.h"

typedef struct named_tensor {
    const blksp_tensor *tensor;
    const char *name;
} named_tensor;

#define NAMED(argument) ((named_tensor){argument, #argument})

static blksp_status require_match(const bsp_matrix *a, const bsp_matrix *b) {
    BSP_TRY(bsp_require_same_dtype(a, b));
    BSP_TRY(bsp_require_same_shape(a, b));
    if (a->layout && b->layout && a->layout->info.shape.block != b->layout->info.shape.block)
        return BSP_INVALID("%s has block size %s and %s has %s, but they must share one", a->name,
                           bsp_name_block(a->layout->info.shape.block).text, b->name,
                           bsp_name_block(b->layout->info.shape.block).text);
    return BLKSP_OK;
}

// Fills in and checks the tensors of `map`. Inputs beyond those of its formula are only checked.
static blksp_status read_tensors(const blksp_context *context, const named_tensor *inputs,
                                 named_tensor output, bsp_map *map) {
    BSP_REQUIRE(context);
    BSP_TRY(bsp_read_floats(context, output.tensor, output.name, BSP_OUTPUT | BSP_ANY_BLOCK,
                            &map->output));
    for (int i = 0; i < BSP_MAP_INPUTS && inputs[i].name; i++) {
        bsp_matrix *input = &map->inputs[i];
        BSP_TRY(bsp_read_floats(context, inputs[i].tensor, inputs[i].name,
                                BSP_INPUT | BSP_ANY_BLOCK, input));
        BSP_TRY(require_match(input, &map->output));
        for (int earlier = 0; earlier < i; earlier++)
            BSP_TRY(require_match(&map->inputs[earlier], input));
        BSP_TRY(bsp_require_same_or_disjoint(&map->output, input));
    }
    return BLKSP_OK;
}

static blksp_status apply(blksp_context *context, formula_kind formula, double alpha, double beta,
                          named_tensor first, named_tensor second, named_tensor output) {
    bsp_map map = {.formula = formula, .alpha = alpha, .beta = beta};
    BSP_TRY(read_tensors(context, (named_tensor[BSP_MAP_INPUTS]){first, second}, output, &map));
    return bsp_map_run(context, &map);
}

static blksp_status apply_unary(blksp_context *context, formula_kind formula, double alpha,
                                const blksp_tensor *x, const blksp_tensor *y) {
    return apply(context, formula, alpha, 0, NAMED(x), (named_tensor){0}, NAMED(y));
}

blksp_status blksp_scale(blksp_context *context, double alpha, const blksp_tensor *x,
                         const blksp_tensor *y) {
    return apply_unary(context, FORMULA_SCALE, alpha, x, y);
}

blksp_status blksp_exp(blksp_context *context, const blksp_tensor *x, const blksp_tensor *y) {
    return apply_unary(context, FORMULA_EXP, 0, x, y);
}

blksp_status blksp_add_scaled(blksp_context *context, double alpha, const blksp_tensor *a,
                              double beta, const blksp_tensor *b, const blksp_tensor *y) {
    return apply(context, FORMULA_ADD_SCALED, alpha, beta, NAMED(a), NAMED(b), NAMED(y));
}

blksp_status blksp_add(blksp_context *context, const blksp_tensor *a, const blksp_tensor *b,
                       const blksp_tensor *y) {
    return blksp_add_scaled(context, 1, a, 1, b, y);
}

blksp_status blksp_sub(blksp_context *context, const blksp_tensor *a, const blksp_tensor *b,
                       const blksp_tensor *y) {
    return blksp_add_scaled(context, 1, a, -1, b, y);
}

blksp_status blksp_mul(blksp_context *context, const blksp_tensor *a, const blksp_tensor *b,
                       const blksp_tensor *y) {
    return apply(context, FORMULA_MUL, 0, 0, NAMED(a), NAMED(b), NAMED(y));
}

blksp_status blksp_div(blksp_context *context, const blksp_tensor *a, const blksp_tensor *b,
                       const blksp_tensor *y) {
    return apply(context, FORMULA_DIV, 0, 0, NAMED(a), NAMED(b), NAMED(y));
}

// grad_b is written first, so it must leave alone all that the map of grad_a reads or writes.
static blksp_status run_gradients(blksp_context *context, const bsp_map *of_a,
                                  const bsp_map *of_b) {
    BSP_TRY(bsp_require_disjoint(&of_b->output, &of_a->output));
    for (int i = 0; i < BSP_MAP_INPUTS; i++)
        BSP_TRY(bsp_require_disjoint(&of_b->output, &of_a->inputs[i]));
    bsp_map_plan plan;
    BSP_TRY(bsp_map_prepare(context, of_a, &plan));
    BSP_TRY(bsp_map_run(context, of_b));
    return bsp_map_launch(context, &plan);
}

static blksp_status binary_backward(blksp_context *context, formula_kind formula_of_a,
                                    formula_kind formula_of_b, const blksp_tensor *a,
                                    const blksp_tensor *b, const blksp_tensor *grad_y,
                                    const blksp_tensor *grad_a, const blksp_tensor *grad_b) {
    BSP_REQUIRE(context);
    const named_tensor for_a[BSP_MAP_INPUTS] = {NAMED(grad_y), NAMED(b), NAMED(a)};
    const named_tensor for_b[BSP_MAP_INPUTS] = {NAMED(grad_y), NAMED(a), NAMED(b)};
    // A map that stays without tensors overlaps nothing and writes nothing.
    bsp_map of_a = {.formula = formula_of_a}, of_b = {.formula = formula_of_b};
    if (grad_a)
        BSP_TRY(read_tensors(context, for_a, NAMED(grad_a), &of_a));
    if (grad_b)
        BSP_TRY(read_tensors(context, for_b, NAMED(grad_b), &of_b));
    return run_gradients(context, &of_a, &of_b);
}

blksp_status blksp_mul_backward(blksp_context *context, const blksp_tensor *a,
                                const blksp_tensor *b, const blksp_tensor *grad_y,
                                const blksp_tensor *grad_a, const blksp_tensor *grad_b) {
    return binary_backward(context, FORMULA_FACTOR_BACKWARD, FORMULA_FACTOR_BACKWARD, a, b, grad_y,
                           grad_a, grad_b);
}

blksp_status blksp_div_backward(blksp_context *context, const blksp_tensor *a,
                                const blksp_tensor *b, const blksp_tensor *grad_y,
                                const blksp_tensor *grad_a, const blksp_tensor *grad_b) {
    return binary_backward(context, FORMULA_DIVIDEND_BACKWARD, FORMULA_DIVISOR_BACKWARD, a, b,
                           grad_y, grad_a, grad_b);
}

static const struct {
    formula_kind forward, backward;
} activations[] = {
    [BLKSP_RELU] = {FORMULA_RELU, FORMULA_RELU_BACKWARD},
    [BLKSP_GELU] = {FORMULA_GELU, FORMULA_GELU_BACKWARD},
    [BLKSP_GELU_TANH] = {FORMULA_GELU_TANH, FORMULA_GELU_TANH_BACKWARD},
    [BLKSP_SILU] = {FORMULA_SILU, FORMULA_SILU_BACKWARD},
};

static blksp_status check_activation(blksp_activation activation) {
    if (activation < BLKSP_RELU || (size_t)activation >= BSP_COUNT(activations))
        return BSP_INVALID("activation is %d, but must be a blksp_activation", (int)activation);
    return BLKSP_OK;
}

blksp_status blksp_activate(blksp_context *context, blksp_activation activation,
                            const blksp_tensor *x, const blksp_tensor *y) {
    BSP_TRY(check_activation(activation));
    return apply_unary(context, activations[activation].forward, 0, x, y);
}

blksp_status blksp_activate_backward(blksp_context *context, blksp_activation activation,
                                     const blksp_tensor *x, const blksp_tensor *grad_y,
                                     const blksp_tensor *grad_x) {
    BSP_TRY(check_activation(activation));
    return apply(context, activations[activation].backward, 0, 0, NAMED(grad_y), NAMED(x),
                 NAMED(grad_x));
}

static blksp_status read_state(const blksp_context *context, const blksp_tensor *tensor,
                               bsp_map *map) {
    bsp_array state;
    BSP_TRY(bsp_array_from_tensor(context, tensor, "options.state", BSP_INPUT, &state));
    if (state.matrix.dtype != BLKSP_I64 || state.shape[3] != 2 || state.strides[3] != 1 ||
        state.matrix.bytes != 2 * sizeof(int64_t))
        return BSP_INVALID("options.state spans %zu bytes of %s, but must be two packed i64",
                           state.matrix.bytes, blksp_dtype_name(state.matrix.dtype));
    map->dropout.state = state.matrix;
    return bsp_require_disjoint(&map->output, &state.matrix);
}

blksp_status blksp_dropout(blksp_context *context, double probability, uint64_t seed,
                           uint64_t offset, const blksp_tensor *x, const blksp_tensor *y,
                           const blksp_dropout_options *options) {
    blksp_dropout_options chosen;
    BSP_TRY(bsp_read_struct("options", options, &chosen, sizeof chosen));
    if (!(probability >= 0 && probability <= 1))
        return BSP_INVALID("probability is %g, but must be from 0 to 1", probability);
    bsp_map map = {.formula = FORMULA_DROPOUT,
                   .alpha = probability < 1 ? 1 / (1 - probability) : 0,
                   .dropout = {.seed = seed,
                               .offset = offset,
                               .threshold = (int32_t)lround(probability * (1 << 16))}};
    BSP_TRY(read_tensors(context, (named_tensor[BSP_MAP_INPUTS]){NAMED(x)}, NAMED(y), &map));
    if (chosen.state)
        BSP_TRY(read_state(context, chosen.state, &map));
    return bsp_map_run(context, &map);
}
