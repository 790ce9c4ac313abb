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
    const sweep_case *current;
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
        const char *tile = tile_to_time(chosen, i % tiles);
        candidates[i].tier = chosen->tier;
        snprintf(candidates[i].requested, sizeof candidates[i].requested, "%s", tile ? tile : "");
        tasks[i] = (planning_task){.workload = &custom_workload,
                                   .options = &self->cases[i / tiles].options,
                                   .candidate = &candidates[i]};
    }
    if (ok)
        plan_all(self->session->device->selector, tasks, count, thread_count(chosen), INFINITY);
    free(candidates);
    free(tasks);
    return ok;
}

static void add_finding(sweep *self, measurement *m) {
    finding *f = &self->findings[self->finding_count++];
    *f = (finding){.of = self->current,
                   .tile = m->requested_tile,
                   .ms = m->time.median_ms,
                   .arithmetic_ms = m->flops / self->known.peak_tflops[m->dtype] / 1e9,
                   .memory_ms = m->bytes / self->known.copy_gbs / 1e6,
                   .vendor_ms = vendor_ms(&self->known, self->current)};
    snprintf(f->kernel, sizeof f->kernel, "%s", m->kernel);
    m->copy_gbs = self->known.copy_gbs;
    add_figure(m, "peak_tflops", self->known.peak_tflops[m->dtype]);
    add_figure(m, "floor_ms", floor_ms(f));
    add_figure(m, "over_floor", f->ms / floor_ms(f));
    if (f->vendor_ms > 0)
        add_figure(m, "over_vendor", f->ms / f->vendor_ms);
}

// A table has room only for the worst, but shows all that were not measured.
static void conclude(sweep *self, measurement *m, bool ok) {
    session *s = self->session;
    m->workload = self->current->name;
    m->size = preset_names[self->size];
    if (ok)
        add_finding(self, m);
    if (!ok || s->options->json)
        report_line(s, m, ok);
}

static void measure_tiles(void *user, const subject *what, const measurement *blank) {
    sweep *self = user;
    const options *chosen = self->session->options;
    for (int i = 0; i < tiles_to_time(chosen); i++) {
        measurement m = *blank;
        conclude(self, &m,
                 what->plan(what->self, chosen->tier, tile_to_time(chosen, i), &m) &&
                     what->measure(what->self, &m) && product_traffic(what->product, &m.bytes));
    }
}

static void measure_cases(sweep *self) {
    for (int i = 0; i < self->case_count; i++) {
        const sweep_case *c = self->current = &self->cases[i];
        fprintf(stderr, "[%d/%d] %s\n", i + 1, self->case_count, c->name);
        if (!workload_examine(self->session, &custom_workload, &c->options,
                              (examiner){measure_tiles, self}))
            conclude(self, &(measurement){.peer = "blksp", .dtype = c->options.overrides.dtype},
                     false);
    }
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
    measure_cases(self);
    if (!s->options->json)
        print_summary(self);
    return true;
}

static bool choose_cases(const options *chosen, preset usual, sweep *self) {
    free(self->cases);
    self->size = chosen->preset == NOT_GIVEN ? usual : (preset)chosen->preset;
    return list_cases(chosen, self->size, &self->cases, &self->case_count);
}

static int sweep_device(const options *chosen, sweep *self) {
    session s;
    self->session = &s;
    // A CPU's sweep is smaller than its `run`, since there are hundreds of cases.
    bool ok = session_open(chosen, chosen->device, &s) &&
              choose_cases(chosen, s.device->is_gpu ? PRESET_FULL : PRESET_TINY, self) &&
              run_sweep(self);
    int status = !ok ? print_failure() : s.has_failure ? EXIT_FAILURE : EXIT_SUCCESS;
    yardsticks_release(&self->known);
    free(self->findings);
    session_close(&s);
    self->session = NULL;
    return status;
}

int command_sweep(const options *chosen) {
    sweep self = {0};
    int status = EXIT_SUCCESS;
    if (!choose_cases(chosen, PRESET_FULL, &self)) {
        print_failure();
        status = EXIT_USAGE;
    } else if (chosen->list) {
        for (const sweep_case *c = self.cases; c < self.cases + self.case_count; c++) {
            char flags[256];
            case_flags(c, flags, sizeof flags);
            printf("%-36s %s\n", c->name, flags);
        }
    } else {
        status = sweep_device(chosen, &self);
    }
    free(self.cases);
    return status;
}
