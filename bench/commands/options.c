#include "commands/options.h"

#include "base/numbers.h"
#include "base/outcome.h"
#include "base/scope.h"

#include <argp.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *const form_names[] = {"plain", "ta", "tb", "tab", "grad-a", "grad-b", NULL};
const char *const storage_names[] = {"dense", "blocks", NULL};
const char *const preset_names[] = {"full", "medium", "small", "tiny", NULL};

static const char *const command_names[] = {"devices", "matmul", "run", "tune",
                                            "report",  "sweep",  NULL};

static const char synopsis[] = "devices\n"
                               "matmul A [B]\n"
                               "run [WORKLOAD...]\n"
                               "sweep [CASE...]\n"
                               "tune [WORKLOAD...]\n"
                               "report RUN.jsonl...";

static const char summary[] =
    "matmul multiplies two .mtx, .npy, .mtx.gz or .tar.gz files, or one by its transpose. run "
    "times the named workloads (patterns and families work too), or all of them. Both check their "
    "results. sweep times many kinds of product, and prints those furthest from the device's "
    "limits. tune searches faster tiles, and saves them where the library finds them. report "
    "merges the output of 'run --json' from several machines into one page.";

enum {
    OUTPUT = 'o',
    HELP = 'h',
    DEVICE = 256,
    DTYPE,
    SEED,
    TF32,
    JSON,
    REPEATS,
    TIER,
    TILE,
    TIME_CAP,
    LIST,
    SIZE,
    JOBS,
    PEERS,
    WORST,
    BLOCK,
    FORM,
    STORAGE,
    SHAPE,
    BATCH,
    DENSITY,
    SPARSE,
    PATTERN,
    BUDGET,
    SAVE
};

// A heading's group, negated, is the set of commands that take the options below it.
#define FOR(commands, text) \
    { .doc = "For " text ":", .group = -(commands) }
#define OPTION(long_name, its_key, value, text) \
    { long_name, its_key, value, .doc = (text) }

static const struct argp_option flags[] = {
    FOR(COMMAND_MATMUL | COMMAND_RUN | COMMAND_SWEEP | COMMAND_TUNE, "matmul, run, sweep and tune"),
    OPTION("device", DEVICE, "D", "auto, cuda, opencl or a selector such as cuda:0; run: also all"),
    OPTION("dtype", DTYPE, "T", "f16, bf16, f32 or f64 (matmul: f32)"),
    OPTION("seed", SEED, "N", "for layouts, values and samples (default 1)"),
    OPTION("tf32", TF32, NULL, "let f32 products use TF32"),
    FOR(COMMAND_MATMUL | COMMAND_RUN | COMMAND_SWEEP, "matmul, run and sweep"),
    OPTION("json", JSON, NULL, "a JSON line for each measurement"),
    OPTION("repeats", REPEATS, "N", "timed calls (default: up to 21, fewer if they are long)"),
    OPTION("tier", TIER, "T", "auto, portable, matrix or hopper"),
    OPTION("tile", TILE, "SPEC", "tile parameters; run and sweep take several, and time each"),
    OPTION("time-cap", TIME_CAP, "S", "seconds for one measurement (default 10)"),
    FOR(COMMAND_RUN | COMMAND_SWEEP | COMMAND_TUNE, "run, sweep and tune"),
    OPTION("list", LIST, NULL, "name the workloads and stop"),
    OPTION("size", SIZE, "S",
           "full (a GPU's default), medium, small (a CPU's) or tiny (its sweep's)"),
    FOR(COMMAND_SWEEP | COMMAND_TUNE, "sweep and tune"),
    OPTION("jobs", JOBS, "N", "kernels compiled at once (default: one a processor, up to 16)"),
    FOR(COMMAND_RUN | COMMAND_SWEEP, "run and sweep"),
    OPTION("peers", PEERS, "P", "all (default) or none"),
    FOR(COMMAND_SWEEP, "sweep"),
    OPTION("worst", WORST, "N", "the cases to print (default 20)"),
    FOR(COMMAND_MATMUL | COMMAND_RUN | COMMAND_TUNE, "matmul, run and tune"),
    OPTION("block", BLOCK, "N",
           "1 to 32, a power of two up to 1024, or rows x columns up to 32, as 2x5 (matmul: 32)"),
    FOR(COMMAND_RUN | COMMAND_TUNE, "run and tune, to describe a problem or change a named one"),
    OPTION("form", FORM, "LIST", "of plain (default), ta, tb, tab, grad-a, grad-b; or all"),
    OPTION("storage", STORAGE, "S",
           "operands that are not sparse: dense (default), blocks or both"),
    OPTION("shape", SHAPE, "MxNxK", "C is M x N, and K is the inner length"),
    OPTION("batch", BATCH, "N", "the number of matrices"),
    OPTION("density", DENSITY, "D", "the share of blocks that are present, as 0.1 or 10%"),
    OPTION("sparse", SPARSE, "LIST", "of a (default), b, c; or none"),
    OPTION("pattern", PATTERN, "P",
           "random (default), banded, power-law, even, block-diagonal or stencil"),
    FOR(COMMAND_TUNE, "tune"),
    OPTION("budget", BUDGET, "S", "seconds in all (default 300)"),
    FOR(COMMAND_TUNE | COMMAND_REPORT, "tune and report"),
    OPTION("output", OUTPUT, "FILE",
           "the tuning file (default: BLKSP_TUNING, else ~/.config/blksp/tuning.txt); the page "
           "(default: report.html), or the charts as .svg"),
    FOR(COMMAND_MATMUL, "matmul"),
    OPTION("save", SAVE, "C.npy", "write the product"),
    {NULL, HELP, .flags = OPTION_HIDDEN},
    {0}};
