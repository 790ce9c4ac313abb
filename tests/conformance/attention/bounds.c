// What attention's outputs may be: the reference's values, and a bound on each one's error.
//
// A sum of n terms in f32 errs by at most (n + 16)·u times their magnitudes, with u a whole last
// place because matrix units truncate. An error in a score is a relative one in its weight. Weights
// and the gradients of scores may be rounded to the problem's dtype, as a matrix unit needs them.
// The backward is given the reference's o and lse, so it inherits no error from the forward.
#include "attention/functions.h"
#include "attention/problem.h"

#include <float.h>
#include <math.h>

#define LAST_PLACE 0x1p-23

typedef struct evaluation {
    const ref_attention *attention;
    double rounding, underflow; // The relative and absolute error of a number in the dtype.
    // The length of each row of an input. By Cauchy and Schwarz, they bound a dot product's terms.
    const double *lengths[ATTENTION_OPERANDS];
    double *values[ATTENTION_OPERANDS], *errors[ATTENTION_OPERANDS];
    ref_attention_gradients gradients;
    ref_attention_row row;
    int64_t index; // Of the row.
    bool has_exact_extremes;
} evaluation;

static double sum_error(int64_t terms) {
    return (double)(terms + 16) * LAST_PLACE;
}

static const double *row_lengths(arena *owner, const double *values, int64_t rows, int64_t width) {
    double *lengths = ARENA_NEW(owner, double, rows);
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t i = row * width; i < (row + 1) * width; i++)
            lengths[row] += values[i] * values[i];
        lengths[row] = sqrt(lengths[row]);
    }
    return lengths;
}

// Adds to row `to` of `errors`, from row `from` of `values`.
static void spread(double *errors, int64_t to, double error, const double *values, int64_t from,
                   int64_t width) {
    for (int64_t i = 0; i < width; i++)
        errors[to * width + i] += error * fabs(values[from * width + i]);
}

// Then the size of its scores causes no error.
static bool is_exact(const evaluation *e) {
    return e->has_exact_extremes && ref_attention_is_extreme(e->row.lse);
}

static double capped_error(const evaluation *e, const ref_attention_pair *pair) {
    const ref_attention *attention = e->attention;
    double terms = fabs(ref_attention_scale(attention)) * e->lengths[Q][e->index] *
                   e->lengths[K][pair->key_row];
    return sum_error(attention->features) * terms + 8 * LAST_PLACE * attention->options.soft_cap;
}

// Relative. The exponent is a difference of the score and of something up to the row's lse.
static double weight_error(const evaluation *e, const ref_attention_pair *pair) {
    if (is_exact(e))
        return sum_error(e->row.count);
    double error = capped_error(e, pair) +
                   4 * LAST_PLACE * (fabs(pair->capped) + fabs(pair->score) + fabs(e->row.lse) + 4);
    for (int term = 0; term < e->attention->options.relative_terms; term++) {
        int64_t embedding = ref_attention_embedding(e->attention, &e->row, term, pair->key);
        if (embedding >= 0)
            error += sum_error(e->attention->features) * e->lengths[Q][e->index] *
                     e->lengths[EMBEDDINGS][embedding];
    }
    return expm1(error);
}

static void bound_forward_row(const evaluation *e) {
    const ref_attention_row *row = &e->row;
    const ref_attention_pair *end = row->pairs + row->count;
    double of_lse = 4 * LAST_PLACE * fabs(row->lse), largest = 0;
    double of_total = sum_error(row->count) + (is_exact(e) ? 0 : of_lse);
    for (const ref_attention_pair *pair = row->pairs; pair < end; pair++) {
        of_total += pair->probability * weight_error(e, pair);
        largest = fmax(largest, pair->probability);
    }
    e->errors[LSE][e->index] = of_total + (is_exact(e) ? of_lse : 0);
    for (const ref_attention_pair *pair = row->pairs; pair < end; pair++) {
        double relative = weight_error(e, pair) + of_total + sum_error(row->count) + e->rounding;
        // Weights are rounded before they are normalised, when the largest is at least 1.
        double error = pair->kept * (pair->probability * relative + largest * e->underflow);
        spread(e->errors[O], e->index, error, e->attention->v, pair->key_row,
               e->attention->value_features);
    }
}

static double delta_error(const evaluation *e) {
    double given = e->gradients.grad_lse ? fabs(e->gradients.grad_lse[e->index]) : 0;
    double product = e->lengths[O][e->index] * e->lengths[GRAD_O][e->index];
    // An extreme row's delta comes from its pairs, not from the rounded o.
    double of_pairs = 0;
    for (int64_t i = 0; i < (ref_attention_is_extreme(e->row.lse) ? e->row.count : 0); i++)
        of_pairs += e->row.pairs[i].probability * e->row.pairs[i].kept *
                    e->lengths[V][e->row.pairs[i].key_row] * e->lengths[GRAD_O][e->index];
    return sum_error(e->attention->value_features) * (product + given) +
           sum_error(e->attention->value_features + e->row.count) * of_pairs;
}

