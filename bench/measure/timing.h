// One way of timing, for blksp and its peers alike.
#ifndef BENCH_TIMING_H
#define BENCH_TIMING_H

#include "measure/session.h"

// The work to time, which goes to the session's queue.
typedef struct call {
    bool (*enqueue)(const void *user);
    const void *user;
} call;

typedef struct device_time {
    double median_ms, fastest_ms;
    int repeats;
    double first_call_ms; // By the host's clock. Some drivers finish compiling only then.
} device_time;

double host_clock_ms(void);
double sort_for_median(double *times, int count);

// Fills an output with NaNs, so that what a call leaves unwritten shows.
bool poison(const session *s, blksp_buffer *buffer);

// Times a call between events, with a cold cache. `output` is filled with NaNs before the last
// repeat, so what it then holds is the work of a call that was timed.
bool time_on_device(const session *s, call timed, blksp_buffer *output, device_time *out);

// The same for a set number of calls, without a warm-up or NaNs.
bool time_repeats(const session *s, call timed, int repeats, device_time *out);

// The median wall-clock time that a call holds the host, over loops of `loop_length` calls. The
// queue is drained between loops: a full one would block, and the device's time would be counted.
bool time_on_host(const session *s, call timed, int loop_length, double *milliseconds);

#endif
