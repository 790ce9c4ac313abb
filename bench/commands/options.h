// The command line.
#ifndef BENCH_OPTIONS_H
#define BENCH_OPTIONS_H

#include "blksp/blksp.h"
#include "data/pattern.h"

typedef enum command {
    COMMAND_DEVICES = 1,
    COMMAND_MATMUL = 2,
    COMMAND_RUN = 4,
    COMMAND_TUNE = 8,
    COMMAND_REPORT = 16,
    COMMAND_SWEEP = 32
} command;

// Each enumeration is followed by its names, which end with NULL.
typedef enum form {
    FORM_PLAIN,
    FORM_TA,
    FORM_TB,
    FORM_TAB,
    FORM_GRAD_A,
    FORM_GRAD_B,
    FORM_COUNT
} form;
extern const char *const form_names[];

// How a product stores an operand that is not sparse.
typedef enum storage {
    STORAGE_DENSE,
    STORAGE_BLOCKS,
    STORAGE_COUNT
} storage;
extern const char *const storage_names[];

typedef enum preset {
    PRESET_FULL,
    PRESET_MEDIUM,
    PRESET_SMALL,
    PRESET_TINY
} preset;
extern const char *const preset_names[];

enum {
    NOT_GIVEN = -1,
    MOST_JOBS = 256,
    EXIT_USAGE = 2
};

// The user's changes to a workload. A field is 0, or NOT_GIVEN where it says so, if left alone.
typedef struct overrides {
    bool any;
    int64_t batch, m, n, k;
    int block;
    double density;
    blksp_dtype dtype;
    int sparse;  // A bit for each of A, B and C, or NOT_GIVEN.
    int pattern; // Or NOT_GIVEN.
} overrides;

// The strings are those of argv.
typedef struct options {
    command command;
    uint64_t given;     // The parser's record of the options that it has met.
    const char **words; // Files, workloads or cases.
    int word_count;
    const char **tiles;
    int tile_count;
    const char *device, *save, *output;
    bool json, list, peers, tf32;
    int preset;               // Or NOT_GIVEN.
    unsigned forms, storages; // A bit for each.
    blksp_tier tier;
    int repeats; // 0 lets the length of a call decide.
    int jobs;    // 0 for one on each processor.
    int worst;   // The rows of the sweep's ranking.
    double time_cap_seconds, budget_seconds;
    uint64_t seed;
    overrides overrides;
} options;

// Ends the program after --help, and with EXIT_USAGE after a fault.
void options_parse(int argc, char **argv, options *out);

// Prints the latest message, and returns EXIT_USAGE.
int print_usage_failure(void);

// Without --tile there is one, the default, which is NULL.
static inline int tiles_to_time(const options *chosen) {
    return chosen->tile_count ? chosen->tile_count : 1;
}

#endif
