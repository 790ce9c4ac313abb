#include "sweep/cases.h"

#include "base/outcome.h"
#include "workloads/workload.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum {
    MOST_CASES = 640,
    SHORT_SIDE = 128 // Like attention's head size.
};

static const int blocks[] = {16, 32, 64, 128};

// By their SPARSE_ bits.
static const char *const operand_names[] = {"none", "a", "b", "ab", "c", "ac", "bc", "abc"};
static const char *const operand_flags[] = {"none", "a", "b", "a,b", "c", "a,c", "b,c", "a,b,c"};

typedef struct lister {
    const options *chosen;
    int divisor;
    sweep_case *cases;
    int count;
} lister;

static overrides product_of_size(const lister *list, int64_t m, int64_t n, int64_t k) {
    blksp_dtype dtype = list->chosen->overrides.dtype;
    return (overrides){.any = true,
                       .m = m / list->divisor,
                       .n = n / list->divisor,
                       .k = k / list->divisor,
                       .block = 64,
                       .density = 0.2,
                       .dtype = dtype ? dtype : BLKSP_BF16,
                       .sparse = SPARSE_A,
                       .pattern = PATTERN_RANDOM};
}

static sweep_case make_case(const options *chosen, overrides product, form f) {
    sweep_case made = {.options = *chosen};
    made.options.overrides = product;
    made.options.forms = 1U << f;
    made.options.peers = false;
    return made;
}

PRINTF_LIKE(4) static void add(lister *list, overrides product, form f, const char *name, ...) {
    sweep_case *next = &list->cases[list->count++];
    *next = make_case(list->chosen, product, f);
    va_list arguments;
    va_start(arguments, name);
    vsnprintf(next->name, sizeof next->name, name, arguments);
    va_end(arguments);
}

static void add_densities(lister *list, int block) {
    // At 90% the sparse kernel has nearly all of the dense work. At 100% the dense kernel runs.
    static const int percentages[] = {1, 5, 10, 20, 50, 90, 100};
    overrides p = product_of_size(list, 8192, 4096, 8192);
    const blksp_dtype dtypes[] = {p.dtype, BLKSP_F16};
    p.block = block;
    for (int d = 0; d < (list->chosen->overrides.dtype ? 1 : 2); d++) {
        for (size_t i = 0; i < COUNT_OF(percentages); i++) {
            p.dtype = dtypes[d];
            p.density = percentages[i] / 100.0;
            add(list, p, FORM_PLAIN, "density-b%d-d%d-%s", block, percentages[i],
                blksp_dtype_name(p.dtype));
        }
    }
}

// The sparse matrix is large enough that reading it takes far longer than a launch.
static void add_widths(lister *list, int block) {
    static const int widths[] = {1, 2, 4, 8, 12, 16, 32, 64, 128, 512, 2048, 8192};
    overrides p = product_of_size(list, 16384, 16384, 16384);
    p.block = block;
    for (size_t i = 0; i < COUNT_OF(widths) && widths[i] < p.k; i++) {
        overrides columns = p, rows = p;
        columns.n = rows.m = widths[i];
        rows.sparse = SPARSE_B;
        add(list, columns, FORM_PLAIN, "width-b%d-n%d", block, widths[i]);
        add(list, rows, FORM_TB, "width-b%d-m%d", block, widths[i]); // A linear layer.
    }
}

static void add_operands(lister *list, int block) {
    overrides p = product_of_size(list, 4096, 4096, 4096);
    p.block = block;
    // Without a sparse operand the block means nothing, so one is enough.
    for (p.sparse = block == blocks[0] ? 0 : SPARSE_A; p.sparse <= SPARSE_ALL; p.sparse++) {
        for (form f = FORM_PLAIN; f <= FORM_TAB; f++) {
            if (p.sparse)
                add(list, p, f, "operands-b%d-%s-%s", block, operand_names[p.sparse],
                    form_names[f]);
            else
                add(list, p, f, "operands-none-%s", form_names[f]);
        }
    }
}

static void add_ragged(lister *list, int block) {
    // With 8 more, rows of 16-bit elements still start on 16 bytes. With 1 more they do not.
    static const int excesses[] = {8, 1};
    for (size_t i = 0; i < COUNT_OF(excesses); i++) {
        overrides p = product_of_size(list, 4096, 4096, 4096);
        p.block = block;
        p.m = p.n = p.k = p.m + excesses[i];
        for (p.sparse = SPARSE_A; p.sparse <= SPARSE_C; p.sparse *= 2)
            add(list, p, FORM_PLAIN, "ragged-b%d-%s-plus%d", block, operand_names[p.sparse],
                excesses[i]);
    }
}