_Static_assert(COUNT_OF(flags) <= 64, "`given` has a bit for each");

static bool parse_name(const char *text, size_t length, const char *const *names, int *out) {
    char known[128] = "";
    for (int i = 0; names[i]; i++) {
        if (strlen(names[i]) == length && strncmp(text, names[i], length) == 0) {
            *out = i;
            return true;
        }
        size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "", names[i]);
    }
    return FAIL("'%.*s' is not one of %s", (int)length, text, known);
}

static bool parse_choice(const char *text, const char *const *names, int *out) {
    return parse_name(text, strlen(text), names, out);
}

// Names joined by commas give a bit each; the word `special` gives `special_bits`.
static bool parse_set(const char *text, const char *const *names, const char *special,
                      unsigned special_bits, unsigned *out) {
    bool is_special = strcmp(text, special) == 0;
    *out = is_special ? special_bits : 0;
    for (bool more = !is_special; more;) {
        size_t length = strcspn(text, ",");
        int index;
        if (!parse_name(text, length, names, &index))
            return FAIL("%s, nor %s", last_message(), special);
        *out |= 1U << index;
        more = text[length] == ',';
        text += length + 1;
    }
    return true;
}

static bool parse_integer(const char *text, int64_t least, int64_t most, int64_t *out) {
    char *end;
    errno = 0;
    *out = strtoll(text, &end, 10);
    if (end == text || *end || errno || *out < least || *out > most)
        return FAIL("'%s' is not a whole number from %" PRId64 " to %" PRId64, text, least, most);
    return true;
}

static bool parse_count(const char *text, int most, int *out) {
    int64_t count;
    bool ok = parse_integer(text, 1, most, &count);
    *out = (int)count;
    return ok;
}

static bool parse_density(const char *text, double *out) {
    char *end;
    *out = strtod(text, &end);
    bool is_percent = *end == '%';
    *out /= is_percent ? 100 : 1;
    return (!end[is_percent] && *out >= 1e-9 && *out <= 1) ||
           FAIL("'%s' is not a share from 1e-9 to 1, such as 0.1 or 10%%", text);
}

static bool parse_seconds(const char *text, double *out) {
    char *end;
    *out = strtod(text, &end);
    return (!*end && *out > 0) || FAIL("'%s' is not a time above 0 seconds", text);
}

static bool parse_shape(const char *text, overrides *out) {
    int64_t *extents[] = {&out->m, &out->n, &out->k};
    const char *next = text;
    for (int i = 0; i < 3; i++) {
        char *end;
        *extents[i] = strtoll(next, &end, 10);
        if (*extents[i] < 1 || *extents[i] > BLKSP_MAX_EXTENT || *end != (i < 2 ? 'x' : '\0'))
            return FAIL("'%s' is not MxNxK with each from 1 to %" PRId64, text, BLKSP_MAX_EXTENT);
        next = end + 1;
    }
    return true;
}

// The library says which blocks there are.
static bool parse_block(const char *text, int *out) {
    char *end;
    int64_t height = strtoll(text, &end, 10),
            width = *end == 'x' ? strtoll(end + 1, &end, 10) : height;
    *out = blksp_block((int)larger(0, smaller(height, INT32_MAX)),
                       (int)larger(0, smaller(width, INT32_MAX)));
    blksp_layout *empty = NULL;
    bool ok = !*end && blksp_layout_full((blksp_layout_shape){.block = *out}, &empty) == BLKSP_OK;
    blksp_layout_release(empty);
    return ok || FAIL("'%s' is not a power of two up to 1024, nor N or ROWSxCOLUMNS with sides "
                      "from 1 to 32",
                      text);
}

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

// Of a workload's problem.
static bool set_override(overrides *o, int key, const char *text) {
    int index;
    o->any = true;
    switch (key) {
    case BATCH:
        return parse_integer(text, 1, BLKSP_MAX_EXTENT, &o->batch);
    case BLOCK:
        return parse_block(text, &o->block);
    case DENSITY:
        return parse_density(text, &o->density);
    case DTYPE:
        return parse_choice(text, NAMES("f16", "bf16", "f32", "f64"), &index) &&
               succeeded(blksp_dtype_from_name(text, &o->dtype));
    case PATTERN:
        return parse_choice(text, pattern_names, &o->pattern);
    case SPARSE:
        return parse_set(text, NAMES("a", "b", "c"), "none", 0, (unsigned *)&o->sparse);
    default:
        return parse_shape(text, o);
    }
}

