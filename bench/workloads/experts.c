// A SwiGLU expert layer, from the router's choices to the weighted sum. A workload's batch, m, n
// and k are its experts, tokens, hidden values and features.
#include "reference/experts.h"

#include "base/numbers.h"
#include "base/outcome.h"
#include "check/verify.h"
#include "data/operand.h"
#include "workloads/workload.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum {
    CHECKED_TOKENS = 2, // Each needs all the weights of its experts.
    PREACTIVATION = REF_EXPERTS_INPUTS,
    Y,
    GRAD_X, // The gradients follow in the reference's order.
    OPERANDS = GRAD_X + REF_EXPERTS_GRADIENTS
};

typedef struct routing {
    int top;
    bool trains;        // The forward and the backward.
    bool has_favourite; // Half of the tokens choose expert 0.
} routing;

typedef struct layer {
    const session *session;
    routing routing;
    operand operands[OPERANDS]; // The biases hold nothing.
    blksp_experts_options options;
    ref_experts reference;
    ref_total *row; // Of the token that is being checked.
} layer;

static const blksp_tensor *tensor_of(const layer *l, int which) {
    return l->operands[which].count ? &l->operands[which].tensor : NULL;
}

static blksp_status call_layer(const layer *l) {
    const blksp_experts_tensors tensors = {sizeof tensors,
                                           tensor_of(l, REF_EXPERTS_X),
                                           tensor_of(l, REF_EXPERTS_W_IN),
                                           tensor_of(l, REF_EXPERTS_W_OUT),
                                           .top_k_weights = tensor_of(l, REF_EXPERTS_WEIGHTS),
                                           .top_k_index = tensor_of(l, REF_EXPERTS_INDEX),
                                           .preactivation = tensor_of(l, PREACTIVATION)};
    const blksp_experts_gradients gradients = {
        sizeof gradients, tensor_of(l, GRAD_X), tensor_of(l, GRAD_X + REF_EXPERTS_W_IN),
        tensor_of(l, GRAD_X + REF_EXPERTS_W_OUT),
        .top_k_weights = tensor_of(l, GRAD_X + REF_EXPERTS_WEIGHTS)};
    blksp_context *context = l->session->context;
    blksp_status status = blksp_experts(context, &tensors, tensor_of(l, Y), &l->options);
    if (status != BLKSP_OK || !l->routing.trains)
        return status;
    return blksp_experts_backward(context, &tensors, tensor_of(l, REF_EXPERTS_GRAD_Y), 0,
                                  &gradients, &l->options);
}

static bool enqueue(const void *user) {
    return succeeded(call_layer(user));
}

// Each token takes the best of normal scores, to which an expert adds its own popularity.
static bool route(const session *s, layer *l, int64_t experts, int64_t *used) {
    operand *index = &l->operands[REF_EXPERTS_INDEX];
    double *scores = allocate((size_t)experts, sizeof *scores);
    bool *is_used = allocate((size_t)experts, sizeof *is_used);
    if (!scores || !is_used || !operand_allocate_values(index))
        return false;
    uint64_t seed = workload_seed(s, "routing");
    for (int64_t token = 0; token < index->shape.rows; token++) {
        for (int64_t e = 0; e < experts; e++)
            scores[e] = random_normal(seed, (uint64_t)e) / 2 +
                        random_normal(seed, (uint64_t)((token + 1) * experts + e));
        if (l->routing.has_favourite)
            scores[0] = token % 2 ? 100 : -100;
        for (int64_t k = 0; k < index->shape.columns; k++) {
            int64_t best = 0;
            for (int64_t e = 1; e < experts; e++)
                best = scores[e] > scores[best] ? e : best;
            scores[best] = -INFINITY;
            *used += !is_used[best];
            is_used[best] = true;
            store_element(BLKSP_I32, index->values, token * index->shape.columns + k, (double)best);
        }
    }
    return operand_upload(s, index);
}

// Scaled so that sums over its rows stay near 1.
static bool fill(const session *s, operand *x, bool is_scaled, uint64_t number) {
    if (!operand_fill_random(s, x, random_bits(workload_seed(s, "values"), number)))
        return false;
    for (int64_t i = 0; is_scaled && i < x->period; i++)
        store_element(x->tensor.dtype, x->values, i,
                      operand_value(x, i) / sqrt((double)x->shape.columns));
    return !is_scaled || operand_upload(s, x);
}

static bool create_operands(session *s, const workload *w, layer *l) {
    int64_t top = l->reference.top;
    const blksp_layout_shape shapes[Y + 1] = {[REF_EXPERTS_X] = {1, w->m, w->k, 0},
                                              [REF_EXPERTS_W_IN] = {w->batch, 2 * w->n, w->k, 0},
                                              [REF_EXPERTS_W_OUT] = {w->batch, w->k, w->n, 0},
                                              [REF_EXPERTS_WEIGHTS] = {1, w->m, top, 0},
                                              [REF_EXPERTS_INDEX] = {1, w->m, top, 0},
                                              [REF_EXPERTS_GRAD_Y] = {1, w->m, w->k, 0},
                                              [PREACTIVATION] = {2, w->m * top, w->n, 0},
                                              [Y] = {1, w->m, w->k, 0}};
    for (int i = 0; i < OPERANDS; i++) {
        blksp_layout_shape shape = shapes[i < GRAD_X ? i : i - GRAD_X];
        operand *x = &l->operands[i];
        if (shape.batch == 0 || (!l->routing.trains && i >= REF_EXPERTS_GRAD_Y && i != Y))
            continue;
        if (!operand_create(s, i == REF_EXPERTS_INDEX ? BLKSP_I32 : w->dtype, shape, NULL, x))
            return false;
        if (i >= REF_EXPERTS_INPUTS || i == REF_EXPERTS_INDEX)
            continue;
        if (!fill(s, x, i != REF_EXPERTS_X && i != REF_EXPERTS_GRAD_Y, (uint64_t)i))
            return false;
    }
    for (int i = 0; i < REF_EXPERTS_INPUTS; i++)
        l->reference.tensors[i] = tensor_of(l, i) ? &l->operands[i] : NULL;
    return true;
}

