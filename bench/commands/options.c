#include "commands/options.h"

#include "base/outcome.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *const form_names[] = {"plain", "ta", "tb", "tab", "grad-a", "grad-b", NULL};
const char *const storage_names[] = {"dense", "blocks", NULL};
const char *const preset_names[] = {"full", "medium", "small", "tiny", NULL};

const char usage[] =
    "Usage: blksp-bench devices\n"
    "       blksp-bench matmul A [B] [--block N] [--dtype T] [--save C.npy] [OPTION...]\n"
    "       blksp-bench run [WORKLOAD...] [OPTION...]\n"
    "       blksp-bench sweep [CASE...] [--worst N] [OPTION...]\n"
    "       blksp-bench tune [WORKLOAD...] [--budget S] [-o FILE] [OPTION...]\n"
    "       blksp-bench report RUN.jsonl... [-o report.html | -o charts.svg]\n"
    "\n"
    "matmul multiplies two .mtx or .npy files, or one by its transpose. run times the named\n"
    "workloads (patterns and families work too), or all of them. Both check their results.\n"
    "sweep times many kinds of product, and prints those furthest from the device's limits.\n"
    "tune searches faster tiles, and saves them where the library finds them.\n"
    "report merges the output of 'run --json' from several machines into one page.\n"
    "\n"
    "For matmul, run and sweep:\n"
    "  --device D        auto, cuda, opencl or a selector such as cuda:0; for run also all\n"
    "  --block N         a power of two from 4 to 1024 (matmul: 32; not for sweep)\n"
    "  --dtype T         f16, bf16, f32 or f64 (matmul: f32)\n"
    "  --tf32            let f32 products use TF32\n"
    "  --tier T          auto, portable, matrix or hopper\n"
    "  --tile SPEC       tile parameters; run and sweep take several, and time each\n"
    "  --repeats N       timed calls (default: up to 21, fewer if they are long)\n"
    "  --time-cap S      seconds for one measurement (default 10)\n"
    "  --seed N          for layouts, values and samples (default 1)\n"
    "  --json            a JSON line for each measurement\n"
    "For run:\n"
    "  --list            name the workloads and stop\n"
    "  --size S          full, medium, small or tiny (default: full on a GPU, small on a CPU)\n"
    "  --form LIST       of plain, ta, tb, tab, grad-a, grad-b; or all (default plain)\n"
    "  --storage S       operands that are not sparse: dense (default), blocks or both\n"
    "  --peers P         all (default) or none\n"
    "For sweep, besides --list, --size (tiny on a CPU), --peers and --jobs:\n"
    "  --worst N         the cases to print (default 20)\n"
    "For tune, besides --device, --tf32, --seed, --list, --size, --form and --storage:\n"
    "  --budget S        seconds in all (default 300)\n"
    "  --jobs N          kernels compiled at once (default: one a processor, up to 16)\n"
    "  -o FILE           the tuning file (default: BLKSP_TUNING, else ~/.config/blksp/tuning.txt)\n"
    "For a problem of your own, or to change a named one (with --block and --dtype):\n"
    "  --shape MxNxK     C is M x N, and K is the inner length\n"
    "  --batch N\n"
    "  --density D       the share of blocks that are present, as 0.1 or 10%\n"
    "  --sparse LIST     of a, b, c; or none (default a)\n"
    "  --pattern P       random (default), banded, power-law, even or block-diagonal\n";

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
    if (!parse_integer(text, 1, most, &count))
        return false;
    *out = (int)count;
    return true;
}

static bool set_batch(options *o, const char *text) {
    return parse_integer(text, 1, BLKSP_MAX_EXTENT, &o->overrides.batch);
}

static bool set_block(options *o, const char *text) {
    int64_t block;
    if (!parse_integer(text, 4, 1024, &block) || (block & (block - 1)))
        return FAIL("'%s' is not a power of two from 4 to 1024", text);
    o->overrides.block = (int)block;
    return true;
}

static bool set_density(options *o, const char *text) {
    char *end;
    double density = strtod(text, &end);
    if (*end == '%') {
        density /= 100;
        end++;
    }
    o->overrides.density = density;
    return (!*end && density >= 1e-9 && density <= 1) ||
           FAIL("'%s' is not a share from 1e-9 to 1, such as 0.1 or 10%%", text);
}

static bool set_device(options *o, const char *text) {
    o->device = text;
    return true;
}

