// blksp-bench tune: searches tiles, and saves rules that the library then follows.
#include "base/outcome.h"
#include "commands/commands.h"
#include "tune/tuner.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LONGEST_CALL_SHARE 0.05 // Of the budget.

static void print_summary(const session *s, const tuned_problem *problems, int count,
                          const char *path, bool has_failed) {
    int saved = 0, waiting = 0;
    printf("%s  %s\n%-32s %10s %10s %6s  %s\n", s->device->selector, s->device->name, "problem",
           "untuned ms", "tuned ms", "tiles", "choice");
    for (const tuned_problem *p = problems; p < problems + count; p++) {
        const search *found = &p->search;
        waiting += !p->is_left_out && !search_has_result(found);
        if (!search_has_result(found))
            continue;
        char tile[TILE_TEXT];
        tile_for_rule(found->best.tile, found->untuned.tile, tile);
        printf("%-32s %10.4f %10.4f %6d  %s %s\n", p->label, found->untuned.ms, found->best.ms,
               found->timed + 1, found->is_improved ? blksp_tier_name(found->best.tier) : "the",
               found->is_improved ? tile : "default");
        saved += p->is_saved;
    }
    printf("%d rule%s saved in %s\n", saved, saved == 1 ? "" : "s", path);
    if (waiting && !has_failed)
        printf("The time ran out before %d of the problems. Another run goes on from here.\n",
               waiting);
}

static bool tune(session *s, tuned_problem *problems, int count) {
    const options *chosen = s->options;
    const char *usual = blksp_context_tuning(s->context)->path;
    if (!chosen->output && !usual)
        return FAIL("the library reads no tuning file here; name one with -o");
    char path[4096];
    snprintf(path, sizeof path, "%s", chosen->output ? chosen->output : usual);
    if (!succeeded(blksp_tuning_save(path, s->device, NULL)))
        return false;
    // A name such as "none" is a file here.
    if (!strchr(path, '/'))
        snprintf(path, sizeof path, "./%.4000s", chosen->output ? chosen->output : usual);
    bool is_read = usual && !chosen->output;
    for (tuned_problem *p = problems; p < problems + count; p++)
        p->options.time_cap_seconds = fmax(1, LONGEST_CALL_SHARE * chosen->budget_seconds);
    bool ok = tune_problems(s, problems, count, path, chosen->budget_seconds);
    print_summary(s, problems, count, path, !ok);
    if (ok && !is_read)
        printf("To use them: export BLKSP_TUNING=%s\n", path);
    return ok;
}

int command_tune(const options *chosen) {
    tuned_problem *problems = NULL;
    int count = 0;
    if (!list_problems(chosen, &problems, &count))
        return print_usage_failure();
    for (int i = 0; chosen->list && i < count; i++)
        puts(problems[i].label);
    if (chosen->list)
        return EXIT_SUCCESS;
    session *s = session_open(chosen, chosen->device);
    if (!s || !tune(s, problems, count))
        return print_failure();
    return s->has_failure ? EXIT_FAILURE : EXIT_SUCCESS;
}