static void add_patterns(lister *list, int block) {
    static const pattern_kind kinds[] = {PATTERN_BANDED, PATTERN_GROUPS, PATTERN_POWER_LAW};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        for (int is_short = 0; is_short < 2; is_short++) {
            int64_t side = is_short ? 32768 : 8192;
            overrides input = product_of_size(list, side, side / 2, side);
            input.block = block;
            input.density = 0.05;
            input.pattern = (int)kinds[i];
            input.n = is_short ? SHORT_SIDE : input.n;
            overrides output = input;
            output.sparse = SPARSE_C;
            output.n = input.k;
            output.k = input.n;
            const char *kind = pattern_names[kinds[i]], *length = is_short ? "short" : "long";
            add(list, input, FORM_PLAIN, "pattern-b%d-%s-a-%s", block, kind, length);
            add(list, output, FORM_TB, "pattern-b%d-%s-c-%s", block, kind, length);
        }
    }
}

// With each vector contiguous, as cuSPARSE has them.
static void add_meshes(lister *list, int block) {
    static const int counts[] = {1, 4, 16};
    overrides p = product_of_size(list, 1, MESH_NODES * block, MESH_NODES * block);
    blksp_dtype wanted = list->chosen->overrides.dtype;
    p.block = block;
    p.sparse = SPARSE_B;
    p.pattern = PATTERN_STENCIL;
    for (p.dtype = wanted ? wanted : BLKSP_F32; p.dtype <= (wanted ? wanted : BLKSP_F64);
         p.dtype++) {
        for (size_t i = 0; i < COUNT_OF(counts); i++) {
            p.m = counts[i];
            add(list, p, FORM_TB, "mesh-b%d-m%d-%s", block, counts[i], blksp_dtype_name(p.dtype));
        }
    }
}

// A word is a shell pattern, or a name's first parts, such as "width-b64".
static bool is_named(const sweep_case *c, const char *word) {
    size_t length = strlen(word);
    return fnmatch(word, c->name, 0) == 0 ||
           (strncmp(word, c->name, length) == 0 && c->name[length] == '-');
}

static bool keep_named(lister *list) {
    const options *chosen = list->chosen;
    bool is_kept[MOST_CASES] = {false};
    for (int w = 0; w < chosen->word_count; w++) {
        bool found = false;
        for (int i = 0; i < list->count; i++)
            if (is_named(&list->cases[i], chosen->words[w]))
                found = is_kept[i] = true;
        if (!found)
            return FAIL("no case is called '%s'; 'blksp-bench sweep --list' names them",
                        chosen->words[w]);
    }
    int kept = 0;
    for (int i = 0; i < list->count; i++)
        if (is_kept[i] || chosen->word_count == 0)
            list->cases[kept++] = list->cases[i];
    list->count = kept;
    return true;
}

bool list_cases(const options *chosen, preset size, sweep_case **out, int *count) {
    static void (*const groups[])(lister *, int) = {add_densities, add_widths, add_operands,
                                                    add_ragged, add_patterns};
    lister list = {chosen, preset_divisor(size), allocate(MOST_CASES, sizeof **out), 0};
    *out = list.cases;
    if (!list.cases)
        return false;
    for (size_t g = 0; g < COUNT_OF(groups); g++)
        for (size_t b = 0; b < COUNT_OF(blocks); b++)
            groups[g](&list, blocks[b]);
    for (int block = 2; block <= 8; block++)
        add_meshes(&list, block);
    bool ok = keep_named(&list);
    *count = list.count;
    return ok;
}

sweep_case peak_case(const options *chosen, preset size, blksp_dtype dtype) {
    overrides p =
        product_of_size(&(lister){chosen, .divisor = preset_divisor(size)}, 8192, 4096, 8192);
    p.dtype = dtype;
    p.sparse = 0;
    return make_case(chosen, p, FORM_PLAIN);
}

void case_flags(const sweep_case *c, char *text, size_t size) {
    const overrides *p = &c->options.overrides;
    form f = FORM_PLAIN;
    while (!(c->options.forms & 1U << f))
        f++;
    snprintf(text, size,
             "--shape %" PRId64 "x%" PRId64 "x%" PRId64
             " --dtype %s --block %d --sparse %s --density %g%% --pattern %s --form %s",
             p->m, p->n, p->k, blksp_dtype_name(p->dtype), p->block, operand_flags[p->sparse],
             100 * p->density, pattern_names[p->pattern], form_names[f]);
}
