#include "workloads/selection.h"

#include "base/outcome.h"

#include <fnmatch.h>
#include <string.h>

static void select_once(selection *list, const workload *w) {
    for (int i = 0; i < list->count; i++)
        if (list->workloads[i] == w)
            return;
    if (list->count < MOST_WORKLOADS)
        list->workloads[list->count++] = w;
}

bool select_word(selection *list, const char *word) {
    bool found = strcmp(word, custom_workload.name) == 0;
    if (found)
        select_once(list, &custom_workload);
    // A family counts only if no workload has its name, as one of linear's does.
    for (int by_family = 0; by_family < 2 && !found; by_family++)
        for (const family *const *f = families; *f; f++)
            for (const workload *w = (*f)->workloads; w < (*f)->workloads + (*f)->count; w++)
                if (by_family ? strcmp(word, (*f)->name) == 0 : fnmatch(word, w->name, 0) == 0) {
                    select_once(list, w);
                    found = true;
                }
    return found || FAIL("no workload is called '%s'; 'blksp-bench run --list' names them", word);
}

bool select_workloads(const options *chosen, selection *list) {
    if (chosen->word_count == 0)
        return select_word(list, chosen->overrides.any ? custom_workload.name : "*");
    for (int i = 0; i < chosen->word_count; i++)
        if (!select_word(list, chosen->words[i]))
            return false;
    return true;
}
