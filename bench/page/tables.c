#include "page/tables.h"

#include "page/figures.h"
#include "page/markup.h"

#include <math.h>
#include <string.h>

typedef enum section {
    PRODUCTS,
    ATTENTION,
    OTHER_OPERATIONS,
    SECTION_COUNT,
    NO_SECTION = SECTION_COUNT
} section;

static void begin_table(FILE *out, const runs *all) {
    fprintf(out, "<div class='wide'><table style='min-width:%dem;max-width:%dem'>\n<thead><tr><td>",
            14 + 13 * all->column_count, 14 + 28 * all->column_count);
    for (int column = 0; column < all->column_count; column++)
        fprintf(out, "<th scope='col' style='border-color:%s'>%s", column_colour(column),
                escaped(column_title(all, column)));
    fputs("\n<tbody>", out);
}

static void end_table(FILE *out) {
    fputs("\n</table></div>\n", out);
}

static const char *or_unknown(const char *text) {
    return text[0] ? escaped(text) : "not recorded";
}

static const char *rate_text(peak_kind kind, double rate) {
    if (kind == PEAK_COPY)
        return formatted("%s GB/s", three_digits(rate));
    return formatted(rate < 1 ? "%s GFLOP/s" : "%s TFLOP/s",
                     three_digits(rate < 1 ? rate * 1e3 : rate));
}

static void put_driver(FILE *out, const runs *all, int column) {
    fputs(or_unknown(runs_column(all, column)->driver), out);
}

static bool is_first_of_library(const runs *all, const record *own) {
    FOR_RECORDS (r, all)
        if (r->column == own->column && same_text(r->peer_version, own->peer_version))
            return r == own;
    return false;
}

static void put_versions(FILE *out, const runs *all, int column) {
    fprintf(out, "blksp, version %s", or_unknown(runs_column(all, column)->version));
    FOR_RECORDS (r, all)
        if (r->column == column && r->peer_version[0] && is_first_of_library(all, r))
            fprintf(out, "<br>%s", escaped(r->peer_version));
}

static void put_origin(FILE *out, const runs *all, int column) {
    const record *first = runs_column(all, column);
    for (int file = 0; file < all->file_count; file++) {
        const char *path = all->paths[file], *slash = strrchr(path, '/');
        if (runs_column_has_file(all, column, file))
            fprintf(out, "%s ", escaped(slash ? slash + 1 : path));
    }
    fprintf(out, "<small>%s%s%s</small>", escaped(first->selector), first->date[0] ? " on " : "",
            escaped(first->date));
}

static void put_peaks(FILE *out, const runs *all, peak_kind kind) {
    static const char *const titles[] = {"Peak in f16 and bf16", "Peak in TF32", "Peak in f32",
                                         "Peak in f64", "Memory bandwidth"};
    bool is_known = false;
    for (int column = 0; column < all->column_count; column++)
        is_known |= find_peak(all, column, kind).rate > 0;
    if (!is_known)
        return;
    fprintf(out, "\n<tr><th scope='row'>%s", titles[kind]);
    for (int column = 0; column < all->column_count; column++) {
        peak best = find_peak(all, column, kind);
        if (!best.by)
            fputs("<td class='faint'>not measured", out);
        else
            fprintf(out, "<td><b>%s</b><small>%s through %s</small>", rate_text(kind, best.rate),
                    kind == PEAK_COPY ? "a copy" : escaped(title_of(best.by->peer)),
                    escaped(title_of(best.by->backend)));
    }
}

void put_device_table(FILE *out, const runs *all) {
    static const struct {
        const char *title;
        void (*put)(FILE *out, const runs *all, int column);
    } rows[] = {{"Driver", put_driver}, {"Libraries", put_versions}, {"From", put_origin}};
    begin_table(out, all);
    for (int kind = 0; kind < PEAK_KINDS; kind++)
        put_peaks(out, all, (peak_kind)kind);
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        fprintf(out, "\n<tr><th scope='row'>%s", rows[i].title);
        for (int column = 0; column < all->column_count; column++) {
            fputs("<td>", out);
            rows[i].put(out, all, column);
        }
    }
    end_table(out);
}

static bool same_row(const record *a, const record *b) {
    if (!same_task(a, b))
        return false;
    if (is_plain(a) || is_plain(b))
        return is_plain(a) && is_plain(b);
    return same_text(a->form, b->form) && same_text(a->storage, b->storage) &&
           same_text(a->requested_tile, b->requested_tile);
}

