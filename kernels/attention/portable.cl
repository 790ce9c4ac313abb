// Attention in plain arithmetic, for any GPU. A work-group owns HEIGHT tokens, and meets WIDTH
// others in each step. A thread owns RUN x RUN of the step's pairs, and for the same RUN rows, RUN
// out of every WIDTH of the part's features. All operands pass through local memory, DEPTH at a
// time, so that any number of features fits. Threads communicate through local memory alone.
//
// Options: those of score.h and sequence.h, and
//   PASS           One of the PASS_ values of arguments.h.
//   DTYPE          The dtype of q, k and v, or 0 to take it from the arguments.
//   HEIGHT, WIDTH  Own tokens of a tile, and other tokens of a step.
//   PART           Features of the output that a work item computes.
//   OCCUPANCY      Work-groups that must fit a compute unit.
#include "kernels/attention/sides.h"

#define RUN 4
#define ACROSS (WIDTH / RUN)
#define THREADS (HEIGHT / RUN * ACROSS)
#define DEPTH 16
#define BANDS (PART / WIDTH)

// The padding spreads transposing stores over the banks.
#define OWN_PITCH (HEIGHT + RUN)
#define OTHER_PITCH (WIDTH + RUN)
#define PANEL_FLOATS (DEPTH * LARGER(OWN_PITCH + OTHER_PITCH, PART))
#define OWN_LOADS (HEIGHT * DEPTH / RUN / THREADS)
#define OTHER_LOADS (WIDTH * DEPTH / RUN / THREADS)
#define PART_LOADS (PART * DEPTH / RUN / THREADS)

#define HAS_TERMS (MASKS_PAIRS || HAS_BIAS || HAS_DROPOUT || HAS_RELATIVE)

// Index these two only in unrolled loops, so that they stay in registers.
typedef struct run {
    float at[RUN];
} run;

typedef struct square {
    float at[RUN][RUN]; // By own token.
} square;

// A work-group's local memory.
typedef struct workspace {
    LOCAL float *panel;   // The operands of a product.
    LOCAL float *weights; // WIDTH x OWN_PITCH.
    LOCAL float *shares;  // ACROSS x HEIGHT, for a maximum or sum along each row.
    LOCAL int *tokens;    // Of the step.
    LOCAL int4 *reaches;  // Of the tile's rows.
} workspace;

FUNCTION int own_row(void) {
    return local_id() / ACROSS * RUN;
}

FUNCTION int own_column(void) {
    return local_id() % ACROSS * RUN;
}

FUNCTION run read_run(LOCAL const float *at) {
    float4 values = *(LOCAL const float4 *)at;
    run read = {{values.x, values.y, values.z, values.w}};
    return read;
}

FUNCTION void write_run(LOCAL float *at, run values) {
    *(LOCAL float4 *)at = make_float4(values.at[0], values.at[1], values.at[2], values.at[3]);
}

FUNCTION run load_run(token_rows rows, int token, int feature) {
    run loaded = {{0, 0, 0, 0}};
    if (token >= rows.tokens || feature >= rows.features)
        return loaded;
    if (!rows.view.aligned || feature + RUN > rows.features) {
        UNROLL
        for (int i = 0; i < RUN; i++)
            loaded.at[i] = element_or_zero(rows, token, feature + i);
        return loaded;
    }
    i64 at = element_offset(rows, token, 0) + feature;
    if (rows.dtype == DTYPE_F32) {
        float4 values = *(GLOBAL const float4 *)((GLOBAL const float *)rows.memory + at);
        run floats = {{values.x, values.y, values.z, values.w}};
        return floats;
    }
    uint2 bits = *(GLOBAL const uint2 *)((GLOBAL const u16 *)rows.memory + at);
    run halves = {{low_float(rows.dtype, bits.x), high_float(rows.dtype, bits.x),
                   low_float(rows.dtype, bits.y), high_float(rows.dtype, bits.y)}};
    return halves;
}

