#include "sweep/yardsticks.h"

#include "base/outcome.h"
#include "peers/peer.h"
#include "workloads/stage.h"

#include <math.h>

#define FULL_COPY_BYTES 0x1p30 // Read plus written.

static const dense_time *find_time(const yardsticks *known, const sweep_case *c) {
    const overrides *p = &c->options.overrides;
    for (int i = 0; i < known->vendor_count; i++) {
        const dense_time *t = &known->vendor_times[i];
        if (t->of.m == p->m && t->of.n == p->n && t->of.k == p->k && t->of.dtype == p->dtype)
            return t;
    }
    return NULL;
}

double vendor_ms(const yardsticks *known, const sweep_case *c) {
    const dense_time *found = find_time(known, c);
    return found ? found->ms : 0;
}

static bool time_vendor(session *s, const sweep_case *c, yardsticks *known) {
    if (!s->options->peers || find_time(known, c))
        return true;
    const overrides *p = &c->options.overrides;
    workload same = {.batch = 1, p->m, p->n, p->k, p->block, p->dtype, {.density = 1}};
    if (p->pattern == PATTERN_STENCIL) {
        same.pattern.kind = PATTERN_STENCIL;
        same.sparse = (unsigned)p->sparse;
    }
    measurement m = {0};
    bool ok = measure_first_peer(s, &same, &m);
    known->vendor_times[known->vendor_count++] = (dense_time){*p, ok ? m.time.median_ms : 0};
    return ok || last_outcome() == OUTCOME_SKIPPED ||
           FAIL("%s in the shape of %s: %s", m.peer, c->name, last_message());
}

static bool measure_peak(session *s, preset size, blksp_dtype dtype, yardsticks *known) {
    sweep_case peak = peak_case(s->options, size, dtype);
    scope own = scope_begin();
    subject what;
    measurement m;
    // The peak is the device's, so it takes no notice of --tier and --tile.
    bool ok = workload_prepare(s, &custom_workload, &peak.options, &what) &&
              subject_measure(&what, BLKSP_TIER_AUTO, NULL, &m);
    scope_end(own);
    if (!ok || !time_vendor(s, &peak, known))
        return FAIL("the peak in %s cannot be measured: %s", blksp_dtype_name(dtype),
                    last_message());
    double ms = m.time.median_ms;
    if (vendor_ms(known, &peak) > 0)
        ms = fmin(ms, vendor_ms(known, &peak));
    const overrides *p = &peak.options.overrides;
    known->peak_tflops[dtype] = 2 * (double)p->m * (double)p->n * (double)p->k / ms / 1e9;
    return true;
}

bool yardsticks_measure(session *s, preset size, const sweep_case *cases, int count,
                        yardsticks *out) {
    *out = (yardsticks){.vendor_times =
                            allocate((size_t)count + DTYPE_PLACES, sizeof *out->vendor_times)};
    measurement copy = {.bytes = FULL_COPY_BYTES / preset_divisor(size)};
    if (!out->vendor_times || !measure_copy(s, &copy) || copy.copy_gbs <= 0)
        return FAIL("the bandwidth cannot be measured: %s", last_message());
    out->copy_gbs = copy.copy_gbs;
    for (const sweep_case *c = cases; c < cases + count; c++) {
        blksp_dtype dtype = c->options.overrides.dtype;
        if ((out->peak_tflops[dtype] == 0 && !measure_peak(s, size, dtype, out)) ||
            !time_vendor(s, c, out))
            return false;
    }
    return true;
}
