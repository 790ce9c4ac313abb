#include "harness/options.h"

#include <argp.h>
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

const char *const emulated_units[] = {"nvidia", "cdna",    "rdna3", "rdna4",
                                      "intel8", "intel16", NULL};

static const char summary[] =
    "Checks blksp's operations against a double-precision reference, by default on every usable "
    "device, on each of its tiers and with the automatic choice of tier.\v"
    "Exit status: 0 if all that ran passed, 1 if a case failed or none ran, 2 for a wrong command "
    "line.";

enum {
    HELP = 'h',
    DEVICE = 256,
    TIER,
    EMULATE,
    FULL,
    ONCE,
    SEED,
    FILTER,
    EXCEPT,
    TILE,
    SHARD,
    LIST,
    VERBOSE
};

static const struct argp_option flags[] = {
    {"device", DEVICE, "D",
     .doc = "Only this device: auto, cuda, opencl, or a selector such as cuda:0."},
    {"tier", TIER, "T",
     .doc = "Only auto, portable, matrix or hopper. Operations that have no tiers run under auto."},
    {"emulate", EMULATE, "E",
     .doc =
         "A CPU device also runs the GPU kernels, in software. A matrix unit (nvidia, cdna, rdna3, "
         "rdna4, intel8 or intel16) runs only those, and more of them on that unit; 'none' leaves "
         "them out."},
    {"full", FULL,
     .doc = "Every combination of options: thousands of programs, meant for a GPU and --shard."},
    {"once", ONCE,
     .doc = "Matmul and attention leave out the calls that only repeat a launch. Meant for race "
            "checkers, under which a launch takes seconds."},
    {"seed", SEED, "N", .doc = "Other random shapes, layouts and values. The default is 1."},
    {"filter", FILTER, "TEXT",
     .doc = "The case of this name, or else those whose name contains TEXT."},
    {"except", EXCEPT, "TEXT", .doc = "Leave out the cases whose name contains TEXT."},
    {"tile", TILE, "SPEC", .doc = "Tile parameters for matmul, such as width=128,stages=3."},
    {"shard", SHARD, "I/N",
     .doc = "Part I of N, counted from 1. Cases that share programs stay together."},
    {"list", LIST, .doc = "Print the names of the cases instead of running them."},
    {"verbose", VERBOSE, .doc = "Print every result, with its kernel, time and reason for a skip."},
    {NULL, HELP, .flags = OPTION_HIDDEN},
    {0}};

// Reads digits that must be followed by `terminator`. Returns the text after that, or NULL.
static const char *read_number(const char *text, char terminator, uint64_t *number) {
    char *end = NULL;
    errno = 0;
    *number = strtoull(text, &end, 10);
    return isdigit((unsigned char)*text) && !errno && *end == terminator ? end + 1 : NULL;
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

static bool set_shard(run_options *options, const char *value) {
    const char *count = read_number(value, '/', &options->shard);
    return count && read_number(count, '\0', &options->shard_count) && options->shard >= 1 &&
           options->shard <= options->shard_count;
}

// Gives the rule that the value breaks, or NULL.
static const char *set_value(run_options *options, int key, const char *value) {
    switch (key) {
    case DEVICE:
        options->device = value;
        return *value ? NULL : "--device needs a device, such as cuda:0";
    case FILTER:
        options->filter = value;
        return NULL;
    case EXCEPT:
        options->except = value;
        return *value ? NULL : "--except needs part of a case's name";
    case TILE:
        options->tile = value;
        return *value ? NULL : "--tile needs tile parameters, such as width=128";
    case TIER:
        return set_tier(options, value) ? NULL : "--tier needs auto, portable, matrix or hopper";
    case EMULATE:
        return set_emulation(options, value)
                   ? NULL
                   : "--emulate needs nvidia, cdna, rdna3, rdna4, intel8, intel16 or none";
    case SEED:
        return read_number(value, '\0', &options->seed)
                   ? NULL
                   : "--seed needs a whole number from 0 to 2^64 - 1";
    case SHARD:
        return set_shard(options, value) ? NULL : "--shard needs I/N, with I from 1 to N";
    default:
        return "every argument is an option";
    }
}

// NOLINTNEXTLINE(readability-non-const-parameter): argp fixes the type.
static error_t take(int key, char *value, struct argp_state *state) {
    run_options *options = state->input;
    if (key == HELP)
        argp_state_help(state, stdout, ARGP_HELP_STD_HELP);
    options->full |= key == FULL;
    options->once |= key == ONCE;
    options->list |= key == LIST;
    options->verbose |= key == VERBOSE;
    const char *rule = value ? set_value(options, key, value) : NULL;
    if (rule)
        argp_error(state, "%s, but got '%s'", rule, value);
    return 0;
}

void options_parse(int argc, char **argv, run_options *options) {
    *options =
        (run_options){.native = true, .emulated = true, .seed = 1, .shard = 1, .shard_count = 1};
    argp_err_exit_status = EXIT_USAGE;
    if (argp_parse(&(struct argp){flags, take, .doc = summary}, argc, argv, 0, NULL, options) != 0)
        exit(EXIT_FAILURE);
}