static bool set_dtype(options *o, const char *text) {
    static const char *const names[] = {"f16", "bf16", "f32", "f64", NULL};
    int index;
    return parse_choice(text, names, &index) &&
           succeeded(blksp_dtype_from_name(text, &o->overrides.dtype));
}

static bool set_form(options *o, const char *text) {
    return parse_set(text, form_names, "all", (1U << FORM_COUNT) - 1, &o->forms);
}

static bool set_pattern(options *o, const char *text) {
    return parse_choice(text, pattern_names, &o->overrides.pattern);
}

static bool set_peers(options *o, const char *text) {
    static const char *const names[] = {"none", "all", NULL};
    int index;
    if (!parse_choice(text, names, &index))
        return false;
    o->peers = index == 1;
    return true;
}

static bool set_repeats(options *o, const char *text) {
    return parse_count(text, 10000, &o->repeats);
}

static bool set_save(options *o, const char *text) {
    o->save = text;
    return *text || FAIL("the file name is empty");
}

static bool set_seed(options *o, const char *text) {
    int64_t seed;
    if (!parse_integer(text, 0, INT64_MAX, &seed))
        return false;
    o->seed = (uint64_t)seed;
    return true;
}

static bool set_shape(options *o, const char *text) {
    int64_t *extents[] = {&o->overrides.m, &o->overrides.n, &o->overrides.k};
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

static bool set_size(options *o, const char *text) {
    return parse_choice(text, preset_names, &o->preset);
}

static bool set_sparse(options *o, const char *text) {
    static const char *const names[] = {"a", "b", "c", NULL};
    unsigned operands;
    if (!parse_set(text, names, "none", 0, &operands))
        return false;
    o->overrides.sparse = (int)operands;
    return true;
}

static bool set_storage(options *o, const char *text) {
    return parse_set(text, storage_names, "both", (1U << STORAGE_COUNT) - 1, &o->storages);
}

static bool set_tier(options *o, const char *text) {
    const char *names[BLKSP_TIER_HOPPER + 2] = {NULL};
    for (int tier = BLKSP_TIER_AUTO; tier <= BLKSP_TIER_HOPPER; tier++)
        names[tier] = blksp_tier_name((blksp_tier)tier);
    int index;
    if (!parse_choice(text, names, &index))
        return false;
    o->tier = (blksp_tier)index;
    return true;
}

static bool set_tile(options *o, const char *text) {
    o->tiles[o->tile_count++] = text;
    return o->command != COMMAND_MATMUL || o->tile_count == 1 ||
           FAIL("only run and sweep take several");
}

static bool parse_seconds(const char *text, double *out) {
    char *end;
    *out = strtod(text, &end);
    return (!*end && *out > 0) || FAIL("'%s' is not a time above 0 seconds", text);
}

static bool set_time_cap(options *o, const char *text) {
    return parse_seconds(text, &o->time_cap_seconds);
}

static bool set_budget(options *o, const char *text) {
    return parse_seconds(text, &o->budget_seconds);
}

static bool set_jobs(options *o, const char *text) {
    return parse_count(text, MOST_JOBS, &o->jobs);
}

static bool set_worst(options *o, const char *text) {
    return parse_count(text, 1000000, &o->worst);
}

static bool set_output(options *o, const char *text) {
    o->output = text;
    return *text || FAIL("the file name is empty");
}

enum {
    TIMING = COMMAND_MATMUL | COMMAND_RUN | COMMAND_SWEEP,
    RUN_AND_TUNE = COMMAND_RUN | COMMAND_TUNE,
    ON_A_DEVICE = TIMING | COMMAND_TUNE
};

typedef struct flag {
    const char *name;
    bool (*set)(options *o, const char *text); // NULL for a switch,
    size_t switch_offset;                      // whose bool lies here.
    unsigned commands;
    bool is_override;
} flag;

static const flag flags[] = {
    {"--batch", set_batch, .commands = RUN_AND_TUNE, .is_override = true},
    {"--block", set_block, .commands = RUN_AND_TUNE | COMMAND_MATMUL, .is_override = true},
    {"--budget", set_budget, .commands = COMMAND_TUNE},
    {"--density", set_density, .commands = RUN_AND_TUNE, .is_override = true},
    {"--device", set_device, .commands = ON_A_DEVICE},
    {"--dtype", set_dtype, .commands = ON_A_DEVICE, .is_override = true},
    {"--form", set_form, .commands = RUN_AND_TUNE},
    {"--jobs", set_jobs, .commands = COMMAND_TUNE | COMMAND_SWEEP},
    {"--json", .switch_offset = offsetof(options, json), .commands = TIMING},
    {"--list", .switch_offset = offsetof(options, list), .commands = RUN_AND_TUNE | COMMAND_SWEEP},
    {"--output", set_output, .commands = COMMAND_TUNE | COMMAND_REPORT},
    {"-o", set_output, .commands = COMMAND_TUNE | COMMAND_REPORT},
    {"--pattern", set_pattern, .commands = RUN_AND_TUNE, .is_override = true},
    {"--peers", set_peers, .commands = COMMAND_RUN | COMMAND_SWEEP},
    {"--repeats", set_repeats, .commands = TIMING},
    {"--save", set_save, .commands = COMMAND_MATMUL},
    {"--seed", set_seed, .commands = ON_A_DEVICE},
    {"--shape", set_shape, .commands = RUN_AND_TUNE, .is_override = true},
    {"--size", set_size, .commands = RUN_AND_TUNE | COMMAND_SWEEP},
    {"--sparse", set_sparse, .commands = RUN_AND_TUNE, .is_override = true},
    {"--storage", set_storage, .commands = RUN_AND_TUNE},
    {"--tf32", .switch_offset = offsetof(options, tf32), .commands = ON_A_DEVICE},
    {"--tier", set_tier, .commands = TIMING},
    {"--tile", set_tile, .commands = TIMING},
    {"--time-cap", set_time_cap, .commands = TIMING},
    {"--worst", set_worst, .commands = COMMAND_SWEEP},
};

// Takes "--name", "--name=value" or "--name value", and leaves `at` on the last word it used.
static bool parse_flag(char **argv, int *at, options *o) {
    const char *word = argv[*at];
    size_t length = strcspn(word, "=");
    for (const flag *f = flags; f < flags + COUNT_OF(flags); f++) {
        if (strlen(f->name) != length || strncmp(word, f->name, length) != 0)
            continue;
        if (!(f->commands & o->command))
            return FAIL("%s is not an option of %s", f->name, argv[1]);
        if (!f->set) {
            *(bool *)((char *)o + f->switch_offset) = true;
            return !word[length] || FAIL("%s takes no value", f->name);
        }
        const char *value = word[length] ? word + length + 1 : argv[++*at];
        if (!value || strncmp(value, "--", 2) == 0)
            return FAIL("%s needs a value", f->name);
        o->overrides.any |= f->is_override;
        return f->set(o, value) || FAIL("%s: %s", f->name, last_message());
    }
    return FAIL("unknown option '%s'", word);
}

static bool asks_for_help(int argc, char **argv) {
    for (int i = 1; i < argc; i++)
        if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0)
            return true;
    return argc > 1 && strcmp(argv[1], "help") == 0;
}

