// Measurements, as rows of a table or as JSON lines.
#ifndef BENCH_REPORT_H
#define BENCH_REPORT_H

#include "check/verify.h"
#include "measure/timing.h"

typedef struct figure {
    const char *name; // With its unit, such as "host_us".
    double value;
} figure;

enum {
    TILE_TEXT = 512
};

// Fields that do not apply stay at 0.
typedef struct measurement {
    const char *workload, *peer, *size;
    const char *form, *storage, *requested_tile;
    char shape[96];
    char kernel[64], tile[TILE_TEXT], problem_class[TILE_TEXT], rule[TILE_TEXT];
    char peer_version[128];
    bool is_swept; // Only the density tells it from its neighbours.
    blksp_tier tier;
    blksp_dtype dtype;
    int block;
    double density; // The share of blocks present in the sparse operands.
    double flops, bytes;
    double copy_gbs; // The rate of a device-to-device copy in the same run.
    double plan_ms;
    device_time time;
    accuracy accuracy;
    figure figures[4];
    int figure_count;
} measurement;

void add_figure(measurement *m, const char *name, double value);

// Copies what a plan of matmul or of attention says of itself.
#define NOTE_PLAN(m, info) \
    note_plan(m, (info)->tier, (info)->kernel, (info)->tile, (info)->problem_class, (info)->rule)
void note_plan(measurement *m, blksp_tier tier, const char *kernel, const char *tile,
               const char *problem_class, const char *rule);

// The blocks that a layout has, as a share of its grid.
double block_density(const blksp_layout *layout);

// Prints to stdout. Unless `ok`, with the latest outcome and its message.
void report(session *s, const measurement *m, bool ok);

#endif
