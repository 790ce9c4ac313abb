#include "measure/subject.h"

bool subject_measure(const subject *what, blksp_tier tier, const char *tile, measurement *out) {
    scope own = scope_begin();
    *out = what->blank;
    bool ok = what->plan(what->self, tier, tile, out) && what->measure(what->self, out);
    scope_end(own);
    return ok;
}

void subject_report(session *s, const subject *what, measurement *best) {
    for (int i = 0; i < tiles_to_time(s->options); i++) {
        measurement m;
        bool ok = subject_measure(what, s->options->tier, s->options->tiles[i], &m);
        report(s, &m, ok);
        if (ok && best && (!best->time.repeats || m.time.median_ms < best->time.median_ms))
            *best = m;
    }
}
