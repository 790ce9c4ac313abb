#include "harness/options.h"

#include "harness/arena.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *const emulated_units[] = {"nvidia", "cdna",    "rdna3", "rdna4",
                                      "intel8", "intel16", NULL};

void options_print_help(void) {
    puts("Usage: blksp-conformance [OPTION...]\n"
         "Checks blksp's operations against a double-precision reference, by default on every\n"
         "usable device, on each of its tiers and with the automatic choice of tier.\n"
         "\n"
         "  --device D     Only this device: auto, cuda, opencl, or a selector such as cuda:0.\n"
         "  --tier T       Only auto, portable, matrix or hopper. Operations that have no tiers\n"
         "                 run under auto.\n"
         "  --emulate E    A CPU device also runs the GPU kernels, in software. A matrix unit\n"
         "                 (nvidia, cdna, rdna3, rdna4, intel8 or intel16) runs only those, and\n"
         "                 more of them on that unit; 'none' leaves them out.\n"
         "  --full         Every combination of options: thousands of programs, meant for a GPU\n"
         "                 and --shard.\n"
         "  --once         Matmul and attention leave out the calls that only repeat a launch.\n"
         "                 Meant for race checkers, under which a launch takes seconds.\n"
         "  --seed N       Other random shapes, layouts and values. The default is 1.\n"
         "  --filter TEXT  The case of this name, or else those whose name contains TEXT.\n"
         "  --except TEXT  Leave out the cases whose name contains TEXT.\n"
         "  --tile SPEC    Tile parameters for matmul, such as width=128,stages=3.\n"
         "  --shard I/N    Part I of N, counted from 1. Cases that share programs stay together.\n"
         "  --list         Print the names of the cases instead of running them.\n"
         "  --verbose      Print every result, with its kernel, time and reason for a skip.\n"
         "  --help         Print this text.\n"
         "\n"
         "Exit status: 0 if all that ran passed, 1 if a case failed or none ran, 2 for a wrong\n"
         "command line.");
}

// Reads digits that must be followed by `terminator`. Returns the text after that, or NULL.
static const char *read_number(const char *text, char terminator, uint64_t *number) {
    char *end = NULL;
    errno = 0;
    *number = strtoull(text, &end, 10);
    return isdigit((unsigned char)*text) && !errno && *end == terminator ? end + 1 : NULL;
}

static bool set_device(run_options *options, const char *value) {
    options->device = value;
    return *value;
}

static bool set_filter(run_options *options, const char *value) {
    options->filter = value;
    return true;
}

static bool set_except(run_options *options, const char *value) {
    options->except = value;
    return *value;
}

static bool set_tile(run_options *options, const char *value) {
    options->tile = value;
    return *value;
}

static bool set_tier(run_options *options, const char *value) {
    options->one_tier = true;
    for (options->tier = BLKSP_TIER_AUTO; options->tier <= BLKSP_TIER_HOPPER; options->tier++)
        if (strcmp(value, blksp_tier_name(options->tier)) == 0)
            return true;
    return false;
}

static bool set_emulation(run_options *options, const char *value) {
    options->native = strcmp(value, "none") == 0;
    options->emulated = false;
    for (const char *const *unit = emulated_units; *unit; unit++)
        options->emulated |= strcmp(value, *unit) == 0;
    options->unit = value;
    return options->native || options->emulated;
}

static bool set_seed(run_options *options, const char *value) {
    return read_number(value, '\0', &options->seed) != NULL;
}

static bool set_shard(run_options *options, const char *value) {
    const char *count = read_number(value, '/', &options->shard);
    return count && read_number(count, '\0', &options->shard_count) && options->shard >= 1 &&
           options->shard <= options->shard_count;
}

typedef struct valued_option {
    const char *name, *expected;
    bool (*set)(run_options *options, const char *value);
} valued_option;

static const valued_option *find_valued_option(const char *name) {
    static const valued_option known[] = {
        {"--device", "a device, such as cuda:0", set_device},
        {"--filter", "part of a case's name", set_filter},
        {"--except", "part of a case's name", set_except},
        {"--tile", "tile parameters, such as width=128", set_tile},
        {"--tier", "auto, portable, matrix or hopper", set_tier},
        {"--emulate", "nvidia, cdna, rdna3, rdna4, intel8, intel16 or none", set_emulation},
        {"--seed", "a whole number from 0 to 2^64 - 1", set_seed},
        {"--shard", "I/N, with I from 1 to N", set_shard},
    };
    for (int i = 0; i < COUNT_OF(known); i++)
        if (strcmp(name, known[i].name) == 0)
            return &known[i];
    return NULL;
}

static bool *find_switch(run_options *options, const char *name) {
    if (strcmp(name, "--full") == 0)
        return &options->full;
    if (strcmp(name, "--once") == 0)
        return &options->once;
    if (strcmp(name, "--list") == 0)
        return &options->list;
    if (strcmp(name, "--verbose") == 0)
        return &options->verbose;
    return strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 ? &options->help : NULL;
}

bool options_parse(int argc, char **argv, run_options *options) {
    *options =
        (run_options){.native = true, .emulated = true, .seed = 1, .shard = 1, .shard_count = 1};
    for (int i = 1; i < argc; i++) {
        bool *flag = find_switch(options, argv[i]);
        const valued_option *option = find_valued_option(argv[i]);
        if (flag) {
            *flag = true;
        } else if (!option) {
            fprintf(stderr, "blksp-conformance: unknown option '%s'; see --help\n", argv[i]);
            return false;
        } else if (++i == argc || !option->set(options, argv[i])) {
            fprintf(stderr, "blksp-conformance: %s needs %s, but got '%s'\n", option->name,
                    option->expected, i < argc ? argv[i] : "");
            return false;
        }
    }
    return true;
}
