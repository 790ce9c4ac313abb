#include "page/chart.h"

#include "page/figures.h"
#include "page/markup.h"

#include <math.h>

#define INK "#1f2328"
#define FAINT_INK "#59636e"
#define GRID "#e4e8ec"

// In pixels.
enum {
    WIDTH = 680,
    LEFT = 62,
    RIGHT = WIDTH - 26,
    TOP = 62,
    BOTTOM = TOP + 290,
    LEGEND_TOP = BOTTOM + 66,
    LEGEND_ROW = 36,
    MOST_GRID_LINES = 9
};

typedef struct chart {
    FILE *out;
    const runs *all;
    const record *task;
    int curves;
    double least_density, least_speedup, most_speedup;
} chart;

static bool curve_in(const chart *c, const record *r, curve *out) {
    return same_task(r, c->task) && curve_from(c->all, r, out);
}

// The nth of 1, 2, 5, 10, 20 and so on, or of 0.5, 0.2 and so on if it is negative.
static double round_value(int n) {
    static const double leads[] = {1, 2, 5};
    int decade = (int)floor(n / 3.0);
    return leads[n - 3 * decade] * pow(10, decade);
}

static int index_below(double value) {
    int n = 3 * (int)floor(log10(value)) + 3;
    while (round_value(n) > value * 1.0001)
        n--;
    return n;
}

// False unless `first` begins the first curve of its sweep.
static bool chart_from(const runs *all, const record *first, chart *out) {
    curve line;
    if (!curve_from(all, first, &line))
        return false;
    *out = (chart){NULL, all, first, .least_density = 0.1, .least_speedup = 0.9, .most_speedup = 2};
    FOR_RECORDS (r, all) {
        if (!curve_in(out, r, &line))
            continue;
        if (r < first)
            return false;
        out->curves++;
        for (const struct point *p = line.points; p < line.points + line.count; p++) {
            out->least_density = fmin(out->least_density, p->density / 1.1);
            out->least_speedup = fmin(out->least_speedup, p->speedup);
            out->most_speedup = fmax(out->most_speedup, p->speedup * 1.15);
        }
    }
    out->least_speedup = round_value(index_below(out->least_speedup));
    return true;
}

static int height_of(const chart *c) {
    return LEGEND_TOP + c->curves * LEGEND_ROW;
}

static double x_of(const chart *c, double density) {
    return RIGHT - (RIGHT - LEFT) * log(density) / log(c->least_density);
}

static double y_of(const chart *c, double speedup) {
    return BOTTOM - (BOTTOM - TOP) * log(speedup / c->least_speedup) /
                        log(c->most_speedup / c->least_speedup);
}

static void put_line(const chart *c, double x1, double y1, double x2, double y2, const char *ink) {
    fprintf(c->out, "<path d='M%.1f %.1fL%.1f %.1f' stroke='%s'/>\n", x1, y1, x2, y2, ink);
}

static void put_label(const chart *c, double x, double y, const char *anchor, const char *ink,
                      const char *text) {
    fprintf(c->out, "<text x='%.1f' y='%.1f' text-anchor='%s' fill='%s'>%s</text>\n", x, y, anchor,
            ink, escaped(text));
}

static void put_axes(const chart *c) {
    FILE *out = c->out;
    int lowest = index_below(c->least_speedup), highest = index_below(c->most_speedup);
    for (int n = lowest; n <= highest; n++) {
        double y = y_of(c, round_value(n));
        if (highest - lowest >= MOST_GRID_LINES && n % 3 != 0)
            continue;
        put_line(c, LEFT, y, RIGHT, y, GRID);
        put_label(c, LEFT - 8, y + 4, "end", FAINT_INK, formatted("%g×", round_value(n)));
    }
    for (int n = 0; round_value(n) >= c->least_density; n--) {
        double x = x_of(c, round_value(n));
        put_line(c, x, TOP, x, BOTTOM, GRID);
        put_label(c, x, BOTTOM + 18, "middle", FAINT_INK, formatted("%g%%", 100 * round_value(n)));
    }
    put_line(c, LEFT, y_of(c, 1), RIGHT, y_of(c, 1), INK);
    put_label(c, LEFT + 6, y_of(c, 1) - 6, "start", INK, "as fast as dense");
    put_label(c, (LEFT + RIGHT) / 2.0, BOTTOM + 38, "middle", FAINT_INK,
              "Share of blocks that are present");
    fprintf(out,
            "<text transform='translate(18 %d) rotate(-90)' text-anchor='middle' fill='" FAINT_INK
            "'>Speed-up over dense</text>\n",
            (TOP + BOTTOM) / 2);
}

