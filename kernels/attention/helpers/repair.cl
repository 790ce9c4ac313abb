// Follows a PASS of any tier, and returns at once unless the alarm is raised. It mends two things
// that would slow the tiers' kernels down:
//
// - They multiply whole tiles, where a weight of 0 times a hidden token's infinity or NaN gives
//   NaN. Each row that is not finite is computed again, from the visible pairs alone.
// - Their backward leaves out the extreme queries of alarm.h. PASS_GRAD_Q finds the softmax of each
//   anew, and PASS_GRAD_KV then adds their share to the gradients of k and v.
//
// A work-group of THREADS takes one own token at a time, and its other tokens in batches. Each
// thread weighs one pair of a batch, and then adds up some features of all.
//
// Options: those of score.h and sequence.h, and
//   PASS   One of the PASS_ values of arguments.h.
//   DTYPE  That of the tensors, or 0 to read it from the arguments.
#define THREADS WORK_ITEMS(REPAIR_THREADS)

#include "kernels/attention/helpers/reduce.h"
#include "kernels/attention/sides.h"

#define PART 256 // Features in one sweep.
#define OWN_FEATURES (PART / THREADS)
#define DTYPE_OF(shape) (DTYPE ? DTYPE : (shape).dtype)

// The sums stay in registers only with a count for NVIDIA's compiler, and only without for Intel's.
// A CPU has too many to unroll.
#if SERIAL
#define UNROLL_FEATURES NO_UNROLL
#elif NVIDIA_SM
#define UNROLL_FEATURES _Pragma("unroll 8")
#else
#define UNROLL_FEATURES UNROLL
#endif

// Not inlining these makes a CPU's program much quicker to build.
#if SERIAL
#define ROUTINE static __attribute__((noinline))
#else
#define ROUTINE FUNCTION
#endif

ROUTINE float row_product(token_rows own, int token, token_rows others, int other) {
    return dot_share(own, token, others, other, 0, 1);
}

typedef struct workspace {
    LOCAL int *vote, *tokens;
    LOCAL float *of_first, *of_second; // The weights of the other side's rows.
    LOCAL float *of_score;
} workspace;

// The pairs of one own token in one slice of the queries.
typedef struct row_pairs {
    int token;
    sequence tokens;
    scorer scoring;
    sides rows;
    reach within;
    walk path; // In granules of one token.
} row_pairs;

typedef struct scored_pair {
    pair_blocks at;
    float score; // -infinity unless the pair counts.
    float dropout, slope;
    float dp;             // dropout_factor()·grad_o·v
    float capped, unused; // The first is from modify_score().
} scored_pair;

ROUTINE scored_pair score_pair(attention_arguments shape, const row_pairs *row, int other) {
    scored_pair pair = {{{0}}, MINUS_INFINITY, 0, 0, 0};
    if (!reaches(row->within, other) || other >= other_end_near(shape, row->tokens, other))
        return pair;
    pair.at = blocks_of(row->scoring, row->token, other);
    pair_terms terms = terms_of(row->scoring, pair.at, row->token, other);
    if (terms.added == MINUS_INFINITY)
        return pair;
    sides rows = row->rows;
    float product = row_product(rows.own_first, row->token, rows.other_first, other);
    modified_score modified =
        modify_pair(shape, row->scoring, product, OWNS_KEYS ? other : row->token,
                    OWNS_KEYS ? row->token : other);
    if (HAS_SCORE_FUNCTION && modified.score == MINUS_INFINITY)
        return pair;
    pair.capped = modify_score(shape, product).score;
    pair.score = add_to_score(modified.score, terms.added);
    pair.dropout = terms.dropout;
    pair.slope = modified.slope;
    if (PASS != PASS_FORWARD)
        pair.dp =
            terms.dropout * row_product(rows.own_second, row->token, rows.other_second, other);
    return pair;
}

