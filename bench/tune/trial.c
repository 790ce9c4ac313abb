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
    const subject *subject;
    const measurement *blank;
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

// What is timed and checked is the very text that would be saved.
static bool plan(const trial *t, const candidate *c, measurement *m) {
    char tile[TILE_TEXT];
    tile_for_rule(c->tile, t->problem->search.untuned.tile, tile);
    *m = *t->blank;
    return t->subject->plan(t->subject->self, c->tier, tile, m);
}

static bool time_plan(const trial *t, double hopeless_ms, double *ms) {
    const session *s = t->session;
    call planned = t->subject->planned;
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

static bool time_candidate(void *user, const candidate *c, double hopeless_ms, double *ms) {
    measurement m;
    return conclude(user, c, plan(user, c, &m) && time_plan(user, hopeless_ms, ms));
}

static bool is_right(void *user, const candidate *c) {
    const trial *t = user;
    measurement m;
    return conclude(t, c, plan(t, c, &m) && t->subject->measure(t->subject->self, &m));
}

static bool has_time(void *user, double ms) {
    const trial *t = user;
    return host_clock_ms() + ms <= t->deadline_ms;
}

static void run_round(void *user, const subject *what, const measurement *blank) {
    trial *t = user;
    t->subject = what;
    t->blank = blank;
    search_round(&t->problem->search, &(judge){t, time_candidate, is_right, has_time});
}

bool run_trial(session *s, tuned_problem *p, double deadline_ms) {
    trial t = {.session = s, .problem = p, .deadline_ms = deadline_ms};
    p->options.repeats = 1; // Of the check.
    return workload_examine(s, p->workload, &p->options, (examiner){run_round, &t});
}