FUNCTION void add_outer(square *sums, run down, run across) {
    UNROLL
    for (int i = 0; i < RUN; i++) {
        UNROLL
        for (int j = 0; j < RUN; j++)
            sums->at[i][j] += down.at[i] * across.at[j];
    }
}

// A thread's load number `load` of a panel that is DEPTH features wide.
FUNCTION int loaded_line(int load) {
    return (load * THREADS + local_id()) / (DEPTH / RUN);
}

FUNCTION int loaded_feature(void) {
    return local_id() % (DEPTH / RUN) * RUN;
}

FUNCTION void write_transposed(LOCAL float *panel, int pitch, int load, run values) {
    UNROLL
    for (int i = 0; i < RUN; i++)
        panel[(loaded_feature() + i) * pitch + loaded_line(load)] = values.at[i];
}

// Each round loads its operands while it multiplies those of the round before. Ends at a barrier.
FUNCTION square find_products(workspace w, token_rows own, token_rows other, int first_token) {
    LOCAL float *other_panel = w.panel + DEPTH * OWN_PITCH;
    square sums = {{{0}}};
    int first = 0;
    NO_UNROLL
    do {
        run own_runs[OWN_LOADS], other_runs[OTHER_LOADS];
        UNROLL
        for (int i = 0; i < OWN_LOADS; i++)
            own_runs[i] = load_run(own, first_token + loaded_line(i), first + loaded_feature());
        UNROLL
        for (int i = 0; i < OTHER_LOADS; i++)
            other_runs[i] = load_run(other, w.tokens[loaded_line(i)], first + loaded_feature());
        if (first > 0) {
            UNROLL_READS
            for (int d = 0; d < DEPTH; d++)
                add_outer(&sums, read_run(w.panel + d * OWN_PITCH + own_row()),
                          read_run(other_panel + d * OTHER_PITCH + own_column()));
        }
        group_barrier();
        UNROLL
        for (int i = 0; i < OWN_LOADS; i++)
            write_transposed(w.panel, OWN_PITCH, i, own_runs[i]);
        UNROLL
        for (int i = 0; i < OTHER_LOADS; i++)
            write_transposed(other_panel, OTHER_PITCH, i, other_runs[i]);
        group_barrier();
    } while ((first += DEPTH) < own.features + DEPTH);
    return sums;
}

FUNCTION void write_weights(workspace w, square weights) {
    UNROLL
    for (int j = 0; j < RUN; j++) {
        run column = {{weights.at[0][j], weights.at[1][j], weights.at[2][j], weights.at[3][j]}};
        write_run(w.weights + (own_column() + j) * OWN_PITCH + own_row(), column);
    }
}

// sums += weights·other, for the part from feature `first`. Ends at a barrier.
FUNCTION void add_weighted(workspace w, square weights, token_rows other, int first, square *sums) {
    write_weights(w, weights);
    NO_UNROLL
    for (int column = 0; column <= WIDTH; column += DEPTH) {
        run runs[PART_LOADS];
        UNROLL
        for (int i = 0; i < PART_LOADS; i++) {
            int at = (i * THREADS + local_id()) * RUN;
            runs[i] = load_run(other, column < WIDTH ? w.tokens[column + at / PART] : NO_TOKEN,
                               first + at % PART);
        }
        if (column > 0) {
            UNROLL_READS
            for (int d = 0; d < DEPTH; d++) {
                run down = read_run(w.weights + (column - DEPTH + d) * OWN_PITCH + own_row());
                UNROLL
                for (int band = 0; band < BANDS; band++)
                    add_outer(&sums[band], down,
                              read_run(w.panel + d * PART + band * WIDTH + own_column()));
            }
        }
        group_barrier();
        UNROLL
        for (int i = 0; i < PART_LOADS; i++)
            write_run(w.panel + (i * THREADS + local_id()) * RUN, runs[i]);
        group_barrier();
    }
}

// The pair_terms of a thread's pairs.
typedef struct square_terms {
    square added, dropout;
    pair_blocks at; // They lie within one block, unless a granule is shorter than a RUN.
} square_terms;

