#include "reference/experts.h"

// One choice of a token.
typedef struct choice {
    const ref_experts *layer;
    int64_t token, expert, rows; // The last are those of w_in.
    ref_number weight;
    ref_number *z, *hidden, *gradient;
} choice;

static ref_number element(const ref_experts *layer, int tensor, int64_t index) {
    return ref_exact(layer->tensors[tensor] ? layer->read(layer->tensors[tensor], index) : 0);
}

static int64_t gate_row(const ref_experts *layer, int64_t j) {
    return layer->gating == BLKSP_INTERLEAVED ? 2 * j : j;
}

static int64_t up_row(const ref_experts *layer, int64_t j) {
    return layer->gating == BLKSP_INTERLEAVED ? 2 * j + 1 : layer->hidden + j;
}

// False if the choice is skipped. `z` may be stored before the hidden values are found from it.
static bool open_choice(const ref_experts *layer, int64_t token, int64_t k, bool stores_z,
                        choice *out) {
    const ref_arithmetic *arithmetic = &layer->arithmetic;
    int64_t n = layer->hidden, d = layer->width;
    double expert = element(layer, REF_EXPERTS_INDEX, token * layer->top + k).value;
    if (expert < 0 || expert >= (double)layer->experts)
        return false;
    *out = (choice){layer,
                    token,
                    (int64_t)expert,
                    layer->gating ? 2 * n : n,
                    element(layer, REF_EXPERTS_WEIGHTS, token * layer->top + k),
                    layer->room,
                    layer->room + 2 * n,
                    layer->room + 3 * n};
    for (int64_t r = 0, row = out->expert * out->rows; r < out->rows; r++, row++) {
        ref_total z = {0};
        ref_add_product(&z, element(layer, REF_EXPERTS_BIAS_IN, row), ref_exact(1));
        for (int64_t c = 0; c < d; c++)
            ref_add_product(&z, element(layer, REF_EXPERTS_W_IN, row * d + c),
                            element(layer, REF_EXPERTS_X, token * d + c));
        out->z[r] = ref_finish(arithmetic, z);
        out->z[r] = stores_z ? ref_stored(arithmetic, out->z[r]) : out->z[r];
    }
    for (int64_t j = 0; j < n; j++) {
        ref_number h = ref_activation(arithmetic, layer->activation, out->z[gate_row(layer, j)]);
        out->hidden[j] = layer->gating ? ref_product(arithmetic, h, out->z[up_row(layer, j)]) : h;
    }
    return true;
}

static ref_number stored_total(const ref_experts *layer, ref_total total) {
    return ref_stored(&layer->arithmetic, ref_finish(&layer->arithmetic, total));
}

void ref_experts_forward(const ref_experts *layer, int64_t token, ref_total *y) {
    int64_t n = layer->hidden, d = layer->width;
    choice own;
    for (int64_t k = 0; k < layer->top; k++) {
        if (!open_choice(layer, token, k, false, &own))
            continue;
        for (int64_t j = 0; j < n; j++)
            own.hidden[j] = ref_stored(&layer->arithmetic, own.hidden[j]);
        for (int64_t c = 0, row = own.expert * d; c < d; c++, row++) {
            ref_total result = {0};
            ref_add_product(&result, element(layer, REF_EXPERTS_BIAS_OUT, row), ref_exact(1));
            for (int64_t j = 0; j < n; j++)
                ref_add_product(&result, element(layer, REF_EXPERTS_W_OUT, row * n + j),
                                own.hidden[j]);
            ref_add_product(&y[c], own.weight, stored_total(layer, result));
        }
    }
}

static void add_if_wanted(ref_total *gradient, int64_t index, ref_number a, ref_number b) {
    if (gradient)
        ref_add_product(&gradient[index], a, b);
}

