#include "tune/tuner.h"

#include "base/numbers.h"
#include "base/outcome.h"
#include "tune/planning.h"
#include "tune/trial.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#define TIMING_SHARE 0.1 // Of the budget, kept for timing the last wave.
#define MOST_TIMING_MS 5e3

enum {
    // A wave has this many candidates for each thread, so that few wait for the slowest.
    WAVE_DEPTH = 4,
    OPENING_URGENCY = 1
};

typedef struct tuner {
    session *session;
    tuned_problem *problems;
    int count, threads;
    const char *path;
    double start_ms, last_compile_ms, deadline_ms;
    planning_task *tasks;
} tuner;

static void begin_progress(const tuner *t) {
    fprintf(stderr, "[%.0f/%.0f s] ", (host_clock_ms() - t->start_ms) / 1e3,
            (t->deadline_ms - t->start_ms) / 1e3);
}

static void leave_out(const tuner *t, tuned_problem *p, const char *reason) {
    begin_progress(t);
    fprintf(stderr, "%s is left out: %s\n", p->label, reason);
    p->is_left_out = p->search.is_over = true;
}

// The lowest goes first: every problem gets a round before any gets a second, and one that the file
// already has counts as having had its first.
static int urgency(const tuned_problem *p) {
    if (p->search.is_over)
        return INT_MAX;
    return p->is_opened ? 2 * (p->search.rounds + p->has_own_rule) : OPENING_URGENCY;
}

static void plan_tasks(const tuner *t, int first, int count) {
    plan_all(t->session->device->selector, t->tasks + first, count, t->threads, t->last_compile_ms);
}

static const tuned_problem *find_twin(const tuner *t, const char *problem_class) {
    for (const tuned_problem *p = t->problems; p < t->problems + t->count; p++)
        if (p->is_opened && strcmp(p->problem_class, problem_class) == 0)
            return p;
    return NULL;
}

static void open_problem(const tuner *t, tuned_problem *p, const planning_task *untuned,
                         const planning_task *ruled) {
    const tuned_problem *twin = find_twin(t, untuned->problem_class);
    if (!untuned->candidate->is_planned) {
        t->session->has_failure |= untuned->has_failed;
        leave_out(t, p, untuned->reason);
    } else if (twin) {
        char reason[sizeof p->label + 32];
        snprintf(reason, sizeof reason, "the rule for %s covers it", twin->label);
        leave_out(t, p, reason);
    } else {
        p->is_opened = true;
        p->has_own_rule = strncmp(ruled->rule, t->path, strlen(t->path)) == 0;
        snprintf(p->problem_class, sizeof p->problem_class, "%s", untuned->problem_class);
        search_start(&p->search, untuned->candidate, ruled->rule[0] ? ruled->candidate : NULL,
                     t->session->device->best_tier);
    }
}

// Finds each problem's default tile, and what the rules choose now. The latter come last, when most
// find their kernel compiled.
static bool open_problems(const tuner *t, tuned_problem **wave, int count) {
    candidate *planned = allocate(2 * (size_t)count, sizeof *planned);
    if (!planned)
        return false;
    for (int i = 0; i < 2 * count; i++)
        t->tasks[i] = (planning_task){.workload = wave[i % count]->workload,
                                      .options = &wave[i % count]->options,
                                      .candidate = &planned[i],
                                      .tuning = i < count ? "none" : t->path};
    begin_progress(t);
    fprintf(stderr, "compiling the defaults of %d problem%s\n", count, count == 1 ? "" : "s");
    plan_tasks(t, 0, count);
    plan_tasks(t, count, count);
    for (int i = 0; i < count; i++)
        if (t->tasks[count + i].was_reached)
            open_problem(t, wave[i], &t->tasks[i], &t->tasks[count + i]);
    return true;
}

static void describe_result(const search *found, char *text, size_t size) {
    char untuned[32] = "";
    if (found->is_improved)
        snprintf(untuned, sizeof untuned,
                 isfinite(found->untuned.ms) ? ", untuned %.4g" : ", untuned is wrong",
                 found->untuned.ms);
    snprintf(text, size, "%.4g ms%s, best of %d", found->best.ms, untuned, found->timed + 1);
}

