// An open device, with what measuring on it needs.
#ifndef BENCH_SESSION_H
#define BENCH_SESSION_H

#include "base/scope.h"
#include "commands/options.h"

typedef struct session {
    const options *options;
    blksp_context *context;
    const blksp_device_info *device;
    blksp_buffer *flush; // Writing it evicts everything else from the device's cache.
    uint64_t bytes_in_use;
    const char *latest_notice; // That was printed.
    bool has_no_data;          // Operands get no memory, which is enough for planning.
    bool has_header;           // The table's heading has been printed.
    bool has_failure;          // Some measurement was wrong or failed.
} session;

// `device` is as for blksp_context_create(). NULL if it fails.
session *session_open(const options *chosen, const char *device);

// Skips what would not fit, since some drivers promise any amount and fail on first use.
bool session_allocate(session *s, size_t bytes, blksp_buffer **out);

// Skips work that is clearly too long for the time cap. A call cannot be stopped once it runs.
bool session_has_time_for(const session *s, double flops);

#endif