bool options_parse(int argc, char **argv, options *out) {
    *out = (options){.peers = true,
                     .preset = NOT_GIVEN,
                     .forms = 1U << FORM_PLAIN,
                     .storages = 1U << STORAGE_DENSE,
                     .time_cap_seconds = 10,
                     .budget_seconds = 300,
                     .seed = 1,
                     .worst = 20,
                     .overrides = {.sparse = NOT_GIVEN, .pattern = NOT_GIVEN}};
    if (asks_for_help(argc, argv))
        return true;
    static const char *const command_names[] = {"devices", "matmul", "run", "tune",
                                                "report",  "sweep",  NULL};
    int index;
    if (argc < 2)
        return FAIL("name a command: devices, matmul, run, sweep, tune or report");
    if (!parse_choice(argv[1], command_names, &index))
        return FAIL("the command %s", last_message());
    out->command = (command)(1 << index);

    out->words = allocate((size_t)argc, sizeof *out->words);
    out->tiles = allocate((size_t)argc, sizeof *out->tiles);
    if (!out->words || !out->tiles)
        return false;
    for (int at = 2; at < argc; at++) {
        if (argv[at][0] != '-')
            out->words[out->word_count++] = argv[at];
        else if (!parse_flag(argv, &at, out))
            return false;
    }
    if (out->command == COMMAND_DEVICES && out->word_count > 0)
        return FAIL("devices takes no arguments");
    if (out->command == COMMAND_REPORT && out->word_count == 0)
        return FAIL("report takes one or more files of 'run --json'");
    if (out->command == COMMAND_MATMUL && (out->word_count < 1 || out->word_count > 2))
        return FAIL("matmul takes one or two files, not %d", out->word_count);
    return true;
}

void options_free(options *parsed) {
    free(parsed->words);
    free(parsed->tiles);
}