static bool set_value(options *o, int key, const char *text) {
    int index = 0;
    bool ok;
    switch (key) {
    case BUDGET:
        return parse_seconds(text, &o->budget_seconds);
    case DEVICE:
        o->device = text;
        return true;
    case FORM:
        return parse_set(text, form_names, "all", (1U << FORM_COUNT) - 1, &o->forms);
    case JOBS:
        return parse_count(text, MOST_JOBS, &o->jobs);
    case OUTPUT:
    case SAVE:
        *(key == SAVE ? &o->save : &o->output) = text;
        return *text || FAIL("the file name is empty");
    case PEERS:
        o->peers = strcmp(text, "all") == 0;
        return parse_choice(text, NAMES("none", "all"), &index);
    case REPEATS:
        return parse_count(text, 10000, &o->repeats);
    case SEED:
        return parse_integer(text, 0, INT64_MAX, (int64_t *)&o->seed);
    case SIZE:
        return parse_choice(text, preset_names, &o->preset);
    case STORAGE:
        return parse_set(text, storage_names, "both", (1U << STORAGE_COUNT) - 1, &o->storages);
    case TIER:
        ok = parse_choice(text, NAMES("auto", "portable", "matrix", "hopper"), &index);
        o->tier = (blksp_tier)index;
        return ok;
    case TILE:
        o->tiles[o->tile_count++] = text;
        return true;
    case TIME_CAP:
        return parse_seconds(text, &o->time_cap_seconds);
    case WORST:
        return parse_count(text, 1000000, &o->worst);
    default:
        return set_override(&o->overrides, key, text);
    }
}

static unsigned commands_of(const struct argp_option *flag) {
    while (!flag->group)
        flag--;
    return (unsigned)-flag->group;
}

static bool take_option(options *o, const struct argp_option *flag, const char *text) {
    o->given |= UINT64_C(1) << (flag - flags);
    o->json |= flag->key == JSON;
    o->list |= flag->key == LIST;
    o->tf32 |= flag->key == TF32;
    // Otherwise "--save --json" would write a file of that name.
    if (text && strncmp(text, "--", 2) == 0)
        return FAIL("--%s needs a value", flag->name);
    return !text || set_value(o, flag->key, text) || FAIL("--%s: %s", flag->name, last_message());
}

static bool take_word(options *o, const char *word) {
    int index;
    if (o->command)
        o->words[o->word_count++] = word;
    else if (parse_choice(word, command_names, &index))
        o->command = (command)(1 << index);
    return o->command || FAIL("the command %s", last_message());
}

static bool check_whole(const options *o) {
    if (!o->command)
        return FAIL("name a command: devices, matmul, run, sweep, tune or report");
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        if (o->given >> i & 1 && !(commands_of(&flags[i]) & o->command))
            return FAIL("--%s is not an option of %s", flags[i].name,
                        command_names[__builtin_ctz(o->command)]);
    if (o->command == COMMAND_DEVICES && o->word_count > 0)
        return FAIL("devices takes no arguments");
    if (o->command == COMMAND_REPORT && o->word_count == 0)
        return FAIL("report takes one or more files of 'run --json'");
    if (o->command == COMMAND_MATMUL && (o->word_count < 1 || o->word_count > 2))
        return FAIL("matmul takes one or two files, not %d", o->word_count);
    return o->command != COMMAND_MATMUL || o->tile_count <= 1 ||
           FAIL("--tile: only run and sweep take several");
}

// NOLINTNEXTLINE(readability-non-const-parameter): argp fixes the type.
static error_t take(int key, char *text, struct argp_state *state) {
    options *o = state->input;
    if (key == HELP || (key == ARGP_KEY_ARG && !o->command && strcmp(text, "help") == 0))
        argp_state_help(state, stdout, ARGP_HELP_STD_HELP);
    bool ok = key == ARGP_KEY_ARG ? take_word(o, text) : key != ARGP_KEY_END || check_whole(o);
    for (const struct argp_option *flag = flags; flag < flags + COUNT_OF(flags); flag++)
        if (flag->name && flag->key == key)
            ok = take_option(o, flag, text);
    if (!ok)
        argp_error(state, "%s", last_message());
    return 0;
}

void options_parse(int argc, char **argv, options *out) {
    *out = (options){.words = hold((size_t)argc * sizeof *out->words, NULL),
                     .tiles = hold((size_t)argc * sizeof *out->tiles, NULL),
                     .peers = true,
                     .preset = NOT_GIVEN,
                     .forms = 1U << FORM_PLAIN,
                     .storages = 1U << STORAGE_DENSE,
                     .time_cap_seconds = 10,
                     .budget_seconds = 300,
                     .seed = 1,
                     .worst = 20,
                     .overrides = {.sparse = NOT_GIVEN, .pattern = NOT_GIVEN}};
    static const struct argp parser = {flags, take, synopsis, .doc = summary};
    argp_err_exit_status = EXIT_USAGE;
    if (argp_parse(&parser, argc, argv, ARGP_IN_ORDER, NULL, out) != 0)
        exit(EXIT_FAILURE);
}

int print_usage_failure(void) {
    print_failure();
    return EXIT_USAGE;
}
