#include "tune/problem.h"

#include "base/outcome.h"
#include "workloads/selection.h"

#include <stdio.h>

// The most useful first, since the time may not suffice for all.
static const struct {
    const char *word;
    unsigned forms;
    int sparse;
} usual[] = {
    {"matmul", 1U << FORM_PLAIN, NOT_GIVEN},
    {"attention", 1U << FORM_PLAIN, NOT_GIVEN},
    {"weights-*", 1U << FORM_TB, SPARSE_B}, // As in a linear layer.
    {"peak", 1U << FORM_PLAIN, NOT_GIVEN},
    {"matmul", 1U << FORM_GRAD_A | 1U << FORM_GRAD_B, NOT_GIVEN},
};

typedef struct lister {
    tuned_problem *problems; // NULL while they are only counted.
    int count;
} lister;

static void add_problem(lister *list, const workload *w, options narrowed, form f, storage stored) {
    list->count++;
    if (!list->problems)
        return;
    tuned_problem *p = &list->problems[list->count - 1];
    narrowed.forms = 1U << f;
    narrowed.storages = 1U << stored;
    narrowed.peers = false;
    p->workload = w;
    p->options = narrowed;
    snprintf(p->label, sizeof p->label, "%s%s%s%s%s", w->name,
             narrowed.overrides.any && w != &custom_workload ? "-custom" : "",
             f == FORM_PLAIN ? "" : " ", f == FORM_PLAIN ? "" : form_names[f],
             stored == STORAGE_BLOCKS ? " blocks" : "");
}

static void add_selection(lister *list, const selection *named, const options *chosen) {
    for (const workload *const *w = named->workloads; w < named->workloads + named->count; w++) {
        if ((*w)->run == run_attention)
            add_problem(list, *w, *chosen, FORM_PLAIN, STORAGE_DENSE);
        for (int stored = 0; (*w)->run == run_product && stored < STORAGE_COUNT; stored++)
            for (int f = 0; f < FORM_COUNT; f++)
                if ((chosen->storages & 1U << stored) && (chosen->forms & 1U << f))
                    add_problem(list, *w, *chosen, (form)f, (storage)stored);
    }
}

static bool add_all(lister *list, const options *chosen) {
    selection named = {.count = 0};
    if (chosen->word_count > 0 || chosen->overrides.any || chosen->forms != 1U << FORM_PLAIN) {
        if (!select_workloads(chosen, &named))
            return false;
        add_selection(list, &named, chosen);
        return list->count > 0 || FAIL("only products and attention have tiles to tune");
    }
    for (size_t i = 0; i < COUNT_OF(usual); i++) {
        options changed = *chosen;
        changed.forms = usual[i].forms;
        changed.overrides.sparse = usual[i].sparse;
        changed.overrides.any = usual[i].sparse != NOT_GIVEN;
        named.count = 0;
        if (!select_word(&named, usual[i].word))
            return false;
        add_selection(list, &named, &changed);
    }
    return true;
}

bool list_problems(const options *chosen, tuned_problem **out, int *count) {
    lister counted = {0};
    if (!add_all(&counted, chosen))
        return false;
    *count = counted.count;
    *out = allocate((size_t)counted.count, sizeof **out);
    return *out && add_all(&(lister){.problems = *out}, chosen);
}
