// blksp-bench sweep: many kinds of product, ranked by how far each is from its floor.
#include "base/outcome.h"
#include "commands/commands.h"
#include "sweep/ranking.h"
#include "sweep/traffic.h"
#include "sweep/yardsticks.h"
#include "tune/planning.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct sweep {
    session *session;
    preset size;
    sweep_case *cases;
    int case_count;
    yardsticks known;
    finding *findings;
    int finding_count;
} sweep;

// Compiling takes far longer than timing, and can use every processor. What fails here fails again
// when it is measured, and is reported then.
static bool compile_ahead(const sweep *self) {
    const options *chosen = self->session->options;
    int tiles = tiles_to_time(chosen), count = self->case_count * tiles;
    planning_task *tasks = allocate((size_t)count, sizeof *tasks);
    candidate *candidates = allocate((size_t)count, sizeof *candidates);
    bool ok = tasks && candidates;
    for (int i = 0; ok && i < count; i++) {
        const char *tile = chosen->tiles[i % tiles];
        candidates[i].tier = chosen->tier;
        snprintf(candidates[i].requested, sizeof candidates[i].requested, "%s", tile ? tile : "");
        tasks[i] = (planning_task){.workload = &custom_workload,
                                   .options = &self->cases[i / tiles].options,
                                   .candidate = &candidates[i]};
    }
    if (ok)
        plan_all(self->session->device->selector, tasks, count, thread_count(chosen), INFINITY);
    return ok;
}

static void add_finding(sweep *self, const sweep_case *c, measurement *m) {
    finding *f = &self->findings[self->finding_count++];
    *f = (finding){.of = c,
                   .tile = m->requested_tile,
                   .ms = m->time.median_ms,
                   .arithmetic_ms = m->flops / self->known.peak_tflops[m->dtype] / 1e9,
                   .memory_ms = m->bytes / self->known.copy_gbs / 1e6,
                   .vendor_ms = vendor_ms(&self->known, c)};
    snprintf(f->kernel, sizeof f->kernel, "%s", m->kernel);
    m->copy_gbs = self->known.copy_gbs;
    add_figure(m, "peak_tflops", self->known.peak_tflops[m->dtype]);
    add_figure(m, "floor_ms", floor_ms(f));
    add_figure(m, "over_floor", f->ms / floor_ms(f));
    if (f->vendor_ms > 0)
        add_figure(m, "over_vendor", f->ms / f->vendor_ms);
}

// A table has room only for the worst, but shows all that were not measured.
static void conclude(sweep *self, const sweep_case *c, measurement *m, bool ok) {
    session *s = self->session;
    m->workload = c->name;
    m->size = preset_names[self->size];
    if (ok)
        add_finding(self, c, m);
    if (!ok || s->options->json)
        report(s, m, ok);
}

// All of a mesh's operands are used, and the general count would need its grid.
static bool count_traffic(const sweep_case *c, const product *p, double *bytes) {
    if (c->options.overrides.pattern != PATTERN_STENCIL)
        return product_traffic(p, bytes);
    *bytes = (double)(operand_bytes(p->a) + operand_bytes(p->b) + operand_bytes(p->c));
    return true;
}

static void measure_case(sweep *self, const sweep_case *c) {
    scope own = scope_begin();
    subject what;
    bool ok = workload_prepare(self->session, &custom_workload, &c->options, &what);
    if (!ok)
        conclude(self, c, &(measurement){.peer = "blksp", .dtype = what.blank.dtype}, false);
    for (int i = 0; ok && i < tiles_to_time(&c->options); i++) {
        measurement m;
        conclude(self, c, &m,
                 subject_measure(&what, c->options.tier, c->options.tiles[i], &m) &&
                     count_traffic(c, what.product, &m.bytes));
    }
    scope_end(own);
}

static void print_summary(const sweep *self) {
    const session *s = self->session;
    printf("%s%s  %s\nA copy moves %.4g GB/s.\n", s->has_header ? "\n" : "", s->device->selector,
           s->device->name, self->known.copy_gbs);
    for (int dtype = 0; dtype < DTYPE_PLACES; dtype++)
        if (self->known.peak_tflops[dtype] > 0)
            printf("The peak in %s is %.4g TFLOP/s.\n", blksp_dtype_name((blksp_dtype)dtype),
                   self->known.peak_tflops[dtype]);
    print_ranking(self->findings, self->finding_count, s->options->worst);
}

static bool run_sweep(sweep *self) {
    session *s = self->session;
    self->findings =
        allocate((size_t)self->case_count * tiles_to_time(s->options), sizeof *self->findings);
    fprintf(stderr, "compiling for %d cases\n", self->case_count);
    if (!self->findings || !compile_ahead(self))
        return false;
    fputs("measuring the bandwidth, the peak and the vendor's dense products\n", stderr);
    if (!yardsticks_measure(s, self->size, self->cases, self->case_count, &self->known))
        return false;
    for (int i = 0; i < self->case_count; i++) {
        fprintf(stderr, "[%d/%d] %s\n", i + 1, self->case_count, self->cases[i].name);
        measure_case(self, &self->cases[i]);
    }
    if (!s->options->json)
        print_summary(self);
    return true;
}

static bool choose_cases(const options *chosen, preset usual, sweep *self) {
    self->size = chosen->preset == NOT_GIVEN ? usual : (preset)chosen->preset;
    return list_cases(chosen, self->size, &self->cases, &self->case_count);
}

int command_sweep(const options *chosen) {
    sweep self = {0};
    if (!choose_cases(chosen, PRESET_FULL, &self))
        return print_usage_failure();
    for (int i = 0; chosen->list && i < self.case_count; i++) {
        char flags[256];
        case_flags(&self.cases[i], flags, sizeof flags);
        printf("%-36s %s\n", self.cases[i].name, flags);
    }
    if (chosen->list)
        return EXIT_SUCCESS;
    session *s = self.session = session_open(chosen, chosen->device);
    // A CPU's sweep is smaller than its `run`, since there are hundreds of cases.
    if (!s || !choose_cases(chosen, s->device->is_gpu ? PRESET_FULL : PRESET_TINY, &self) ||
        !run_sweep(&self))
        return print_failure();
    return s->has_failure ? EXIT_FAILURE : EXIT_SUCCESS;
}
