#include "measure/report.h"

#include "base/outcome.h"

#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

static const char *const outcome_names[] = {[OUTCOME_OK] = "ok",
                                            [OUTCOME_SKIPPED] = "skipped",
                                            [OUTCOME_WRONG] = "wrong",
                                            [OUTCOME_FAILED] = "failed"};

void add_figure(measurement *m, const char *name, double value) {
    assert(m->figure_count < (int)COUNT_OF(m->figures));
    m->figures[m->figure_count++] = (figure){name, value};
}

void note_plan(measurement *m, blksp_tier tier, const char *kernel, const char *tile,
               const char *problem_class, const char *rule) {
    m->tier = tier;
    snprintf(m->kernel, sizeof m->kernel, "%s", kernel);
    snprintf(m->tile, sizeof m->tile, "%s", tile);
    snprintf(m->problem_class, sizeof m->problem_class, "%s", problem_class);
    snprintf(m->rule, sizeof m->rule, "%s", rule);
}

double block_density(const blksp_layout *layout) {
    const blksp_layout_info *info = blksp_layout_get_info(layout);
    double cells =
        (double)info->shape.batch * (double)info->block_rows * (double)info->block_columns;
    return cells > 0 ? (double)info->block_count / cells : 0;
}

static double tflops(const measurement *m) {
    return m->flops / m->time.median_ms / 1e9;
}

static double gigabytes_per_second(const measurement *m) {
    return m->bytes / m->time.median_ms / 1e6;
}

static double share_of_copy(const measurement *m) {
    return m->copy_gbs > 0 ? gigabytes_per_second(m) / m->copy_gbs : 0;
}

static void print_quoted(const char *text) {
    putchar('"');
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        if (*c == '"' || *c == '\\')
            printf("\\%c", *c);
        else if (*c < ' ')
            printf("\\u%04x", *c);
        else
            putchar(*c);
    }
    putchar('"');
}

static void json_text(const char *name, const char *text) {
    printf(", \"%s\": ", name);
    if (text && *text)
        print_quoted(text);
    else
        fputs("null", stdout);
}

static void json_optional_text(const char *name, const char *text) {
    if (text && *text)
        json_text(name, text);
}

static void json_number(const char *name, double value) {
    if (isfinite(value))
        printf(", \"%s\": %.*g", name, value == floor(value) ? 15 : 5, value);
    else
        printf(", \"%s\": null", name);
}

static void json_optional_number(const char *name, double value) {
    if (value > 0)
        json_number(name, value);
}

// On every line, so that files can be joined and filtered.
static void json_origin(const session *s, const measurement *m) {
    char date[16] = "";
    struct tm today;
    if (gmtime_r(&(time_t){time(NULL)}, &today))
        strftime(date, sizeof date, "%Y-%m-%d", &today);
    json_text("driver", s->device->driver);
    json_text("version", blksp_version());
    json_optional_text("peer_version", m->peer_version);
    json_text("date", date);
}

static void print_json(const session *s, const measurement *m, outcome result) {
    fputs("{\"workload\": ", stdout);
    print_quoted(m->workload);
    json_text("peer", m->peer);
    json_text("backend", blksp_backend_name(s->device->backend));
    json_text("device", s->device->name);
    json_text("selector", s->device->selector);
    json_text("size", m->size);
    json_text("kernel", m->kernel);
    json_number("gpu_ms", result == OUTCOME_OK ? m->time.median_ms : NAN);
    json_text("status", outcome_names[result]);
    json_optional_text("shape", m->shape);
    json_text("dtype", blksp_dtype_name(m->dtype));
    if (s->options->tf32 && m->dtype == BLKSP_F32)
        fputs(", \"tf32\": true", stdout);
    json_optional_number("block", m->block);
    json_optional_number("density", m->density);
    json_optional_text("form", m->form);
    json_optional_text("storage", m->storage);
    json_optional_text("requested_tile", m->requested_tile);
    json_optional_text("tile", m->tile);
    json_optional_text("problem_class", m->problem_class);
    json_optional_text("rule", m->rule);
    json_optional_number("plan_ms", m->plan_ms);
    if (result == OUTCOME_OK) {
        json_number("fastest_ms", m->time.fastest_ms);
        json_number("first_call_ms", m->time.first_call_ms);
        json_number("repeats", m->time.repeats);
        json_optional_number("tflops", tflops(m));
        json_optional_number("gbs", gigabytes_per_second(m));
        json_optional_number("copy_gbs", m->copy_gbs);
        json_optional_number("share_of_copy", share_of_copy(m));
        json_number("error", m->accuracy.error);
        json_number("samples", (double)m->accuracy.samples);
        for (int i = 0; i < m->figure_count; i++)
            json_number(m->figures[i].name, m->figures[i].value);
    } else {
        json_text("reason", last_message());
    }
    json_origin(s, m);
    puts("}");
}

static void print_header(const session *s) {
    printf("%s  %s\n", s->device->selector, s->device->name);
    printf("%-26s %-6s %-14s %-22s %9s %14s %7s %7s\n", "workload", "size", "what", "kernel", "ms",
           "rate", "error", "plan ms");
}

static void print_figures(const measurement *m) {
    printf(" %9.4f", m->time.median_ms);
    if (m->flops > 0)
        printf(" %6.*f TFLOP/s", tflops(m) < 1 ? 4 : tflops(m) < 10 ? 2 : 1, tflops(m));
    else
        printf(" %6.0f GB/s   ", gigabytes_per_second(m));
    printf(" %7.1e", m->accuracy.error);
    if (m->plan_ms > 0)
        printf(" %7.1f", m->plan_ms);
    if (m->copy_gbs > 0)
        printf("  %3.0f%% of copy", 100 * share_of_copy(m));
    for (int i = 0; i < m->figure_count; i++)
        printf("  %s=%.3g", m->figures[i].name, m->figures[i].value);
}

static void print_row(const measurement *m, outcome result) {
    // Our own lines are told apart by form and storage, the others by the peer's name.
    char what[32];
    bool in_blocks = m->storage && strcmp(m->storage, storage_names[STORAGE_BLOCKS]) == 0;
    snprintf(what, sizeof what, "%s%s", m->form ? m->form : m->peer, in_blocks ? " blocks" : "");
    printf("%-26s %-6s %-14s", m->workload, m->size, what);
    if (m->kernel[0])
        printf(" %-22s", m->kernel);
    if (result == OUTCOME_OK)
        print_figures(m);
    if (m->requested_tile)
        printf("  [%s]", m->requested_tile);
    if (m->is_swept)
        printf("  at %.0f%%", 100 * m->density);
    if (m->rule[0])
        fputs("  tuned", stdout);
    if (result != OUTCOME_OK)
        printf(" %s: %s", outcome_names[result], last_message());
    putchar('\n');
}

static outcome note_outcome(session *s, bool ok) {
    outcome result = ok ? OUTCOME_OK : last_outcome();
    s->has_failure |= result == OUTCOME_WRONG || result == OUTCOME_FAILED;
    return result;
}

void report_line(session *s, const measurement *m, bool ok) {
    outcome result = note_outcome(s, ok);
    if (s->options->json) {
        print_json(s, m, result);
    } else {
        if (!s->has_header)
            print_header(s);
        s->has_header = true;
        print_row(m, result);
    }
    // A later kernel may hang or crash, and must not take this line with it.
    fflush(stdout);
}

void report(session *s, const measurement *m, bool ok) {
    if (s->examiner.examine)
        note_outcome(s, ok);
    else
        report_line(s, m, ok);
}