static section section_of(const record *r) {
    // Their times are in the peaks and charts, but a failure must show somewhere.
    if ((has_prefix(r->workload, PEAK_PREFIX) || is_of_curve(r)) &&
        (is_timed(r) || same_text(r->status, "skipped")))
        return NO_SECTION;
    if (has_prefix(r->workload, "attention") || has_prefix(r->workload, "select-") ||
        has_prefix(r->workload, "paged-") || has_prefix(r->workload, "flex-"))
        return ATTENTION;
    int extents = 1;
    for (const char *at = r->shape; *at; at++)
        extents += *at == 'x';
    return extents == 4 ? PRODUCTS : OTHER_OPERATIONS;
}

static bool begins_row(const runs *all, const record *own) {
    FOR_RECORDS (r, all)
        if (section_of(r) == section_of(own) && same_row(r, own))
            return r == own;
    return false;
}

static void put_row_title(FILE *out, const record *r) {
    fprintf(out, "\n<tr><th scope='row'>%s", escaped(r->workload));
    if (!is_plain(r))
        fprintf(out, " %s%s %s", escaped(r->form), same_text(r->storage, "blocks") ? " blocks" : "",
                escaped(r->requested_tile));
    fprintf(out, "<small>%s%s</small>", r->tf32 != 0 ? "TF32" : escaped(r->dtype),
            r->block > 0 ? formatted(", blocks of %s", block_name(r)) : "");
}

static void put_share(FILE *out, const runs *all, const record *r) {
    peak_kind kind = peak_kind_of(r);
    double rate = kind == PEAK_COPY ? r->gbs : r->tflops;
    double ceiling = find_peak(all, r->column, kind).rate;
    if (rate == 0)
        return;
    fprintf(out, "<span class='rate'>%s</span>", rate_text(kind, rate));
    if (ceiling > 0)
        fprintf(out,
                "<div class='share'><span><i style='width:%.1f%%;background:%s'></i></span>"
                "%.0f%%</div>",
                fmin(100, 100 * rate / ceiling), column_colour(r->column), 100 * rate / ceiling);
}

static void put_ours(FILE *out, const runs *all, const record *r) {
    fprintf(out, "<div title='%s, %s'><b>%s</b> ms", escaped(r->kernel), escaped(r->shape),
            three_digits(r->gpu_ms));
    put_share(out, all, r);
    fputs("</div>", out);
    bool is_own_problem = strstr(r->workload, "custom") || same_text(r->size, "file");
    if (!same_text(r->size, "full") || is_own_problem)
        fprintf(out, "<small class='size'>%s: %s%s</small>", escaped(r->size), escaped(r->shape),
                is_own_problem && r->density > 0 ? formatted(" at %.3g%%", 100 * r->density) : "");
}

static void put_entry(FILE *out, const runs *all, const record *r) {
    if (is_timed(r) && is_ours(r)) {
        put_ours(out, all, r);
        return;
    }
    fputs(is_timed(r) || same_text(r->status, "skipped") ? "<small>" : "<small class='bad'>", out);
    if (!is_ours(r))
        fprintf(out, "%s%s: ", escaped(title_of(r->peer)),
                same_text(r->peer, "cublas-dense") || same_text(r->peer, "clblast") ? ", dense"
                                                                                    : "");
    if (is_timed(r))
        fprintf(out, "%s ms</small>", three_digits(r->gpu_ms));
    else
        fprintf(out, "%s%s%s</small>", escaped(r->status), r->reason[0] ? ": " : "",
                escaped(r->reason));
}

static void put_row(FILE *out, const runs *all, const record *first) {
    put_row_title(out, first);
    for (int column = 0; column < all->column_count; column++) {
        fputs("<td>", out);
        FOR_RECORDS (r, all)
            if (r->column == column && same_row(r, first) && section_of(r) == section_of(first))
                put_entry(out, all, r);
    }
}

void put_time_tables(FILE *out, const runs *all) {
    static const char *const titles[] = {"Products", "Attention", "Other operations"};
    for (section s = 0; s < SECTION_COUNT; s++) {
        int rows = 0;
        FOR_RECORDS (r, all) {
            if (section_of(r) != s || !begins_row(all, r))
                continue;
            if (rows++ == 0) {
                fprintf(out, "<h3>%s</h3>\n", titles[s]);
                begin_table(out, all);
            }
            put_row(out, all, r);
        }
        if (rows > 0)
            end_table(out);
    }
}