static void begin_stroke(const chart *c, const curve *line) {
    fprintf(c->out, "<path fill='none' stroke='%s' stroke-width='2'%s d='",
            column_colour(line->first->column),
            is_ours(line->first) ? "" : " stroke-dasharray='5 4'");
}

static void put_curve(const chart *c, const curve *line) {
    FILE *out = c->out;
    const char *colour = column_colour(line->first->column);
    const struct point *end = line->points + line->count;
    begin_stroke(c, line);
    for (const struct point *p = line->points; p < end; p++)
        fprintf(out, "%c%.1f %.1f", p == line->points ? 'M' : 'L', x_of(c, p->density),
                y_of(c, p->speedup));
    fputs("'/>\n", out);
    for (const struct point *p = line->points; p < end; p++)
        fprintf(out,
                "<circle cx='%.1f' cy='%.1f' r='3' fill='%s'><title>%.1f%%: %s ms, %s×</title>"
                "</circle>\n",
                x_of(c, p->density), y_of(c, p->speedup), colour, 100 * p->density,
                three_digits(p->ms), three_digits(p->speedup));
    double even = curve_break_even(line);
    if (even > 0 && even < 1)
        fprintf(out,
                "<circle cx='%.1f' cy='%.1f' r='5' fill='#fff' stroke='%s' stroke-width='2'/>\n",
                x_of(c, even), y_of(c, 1), colour);
}

static void put_legend(const chart *c, const curve *line, int y) {
    FILE *out = c->out;
    const record *r = line->first;
    begin_stroke(c, line);
    fprintf(out, "M%d %dh26'/>\n", LEFT - 36, y - 4);
    put_label(c, LEFT, y, "start", INK,
              formatted("%.20s on %s", title_of(r->peer), column_title(c->all, r->column)));
    double even = curve_break_even(line);
    const char *verdict = even == 0   ? "Slower than dense"
                          : even == 1 ? "Still faster"
                                      : "Breaks even";
    double density = even == 0   ? line->points[0].density
                     : even == 1 ? line->points[line->count - 1].density
                                 : even;
    put_label(c, LEFT, y + 15, "start", FAINT_INK,
              formatted("%s at %.0f%% · dense: %s ms by %.20s · %.40s", verdict, 100 * density,
                        three_digits(line->dense->gpu_ms), title_of(line->dense->peer), r->shape));
}

static void begin_image(FILE *out, int y, int height) {
    fprintf(out,
            IMAGE_START "'%d' width='%d' height='%d' "
                        "viewBox='0 0 %d %d' font-family='system-ui,Helvetica,Arial,sans-serif' "
                        "font-size='12.5'>\n",
            y, WIDTH, height, WIDTH, height);
}

static void put_chart(const chart *c, int y) {
    FILE *out = c->out;
    begin_image(out, y, height_of(c));
    fputs("<rect width='100%' height='100%' fill='#fff'/>\n", out);
    fprintf(out, "<text x='%d' y='26' font-size='16' font-weight='600' fill='" INK "'>%s</text>\n",
            LEFT,
            escaped(formatted("Sparse × dense in %.10s, with blocks of %s",
                              c->task->tf32 != 0 ? "TF32" : c->task->dtype, block_name(c->task))));
    put_label(c, LEFT, 45, "start", FAINT_INK,
              "Against the fastest dense product of the same shape on the same card");
    put_axes(c);
    int row = 0;
    curve line;
    FOR_RECORDS (r, c->all) {
        if (!curve_in(c, r, &line))
            continue;
        put_curve(c, &line);
        put_legend(c, &line, LEGEND_TOP + LEGEND_ROW * row++);
    }
    fputs("</svg>\n", out);
}

// Draws unless `out` is NULL, and gives the height of all together.
static int lay_out(FILE *out, const runs *all, bool stacked) {
    int y = 0;
    chart c;
    FOR_RECORDS (r, all) {
        if (!chart_from(all, r, &c))
            continue;
        c.out = out;
        if (out)
            put_chart(&c, stacked ? y : 0);
        y += height_of(&c);
    }
    return y;
}

bool has_charts(const runs *all) {
    return lay_out(NULL, all, true) > 0;
}

void put_charts(FILE *out, const runs *all) {
    lay_out(out, all, false);
}

void put_chart_file(FILE *out, const runs *all) {
    begin_image(out, 0, lay_out(NULL, all, true));
    lay_out(out, all, true);
    fputs("</svg>\n", out);
}