// The loop over the terms is not unrolled, since that would take the compiler many seconds.
FUNCTION square_terms find_terms(attention_arguments shape, workspace w, scorer s,
                                 int first_token) {
    square_terms found = {{{{0}}}};
    u32 reached = 0;
    UNROLL
    for (int i = 0; i < RUN * RUN; i++) {
        int4 bounds = w.reaches[own_row() + i / RUN];
        reach r = {bounds.x, bounds.y, bounds.z, bounds.w, 0, 0};
        bool is_reached = reaches(r, w.tokens[own_column() + i % RUN]);
        reached |= (u32)is_reached << i;
        found.added.at[i / RUN][i % RUN] = is_reached ? 0 : MINUS_INFINITY;
        found.dropout.at[i / RUN][i % RUN] = 1;
    }
    if (!HAS_TERMS || !reached)
        return found;
    int own = first_token + own_row();
    bool is_scattered = (HAS_SELECTION || HAS_PAGES) && 1 << step_granule_shift(shape, WIDTH) < RUN;
    if (!is_scattered)
        found.at = blocks_of(s, own, w.tokens[own_column()]);
    pair_terms terms[RUN * RUN];
    NO_UNROLL
    for (int i = 0; i < RUN * RUN; i++) {
        pair_terms absent = {MINUS_INFINITY, 1};
        int other = w.tokens[own_column() + i % RUN];
        if (is_scattered && reached >> i & 1)
            found.at = blocks_of(s, own, other);
        terms[i] = reached >> i & 1 ? terms_of(s, found.at, own + i / RUN, other) : absent;
    }
    UNROLL
    for (int i = 0; i < RUN * RUN; i++) {
        found.added.at[i / RUN][i % RUN] = terms[i].added;
        found.dropout.at[i / RUN][i % RUN] = terms[i].dropout;
    }
    return found;
}

// Rows from `valid` on are 0.
FUNCTION void store_tile(row_target target, int first_token, int end, int valid, int first,
                         int features, const square *sums, run factors) {
    UNROLL
    for (int i = 0; i < RUN; i++) {
        int token = first_token + own_row() + i;
        UNROLL
        for (int j = 0; j < BANDS * RUN; j++) {
            int feature = first + j / RUN * WIDTH + own_column() + j % RUN;
            if (token < end && feature < features)
                store_scaled(target, token, feature, sums[j / RUN].at[i][j % RUN],
                             token < valid ? factors.at[i] : 0);
        }
    }
}

#if PASS == PASS_FORWARD

// Over the threads that own the same rows. A barrier must pass between two calls.
FUNCTION run along_rows(workspace w, run own, bool adds) {
    write_run(w.shares + local_id() % ACROSS * OWN_PITCH + own_row(), own);
    group_barrier();
    run all = read_run(w.shares + own_row());
    UNROLL_READS
    for (int thread = 1; thread < ACROSS; thread++) {
        run next = read_run(w.shares + thread * OWN_PITCH + own_row());
        UNROLL
        for (int i = 0; i < RUN; i++)
            all.at[i] = adds ? all.at[i] + next.at[i] : fmax(all.at[i], next.at[i]);
    }
    return all;
}

// Gives the weights, and scales the sums so far to the new maximum. `total` is the thread's share.
FUNCTION square softmax_step(attention_arguments shape, workspace w, scorer s, int first_token,
                             square scores, run *most, run *total, square *sums) {
    square_terms terms = find_terms(shape, w, s, first_token);
    square weights = terms.dropout;
    run larger = *most;
    UNROLL
    for (int i = 0; i < RUN; i++) {
        UNROLL
        for (int j = 0; j < RUN; j++) {
            modified_score modified = modify_pair(
                shape, s, scores.at[i][j], first_token + own_row() + i, w.tokens[own_column() + j]);
            scores.at[i][j] = add_to_score(modified.score, terms.added.at[i][j]);
            larger.at[i] = fmax(larger.at[i], scores.at[i][j]);
        }
    }
    larger = along_rows(w, larger, false);
    UNROLL
    for (int i = 0; i < RUN; i++) {
        float shift = shift_for(larger.at[i]), factor = exp2((most->at[i] - shift) * LOG2_E);
        total->at[i] *= factor;
        UNROLL
        for (int j = 0; j < RUN; j++) {
            float weight = exp2((scores.at[i][j] - shift) * LOG2_E);
            total->at[i] += weight;
            weights.at[i][j] *= weight;
        }
        UNROLL
        for (int j = 0; j < BANDS * RUN; j++)
            sums[j / RUN].at[i][j % RUN] *= factor;
    }
    *most = larger;
    return weights;
}

