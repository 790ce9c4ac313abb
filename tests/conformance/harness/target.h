// Where cases run: the host, or one tier of one context.
#ifndef CONFORMANCE_TARGET_H
#define CONFORMANCE_TARGET_H

#include "harness/arena.h"
#include "harness/options.h"

// A case's scope is a set of these.
enum {
    ON_HOST = 1, // Needs no device.
    ON_CPU = 2,
    ON_GPU = 4,
    ON_EMULATOR = 8, // GPU kernels on a CPU: for few and small cases.
    ON_DEVICES = ON_CPU | ON_GPU,
    ON_EVERY_TIER = 16, // Without this, only under BLKSP_TIER_AUTO.
    // Of the emulator, only the matrix tier: for kernels that are slow to compile.
    ON_EMULATED_MATRIX = 32,
    // With ON_EMULATOR: the few programs that every unit gets by default, not only the first.
    ON_EVERY_UNIT = 64
};

typedef struct test_target {
    struct test_target *next;
    char label[64];
    unsigned place;   // ON_HOST, ON_CPU, ON_GPU or ON_EMULATOR.
    const char *unit; // The matrix unit that is emulated, or NULL.
    bool sampled;     // Runs only the cases that are ON_EVERY_UNIT.
    blksp_context *context;
    const blksp_device_info *device;
    blksp_tier tier;
    const char *tile;
    bool once; // Calls that only repeat a launch are left out.
    bool lost; // The context stopped working after a failure.
    int passed, failed, skipped;
} test_target;

// The list that the options ask for. Prints why and returns NULL if that has no device.
test_target *targets_open(arena *owner, const run_options *options);

bool target_in_scope(const test_target *target, unsigned scope);

#endif