static void bound_relative_terms(const evaluation *e, const ref_attention_pair *pair,
                                 double error) {
    const ref_attention *attention = e->attention;
    for (int term = 0; term < attention->options.relative_terms; term++) {
        int64_t embedding = ref_attention_embedding(attention, &e->row, term, pair->key);
        if (embedding < 0)
            continue;
        spread(e->errors[GRAD_Q], e->index, error, attention->embeddings.values, embedding,
               attention->features);
        spread(e->errors[GRAD_EMBEDDINGS], embedding, error, attention->q, e->index,
               attention->features);
    }
}

// Also adds to the values, since the reference knows no function's gradient.
static void bound_table(const evaluation *e, const ref_attention_pair *pair, double of_score) {
    const ref_attention *attention = e->attention;
    ref_pair_place at = ref_attention_place(attention, &e->row, pair->key);
    double gradient = pair->probability * pair->surplus;
    double error = of_score + fabs(gradient) * sum_error(attention->batch * attention->queries *
                                                         attention->keys);
    e->values[GRAD_TABLE][gain_index(at)] += gradient * pair->capped;
    e->errors[GRAD_TABLE][gain_index(at)] +=
        error * fabs(pair->capped) + fabs(gradient) * capped_error(e, pair);
    e->values[GRAD_TABLE][offset_index(at)] += gradient;
    e->errors[GRAD_TABLE][offset_index(at)] += error;
}

static void bound_backward_pair(const evaluation *e, const ref_attention_pair *pair) {
    const ref_attention *attention = e->attention;
    int64_t key = pair->key_row, features = attention->features;
    int64_t sharing_queries = attention->queries * attention->heads / attention->key_heads;
    double scale = fabs(ref_attention_scale(attention)), cap = attention->options.soft_cap;

    double of_weight = pair->probability * weight_error(e, pair) + FLT_MIN;
    double of_surplus = delta_error(e) + sum_error(attention->value_features) * pair->kept *
                                             e->lengths[GRAD_O][e->index] * e->lengths[V][key];
    double of_score = of_weight * fabs(pair->surplus) + pair->probability * of_surplus;
    double size = pair->probability * fabs(pair->surplus);
    if (e->errors[GRAD_BIAS])
        e->errors[GRAD_BIAS][e->index * attention->keys + pair->key] = of_score;
    if (e->errors[GRAD_TABLE])
        bound_table(e, pair, of_score);
    int64_t all_terms = attention->batch * attention->heads * attention->queries + attention->keys;
    bound_relative_terms(e, pair, of_score + size * sum_error(all_terms));

    // The weight may be rounded before it is multiplied, and the product before or after the scale.
    double of_slope = cap == 0 ? 0 : 2 * capped_error(e, pair) / cap;
    double of_product =
        scale * (of_score + size * (2 * e->rounding * fabs(pair->slope) + of_slope)) +
        fmax(scale, 1) * e->underflow;
    spread(e->errors[GRAD_Q], e->index, of_product + scale * size * sum_error(e->row.count),
           attention->k, key, features);
    spread(e->errors[GRAD_K], key, of_product + scale * size * sum_error(sharing_queries),
           attention->q, e->index, features);
    double of_kept = pair->kept * (of_weight + e->underflow +
                                   pair->probability * (e->rounding + sum_error(sharing_queries)));
    spread(e->errors[GRAD_V], key, of_kept, e->gradients.grad_o, e->index,
           attention->value_features);
}

static void bound_sink(const evaluation *e) {
    const ref_attention *attention = e->attention;
    int64_t entry = e->row.slice % attention->sinks.pattern.columns;
    double sink = attention->sinks.values[entry], lse = e->row.lse;
    if (sink == -INFINITY || ref_attention_is_padding(attention, e->row.slice, e->row.query))
        return;
    double relative = (is_exact(e) ? 0 : 4 * LAST_PLACE * (fabs(sink) + fabs(lse))) +
                      sum_error(attention->batch * attention->queries);
    e->errors[GRAD_SINKS][entry] +=
        e->row.sink_probability * (relative * fabs(e->row.delta) + delta_error(e));
}

static void allocate(arena *owner, arena *scratch, evaluation *e, attention_operand operand,
                     int64_t count) {
    e->values[operand] = ARENA_NEW(owner, double, count);
    e->errors[operand] = ARENA_NEW(scratch, double, count);
}

static void evaluate_forward(arena *owner, arena *scratch, evaluation *e, bool bounded) {
    const ref_attention *attention = e->attention;
    int64_t rows = attention->batch * attention->heads * attention->queries;
    allocate(owner, scratch, e, O, rows * attention->value_features);
    allocate(owner, scratch, e, LSE, rows);
    for (e->index = 0; e->index < rows; e->index++) {
        ref_attention_open_row(attention, e->index, &e->row);
        ref_attention_forward(attention, &e->row, e->values[O]);
        e->values[LSE][e->index] = e->row.lse;
        if (bounded)
            bound_forward_row(e);
    }
}

