#define _GNU_SOURCE // For sched_getaffinity.

#include "tune/planning.h"

#include "base/numbers.h"
#include "base/outcome.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>

enum {
    USUAL_MOST_THREADS = 16,
    STACK_BYTES = 64 << 20 // Compilers recurse deeply.
};

typedef struct queue {
    const char *selector;
    planning_task *tasks;
    int count;
    atomic_int next;
    double deadline_ms;
} queue;

int thread_count(const options *chosen) {
    if (chosen->jobs)
        return chosen->jobs;
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return USUAL_MOST_THREADS;
    return (int)smaller(CPU_COUNT(&allowed), USUAL_MOST_THREADS);
}

static bool plan_candidate(const session *s, planning_task *task) {
    candidate *c = task->candidate;
    subject what;
    measurement m = {0};
    if (!succeeded(blksp_context_set_tuning(s->context, task->tuning)) ||
        !workload_prepare(s, task->workload, task->options, &what) ||
        !what.plan(what.self, c->tier, c->requested, &m))
        return false;
    c->tier = m.tier;
    snprintf(c->tile, sizeof c->tile, "%s", m.tile);
    snprintf(task->problem_class, sizeof task->problem_class, "%s", m.problem_class);
    snprintf(task->rule, sizeof task->rule, "%s", m.rule);
    return true;
}

static void *work(void *user) {
    queue *q = user;
    session s = {.has_no_data = true};
    bool is_open = succeeded(blksp_context_create(q->selector, NULL, &s.context));
    s.device = blksp_context_device(s.context);
    for (int i;
         host_clock_ms() < q->deadline_ms && (i = atomic_fetch_add(&q->next, 1)) < q->count;) {
        planning_task *task = &q->tasks[i];
        task->was_reached = true;
        scope own = scope_begin();
        task->candidate->is_planned = is_open && plan_candidate(&s, task);
        scope_end(own);
        if (!task->candidate->is_planned) {
            task->has_failed = last_outcome() == OUTCOME_FAILED;
            snprintf(task->reason, sizeof task->reason, "%s", last_message());
        }
    }
    blksp_context_release(s.context);
    return NULL;
}

void plan_all(const char *selector, planning_task *tasks, int count, int threads,
              double deadline_ms) {
    queue q = {.selector = selector, .tasks = tasks, .count = count, .deadline_ms = deadline_ms};
    pthread_t helpers[MOST_JOBS];
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    int started = 0;
    while (started < smaller(threads, count) - 1 &&
           pthread_create(&helpers[started], &attributes, work, &q) == 0)
        started++;
    pthread_attr_destroy(&attributes);
    work(&q);
    for (int i = 0; i < started; i++)
        pthread_join(helpers[i], NULL);
}