// A query's softmax, and in `delta` the sum of o times its gradient.
FUNCTION row_end find_softmax(attention_arguments shape, GLOBAL const float *sinks, workspace w,
                              const row_pairs *row, float *delta) {
    float most = MINUS_INFINITY, total = 0, dp = 0;
    for (int i = local_id(); i < row->path.count && is_finite(total); i += THREADS) {
        scored_pair pair = score_pair(shape, row, walk_token(shape, row->path, i));
        float larger = fmax(most, pair.score), shift = shift_for(larger);
        total = total * exp(most - shift) + exp(pair.score - shift);
        dp = dp * exp(most - shift) + pair.dp * exp(pair.score - shift);
        most = larger;
    }
    float largest = reduce_in_work_group(w.of_first, most, false),
          share = exp(most - shift_for(largest));
    total = reduce_in_work_group(w.of_first, total * share, true);
    row_end end = end_row(shape, sinks, row->scoring.slice, row->token, largest, total);
    if (PASS != PASS_FORWARD)
        *delta = reduce_in_work_group(w.of_first, dp * share, true) * end.factor;
    return end;
}

// The softmax of the query of a pair: its statistics, or `extreme` if that has a total.
typedef struct query_softmax {
    float2 statistics, extreme;
} query_softmax;

FUNCTION query_softmax softmax_of(attention_arguments shape, scorer s, int query) {
    query_softmax found = {*statistics_at(shape, s.scratch, s.slice, query),
                           *extreme_at(shape, s.scratch, s.slice, query)};
    return found;
}

// Puts the weights of this thread's pair into the workspace, and returns whether it has any.
// With `passes_on`, it also gives the bias and the functions' tensors their gradients.
FUNCTION bool weigh_pair(attention_arguments shape, workspace w, const row_pairs *row, int other,
                         query_softmax softmax, bool passes_on) {
    scored_pair pair = score_pair(shape, row, other);
    float p = pair.score == MINUS_INFINITY ? 0
              : softmax.extreme.y != 0     ? extreme_probability(softmax.extreme, pair.score)
              : softmax.statistics.x == PLUS_INFINITY
                  ? 0
                  : exp2(pair.score * LOG2_E - softmax.statistics.x);
    float of_score = p == 0 ? 0 : p * (pair.dp - softmax.statistics.y);
    if (passes_on && p != 0) {
        gradient_runs runs = {{{0}}};
        store_grad_bias(row->scoring, pair.at, row->token, other, of_score);
        add_tensor_gradients(row->scoring, &runs, row->token, other, pair.capped, of_score);
        end_runs(row->scoring.scratch, &runs);
    }
    w.tokens[local_id()] = p == 0 ? 0 : other;
    w.of_first[local_id()] = p == 0 ? 0 : of_score * pair.slope * shape.scale;
    w.of_second[local_id()] = p * pair.dropout;
    w.of_score[local_id()] = of_score;
    return p != 0;
}

// The row of an output, which has no features if it is not wanted.
typedef struct output_row {
    row_target target;
    int token, features;
} output_row;

FUNCTION output_row open_output(attention_arguments shape, GLOBAL u8 *memory, attention_view view,
                                int slice, int token, int features) {
    int heads = OWNS_KEYS ? shape.heads / shape.group : shape.heads;
    output_row row = {target_in(shape, DTYPE_OF(shape), memory, view, heads, slice, 0), token,
                      view.present ? features : 0};
    return row;
}

FUNCTION float stored_value(output_row row, int feature) {
    return load_float(row.target.dtype, row.target.memory,
                      target_offset(row.target, row.token, feature));
}

FUNCTION bool is_non_finite_at(output_row row, int feature) {
    return feature < row.features && !is_finite(stored_value(row, feature));
}

FUNCTION bool is_non_finite(output_row row) {
    bool found = false;
    for (int feature = local_id(); feature < row.features; feature += THREADS)
        found |= is_non_finite_at(row, feature);
    return found;
}

