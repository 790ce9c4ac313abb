// Tiles as the library spells them: "height=64,grad_kv.width=128".
#ifndef BENCH_TUNE_TILE_TEXT_H
#define BENCH_TUNE_TILE_TEXT_H

#include "measure/report.h"

typedef struct tile_item {
    char name[32]; // With the prefix of its pass, if it has one.
    int value;
} tile_item;

// Reads an item and moves on. False at the end.
bool tile_next(const char **text, tile_item *out);

// Whether its best value depends on the pattern, which no rule can tell.
bool tile_follows_pattern(const tile_item *item);

// `base` with one item changed or added. What the library derives from the tile's sides is left for
// it to derive again if a side changes.
void tile_change(const char *base, tile_item change, char out[TILE_TEXT]);

// Every parameter of `full`, but for those that follow the pattern, and a `panel` that is as in
// `untuned`.
void tile_for_rule(const char *full, const char *untuned, char out[TILE_TEXT]);

#endif
