#include "tune/trial.h"

#include "base/outcome.h"

#include <math.h>
#include <stdio.h>

enum {
    MOST_REPEATS = 7,
    ENOUGH_GPU_MS = 10,
    ENOUGH_CPU_MS = 200 // A CPU shares its cores, and needs more chances of a quiet moment.
};

typedef struct trial {
    session *session;
    tuned_problem *problem;
    double deadline_ms;
    subject subject;
} trial;

void reject(session *s, const tuned_problem *p, const candidate *c, const char *reason) {
    fprintf(stderr, "%s: rejected %s %s: %s\n", p->label, blksp_tier_name(c->tier),
            c->is_planned ? c->tile : c->requested, reason);
    s->has_failure = true;
}

static bool conclude(const trial *t, const candidate *c, bool ok) {
    if (!ok && last_outcome() != OUTCOME_SKIPPED)
        reject(t->session, t->problem, c, last_message());
    return ok;
}

static bool time_plan(const trial *t, double hopeless_ms, double *ms) {
    const session *s = t->session;
    call planned = t->subject.planned;
    device_time time;
    if (!planned.enqueue(planned.user) || !time_repeats(s, planned, 1, &time))
        return false;
    double enough_ms = s->device->is_gpu ? ENOUGH_GPU_MS : ENOUGH_CPU_MS;
    int repeats = (int)fmin(MOST_REPEATS, enough_ms / fmax(time.median_ms, 1e-3));
    if (time.median_ms < hopeless_ms && repeats > 1 && !time_repeats(s, planned, repeats, &time))
        return false;
    *ms = s->device->is_gpu ? time.median_ms : time.fastest_ms;
    return true;
}

// What is timed and checked is the very text that would be saved.
static bool time_candidate(void *user, const candidate *c, double hopeless_ms, double *ms) {
    const trial *t = user;
    char tile[TILE_TEXT];
    tile_for_rule(c->tile, t->problem->search.untuned.tile, tile);
    measurement m = {0};
    return conclude(
        t, c, t->subject.plan(t->subject.self, c->tier, tile, &m) && time_plan(t, hopeless_ms, ms));
}

static bool is_right(void *user, const candidate *c) {
    const trial *t = user;
    char tile[TILE_TEXT];
    tile_for_rule(c->tile, t->problem->search.untuned.tile, tile);
    measurement m;
    return conclude(t, c, subject_measure(&t->subject, c->tier, tile, &m));
}

static bool has_time(void *user, double ms) {
    const trial *t = user;
    return host_clock_ms() + ms <= t->deadline_ms;
}

bool run_trial(session *s, tuned_problem *p, double deadline_ms) {
    trial t = {.session = s, .problem = p, .deadline_ms = deadline_ms};
    p->options.repeats = 1; // Of the check.
    scope own = scope_begin();
    bool ok = workload_prepare(s, p->workload, &p->options, &t.subject);
    if (ok)
        search_round(&p->search, &(judge){&t, time_candidate, is_right, has_time});
    else
        s->has_failure |= last_outcome() != OUTCOME_SKIPPED;
    scope_end(own);
    return ok;
}
