// The list of cases. Each operation adds its own; see operations.h.
#ifndef CONFORMANCE_REGISTRY_H
#define CONFORMANCE_REGISTRY_H

#include "harness/random.h"
#include "harness/trial.h"

// Makes a problem and its expected result on the host, once for all targets.
typedef const void *case_prepare(arena *owner, generator *random, const void *parameters);

// For a check that draws its own problem: gives it the generator.
case_prepare prepare_seed;

typedef struct test_case {
    unsigned scope;
    case_prepare *prepare; // If NULL, the parameters are the problem.
    trial_check *check;
    const void *parameters; // Static, or in the registry's arena.
    // Cases of one group need the same programs, so they go to one shard. NULL for none.
    const char *group;
} test_case;

typedef struct registered_case {
    struct registered_case *next;
    char name[128];
    uint64_t shard_key;
    test_case test;
} registered_case;

typedef struct case_registry {
    arena arena;
    // Adds every combination of options, and lets CPUs and GPUs run the cases that are kept for
    // the other only to save time.
    bool full;
    registered_case *first, *last;
} case_registry;

// The name, which must be unique, also seeds the case.
void registry_add(case_registry *registry, test_case test, const char *name_format, ...)
    PRINTF_LIKE(3);

// Drops the cases outside the options' filter and shard. False if the filter matches nothing.
bool registry_select(case_registry *registry, const run_options *options);

#endif
