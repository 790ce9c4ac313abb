// blksp-bench report: merges runs into one page, or draws their charts.
#include "base/outcome.h"
#include "commands/commands.h"
#include "files/save.h"
#include "page/chart.h"
#include "page/page.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

static bool write_page(FILE *file, const void *all) {
    put_page(file, all);
    return !ferror(file);
}

static bool write_charts(FILE *file, const void *all) {
    put_chart_file(file, all);
    return !ferror(file);
}

static bool has_ending(const char *path, const char *ending) {
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, ending) == 0;
}

static const file_kind page_file = {"a page from blksp-bench", PAGE_TITLE};
static const file_kind chart_file = {"a chart from blksp-bench", IMAGE_START};

int command_report(const options *chosen) {
    const char *path = chosen->output ? chosen->output : "report.html";
    runs all = {0};
    bool is_page = has_ending(path, ".html") || has_ending(path, ".htm");
    bool ok =
        (is_page || has_ending(path, ".svg") ||
         FAIL("cannot save %s: the name must end in .html, or in .svg for the charts", path)) &&
        save_check_path(path, is_page ? &page_file : &chart_file, chosen->words,
                        chosen->word_count) &&
        runs_load(chosen->words, chosen->word_count, &all) &&
        (is_page || has_charts(&all) ||
         FAIL("there is nothing to draw: 'blksp-bench run density --json' records a sweep "
              "with its dense product")) &&
        save_file(path, is_page ? write_page : write_charts, &all);
    if (ok)
        printf("%s: %d lines from %d device%s\n", path, all.count, all.column_count,
               all.column_count == 1 ? "" : "s");
    runs_free(&all);
    return ok ? EXIT_SUCCESS : print_failure();
}
