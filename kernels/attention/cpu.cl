// Attention for CPU devices, in OpenCL C. One work-item owns a tile, with a lane of each vector for
// each of its tokens, so that the softmax needs no sum across lanes. Features pass through private
// panels, PART at a time. Only the pass makes a new program.
//
// Options: those of score.h and sequence.h, and
//   PASS   One of the PASS_ values of arguments.h.
//   WIDTH  Tokens of the other side in a step.
//   PART   Features of the output that a work item computes.
#define SCORE_TYPE float16
#include "kernels/attention/sides.h"

#define LANES 16
#define STRIP 4 // Vectors of sums that stay in registers.

typedef SCORE_TYPE lanes;

typedef union lane_floats {
    lanes all;
    float at[LANES];
} lane_floats;

typedef union lane_reaches {
    int16 all[4];
    int at[4][LANES];
} lane_reaches;

// The features from `first` of a row, with zeros up to the next multiple of LANES.
FUNCTION void load_row(token_rows rows, int token, int first, float *target) {
    int count = min(rows.features - first, PART), done = 0;
    if (token < rows.tokens && rows.view.feature == 1) {
        for (i64 at = element_offset(rows, token, first); done + LANES <= count; done += LANES) {
            lanes values;
            if (rows.dtype == DTYPE_F32)
                values = vload16(0, (GLOBAL const float *)rows.memory + at + done);
            else if (rows.dtype == DTYPE_F16)
                values = vload_half16(0, (GLOBAL const half *)rows.memory + at + done);
            else
                values = as_float16(
                    convert_uint16(vload16(0, (GLOBAL const u16 *)rows.memory + at + done)) << 16);
            vstore16(values, 0, target + done);
        }
    }
    NO_UNROLL
    for (; done < count || done % LANES != 0; done++)
        target[done] = element_or_zero(rows, token, first + done);
}

// These are not inlined, which keeps the program quick to build.
#define ROUTINE static __attribute__((noinline))

// panel[column][feature]
ROUTINE void load_other(const token_rows *rows, const int *tokens, int first, float *panel) {
    for (int column = 0; column < WIDTH; column++)
        load_row(*rows, tokens[column], first, panel + column * PART);
}

// panel[feature], for the tile's `height` tokens.
ROUTINE void load_own(const token_rows *rows, int first_token, int height, int first,
                      lane_floats *panel) {
    float row[PART];
    for (int lane = 0; lane < LANES; lane++) {
        load_row(*rows, lane < height ? first_token + lane : NO_TOKEN, first, row);
        for (int feature = 0; feature < min(rows->features - first, PART); feature++)
            panel[feature].at[lane] = row[feature];
    }
}

// sums[i] += Σ_j vectors[j]·panel[i·across + j·along]
ROUTINE void multiply(const lane_floats *vectors, int depth, const float *panel, int across,
                      int along, int count, lane_floats *sums) {
    for (int i = 0; i < count; i += STRIP) {
        lanes strip[STRIP];
        UNROLL
        for (int s = 0; s < STRIP; s++)
            strip[s] = sums[i + s].all;
        for (int j = 0; j < depth; j++) {
            UNROLL
            for (int s = 0; s < STRIP; s++)
                strip[s] += vectors[j].all * panel[(i + s) * across + j * along];
        }
        UNROLL
        for (int s = 0; s < STRIP; s++)
            sums[i + s].all = strip[s];
    }
}

FUNCTION void clear(lane_floats *vectors, int count) {
    for (int i = 0; i < count; i++)
        vectors[i].all = 0;
}

// A step of a tile.
typedef struct step_state {
    int first_token, height;
    int tokens[WIDTH];
    float panel[WIDTH * PART];
} step_state;

// `own_panel` keeps the tile's features from step to step if they fit.
FUNCTION void find_products(step_state *step, const token_rows *own, const token_rows *other,
                            lane_floats *own_panel, lane_floats *products) {
    clear(products, WIDTH);
    for (int first = 0; first < own->features; first += PART) {
        if (own->features > PART)
            load_own(own, step->first_token, step->height, first, own_panel);
        load_other(other, step->tokens, first, step->panel);
        multiply(own_panel, min(own->features - first, PART), step->panel, PART, 1, WIDTH,
                 products);
    }
}

FUNCTION void add_weighted(step_state *step, const lane_floats *weights, const token_rows *other,
                           int first, lane_floats *sums) {
    if (first >= other->features)
        return;
    load_other(other, step->tokens, first, step->panel);
    multiply(weights, WIDTH, step->panel, 1, PART, min(other->features - first, PART), sums);
}

FUNCTION void find_reaches(attention_arguments shape, sequence tokens, const step_state *step,
                           lane_reaches *out) {
    NO_UNROLL
    for (int lane = 0; lane < LANES; lane++) {
        reach r =
            reach_of(shape, tokens, lane < step->height ? step->first_token + lane : NO_TOKEN);
        out->at[0][lane] = r.first;
        out->at[1][lane] = r.end;
        out->at[2][lane] = r.extra_first;
        out->at[3][lane] = r.extra_end;
    }
}