// Leaves the gradient of the hidden values, without the weight.
static void pass_second_product(const choice *own, int64_t k, ref_total *const *gradients) {
    const ref_experts *layer = own->layer;
    const ref_arithmetic *arithmetic = &layer->arithmetic;
    int64_t n = layer->hidden, d = layer->width, first = own->expert * d;
    for (int64_t j = 0; j < n; j++) {
        ref_number weighted =
            ref_stored(arithmetic, ref_product(arithmetic, own->weight, own->hidden[j]));
        ref_total sum = {0};
        for (int64_t c = 0; c < d; c++) {
            ref_number given = element(layer, REF_EXPERTS_GRAD_Y, own->token * d + c);
            ref_add_product(&sum, given, element(layer, REF_EXPERTS_W_OUT, (first + c) * n + j));
            add_if_wanted(gradients[REF_EXPERTS_W_OUT], (first + c) * n + j, given, weighted);
        }
        own->gradient[j] = stored_total(layer, sum);
        add_if_wanted(gradients[REF_EXPERTS_WEIGHTS], k, own->gradient[j], own->hidden[j]);
    }
    for (int64_t c = 0; layer->tensors[REF_EXPERTS_BIAS_OUT] && c < d; c++) {
        ref_number given = element(layer, REF_EXPERTS_GRAD_Y, own->token * d + c);
        add_if_wanted(gradients[REF_EXPERTS_WEIGHTS], k, given,
                      element(layer, REF_EXPERTS_BIAS_OUT, first + c));
        add_if_wanted(gradients[REF_EXPERTS_BIAS_OUT], first + c, given,
                      ref_stored(arithmetic, own->weight));
    }
}

// Replaces z by its gradient.
static void pass_activation(const choice *own) {
    const ref_experts *layer = own->layer;
    const ref_arithmetic *arithmetic = &layer->arithmetic;
    for (int64_t j = 0; j < layer->hidden; j++) {
        ref_number *gate = &own->z[gate_row(layer, j)];
        ref_number gradient = ref_product(arithmetic, own->weight, own->gradient[j]);
        if (layer->gating) {
            ref_number *up = &own->z[up_row(layer, j)];
            ref_number of_up = ref_product(arithmetic, gradient,
                                           ref_activation(arithmetic, layer->activation, *gate));
            gradient = ref_product(arithmetic, gradient, *up);
            *up = ref_stored(arithmetic, of_up);
        }
        ref_number slope = ref_slope(arithmetic, layer->activation, *gate);
        *gate = ref_stored(arithmetic, ref_product(arithmetic, gradient, slope));
    }
}

static void pass_first_product(const choice *own, ref_total *const *gradients) {
    const ref_experts *layer = own->layer;
    int64_t d = layer->width, first = own->expert * own->rows;
    for (int64_t c = 0; c < d; c++) {
        ref_number x = element(layer, REF_EXPERTS_X, own->token * d + c);
        ref_total sum = {0};
        for (int64_t r = 0; r < own->rows; r++) {
            ref_add_product(&sum, own->z[r], element(layer, REF_EXPERTS_W_IN, (first + r) * d + c));
            add_if_wanted(gradients[REF_EXPERTS_W_IN], (first + r) * d + c, own->z[r], x);
        }
        add_if_wanted(gradients[REF_EXPERTS_X], c, stored_total(layer, sum), ref_exact(1));
    }
    for (int64_t r = 0; r < own->rows; r++)
        add_if_wanted(gradients[REF_EXPERTS_BIAS_IN], first + r, own->z[r], ref_exact(1));
}

void ref_experts_backward(const ref_experts *layer, int64_t token,
                          ref_total *const gradients[REF_EXPERTS_GRADIENTS]) {
    choice own;
    for (int64_t k = 0; k < layer->top; k++) {
        if (!open_choice(layer, token, k, true, &own))
            continue;
        pass_second_product(&own, k, gradients);
        pass_activation(&own);
        pass_first_product(&own, gradients);
    }
}
