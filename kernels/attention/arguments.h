// What the host hands to every attention kernel. Both sides include this file.
//
// A slice is one head of one batch. There are three passes. In each, a work-group keeps a tile of
// its "own" tokens and walks over those of the "other" side that the tile reaches:
//
//   PASS_FORWARD   owns queries, and writes o and the log-sum-exp.
//   PASS_GRAD_Q    owns queries, and writes their gradient.
//   PASS_GRAD_KV   owns keys, and writes the gradients of k and v, summed over their query heads.
//
// Work item i is part i % parts of split i / parts % splits of tile i / parts / splits. A part
// covers some of the output's features, and a split some of the walk. Only the forward has splits
// (split-K over the keys), but for the long walks that selection/order.cl cuts up.
#ifndef ATTENTION_ARGUMENTS_H
#define ATTENTION_ARGUMENTS_H

#define PASS_FORWARD 0
#define PASS_GRAD_Q 1
#define PASS_GRAD_KV 2

// The statistics of a slice are padded to a multiple of this many queries.
#define STATISTICS_GRANULE 128

// The words of alarm.h. In a backward, two more follow for each slice. With pages, one follows for
// each row of their table.
#define ALARM_NOT_FINITE 0
#define ALARM_EXTREME 1
#define ALARM_WORDS 2

#define FIRST_QUERY 1
#define FIRST_KEY 2

// A dense tensor. Strides count elements.
typedef struct attention_view {
    i64 origin, batch, head, token, feature;
    i32 aligned; // Whether features are contiguous, and all else is a multiple of 16 bytes.
    i32 present;
} attention_view;

// Picks the entry (slice / divisor) % count of something that slices may share.
typedef struct slice_map {
    i32 divisor, count;
} slice_map;

// Lengths, the starts of documents, or the rows of a page table. Strides count elements.
typedef struct attention_bounds {
    i64 origin, stride;
    slice_map map; // A count of 0 if there are none.
} attention_bounds;

typedef struct attention_arguments {
    attention_view q, k, v, grad_o;
    attention_view out, second_out; // o and the log-sum-exp, or the gradient of q, or of k and v.
    // With pages and documents, the last two have an entry for each document, not for each slice.
    attention_bounds query_bounds, key_bounds, pages;
    i64 sinks_origin, sinks_stride;

    // Places in scratch, in bytes.
    i64 counter_at; // A word that is 0 at launch, if there are fewer work-groups than work items.
    i64 alarm_at;   // Negative if the plan has no alarm.
    i64 order_at;   // A tile_order, or 0 if the schedule's order stands.
    // For the backward, two floats for each slice and padded query: the log-sum-exp times log2(e),
    // and delta, the sum of o times its gradient less the gradient of the log-sum-exp. The first is
    // infinity for a query that is padding, has no pairs or is extreme.
    //
    // As many floats follow, which are 0 but for an extreme query. The repair sets them to its
    // largest score and its sum of exp(score - largest), and completes its delta.
    i64 statistics_at;
    // If splits > 1, floats by [split][slice][query]: the normalised rows of o, and for each row
    // its largest score and its sum of exp(score - largest). A split without pairs has zeros in o.
    // In PASS_GRAD_KV the first has floats by [slot][key of the tile][features of k, then of v].
    i64 partial_o_at, partial_sums_at;
    // Floats that are 0 at launch, if PASS_GRAD_KV also gives the gradient of q.
    i64 fused_sums_at;

    i32 heads, group; // Of the queries, and how many of them share a head of k and v.
    i32 slices, queries, keys, features, value_features;
    i32 padded_queries;
    // Only a forward packs more than 1 head into a slice. Row r of its `queries` is then head
    // r % pack of token r / pack. `heads` and `group` count packs, but the views' strides do not.
    i32 pack;
    i32 causal, window, sink_tokens;
    i32 hides_pairs; // Whether a tile can hold a token, padding aside, that a row must not meet.
    i32 documents;   // 0 if the bounds are lengths.
    slice_map layout_map, sinks_map; // A count of 0 if there is none.
    i32 own_shift, other_shift;      // Of the two sides of a block.
    i32 own_blocks;                  // The block rows, or columns in PASS_GRAD_KV.
    i32 page_shift, page_count;      // The `batch` stride of k and v then leads from page to page.

    // Each own block has a list of the other side's blocks: the ascending positions from its start
    // up to its end. These are words of the schedule for a layout, and of scratch if `selected`.
    i32 selected;
    i32 starts_at, ends_at, positions_at;
    i32 key_ends_at; // Unless 0, words of scratch: where the real keys of each key block end.

    // The schedule begins with the tiles. Each is a slice, divided by `tile_heads`, and its first
    // row.
    i32 height;     // The rows of a tile.
    i32 tile_heads; // The query heads that it walks: 1, or in PASS_GRAD_KV usually `group`.
    // If that is less than `group`, the sums of q are followed by those of k, from this sum tile,
    // and then by those of v.
    i32 first_key_sums;
    i32 items, splits, parts;
    i32 dtype; // For kernels that are not compiled for one.
    float scale, soft_cap;
    // The FIRST_ bits of the sides whose first valid token lies in the word before their length.
    i32 first_tokens;
} attention_arguments;

#endif