static double read_operand(const void *x, int64_t index) {
    return operand_value(x, index);
}

// The errors of random terms add up to a few last places of a typical element of the row.
static expectation expect_element(const void *user, position at) {
    const layer *l = user;
    const ref_experts *model = &l->reference;
    if (at.column == 0) {
        memset(l->row, 0, (size_t)model->width * sizeof *l->row);
        if (l->routing.trains)
            ref_experts_backward(model, at.row, (ref_total *[REF_EXPERTS_GRADIENTS]){l->row});
        else
            ref_experts_forward(model, at.row, l->row);
    }
    double squares = 0, width = (double)model->width;
    for (int64_t c = 0; c < model->width; c++)
        squares += l->row[c].magnitude * l->row[c].magnitude;
    blksp_dtype dtype = l->operands[Y].tensor.dtype;
    double places =
        dtype_limits(dtype).epsilon + sqrt(width + 2 * (double)model->hidden) * sum_epsilon(dtype);
    return rounded_once(dtype, l->row[at.column].value, 4 * places * sqrt(squares / width));
}

static bool measure(layer *l, const char *tile, measurement *m) {
    const session *s = l->session;
    const operand *output = &l->operands[l->routing.trains ? GRAD_X : Y];
    const reference expected = {expect_element, l, CHECKED_TOKENS * l->reference.width,
                                .read_all = true, .by_rows = true};
    l->options.tile = m->requested_tile = tile;
    blksp_status status = tile ? call_layer(l) : BLKSP_OK;
    if (status == BLKSP_ERROR_INVALID_ARGUMENT)
        return SKIP("%s", blksp_last_error());
    return succeeded(status) &&
           time_on_device(s, (call){enqueue, l}, output->tensor.buffer, &m->time) &&
           verify(s, output, expected, &m->accuracy);
}

static bool prepare(session *s, const workload *w, layer *l, measurement *m) {
    int64_t top = smaller(l->routing.top, w->batch), used = 0;
    double weights = 3 * (double)w->n * (double)w->k;
    snprintf(m->kernel, sizeof m->kernel, "experts");
    m->density = (double)top / (double)w->batch;
    m->flops = (l->routing.trains ? 6 : 2) * (double)(w->m * top) * weights;
    l->options = (blksp_experts_options){sizeof l->options, BLKSP_SILU, BLKSP_STACKED,
                                         .tier = s->options->tier};
    l->reference = (ref_experts){.arithmetic = {.dtype = BLKSP_F64},
                                 BLKSP_SILU,
                                 BLKSP_STACKED,
                                 top,
                                 w->batch,
                                 w->k,
                                 w->n,
                                 .read = read_operand,
                                 .room = allocate(4 * (size_t)w->n, sizeof(ref_number))};
    l->row = allocate((size_t)w->k, sizeof *l->row);
    if (!l->reference.room || !l->row || !session_has_time_for(s, m->flops) ||
        !create_operands(s, w, l) || !route(s, l, w->batch, &used))
        return false;
    // With less than a tile of rows for each, reading the experts takes all the time.
    if (w->m * top < 16 * used)
        m->bytes = (double)used * weights * (double)blksp_dtype_size(w->dtype);
    return true;
}

static void run(session *s, const workload *w, const measurement *blank) {
    layer l = {s, *(const routing *)w->details, .row = NULL};
    measurement prepared = *blank;
    if (!prepare(s, w, &l, &prepared)) {
        report(s, &prepared, false);
        return;
    }
    for (int i = 0; i < tiles_to_time(s->options); i++) {
        measurement m = prepared;
        report(s, &m, measure(&l, s->options->tiles[i], &m));
    }
}

#define LAYER(name, experts, tokens, hidden, width, ...)                         \
    {                                                                            \
        name, run, experts, tokens, hidden, width, .dtype = BLKSP_BF16,          \
                                                   .details = &(const routing) { \
            __VA_ARGS__                                                          \
        }                                                                        \
    }

static const workload workloads[] = {
    LAYER("experts-fine", 128, 16384, 768, 2048, .top = 8),
    LAYER("experts-fine-train", 128, 16384, 768, 2048, .top = 8, .trains = true),
    LAYER("experts-coarse", 8, 8192, 14336, 4096, .top = 2),
    LAYER("experts-coarse-train", 8, 8192, 14336, 4096, .top = 2, .trains = true),
    LAYER("experts-uneven", 128, 16384, 768, 2048, .top = 8, .has_favourite = true),
    LAYER("experts-uneven-train", 128, 16384, 768, 2048, 8, true, true),
    LAYER("experts-decode", 128, 32, 768, 2048, .top = 8),
};

const family experts_family = {"mixture", workloads, COUNT_OF(workloads)};