// The pairs of the tile with one token.
typedef struct column_pairs {
    lane_floats score; // -infinity unless the pair counts.
    lane_floats dropout;
    lane_floats capped, slope; // From modify_score(), and the slope with the score function's.
} column_pairs;

FUNCTION column_pairs score_column(attention_arguments shape, scorer s, const lane_reaches *within,
                                   int first_token, int token, lanes products) {
    const int16 *r = within->all;
    int16 allowed = ((token >= r[0]) & (token < r[1])) | ((token >= r[2]) & (token < r[3]));
    column_pairs pairs;
    pairs.score.all = select((lanes)MINUS_INFINITY, (lanes)0, allowed);
    pairs.dropout.all = 1;
    bool has_terms = HAS_MASK_FUNCTION || s.features.mask.map.count || s.features.bias.map.count ||
                     s.features.term_count || s.features.dropout_scale != 1;
    if (has_terms && any(allowed)) {
        pair_blocks at = blocks_of(s, first_token, token);
        NO_UNROLL
        for (int lane = 0; lane < LANES; lane++) {
            if (pairs.score.at[lane] != 0)
                continue;
            pair_terms terms = terms_of(s, at, first_token + lane, token);
            pairs.score.at[lane] = terms.added;
            pairs.dropout.at[lane] = terms.dropout;
        }
    }
    modified_score modified = modify_score(shape, products);
    lane_floats score = {modified.score};
    pairs.capped = score;
    pairs.slope.all = modified.slope;
    NO_UNROLL
    for (int lane = 0; lane < HAS_SCORE_FUNCTION * LANES; lane++)
        if (pairs.score.at[lane] != MINUS_INFINITY)
            apply_score_function(s, OWNS_KEYS ? token : first_token + lane,
                                 OWNS_KEYS ? first_token + lane : token, &score.at[lane],
                                 &pairs.slope.at[lane]);
    pairs.score.all = add_to_score(score.all, pairs.score.all);
    return pairs;
}

// Rows from `valid` on are 0.
ROUTINE void store_tile(row_target target, const step_state *step, int tokens, int valid, int first,
                        int features, const lane_floats *sums, const lane_floats *factors) {
    for (int lane = 0; lane < min(step->height, tokens - step->first_token); lane++)
        for (int i = 0; i < min(features - first, PART); i++)
            store_scaled(target, step->first_token + lane, first + i, sums[i].at[lane],
                         step->first_token + lane < valid ? factors->at[lane] : 0);
}

#if PASS == PASS_FORWARD

// Turns the products into weights, and scales the sums so far to the new maximum.
FUNCTION void softmax_step(attention_arguments shape, scorer s, const lane_reaches *within,
                           const step_state *step, lane_floats *products, lane_floats *most,
                           lane_floats *total, lane_floats *sums, int count) {
    lanes dropout[WIDTH], before = most->all;
    for (int column = 0; column < WIDTH; column++) {
        column_pairs pairs = score_column(shape, s, within, step->first_token, step->tokens[column],
                                          products[column].all);
        products[column] = pairs.score;
        dropout[column] = pairs.dropout.all;
        most->all = fmax(most->all, pairs.score.all);
    }
    lanes shift = select(most->all, (lanes)0, most->all == MINUS_INFINITY);
    lanes factor = exp(before - shift), added = 0;
    for (int column = 0; column < WIDTH; column++) {
        lanes weight = exp(products[column].all - shift);
        added += weight;
        products[column].all = weight * dropout[column];
    }
    total->all = total->all * factor + added;
    for (int i = 0; i < count; i++)
        sums[i].all *= factor;
}

#else

FUNCTION void pass_gradient_on(scorer s, const column_pairs *pairs, lanes p, lanes gradients,
                               int first_token, int key, gradient_runs *runs) {
    if (all(pairs->score.all == MINUS_INFINITY))
        return;
    lane_floats of_score = {gradients}, weights = {p};
    pair_blocks at = blocks_of(s, first_token, key);
    NO_UNROLL
    for (int lane = 0; lane < LANES; lane++) {
        int query = first_token + lane;
        if (pairs->score.at[lane] == MINUS_INFINITY)
            continue;
        store_grad_bias(s, at, query, key, of_score.at[lane]);
        add_relative_gradient(s, query, key, of_score.at[lane]);
        if (weights.at[lane] != 0)
            add_tensor_gradients(s, runs, query, key, pairs->capped.at[lane], of_score.at[lane]);
    }
}

