#include "measure/subject.h"

void examine(session *s, const subject *what, const measurement *blank) {
    if (s->examiner.examine) {
        s->examiner.examine(s->examiner.user, what, blank);
        return;
    }
    const options *chosen = s->options;
    for (int i = 0; i < tiles_to_time(chosen); i++) {
        measurement m = *blank;
        const char *tile = tile_to_time(chosen, i);
        report(s, &m,
               what->plan(what->self, chosen->tier, tile, &m) && what->measure(what->self, &m));
    }
}
