#include "measure/timing.h"

#include "base/outcome.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>

enum {
    USUAL_REPEATS = 21,
    FEWEST_REPEATS = 3,
    USUAL_TOTAL_MS = 500,
    WARM_UP_MS = 20,
    POISON = 0xff // NaN in every floating dtype, and no bool.
};

double host_clock_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static int compare_times(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double sort_for_median(double *times, int count) {
    qsort(times, (size_t)count, sizeof *times, compare_times);
    return (times[(count - 1) / 2] + times[count / 2]) / 2;
}

static bool fill(const session *s, blksp_buffer *buffer, uint8_t value) {
    return succeeded(blksp_buffer_fill(s->context, buffer, 0, value, blksp_buffer_size(buffer)));
}

bool poison(const session *s, blksp_buffer *buffer) {
    return fill(s, buffer, POISON);
}

typedef struct interval {
    blksp_event *start, *end;
} interval;

// Everything is enqueued before the first wait, so the host runs ahead during the flushes and its
// launch latency stays out of the intervals.
static bool time_round(const session *s, call timed, blksp_buffer *output, int repeats,
                       device_time *out) {
    interval *intervals = allocate((size_t)repeats, sizeof *intervals);
    double *times = allocate((size_t)repeats, sizeof *times);
    bool ok = intervals && times;
    for (int i = 0; ok && i < repeats; i++)
        ok = (i < repeats - 1 || !output || poison(s, output)) && fill(s, s->flush, 0) &&
             succeeded(blksp_event_record(s->context, &intervals[i].start)) &&
             timed.enqueue(timed.user) &&
             succeeded(blksp_event_record(s->context, &intervals[i].end));
    ok = ok && succeeded(blksp_context_synchronize(s->context));
    for (int i = 0; intervals && i < repeats; i++) {
        ok = ok &&
             succeeded(blksp_event_elapsed_ms(intervals[i].start, intervals[i].end, &times[i]));
        blksp_event_release(intervals[i].start);
        blksp_event_release(intervals[i].end);
    }
    if (ok) {
        out->median_ms = sort_for_median(times, repeats);
        out->fastest_ms = times[0];
        out->repeats = repeats;
    }
    return ok;
}

bool time_repeats(const session *s, call timed, int repeats, device_time *out) {
    return time_round(s, timed, NULL, repeats, out);
}

// How many calls fit a total, up to USUAL_REPEATS.
static int calls_within(double total_ms, double call_ms) {
    return (int)fmin(USUAL_REPEATS, total_ms / fmax(call_ms, 1e-3));
}

static int choose_repeats(const options *chosen, double call_ms) {
    if (chosen->repeats)
        return chosen->repeats;
    int usual = calls_within(USUAL_TOTAL_MS, call_ms);
    int allowed = calls_within(chosen->time_cap_seconds * 1e3, call_ms);
    return (int)fmax(1, fmin(fmax(usual, FEWEST_REPEATS), allowed));
}

static bool time_first_call(const session *s, call timed, double *milliseconds) {
    if (!succeeded(blksp_context_synchronize(s->context)))
        return false;
    double start = host_clock_ms();
    bool ok = timed.enqueue(timed.user) && succeeded(blksp_context_synchronize(s->context));
    *milliseconds = host_clock_ms() - start;
    return ok;
}

bool time_on_device(const session *s, call timed, blksp_buffer *output, device_time *out) {
    // The first call may compile or load code, so only the second tells how long one takes.
    if (!time_first_call(s, timed, &out->first_call_ms) || !time_round(s, timed, output, 1, out))
        return false;
    int repeats = choose_repeats(s->options, out->median_ms);
    if (repeats == 1)
        return true;
    // A GPU raises its clocks only under load.
    int warm_up = s->device->is_gpu ? calls_within(WARM_UP_MS, out->median_ms) : 0;
    return (warm_up == 0 || time_round(s, timed, output, warm_up, out)) &&
           time_round(s, timed, output, repeats, out);
}

bool time_on_host(const session *s, call timed, int loop_length, double *milliseconds) {
    double times[USUAL_REPEATS];
    if (!timed.enqueue(timed.user) || !succeeded(blksp_context_synchronize(s->context)))
        return false;
    int loops = 0;
    double deadline = host_clock_ms() + USUAL_TOTAL_MS;
    while (loops < FEWEST_REPEATS || (loops < USUAL_REPEATS && host_clock_ms() < deadline)) {
        double start = host_clock_ms();
        for (int i = 0; i < loop_length; i++)
            if (!timed.enqueue(timed.user))
                return false;
        times[loops++] = (host_clock_ms() - start) / loop_length;
        if (!succeeded(blksp_context_synchronize(s->context)))
            return false;
    }
    *milliseconds = sort_for_median(times, loops);
    return true;
}
