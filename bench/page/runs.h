// The measurements of several runs, and the devices that they came from.
#ifndef BENCH_PAGE_RUNS_H
#define BENCH_PAGE_RUNS_H

#include "blksp/status.h"

// A JSON line. A text that it lacks is "", and a number 0.
typedef struct record {
    const char *workload, *peer, *status, *reason, *kernel, *peer_version;
    const char *backend, *device, *selector, *driver, *version, *date;
    const char *size, *shape, *dtype, *form, *storage, *requested_tile;
    double gpu_ms, tflops, gbs, copy_gbs, block, block_width, density, tf32;
    int file, column;
} record;

// A column of the page is one device under one backend and driver. Several files share it, unless
// they repeat a measurement: then they are two machines, or a before and an after.
typedef struct runs {
    record *records;
    struct json_t *objects; // They own the texts.
    int count, capacity;
    int column_count;
    const char *const *paths;
    int file_count;
} runs;

// Names the file and line of a fault. Call runs_free() whether or not this works.
bool runs_load(const char *const *paths, int count, runs *out);
void runs_free(runs *all);

// NOLINTBEGIN(bugprone-macro-parentheses): `r` is declared here.
#define FOR_RECORDS(r, all) \
    for (const record *r = (all)->records; r < (all)->records + (all)->count; r++)
// NOLINTEND(bugprone-macro-parentheses)

// The column's first record, which describes its device.
const record *runs_column(const runs *all, int column);
bool runs_column_has_file(const runs *all, int column, int file);

// Whether `r` was measured on the column's card: through any backend, in one of its files.
bool runs_is_of_card(const runs *all, int column, const record *r);

bool same_text(const char *a, const char *b);
bool has_prefix(const char *whole, const char *prefix);

// The same work, if perhaps at another size.
bool same_task(const record *a, const record *b);

static inline bool is_timed(const record *r) {
    return same_text(r->status, "ok");
}

// The usual form, storage and tile. Peers, and workloads that could not be set up, name none.
static inline bool is_plain(const record *r) {
    return (!r->form[0] || same_text(r->form, "plain")) && !same_text(r->storage, "blocks") &&
           !r->requested_tile[0];
}

static inline bool is_ours(const record *r) {
    return same_text(r->peer, "blksp");
}

#endif