// Adds a batch to the sums. Returns whether one of them would still mend the row: it is finite, and
// the tier's is not. No load waits for a weight, so that many can be on their way.
FUNCTION bool add_rows(workspace w, LOCAL const float *weights, token_rows rows, output_row row,
                       int first, float *sums) {
    bool mends = false;
    UNROLL_FEATURES
    for (int j = 0; j < OWN_FEATURES; j++) {
        int feature = first + j * THREADS + local_id();
        if (feature >= row.features)
            SKIP_THE_REST;
#pragma unroll 8
        for (int i = 0; i < THREADS; i++) {
            float value =
                load_float(rows.dtype, rows.memory, element_offset(rows, w.tokens[i], feature));
            value = as_float(opaque(as_uint(value))); // Or the load would move behind the test.
            sums[j] += weights[i] == 0 ? 0 : weights[i] * value;
        }
        mends = mends || (is_finite(sums[j]) && is_non_finite_at(row, feature));
    }
    return mends;
}

FUNCTION void store_part(output_row row, int first, const float *sums, bool adds) {
    UNROLL_FEATURES
    for (int j = 0; j < OWN_FEATURES; j++) {
        int feature = first + j * THREADS + local_id();
        if (feature < row.features)
            store_scaled(row.target, row.token, feature,
                         sums[j] + (adds ? stored_value(row, feature) : 0), 1);
    }
}

typedef struct row_task {
    output_row first, second; // Which add up the other side's first and second tensors.
    bool is_non_finite;       // Otherwise only the share of extreme queries is added.
    bool is_extreme;          // The own query, or maybe some query of the own key's slices.
    query_softmax softmax;    // Of an own query.
} row_task;

// Adds one slice's pairs to the sums, or with `is_sparing` only those with unusual queries. Returns
// false once they explain each non-finite value of the tier's result, which can then stand.
FUNCTION bool sweep(attention_arguments shape, workspace w, const row_pairs *row,
                    const row_task *task, bool is_sparing, int first, float *first_sums,
                    float *second_sums) {
    scorer s = row->scoring;
    int least = 0, end = NO_TOKEN;
    if (is_sparing) {
        GLOBAL const int *span = unusual_span(alarm_of(shape, s.scratch), s.slice);
        least = shape.queries - span[1];
        end = span[0];
    }
    bool passes_on = PASS == PASS_GRAD_Q && task->is_extreme && first == 0, mends = true;
    for (int at = 0; at < row->path.count && mends; at += THREADS) {
        if (walk_token(shape, row->path, at) >= end)
            break;
        if (walk_token(shape, row->path, min(at + THREADS, row->path.count) - 1) < least)
            continue;
        int index = at + local_id();
        int other = index < row->path.count ? walk_token(shape, row->path, index) : NO_TOKEN;
        query_softmax softmax = task->softmax;
        if (OWNS_KEYS && other != NO_TOKEN)
            softmax = softmax_of(shape, s, other);
        if (is_sparing && softmax.extreme.y == 0 &&
            (task->is_extreme || is_finite(softmax.statistics.y)))
            other = NO_TOKEN;
        if (!any_in_work_group(w.vote, weigh_pair(shape, w, row, other, softmax, passes_on)))
            continue;
        mends = add_rows(w, w.of_first, row->rows.other_first, task->first, first, first_sums) |
                add_rows(w, w.of_second, row->rows.other_second, task->second, first, second_sums);
        for (int i = 0; i < (passes_on && local_id() == 0 ? THREADS : 0); i++)
            if (w.of_score[i] != 0)
                add_relative_gradient(s, row->token, w.tokens[i], w.of_score[i]);
        mends = any_in_work_group(w.vote, mends) || task->is_extreme;
    }
    return mends;
}

// The rest serves a kernel that has ATTENTION_PARAMETERS.
#define OPEN_ROW(row, slice, own)                                                        \
    sequence tokens = open_sequence(shape, t, slice, own, OWNS_KEYS);                    \
    row_pairs row = {own,                                                                \
                     tokens,                                                             \
                     OPEN_SCORER(slice),                                                 \
                     open_sides(shape, DTYPE_OF(shape), q, k, v, grad_o, tokens, slice), \
                     reach_of(shape, tokens, own),                                       \
                     open_walk(shape, t, tokens, slice, own, 1, 0)}

