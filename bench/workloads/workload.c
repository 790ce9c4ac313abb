#include "workloads/workload.h"

#include "base/numbers.h"
#include "base/outcome.h"
#include "reference/pattern.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#define NAME_BYTES 64

const family *const families[] = {
    &matmul_family,      &convert_family,       &rearrange_family,
    &rows_family,        &index_family,         &broadcast_family,
    &elementwise_family, &linear_family,        &experts_family,
    &attention_family,   &flex_family,          &select_family,
    &paged_family,       &select_blocks_family, &peak_family,
    &density_family,     &mesh_family,          NULL,
};

static preset choose_preset(const session *s, const workload *w) {
    if (w->keep & KEEP_ALL)
        return PRESET_FULL;
    if (s->options->preset != NOT_GIVEN)
        return (preset)s->options->preset;
    return s->device->is_gpu || (w->keep & KEEP_ALL_BY_DEFAULT) ? PRESET_FULL : PRESET_SMALL;
}

int preset_divisor(preset size) {
    static const int divisors[] = {
        [PRESET_FULL] = 1, [PRESET_MEDIUM] = 2, [PRESET_SMALL] = 4, [PRESET_TINY] = 16};
    return divisors[size];
}

static void shrink(workload *w, preset size) {
    int divisor = preset_divisor(size);
    w->batch = larger(1, w->batch / divisor);
    w->m = larger(1, w->m / (w->keep & KEEP_M ? 1 : divisor));
    w->n /= w->keep & KEEP_N ? 1 : divisor;
    w->k /= w->keep & KEEP_K ? 1 : divisor;
}

static void apply_overrides(workload *w, const overrides *given) {
    if (given->m) {
        w->m = given->m;
        w->n = given->n;
        w->k = w->k ? given->k : 0;
    }
    if (given->batch)
        w->batch = given->batch;
    if (given->block)
        w->block = given->block;
    if (given->dtype)
        w->dtype = given->dtype;
    if (given->density > 0)
        w->pattern.density = given->density;
    if (given->pattern != NOT_GIVEN)
        w->pattern.kind = (pattern_kind)given->pattern;
    if (given->sparse != NOT_GIVEN)
        w->sparse = (unsigned)given->sparse;
}

// The workload as it is to be run, and the measurement that describes it.
static const workload *adapt(const session *s, const workload *listed, measurement *blank) {
    const overrides *given = &s->options->overrides;
    workload *w = hold(sizeof *w, NULL);
    *w = *listed;
    preset size = choose_preset(s, listed);
    shrink(w, size);
    apply_overrides(w, given);
    if (w->pattern.kind == PATTERN_STENCIL) // At most, for the estimates of time.
        w->pattern.density =
            fmin(1, STENCIL_POINTS * BLKSP_BLOCK_WIDTH(w->block) / (double)larger(w->n, w->k));

    // A changed workload must not pass for the one that has a published time.
    char *name = hold(NAME_BYTES, NULL);
    bool changed = given->any && listed != &custom_workload;
    snprintf(name, NAME_BYTES, "%s%s", w->name, changed ? "-custom" : "");
    *blank = (measurement){.workload = name,
                           .peer = "blksp",
                           .size = given->m ? "custom" : preset_names[size],
                           .dtype = w->dtype,
                           .block = w->block};
    int used = snprintf(blank->shape, sizeof blank->shape, "%" PRId64 "x%" PRId64 "x%" PRId64,
                        w->batch, w->m, w->n);
    if (w->k)
        snprintf(blank->shape + used, sizeof blank->shape - (size_t)used, "x%" PRId64, w->k);
    return w;
}

void workload_run(session *s, const workload *listed) {
    scope own = scope_begin();
    measurement blank;
    const workload *w = adapt(s, listed, &blank);
    if (w->run == run_product || !s->options->overrides.block || ref_is_standard_block(w->block))
        w->run(s, w, &blank);
    else
        report(s, &blank, SKIP("only products are timed with blocks of this shape"));
    scope_end(own);
}

bool workload_prepare(const session *s, const workload *listed, const options *chosen,
                      subject *out) {
    session *narrowed = hold(sizeof *narrowed, NULL);
    *narrowed = *s;
    narrowed->options = chosen;
    const workload *w = adapt(narrowed, listed, &out->blank);
    return (w->run == run_attention ? prepare_attention : prepare_product)(narrowed, w, out);
}

uint64_t workload_seed(const session *s, const char *purpose) {
    return hash_text(s->options->seed, purpose);
}
