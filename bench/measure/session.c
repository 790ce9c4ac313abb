#include "measure/session.h"

#include "base/numbers.h"
#include "base/outcome.h"
#include "measure/numa.h"

#include <stdio.h>

#define MEBIBYTE (INT64_C(1) << 20)

static size_t flush_bytes(const blksp_device_info *device) {
    // NVIDIA's OpenCL driver reports its L1 caches, far less than L2. The floor also makes a flush
    // outlast the host's work to enqueue the next call.
    int64_t least = device->is_gpu ? 128 * MEBIBYTE : 8 * MEBIBYTE;
    int64_t most = smaller((int64_t)device->max_buffer_bytes, (int64_t)device->memory_bytes / 8);
    return (size_t)smaller(larger(2 * (int64_t)device->cache_bytes, least), most);
}

// A tier fails its self-test only once it is used.
static void print_notice(session *s) {
    const char *notice = blksp_context_notice(s->context);
    if (notice && notice != s->latest_notice)
        fprintf(stderr, "note: %s\n", notice);
    s->latest_notice = notice;
}

static void close_session(void *object) {
    session *s = object;
    print_notice(s);
    blksp_context_release(s->context);
    numa_unbind();
}

session *session_open(const options *chosen, const char *device) {
    session *out = hold(sizeof *out, close_session);
    out->options = chosen;
    if (!succeeded(blksp_context_create(device, NULL, &out->context)))
        return NULL;
    out->device = blksp_context_device(out->context);
    print_notice(out);
    if (out->device->is_gpu) {
        char node[64];
        numa_describe(out->device, node, sizeof node);
        fprintf(stderr, "%s: NUMA node %s, thread %s\n", out->device->selector, node,
                numa_bind(out->device) ? "bound to it" : "not bound");
    }
    return session_allocate(out, flush_bytes(out->device), &out->flush) ? out : NULL;
}

typedef struct counted_buffer {
    session *session;
    blksp_buffer *buffer;
} counted_buffer;

static void release_buffer(void *object) {
    const counted_buffer *counted = object;
    counted->session->bytes_in_use -= blksp_buffer_size(counted->buffer);
    blksp_buffer_release(counted->buffer);
}

bool session_allocate(session *s, size_t bytes, blksp_buffer **out) {
    // A CPU device's memory is also that of this program and every other.
    double usable = (double)s->device->memory_bytes * (s->device->is_gpu ? 0.9 : 0.5);
    double needed = (double)s->bytes_in_use + (double)bytes;
    if (bytes > s->device->max_buffer_bytes)
        return SKIP("needs a buffer of %.3g GB, and the device's memory allows %.3g GB",
                    (double)bytes / 1e9, (double)s->device->max_buffer_bytes / 1e9);
    if (needed > usable)
        return SKIP("needs %.3g GB or more, and the device's memory allows %.3g GB", needed / 1e9,
                    usable / 1e9);
    if (!succeeded(blksp_buffer_create(s->context, bytes, out)))
        return false;
    s->bytes_in_use += bytes;
    *(counted_buffer *)hold(sizeof(counted_buffer), release_buffer) = (counted_buffer){s, *out};
    return true;
}

bool session_has_time_for(const session *s, double flops) {
    // Modest rates for plain arithmetic. They need only tell seconds from minutes.
    double rate = (s->device->is_gpu ? 1e11 : 1e10) * (double)larger(1, s->device->compute_units);
    double cap = s->options->time_cap_seconds;
    return flops / rate <= cap ||
           SKIP("a call may take %.3g s, beyond the --time-cap of %g s", flops / rate, cap);
}
