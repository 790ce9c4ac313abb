#include "sweep/ranking.h"

#include "base/numbers.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define MOST_OVER_VENDOR 1.15
#define SHORTEST_VENDOR_MS 0.05 // Below this, launches decide.
#define LEAST_NARROW_SHARE 0.7

enum {
    WIDEST_NARROW = 16
};

double floor_ms(const finding *f) {
    return fmax(f->arithmetic_ms, f->memory_ms);
}

verdict judge_against_vendor(const finding *f) {
    const overrides *p = &f->of->options.overrides;
    bool is_covered = p->sparse && (p->block >= 128 || (p->block >= 32 && p->density <= 0.2));
    if (!is_covered || f->vendor_ms < SHORTEST_VENDOR_MS)
        return VERDICT_NONE;
    return f->ms <= MOST_OVER_VENDOR * f->vendor_ms ? VERDICT_MET : VERDICT_MISSED;
}

static verdict judge_mesh(const finding *f) {
    if (f->of->options.overrides.pattern != PATTERN_STENCIL || f->vendor_ms == 0)
        return VERDICT_NONE;
    return f->ms <= f->vendor_ms ? VERDICT_MET : VERDICT_MISSED;
}

verdict judge_narrow(const finding *f) {
    const overrides *p = &f->of->options.overrides;
    if (smaller(p->m, p->n) > WIDEST_NARROW)
        return VERDICT_NONE;
    return f->memory_ms >= LEAST_NARROW_SHARE * f->ms ? VERDICT_MET : VERDICT_MISSED;
}

static int furthest_first(const void *left, const void *right) {
    const finding *a = left, *b = right;
    double first = a->ms / floor_ms(a), second = b->ms / floor_ms(b);
    return (first < second) - (first > second);
}

static void print_heading(void) {
    printf("%-36s %-22s %9s %9s %-10s %8s %8s %7s\n", "case", "kernel", "ms", "floor ms", "set by",
           "x floor", "x vendor", "of copy");
}

static void print_finding(const finding *f) {
    char over_vendor[16] = "-";
    if (f->vendor_ms > 0)
        snprintf(over_vendor, sizeof over_vendor, "%.2f", f->ms / f->vendor_ms);
    printf("%-36s %-22s %9.4f %9.4f %-10s %8.2f %8s %6.0f%%", f->of->name, f->kernel, f->ms,
           floor_ms(f), f->memory_ms > f->arithmetic_ms ? "memory" : "arithmetic",
           f->ms / floor_ms(f), over_vendor, 100 * f->memory_ms / f->ms);
    if (f->tile)
        printf("  [%s]", f->tile);
    putchar('\n');
}

// Ends the line that names the goal.
static void print_misses(const finding *findings, int count, verdict (*judge)(const finding *)) {
    int judged = 0, missed = 0;
    for (int i = 0; i < count; i++) {
        judged += judge(&findings[i]) != VERDICT_NONE;
        missed += judge(&findings[i]) == VERDICT_MISSED;
    }
    if (judged)
        printf("missed by %d of %d\n", missed, judged);
    else
        puts("no case to judge");
    if (missed)
        print_heading();
    for (int i = 0; i < count; i++)
        if (judge(&findings[i]) == VERDICT_MISSED)
            print_finding(&findings[i]);
}

void print_ranking(finding *findings, int count, int worst) {
    qsort(findings, (size_t)count, sizeof *findings, furthest_first);
    int shown = (int)smaller(worst, count);
    printf("\nThe %d of %d that are furthest from their floor\n", shown, count);
    print_heading();
    for (int i = 0; i < shown; i++)
        print_finding(&findings[i]);
    printf("\nWithin %g times the vendor's dense product: ", MOST_OVER_VENDOR);
    print_misses(findings, count, judge_against_vendor);
    printf("\nNarrow products at %g%% of a copy's bandwidth: ", 100 * LEAST_NARROW_SHARE);
    print_misses(findings, count, judge_narrow);
    printf("\nMeshes no slower than cuSPARSE: ");
    print_misses(findings, count, judge_mesh);
}
