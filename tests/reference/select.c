#include "reference/select.h"

#include <math.h>
#include <stdlib.h>

void ref_block_means(ref_tokens tokens, int block, double *means) {
    int64_t features = tokens.features;
    for (int64_t first = 0; first < tokens.count; first += block, means += 2 * features)
        for (int64_t f = 0; f < features; f++) {
            double sum = 0, magnitude = 0, terms = 0;
            for (int64_t head = 0; head < tokens.heads; head++)
                for (int64_t i = first; i < first + block && i < tokens.count; i++) {
                    double value = tokens.values[(head * tokens.count + i) * features + f];
                    sum += value;
                    magnitude += fabs(value);
                    terms++;
                }
            means[f] = sum / terms;
            means[features + f] = magnitude / terms;
        }
}

static int compare_candidates(const void *left, const void *right) {
    const ref_candidate *a = left, *b = right;
    if (a->is_forced != b->is_forced)
        return a->is_forced ? -1 : 1;
    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    return a->column < b->column ? -1 : 1;
}

int64_t ref_rank_candidates(const blksp_select_options *options, ref_tokens q, ref_tokens k,
                            const double *query_means, const double *key_means, int64_t row,
                            ref_candidate *ranked) {
    int64_t first = row * options->query_block, end = first + options->query_block;
    end = end < q.count ? end : q.count;
    int64_t last_key = options->causal ? k.count - 1 - (q.count - end) : k.count - 1;
    int64_t count = last_key < 0 ? 0 : last_key / options->key_block + 1;
    int64_t middle_key = k.count - (q.count - (first + end) / 2);
    int64_t run = options->causal ? count : middle_key / options->key_block - options->local / 2;
    while (run + options->local > count)
        run--;
    run = run < 0 ? 0 : run;

    int64_t features = q.features;
    double scale = options->has_scale ? options->scale : 1 / sqrt(fmax((double)features, 1));
    for (int64_t column = 0; column < count; column++) {
        const double *a = query_means + 2 * row * features, *b = key_means + 2 * column * features;
        double score = 0, magnitude = 0;
        for (int64_t f = 0; f < features; f++) {
            score += a[f] * b[f];
            magnitude += a[features + f] * b[features + f];
        }
        bool is_local = column >= run && column < run + options->local;
        ranked[column] =
            (ref_candidate){column, is_local || column < options->sinks,
                            isfinite(score) ? scale * score : -INFINITY, fabs(scale) * magnitude};
    }
    qsort(ranked, (size_t)count, sizeof *ranked, compare_candidates);
    return count;
}

int64_t ref_count_for_mass(const ref_candidate *ranked, int64_t count, double mass) {
    if (mass >= 1)
        return count;
    double best = -INFINITY, total = 0, held = 0;
    for (int64_t i = 0; i < count; i++)
        best = fmax(best, ranked[i].score);
    // If no score is finite, all weigh the same.
    for (int64_t i = 0; i < count; i++)
        total += isfinite(best) ? exp(ranked[i].score - best) : 1;
    int64_t kept = 0;
    for (; kept < count && (kept == 0 || ranked[kept].is_forced || held < mass * total); kept++)
        held += isfinite(best) ? exp(ranked[kept].score - best) : 1;
    return kept;
}