#else

// A thread for each query adds the gradients of its scores, in order.
FUNCTION void add_relative_gradients(workspace w, scorer s, int first_token, square of_scores,
                                     bool passes_on) {
    write_weights(w, of_scores);
    group_barrier();
    NO_UNROLL
    for (int column = 0; column < (passes_on && local_id() < HEIGHT ? WIDTH : 0); column++) {
        float gradient = w.weights[column * OWN_PITCH + local_id()];
        if (gradient != 0)
            add_relative_gradient(s, first_token + local_id(), w.tokens[column], gradient);
    }
    group_barrier();
}

// Turns the products into p, after dropout, and dp into the gradients of q·k.
FUNCTION void differentiate(attention_arguments shape, workspace w, scorer s, work_item item,
                            square *products, square *dp, gradient_runs *runs) {
    square_terms terms = find_terms(shape, w, s, item.first_token);
    square of_scores;
    UNROLL
    for (int outer = 0; outer < RUN; outer++) {
        int query =
            OWNS_KEYS ? w.tokens[own_column() + outer] : item.first_token + own_row() + outer;
        float2 statistics = statistics_of(shape, s.scratch, s.slice, query);
        UNROLL
        for (int inner = 0; inner < RUN; inner++) {
            int i = OWNS_KEYS ? inner : outer, j = OWNS_KEYS ? outer : inner;
            int key = OWNS_KEYS ? item.first_token + own_row() + i : w.tokens[own_column() + j];
            float product = products->at[i][j];
            modified_score modified = modify_pair(shape, s, product, query, key);
            float score = add_to_score(modified.score, terms.added.at[i][j]);
            float dropout = terms.dropout.at[i][j];
            bool counts = score != MINUS_INFINITY;
            float p = exp2(score * LOG2_E - statistics.x);
            float of_score = p * (dropout * dp->at[i][j] - statistics.y);
            products->at[i][j] = counts ? p * dropout : 0;
            dp->at[i][j] = counts ? of_score * modified.slope : 0;
            of_scores.at[i][j] = counts ? of_score : 0;
            if (HAS_GRAD_BIAS && counts && item.part == 0)
                store_grad_bias(s, terms.at, query, w.tokens[own_column()] + j, of_score);
            add_tensor_gradients(s, runs, query, key, modify_score(shape, product).score,
                                 counts && p != 0 && item.part == 0 ? of_score : 0);
        }
    }
    if (HAS_RELATIVE && PASS == PASS_GRAD_Q)
        add_relative_gradients(w, s, item.first_token, of_scores, item.part == 0);
}

#endif