// A default that has won is saved too, since it overrules older rules.
static bool save_result(const tuner *t, tuned_problem *p) {
    const search *found = &p->search;
    if (!search_has_result(found))
        return true;
    char tile[TILE_TEXT], result[128], rule[3 * TILE_TEXT];
    tile_for_rule(found->best.tile, found->untuned.tile, tile);
    describe_result(found, result, sizeof result);
    snprintf(rule, sizeof rule, "%s -> %s%s%s  # %s: %s", p->problem_class,
             blksp_tier_name(found->is_improved ? found->best.tier : BLKSP_TIER_AUTO),
             found->is_improved ? " " : "", found->is_improved ? tile : "", p->label, result);
    begin_progress(t);
    fprintf(stderr, "%s: %s\n", p->label, result);
    p->is_saved = succeeded(blksp_tuning_save(t->path, t->session->device, rule));
    return p->is_saved;
}

static bool judge_problem(const tuner *t, tuned_problem *p) {
    bool has_plans = false;
    for (int i = 0; i < p->search.pending_count; i++)
        has_plans |= search_is_new(&p->search, &p->search.pending[i]);
    if (host_clock_ms() > (has_plans ? t->deadline_ms : t->last_compile_ms))
        return true;
    if (!has_plans && p->search.rounds == 0)
        leave_out(t, p, "its kernel has no other tile");
    else if (!has_plans)
        p->search.is_over = true;
    else if (run_trial(t->session, p, t->deadline_ms))
        return succeeded(blksp_context_synchronize(t->session->context)) && save_result(t, p);
    else
        leave_out(t, p, last_message());
    return true;
}

static bool advance_problems(const tuner *t, tuned_problem **wave, int count) {
    int tasks = 0;
    for (int i = 0; i < count; i++)
        for (int c = 0; c < wave[i]->search.pending_count; c++)
            t->tasks[tasks++] = (planning_task){.workload = wave[i]->workload,
                                                .options = &wave[i]->options,
                                                .candidate = &wave[i]->search.pending[c],
                                                .tuning = "none"};
    begin_progress(t);
    fprintf(stderr, "compiling up to %d candidates\n", tasks);
    plan_tasks(t, 0, tasks);
    const planning_task *task = t->tasks;
    for (int i = 0; i < count; i++)
        for (int c = 0; c < wave[i]->search.pending_count; c++, task++)
            if (task->has_failed)
                reject(t->session, wave[i], task->candidate, task->reason);
    for (int i = 0; i < count; i++)
        if (!judge_problem(t, wave[i]))
            return false;
    return true;
}

// Gives the number of problems in it, which are equally urgent.
static int gather_wave(const tuner *t, tuned_problem **wave) {
    int most_urgent = INT_MAX, count = 0, load = 0;
    for (const tuned_problem *p = t->problems; p < t->problems + t->count; p++)
        most_urgent = urgency(p) < most_urgent ? urgency(p) : most_urgent;
    for (tuned_problem *p = t->problems; p < t->problems + t->count; p++) {
        if (p->search.is_over || urgency(p) != most_urgent || load >= WAVE_DEPTH * t->threads)
            continue;
        wave[count++] = p;
        load += p->is_opened ? (int)larger(1, p->search.pending_count) : WAVE_DEPTH;
    }
    return count;
}

bool tune_problems(session *s, tuned_problem *problems, int count, const char *path,
                   double seconds) {
    tuner t = {.session = s,
               .problems = problems,
               .count = count,
               .threads = thread_count(s->options),
               .path = path,
               .start_ms = host_clock_ms()};
    t.deadline_ms = t.start_ms + seconds * 1e3;
    t.last_compile_ms = t.deadline_ms - fmin(TIMING_SHARE * seconds * 1e3, MOST_TIMING_MS);
    t.tasks = allocate((size_t)(WAVE_DEPTH * t.threads) + MOST_CANDIDATES, sizeof *t.tasks);
    tuned_problem *wave[WAVE_DEPTH * MOST_JOBS];
    bool ok = t.tasks && succeeded(blksp_context_set_tuning(s->context, "none"));
    for (int size; ok && host_clock_ms() < t.last_compile_ms && (size = gather_wave(&t, wave)) > 0;)
        ok = wave[0]->is_opened ? advance_problems(&t, wave, size) : open_problems(&t, wave, size);
    return ok;
}
