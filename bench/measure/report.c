#include "measure/report.h"

#include "base/outcome.h"

#include <assert.h>
#include <jansson.h>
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

// An empty text is null. A path need not be UTF-8, and then keeps only its ASCII.
static void set_text(json_t *line, const char *name, const char *text) {
    if (json_object_set_new(line, name, text && *text ? json_string(text) : json_null()) == 0)
        return;
    char plain[4096];
    snprintf(plain, sizeof plain, "%s", text ? text : "");
    for (char *c = plain; *c; c++)
        if (*c & 0x80)
            *c = '?';
    json_object_set_new(line, name, json_string(plain));
}

static void set_text_if_any(json_t *line, const char *name, const char *text) {
    if (text && *text)
        set_text(line, name, text);
}

static void set_number(json_t *line, const char *name, double value) {
    bool is_whole = value == floor(value) && fabs(value) < 1e15;
    json_object_set_new(line, name,
                        is_whole          ? json_integer((json_int_t)value)
                        : isfinite(value) ? json_real(value)
                                          : json_null());
}

static void set_number_if_any(json_t *line, const char *name, double value) {
    if (value > 0)
        set_number(line, name, value);
}

// On every line, so that files can be joined and filtered.
static void set_origin(json_t *line, const session *s, const measurement *m) {
    char date[16] = "";
    struct tm today;
    if (gmtime_r(&(time_t){time(NULL)}, &today))
        strftime(date, sizeof date, "%Y-%m-%d", &today);
    set_text(line, "driver", s->device->driver);
    set_text(line, "version", blksp_version());
    set_text_if_any(line, "peer_version", m->peer_version);
    set_text(line, "date", date);
}

static void print_json(const session *s, const measurement *m, outcome result) {
    json_t *line = json_object();
    set_text(line, "workload", m->workload);
    set_text(line, "peer", m->peer);
    set_text(line, "backend", blksp_backend_name(s->device->backend));
    set_text(line, "device", s->device->name);
    set_text(line, "selector", s->device->selector);
    set_text(line, "size", m->size);
    set_text(line, "kernel", m->kernel);
    set_number(line, "gpu_ms", result == OUTCOME_OK ? m->time.median_ms : NAN);
    set_text(line, "status", outcome_names[result]);
    set_text_if_any(line, "shape", m->shape);
    set_text(line, "dtype", blksp_dtype_name(m->dtype));
    if (s->options->tf32 && m->dtype == BLKSP_F32)
        json_object_set_new(line, "tf32", json_true());
    set_number_if_any(line, "block", BLKSP_BLOCK_HEIGHT(m->block));
    if (BLKSP_BLOCK_WIDTH(m->block) != BLKSP_BLOCK_HEIGHT(m->block))
        set_number_if_any(line, "block_width", BLKSP_BLOCK_WIDTH(m->block));
    set_number_if_any(line, "density", m->density);
    set_text_if_any(line, "form", m->form);
    set_text_if_any(line, "storage", m->storage);
    set_text_if_any(line, "requested_tile", m->requested_tile);
    set_text_if_any(line, "tile", m->tile);
    set_text_if_any(line, "problem_class", m->problem_class);
    set_text_if_any(line, "rule", m->rule);
    set_number_if_any(line, "plan_ms", m->plan_ms);
    if (result == OUTCOME_OK) {
        set_number(line, "fastest_ms", m->time.fastest_ms);
        set_number(line, "first_call_ms", m->time.first_call_ms);
        set_number(line, "repeats", m->time.repeats);
        set_number_if_any(line, "tflops", tflops(m));
        set_number_if_any(line, "gbs", gigabytes_per_second(m));
        set_number_if_any(line, "copy_gbs", m->copy_gbs);
        set_number_if_any(line, "share_of_copy", share_of_copy(m));
        set_number(line, "error", m->accuracy.error);
        set_number(line, "samples", (double)m->accuracy.samples);
        for (int i = 0; i < m->figure_count; i++)
            set_number(line, m->figures[i].name, m->figures[i].value);
    } else {
        set_text(line, "reason", last_message());
    }
    set_origin(line, s, m);
    json_dumpf(line, stdout, JSON_REAL_PRECISION(5));
    putchar('\n');
    json_decref(line);
}

static void print_header(const session *s) {
    printf("%s  %s\n", s->device->selector, s->device->name);
    printf("%-28s %-6s %-14s %-22s %9s %14s %7s %7s\n", "workload", "size", "what", "kernel", "ms",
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
    printf("%-28s %-6s %-14s", m->workload, m->size, what);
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

void report(session *s, const measurement *m, bool ok) {
    outcome result = ok ? OUTCOME_OK : last_outcome();
    s->has_failure |= result == OUTCOME_WRONG || result == OUTCOME_FAILED;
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
