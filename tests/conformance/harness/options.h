// The command line.
#ifndef CONFORMANCE_OPTIONS_H
#define CONFORMANCE_OPTIONS_H

#include "blksp/blksp.h"

// The names of the matrix units that the library emulates, and then NULL.
extern const char *const emulated_units[];

enum {
    EXIT_USAGE = 2
};

typedef struct run_options {
    const char *device;          // NULL for every usable one.
    const char *filter, *except; // NULL for every case.
    const char *tile;
    bool one_tier; // Only `tier`.
    blksp_tier tier;
    bool native, emulated; // Which kinds of context take part.
    const char *unit;      // The one matrix unit to emulate, or NULL for each.
    bool full, once, list, verbose;
    uint64_t seed;
    uint64_t shard, shard_count; // `shard` counts from 1.
} run_options;

// Ends the program after --help, and with EXIT_USAGE after a fault.
void options_parse(int argc, char **argv, run_options *options);

#endif