OCCUPANCY_KERNEL(THREADS, OCCUPANCY)
attention_portable(ATTENTION_PARAMETERS) {
    LOCAL_ARRAY(float, panel, PANEL_FLOATS);
    LOCAL_ARRAY(float, weights, WIDTH *OWN_PITCH);
    LOCAL_ARRAY(float, shares, PASS == PASS_FORWARD ? ACROSS * OWN_PITCH : RUN);
    LOCAL_ARRAY(int, step_tokens, WIDTH);
    LOCAL_ARRAY(int4, row_reaches, HEIGHT);
    workspace w = {panel, weights, shares, step_tokens, row_reaches};
    tables t = OPEN_TABLES;
    work_item item = find_item(shape, t, group_id());
    if (is_void(item))
        return;
    int dtype = DTYPE ? DTYPE : shape.dtype, height = shape.height;
    int first = item.part * PART, heads = OWNS_KEYS ? shape.group : 1, valid = 0, stored = 0;
    square sums[BANDS] = {{{{0}}}};
#if PASS == PASS_FORWARD
    run most = {{MINUS_INFINITY, MINUS_INFINITY, MINUS_INFINITY, MINUS_INFINITY}}, total = {{0}};
#else
    square second_sums[BANDS] = {{{{0}}}};
    gradient_runs runs = {{{0}}};
#endif

    // A CPU runtime copies the rest of the kernel for each loop with barriers that may be skipped,
    // so there every loop runs at least once. A step beyond the end has no tokens.
    int slice = item.slice * heads;
    NO_UNROLL
    do {
        sequence tokens = open_sequence(shape, t, slice, item.first_token, OWNS_KEYS);
        walk path = open_walk(shape, t, tokens, slice, item.first_token, height,
                              step_granule_shift(shape, WIDTH));
        sides rows = open_sides(shape, dtype, q, k, v, grad_o, tokens, slice);
        scorer s = OPEN_SCORER(slice);
        valid = max(valid, tokens.own_rows);
        stored = tokens.stored_rows;
        if (local_id() < HEIGHT) {
            reach r = reach_of(shape, tokens,
                               local_id() < height ? item.first_token + local_id() : NO_TOKEN);
            row_reaches[local_id()] = make_int4(r.first, r.end, r.extra_first, r.extra_end);
        }

        int steps = step_count(path, WIDTH), end = split_start(item, steps, item.split + 1);
        int step = split_start(item, steps, item.split);
#if !EMULATED
        if (step == end)
            continue;
#endif
        NO_UNROLL
        do {
            if (local_id() < WIDTH)
                step_tokens[local_id()] =
                    step < end ? step_token(shape, t, tokens, path, WIDTH, step, local_id())
                               : NO_TOKEN;
            group_barrier();
            square products = find_products(w, rows.own_first, rows.other_first, item.first_token);
#if PASS == PASS_FORWARD
            products = softmax_step(shape, w, s, item.first_token, products, &most, &total, sums);
            add_weighted(w, products, rows.other_second, first, sums);
#else
            square dp = find_products(w, rows.own_second, rows.other_second, item.first_token);
            differentiate(shape, w, s, item, &products, &dp, &runs);
            if (OWNS_KEYS)
                add_weighted(w, products, rows.other_second, first, second_sums);
            add_weighted(w, dp, rows.other_first, first, sums);
#endif
        } while (++step < end);
    } while (++slice < (item.slice + 1) * heads);

    int end = min(item.first_token + height, HAS_PAGES   ? stored
                                             : OWNS_KEYS ? shape.keys
                                                         : shape.queries);
#if PASS == PASS_FORWARD
    total = along_rows(w, total, true);
    run factors = {{0}};
    UNROLL
    for (int i = 0; i < RUN; i++) {
        int query = item.first_token + own_row() + i;
        if (query < end)
            factors.at[i] = finish_row(shape, sinks, second_out, scratch, item, query, most.at[i],
                                       total.at[i], item.part == 0 && own_column() == 0);
    }
    store_tile(forward_target(shape, dtype, out, scratch, item), item.first_token, end, valid,
               first, shape.value_features, sums, factors);
#else
    end_runs(scratch, &runs);
    run scales = {{shape.scale, shape.scale, shape.scale, shape.scale}}, ones = {{1, 1, 1, 1}};
    if (shape.out.present)
        store_tile(gradient_target(shape, dtype, out, false, shape.heads / heads, scratch, item),
                   item.first_token, end, valid, first, shape.features, sums, scales);
    if (OWNS_KEYS && shape.second_out.present)
        store_tile(
            gradient_target(shape, dtype, second_out, true, shape.heads / heads, scratch, item),
            item.first_token, end, valid, first, shape.value_features, second_sums, ones);
#endif
}