// Turns the products into p, after dropout, and dp into the gradients of q·k.
FUNCTION void differentiate(attention_arguments shape, scorer s, const lane_reaches *within,
                            const step_state *step, bool passes_on, lane_floats *products,
                            lane_floats *dp, gradient_runs *runs) {
    lane_floats logarithm, delta;
    for (int lane = 0; lane < (OWNS_KEYS ? 0 : LANES); lane++) {
        float2 row = statistics_of(shape, s.scratch, s.slice, step->first_token + lane);
        logarithm.at[lane] = row.x;
        delta.at[lane] = row.y;
    }
    for (int column = 0; column < WIDTH; column++) {
        int token = step->tokens[column];
        if (OWNS_KEYS) {
            float2 row = statistics_of(shape, s.scratch, s.slice, token);
            logarithm.all = row.x;
            delta.all = row.y;
        }
        column_pairs pairs =
            score_column(shape, s, within, step->first_token, token, products[column].all);
        int16 absent = pairs.score.all == MINUS_INFINITY;
        lanes p = exp2(pairs.score.all * LOG2_E - logarithm.all);
        lanes of_score = p * (pairs.dropout.all * dp[column].all - delta.all);
        products[column].all = select(p * pairs.dropout.all, (lanes)0, absent);
        dp[column].all = select(of_score * pairs.slope.all, (lanes)0, absent);
        if (passes_on)
            pass_gradient_on(s, &pairs, p, of_score, step->first_token, token, runs);
    }
}

#endif

KERNEL(1) attention_cpu(ATTENTION_PARAMETERS) {
    tables t = OPEN_TABLES;
    work_item item = find_item(shape, t, group_id());
    if (is_void(item))
        return;
    int first = item.part * PART, heads = OWNS_KEYS ? shape.group : 1, valid = 0, stored = 0;
    step_state step;
    step.first_token = item.first_token;
    step.height = shape.height;
    lane_floats own_first[PART], own_second[PART], sums[PART], second_sums[PART];
    lane_floats products[WIDTH], dp[WIDTH], most = {MINUS_INFINITY}, total = {0}, factors;
    int count = clamp_between(max(shape.features, shape.value_features) - first + STRIP, 0, PART);
    gradient_runs runs = {{{0}}};
    clear(sums, count);
    clear(second_sums, count);

    for (int slice = item.slice * heads; slice < (item.slice + 1) * heads; slice++) {
        sequence tokens = open_sequence(shape, t, slice, item.first_token, OWNS_KEYS);
        walk path = open_walk(shape, t, tokens, slice, item.first_token, step.height,
                              step_granule_shift(shape, WIDTH));
        sides rows = open_sides(shape, shape.dtype, q, k, v, grad_o, tokens, slice);
        scorer s = OPEN_SCORER(slice);
        lane_reaches within;
        find_reaches(shape, tokens, &step, &within);
        valid = max(valid, tokens.own_rows);
        stored = tokens.stored_rows;
        load_own(&rows.own_first, item.first_token, step.height, 0, own_first);
        if (PASS != PASS_FORWARD)
            load_own(&rows.own_second, item.first_token, step.height, 0, own_second);

        int steps = step_count(path, WIDTH), end = split_start(item, steps, item.split + 1);
        for (int i = split_start(item, steps, item.split); i < end; i++) {
            for (int column = 0; column < WIDTH; column++)
                step.tokens[column] = step_token(shape, t, tokens, path, WIDTH, i, column);
            find_products(&step, &rows.own_first, &rows.other_first, own_first, products);
#if PASS == PASS_FORWARD
            softmax_step(shape, s, &within, &step, products, &most, &total, sums, count);
            add_weighted(&step, products, &rows.other_second, first, sums);
#else
            find_products(&step, &rows.own_second, &rows.other_second, own_second, dp);
            bool passes_on =
                !OWNS_KEYS && item.part == 0 &&
                (TENSOR_GRADIENTS != 0 || features.grad_bias.map.count || features.term_count);
            differentiate(shape, s, &within, &step, passes_on, products, dp, &runs);
            if (shape.second_out.present)
                add_weighted(&step, products, &rows.other_second, first, second_sums);
            if (shape.out.present)
                add_weighted(&step, dp, &rows.other_first, first, sums);
#endif
        }
    }

#if PASS == PASS_FORWARD
    for (int lane = 0; lane < min(step.height, stored - item.first_token); lane++)
        factors.at[lane] =
            finish_row(shape, sinks, second_out, scratch, item, item.first_token + lane,
                       most.at[lane], total.at[lane], item.part == 0);
    store_tile(forward_target(shape, shape.dtype, out, scratch, item), &step, stored, valid, first,
               shape.value_features, sums, &factors);
#else
    end_runs(scratch, &runs);
    factors.all = shape.scale;
    if (shape.out.present)
        store_tile(
            gradient_target(shape, shape.dtype, out, false, shape.heads / heads, scratch, item),
            &step, stored, valid, first, shape.features, sums, &factors);
    factors.all = 1;
    if (shape.second_out.present)
        store_tile(gradient_target(shape, shape.dtype, second_out, true, shape.heads / heads,
                                   scratch, item),
                   &step, stored, valid, first, shape.value_features, second_sums, &factors);
#endif
}
