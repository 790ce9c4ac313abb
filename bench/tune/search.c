#include "tune/search.h"

#include "base/numbers.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// As multiples of the best time so far.
#define CLEAR_GAIN 0.97
#define CLEAR_LOSS 1.1
#define HOPELESS 1.5

enum {
    BOUTS = 3,
    CALLS_TO_TIME = 2, // At the least.
    MOST_CHALLENGERS = 3,
    SMALL_COUNT = 4 // Up to here a parameter also moves by 1.
};

static bool recalls(const remembered *set, uint64_t hash) {
    for (int i = 0; i < set->count; i++)
        if (set->hashes[i] == hash)
            return true;
    return false;
}

// False if it was there before, or there is no room.
static bool remember(remembered *set, uint64_t hash) {
    if (recalls(set, hash) || set->count == MOST_REMEMBERED)
        return false;
    set->hashes[set->count++] = hash;
    return true;
}

static uint64_t hash_of_move(blksp_tier tier, tile_item move) {
    return hash_text(random_bits(tier, (uint64_t)move.value), move.name);
}

static void propose(search *s, candidate c) {
    if (s->pending_count < MOST_CANDIDATES)
        s->pending[s->pending_count++] = c;
}

static void propose_move(search *s, tile_item from, int value) {
    candidate c = {.tier = s->best.tier, .move = from};
    c.move.value = value;
    tile_change(s->best.requested, c.move, c.requested);
    if (value >= 0 && value != from.value && !recalls(&s->lost_moves, hash_of_move(c.tier, c.move)))
        propose(s, c);
}

// Values that make no sense cost nothing: the library declines them before it compiles.
static void propose_neighbours(search *s, const char *tile) {
    for (tile_item item; tile_next(&tile, &item);) {
        int value = item.value;
        if (tile_follows_pattern(&item))
            continue;
        propose_move(s, item, value / 2);
        propose_move(s, item, value > INT32_MAX / 2 ? value : value * 2);
        if (value <= SMALL_COUNT && value != 1)
            propose_move(s, item, value + 1);
        if (value <= SMALL_COUNT && value > 2)
            propose_move(s, item, value - 1);
    }
}

void search_start(search *s, const candidate *untuned, const candidate *incumbent,
                  blksp_tier best_tier) {
    s->untuned = s->best = *untuned;
    remember(&s->tried, hash_text(untuned->tier, untuned->tile));
    if (incumbent) {
        candidate c = {.tier = incumbent->tier};
        snprintf(c.requested, sizeof c.requested, "%s", incumbent->tile);
        propose(s, c);
    }
    if (untuned->tier < best_tier)
        propose(s, (candidate){.tier = untuned->tier + 1});
    if (untuned->tier > BLKSP_TIER_PORTABLE)
        propose(s, (candidate){.tier = untuned->tier - 1});
    propose_neighbours(s, untuned->tile);
}

bool search_is_new(const search *s, const candidate *c) {
    return c->is_planned && !recalls(&s->tried, hash_text(c->tier, c->tile));
}

static int fastest_first(const void *left, const void *right) {
    double a = ((const candidate *)left)->ms, b = ((const candidate *)right)->ms;
    return (a > b) - (a < b);
}

static bool has_time_for(const search *s, const judge *by, int timings) {
    return by->has_time(by->user, isfinite(s->best.ms) ? timings * CALLS_TO_TIME * s->best.ms : 0);
}

static void screen(search *s, const judge *by) {
    for (candidate *c = s->pending; c < s->pending + s->pending_count; c++) {
        if (!c->is_planned || !has_time_for(s, by, 1) ||
            !remember(&s->tried, hash_text(c->tier, c->tile)) ||
            !by->time(by->user, c, HOPELESS * s->best.ms, &c->ms)) {
            c->ms = INFINITY;
            continue;
        }
        s->timed++;
        if (c->move.name[0] && c->ms > CLEAR_LOSS * s->best.ms)
            remember(&s->lost_moves, hash_of_move(c->tier, c->move));
    }
    qsort(s->pending, (size_t)s->pending_count, sizeof *s->pending, fastest_first);
}

// The fastest of many is partly the luckiest, and clocks drift. So the two run again, in turns.
static bool beats_best(search *s, const judge *by, candidate *c) {
    double own[BOUTS], rival[BOUTS];
    if (!has_time_for(s, by, 2 * BOUTS))
        return false;
    for (int i = 0; i < BOUTS; i++)
        if (!by->time(by->user, &s->best, INFINITY, &rival[i]) ||
            !by->time(by->user, c, INFINITY, &own[i]) || own[i] >= rival[i])
            return false;
    c->ms = sort_for_median(own, BOUTS);
    s->best.ms = sort_for_median(rival, BOUTS);
    return c->ms <= CLEAR_GAIN * s->best.ms;
}

static const candidate *find_winner(search *s, const judge *by) {
    int challengers = 0;
    for (candidate *c = s->pending; c < s->pending + s->pending_count; c++) {
        if (!(c->ms < CLEAR_GAIN * s->best.ms) || challengers == MOST_CHALLENGERS)
            break;
        if (!s->best_is_wrong && !beats_best(s, by, c))
            challengers++;
        else if (by->is_right(by->user, c))
            return c;
    }
    return NULL;
}

void search_round(search *s, const judge *by) {
    bool runs = !s->best_is_wrong && by->time(by->user, &s->best, INFINITY, &s->best.ms);
    if (s->rounds++ == 0)
        s->best_is_wrong = !runs || (has_time_for(s, by, 1) && !by->is_right(by->user, &s->best));
    if (!runs || s->best_is_wrong)
        s->best.ms = INFINITY;
    screen(s, by);
    const candidate *winner = find_winner(s, by);
    if (!s->is_improved)
        s->untuned.ms = s->best.ms;
    s->pending_count = 0;
    s->is_over = !winner;
    if (!winner)
        return;
    s->best = *winner;
    s->is_improved = true;
    s->best_is_wrong = false;
    propose_neighbours(s, s->best.tile);
}
