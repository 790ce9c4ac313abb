#include "page/figures.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

// `blksp-bench sweep` has cases such as density-b64-d20-f16, each of a single density.
bool is_of_curve(const record *r) {
    char digit[2];
    return has_prefix(r->workload, "density-") &&
           sscanf(r->workload, "density-b%*[0-9]-d%1[0-9]", digit) != 1;
}

peak_kind peak_kind_of(const record *r) {
    if (r->tflops == 0)
        return PEAK_COPY;
    if (same_text(r->dtype, "f32"))
        return r->tf32 != 0 ? PEAK_TF32 : PEAK_F32;
    return same_text(r->dtype, "f64") ? PEAK_F64 : PEAK_HALF;
}

static double peak_rate(const record *r, peak_kind kind) {
    bool is_peak = has_prefix(r->workload, PEAK_PREFIX);
    if (kind == PEAK_COPY)
        return fmax(r->copy_gbs, is_peak ? r->gbs : 0);
    bool is_large_and_dense = r->density == 1 && (is_peak || is_of_curve(r));
    return is_large_and_dense && peak_kind_of(r) == kind ? r->tflops : 0;
}

peak find_peak(const runs *all, int column, peak_kind kind) {
    peak best = {0};
    FOR_RECORDS (r, all)
        if (is_timed(r) && peak_rate(r, kind) > best.rate && runs_is_of_card(all, column, r))
            best = (peak){peak_rate(r, kind), r};
    return best;
}

static bool is_swept(const record *r) {
    return is_timed(r) && is_of_curve(r) && r->density > 0 && is_plain(r);
}

static int by_density(const void *left, const void *right) {
    double a = ((const struct point *)left)->density, b = ((const struct point *)right)->density;
    return (a > b) - (a < b);
}

bool curve_from(const runs *all, const record *first, curve *out) {
    if (!is_swept(first) || first->density == 1)
        return false;
    *out = (curve){.first = first};
    FOR_RECORDS (r, all) {
        if (!is_swept(r) || !same_task(r, first) || !same_text(r->shape, first->shape))
            continue;
        if (r->density == 1) {
            if ((!out->dense || r->gpu_ms < out->dense->gpu_ms) &&
                runs_is_of_card(all, first->column, r))
                out->dense = r;
        } else if (r->column == first->column && same_text(r->peer, first->peer)) {
            if (r < first)
                return false;
            if (out->count < MOST_POINTS)
                out->points[out->count++] = (struct point){.density = r->density, .ms = r->gpu_ms};
        }
    }
    if (!out->dense)
        return false;
    for (int i = 0; i < out->count; i++)
        out->points[i].speedup = out->dense->gpu_ms / out->points[i].ms;
    qsort(out->points, (size_t)out->count, sizeof *out->points, by_density);
    return true;
}

double curve_break_even(const curve *c) {
    if (c->points[0].speedup < 1)
        return 0;
    for (const struct point *p = c->points + 1; p < c->points + c->count; p++) {
        if (p->speedup >= 1)
            continue;
        double share = log(p[-1].speedup) / log(p[-1].speedup / p->speedup);
        return p[-1].density * pow(p->density / p[-1].density, share);
    }
    return 1;
}