// The launch has `shape.items` work-groups.
OCCUPANCY_KERNEL(THREADS, REPAIR_OCCUPANCY) attention_repair(ATTENTION_PARAMETERS) {
    LOCAL_ARRAY(int, words, THREADS + 1);
    LOCAL_ARRAY(float, weights, 3 * THREADS);
    workspace w = {words + THREADS, words, weights, weights + THREADS, weights + 2 * THREADS};
    tables t = OPEN_TABLES;
    GLOBAL int *alarm = alarm_of(shape, scratch);
    bool has_non_finite = alarm[ALARM_NOT_FINITE] && shape.hides_pairs,
         has_extreme = alarm[ALARM_EXTREME];
    if (!has_non_finite && !has_extreme)
        return;
    int heads = OWNS_KEYS ? shape.group : 1, extent = OWNS_KEYS ? shape.keys : shape.queries;
    for (i64 index = group_id(); index < (i64)(shape.slices / heads) * extent;
         index += shape.items) {
        int slice = (int)(index / extent), token = (int)(index % extent);
        row_task task = {open_output(shape, out, shape.out, slice, token,
                                     PASS == PASS_FORWARD ? 0 : shape.features),
                         PASS == PASS_FORWARD ? open_output(shape, out, shape.out, slice, token,
                                                            shape.value_features)
                                              : open_output(shape, second_out, shape.second_out,
                                                            slice, token, shape.value_features)};
        if (PASS == PASS_GRAD_Q) {
            scorer s = OPEN_SCORER(slice);
            task.softmax = softmax_of(shape, s, token);
            task.is_extreme = task.softmax.extreme.y != 0;
        }
        for (int head = 0; head < (OWNS_KEYS ? heads : 0); head++)
            task.is_extreme |= has_extreme && *unusual_span(alarm, slice * heads + head) != 0;
        task.is_non_finite = any_in_work_group(
            w.vote, has_non_finite && (is_non_finite(task.first) || is_non_finite(task.second)));
        if (!task.is_non_finite && !task.is_extreme)
            continue;

        if (PASS == PASS_FORWARD || (PASS == PASS_GRAD_Q && task.is_extreme)) {
            OPEN_ROW(row, slice, token);
            float delta = 0;
            row_end end = find_softmax(shape, sinks, w, &row, &delta);
            task.softmax.extreme = make_float2(end.most, end.total);
            task.softmax.statistics.y += delta;
            if (PASS == PASS_GRAD_Q && local_id() == 0) {
                *statistics_at(shape, scratch, slice, token) = task.softmax.statistics;
                *extreme_at(shape, scratch, slice, token) = task.softmax.extreme;
            }
        }
        for (int first = 0; first < max(max(task.first.features, task.second.features), 1);
             first += PART) {
            // A key's unusual queries come first. Mostly they show that nothing can be mended.
            bool mends = true, is_sparing = OWNS_KEYS && !(task.is_non_finite && task.is_extreme);
            float first_sums[OWN_FEATURES], second_sums[OWN_FEATURES];
            for (int round = is_sparing && task.is_non_finite; round >= 0 && mends; round--) {
#if !HAS_16_LANES // There it would spill.
                UNROLL_FEATURES
#endif
                for (int j = 0; j < OWN_FEATURES; j++)
                    first_sums[j] = second_sums[j] = 0;
                for (int head = 0; head < heads && mends; head++) {
                    OPEN_ROW(row, slice * heads + head, token);
                    mends =
                        sweep(shape, w, &row, &task, is_sparing, first, first_sums, second_sums);
                }
                is_sparing = false;
            }
            if (mends) {
                store_part(task.first, first, first_sums, !task.is_non_finite);
                store_part(task.second, first, second_sums, !task.is_non_finite);
            }
        }
    }
}