static const double *values_of(arena *owner, const host_tensor *tensor) {
    return tensor ? host_tensor_matrix(owner, tensor, false).values : NULL;
}

static void evaluate_backward(arena *owner, arena *scratch, evaluation *e,
                              host_tensor *const *tensors) {
    static const attention_operand primals[] = {Q, K, V, SINKS, EMBEDDINGS};
    const ref_attention *attention = e->attention;
    int64_t rows = attention->batch * attention->heads * attention->queries;
    for (int i = 0; i < COUNT_OF(primals); i++)
        if (tensors[primals[i]])
            allocate(owner, scratch, e, GRAD_Q + i,
                     ref_element_count(&tensors[primals[i]]->pattern));
    if (tensors[GRAD_BIAS])
        allocate(owner, scratch, e, GRAD_BIAS, rows * attention->keys);
    if (tensors[GRAD_TABLE])
        allocate(owner, scratch, e, GRAD_TABLE, attention->heads * TABLE_COLUMNS);
    attention_store(tensors[O], e->values[O]);
    attention_store(tensors[LSE], e->values[LSE]);
    e->gradients = (ref_attention_gradients){values_of(scratch, tensors[O]),
                                             values_of(scratch, tensors[LSE]),
                                             values_of(scratch, tensors[GRAD_O]),
                                             values_of(scratch, tensors[GRAD_LSE]),
                                             e->values[GRAD_Q],
                                             e->values[GRAD_K],
                                             e->values[GRAD_V],
                                             e->values[GRAD_SINKS],
                                             e->values[GRAD_EMBEDDINGS],
                                             e->values[GRAD_BIAS]};
    e->lengths[O] = row_lengths(scratch, e->gradients.o, rows, attention->value_features);
    e->lengths[GRAD_O] = row_lengths(scratch, e->gradients.grad_o, rows, attention->value_features);
    for (e->index = 0; e->index < rows; e->index++) {
        ref_attention_open_row(attention, e->index, &e->row);
        ref_attention_backward(attention, &e->row, &e->gradients);
        for (int64_t i = 0; i < e->row.count; i++)
            bound_backward_pair(e, &e->row.pairs[i]);
        if (tensors[SINKS])
            bound_sink(e);
    }
}

static value_bounds bounds_of(arena *owner, const host_tensor *tensor, const double *values,
                              const double *errors) {
    value_bounds bounds = bounds_create(owner, &tensor->pattern);
    // A device may flush subnormal products. What no pair reaches must still be exactly 0.
    for (int64_t i = 0; i < ref_element_count(&tensor->pattern); i++)
        bounds_set(&bounds, i, tensor->dtype, values[i], errors[i] == 0 ? 0 : errors[i] + 0x1p-110);
    return bounds;
}

void attention_evaluate(arena *owner, attention_problem *problem) {
    const ref_attention *attention = &problem->reference;
    const attention_recipe *recipe = &problem->recipe;
    arena scratch = {0};
    // The share of extreme rows is added to gradients that have been rounded.
    int roundings = recipe->has_exact_extremes && recipe->backward ? 2 : 1;
    evaluation e = {.attention = attention,
                    .has_exact_extremes = recipe->has_exact_extremes,
                    .rounding = ldexp(roundings, -ref_precision(recipe->dtype)),
                    .underflow = recipe->dtype == BLKSP_F16 ? 0x1p-25 : FLT_MIN,
                    .row.pairs = ARENA_NEW(&scratch, ref_attention_pair, attention->keys)};
    const double *inputs[] = {[Q] = attention->q,
                              [K] = attention->k,
                              [V] = attention->v,
                              [EMBEDDINGS] = attention->embeddings.values};
    for (int operand = Q; operand < COUNT_OF(inputs); operand++) {
        if (!inputs[operand])
            continue;
        const ref_pattern *shape = &problem->tensors[operand]->pattern;
        e.lengths[operand] =
            row_lengths(&scratch, inputs[operand], shape->batch * shape->rows, shape->columns);
    }
    evaluate_forward(owner, &scratch, &e, !recipe->backward);
    if (recipe->backward)
        evaluate_backward(owner, &scratch, &e, problem->tensors);
    for (attention_operand operand = Q; operand < ATTENTION_OPERANDS; operand++) {
        if (!problem->tensors[operand] || !attention_is_output(recipe, operand))
            continue;
        problem->expected[operand] = e.values[operand];
        problem->bounds[operand] =
            bounds_of(owner, problem->tensors[operand], e.values[operand], e.errors[operand]);
    }
    arena_clear(&scratch);
}
