// What the two directions of an expert layer share: scratch, the sort, the products and the sum
// over a token's choices. Everything is planned before anything runs, so that a refusal leaves all
// outputs as they were.
#ifndef BSP_EXPERTS_LAYER_H
#define BSP_EXPERTS_LAYER_H

#include "ops/experts/call.h"
#include "ops/matmul/grouped/grouped.h"

#include "kernels/experts/arguments.h"

enum {
    BSP_EXPERTS_PRODUCTS = 6
};

typedef struct bsp_layer {
    blksp_context *context;
    bsp_experts_call call;
    experts_task task;
    bsp_matrix counts, ends, tokens, rows;    // The sort's lists.
    bsp_matrix wide_rows;                     // See bsp_layer_wide_rows().
    bsp_matrix sources[BSP_EXPERTS_PRODUCTS]; // Copied there before the product, if named.
    int product_count;
    bsp_matmul_call products[BSP_EXPERTS_PRODUCTS];
    const bsp_plan *plans[BSP_EXPERTS_PRODUCTS];
    // Scratch starts with that of the products. The layer's own tensors have offsets from `base`.
    double own_bytes;
    size_t base;
    bsp_scratch scratch;
} bsp_layer;

experts_view bsp_experts_view(const bsp_matrix *matrix);
int bsp_experts_unit_bytes(const bsp_matrix *matrix);

// `layer` is zeros, but for its context and call.
void bsp_layer_start(bsp_layer *layer);

// A packed matrix in scratch, with a row for each slot.
bsp_matrix bsp_layer_reserve(bsp_layer *layer, const char *name, int64_t columns);

// The same with a token's features, reserved once. Until a product writes it, it may hold a copy of
// the rows that a product gathers.
bsp_matrix bsp_layer_wide_rows(bsp_layer *layer);

// Adds c = a·b, with a grouped by the layer's experts. An `a` with a row for each token
// `is_gathered`.
bsp_matmul_call *bsp_layer_add(bsp_layer *layer, int axis, bool is_gathered, bsp_matrix a,
                               bsp_matrix b, bsp_matrix c);

// Plans the products, takes scratch and sorts. Release `scratch` afterwards, also on failure.
blksp_status bsp_layer_prepare(bsp_layer *layer);

// Then gives a tensor that is in scratch its memory, and its offset there.
bsp_matrix bsp_layer_placed(const bsp_layer *layer, bsp_matrix matrix);

// Enqueues the products from `first` up to `end`.
blksp_status bsp_layer_multiply(bsp_layer *layer, int first, int end);

// Sums each token's wide rows.
blksp_status bsp_layer_combine(const bsp_layer *layer, bool is_weighted, const bsp_matrix *target);

#endif
