// A schedule can outgrow the operands: with both inputs sparse each block product is a step of its
// own, and a stride of 0 gives a tensor any extent. This sizes it before any memory is taken.
#include "base/error.h"
#include "base/host.h"
#include "base/sample.h"
#include "ops/matmul/schedule/schedule.h"
#include "ops/matmul/schedule/steps.h"

#include <inttypes.h>
#include <math.h>

enum {
    STEP_BYTES = (STEP_X_BLOCK + 1) * sizeof(int32_t),
    SAMPLED_PRODUCTS = 1 << 20
};

// At least. Where C is sparse, a tile may have room for more blocks than it gets.
static double tile_bytes(const bsp_matmul_problem *problem, const bsp_tile *tile) {
    int height = tile->height * bsp_tile_band_rows(tile);
    double tiles = problem->c.sparse
                       ? (double)problem->c.layout->info.block_count * problem->block *
                             problem->block / (height * tile->width)
                       : (double)problem->c.batch *
                             (double)bsp_ceil_div(problem->stored_rows, height) *
                             (double)bsp_ceil_div(problem->stored_columns, tile->width);
    return tiles * (double)(bsp_tile_words(problem, tile) * sizeof(int32_t));
}

// The tiles that cover the height of a block row. Each has its own list of steps.
static int64_t bands_in(const bsp_matmul_problem *problem, const bsp_tile *tile,
                        int64_t block_row) {
    return bsp_ceil_div(
        bsp_within(block_row * problem->block, problem->block, problem->stored_rows), tile->height);
}

// At least, where Y lacks no block. Tiles then share their steps, and a step may hold several
// blocks.
static double shared_step_bytes(const bsp_matmul_problem *problem, const bsp_tile *tile) {
    const bsp_operand *x = &problem->x;
    double batches = (double)bsp_summed_batches(problem);
    if (!x->sparse)
        return batches * (double)bsp_ceil_div(problem->depth, tile->depth) * STEP_BYTES;
    int places = bsp_tile_band_rows(tile) * bsp_tile_blocks_deep(problem, tile);
    // No block takes fewer than the last of the matrix.
    int64_t steps = bands_in(problem, tile, (problem->rows - 1) / problem->block) *
                    bsp_steps_in_block(problem, tile, (problem->depth - 1) / problem->block);
    return (x->batch == 1 ? batches : 1) * (double)(x->layout->info.block_count * steps) *
           (STEP_X_BLOCK + places) / places * sizeof(int32_t);
}

// One block row of one batch, of a product of two sparse inputs.
typedef struct product_row {
    const bsp_matmul_problem *problem;
    const bsp_tile *tile;
    int64_t batch, block_row;
    bsp_line x;
    int64_t bands;
} product_row;

// Of each product with block `i` of the row.
static double product_bytes(const product_row *row, int i) {
    return (double)(row->bands * bsp_steps_in_block(row->problem, row->tile, row->x.positions[i]) *
                    STEP_BYTES);
}

// The blocks of Y that block `i` of the row meets.
static bsp_line partners(const product_row *row, int i) {
    bsp_operand y_by_depth = row->problem->y;
    y_by_depth.flipped = !y_by_depth.flipped;
    return bsp_line_of(&y_by_depth, row->batch, row->x.positions[i]);
}

typedef double row_counter(const product_row *row, void *user);

// As if C lacked no block.
static double count_all(const product_row *row, void *unused) {
    (void)unused;
    double bytes = 0;
    for (int i = 0; i < row->x.count; i++)
        bytes += product_bytes(row, i) * partners(row, i).count;
    return bytes;
}

// Asks of some of those products whether C has their block. With two sparse inputs, C is never
// seen transposed.
static double sample_present(const product_row *row, void *sample) {
    const bsp_operand *c = &row->problem->c;
    for (int i = 0; i < row->x.count; i++) {
        bsp_line y = partners(row, i);
        double each = product_bytes(row, i);
        for (double at; (at = bsp_sample_point(sample, each * y.count)) >= 0;) {
            int32_t column = y.positions[bsp_min((int64_t)(at / each), y.count - 1)];
            int64_t batch = c->batch == 1 ? 0 : row->batch;
            bsp_sample_add(sample,
                           blksp_layout_find(c->layout, batch, row->block_row, column) >= 0);
        }
    }
    return 0;
}

static double count_present(const product_row *row, void *unused) {
    (void)unused;
    bsp_line c = bsp_line_of(&row->problem->c, row->batch, row->block_row);
    double bytes = 0;
    for (int i = 0; i < c.count; i++) {
        bsp_overlap overlap;
        bsp_overlap_start(&overlap, row->x,
                          bsp_line_of(&row->problem->y, row->batch, c.positions[i]));
        for (int found; (found = bsp_overlap_next(&overlap)) > 0;)
            for (int m = 0; m < found; m++)
                bytes += product_bytes(row, overlap.matches[0][m]);
    }
    return bytes;
}

// Stops once the sum is past `limit`.
static double sum_rows(const bsp_matmul_problem *problem, const bsp_tile *tile, row_counter *count,
                       void *user, double limit) {
    double bytes = 0;
    int64_t block_rows = bsp_ceil_div(problem->rows, problem->block);
    for (int64_t batch = 0; batch < problem->batch && bytes <= limit; batch++) {
        for (int64_t row = 0; row < block_rows && bytes <= limit; row++) {
            const product_row own = {problem,
                                     tile,
                                     batch,
                                     row,
                                     bsp_line_of(&problem->x, batch, row),
                                     bands_in(problem, tile, row)};
            bytes += count(&own, user);
        }
    }
    return bytes;
}

// At least, for two sparse inputs, and past `room` if they are. Counting the products of a sparse C
// takes as long as listing them, so that is left for what a sample cannot decide.
static double own_step_bytes(const bsp_matmul_problem *problem, const bsp_tile *tile, double room) {
    if (!problem->c.sparse)
        return sum_rows(problem, tile, count_all, NULL, room);
    double all = sum_rows(problem, tile, count_all, NULL, INFINITY);
    if (all <= room)
        return 0;
    bsp_sample sample = bsp_sample_start(all, SAMPLED_PRODUCTS);
    sum_rows(problem, tile, sample_present, &sample, INFINITY);
    bsp_bounds bytes = bsp_sample_bounds(&sample);
    return bytes.least > room || bytes.most <= room
               ? bytes.least
               : sum_rows(problem, tile, count_present, NULL, room);
}

blksp_status bsp_schedule_check_size(const bsp_matmul_problem *problem, const bsp_tile *tile,
                                     uint64_t max_buffer_bytes) {
    if (problem->c.bytes == 0)
        return BLKSP_OK;
    uint64_t limit = BSP_MOST_WORDS * sizeof(int32_t);
    limit = max_buffer_bytes < limit ? max_buffer_bytes : limit;
    double bytes = tile_bytes(problem, tile);
    bytes += problem->y.sparse ? own_step_bytes(problem, tile, (double)limit - bytes)
                               : shared_step_bytes(problem, tile);
    if (bytes <= (double)limit)
        return BLKSP_OK;
    if (!problem->y.sparse)
        return BSP_UNSUPPORTED("the product's schedule takes at least %.0f bytes, but the limit is "
                               "%" PRIu64 ". Use smaller matrices or a smaller batch",
                               bytes, limit);
    return BSP_UNSUPPORTED(
        "%s and %s are both sparse, so the plan lists each product of two blocks "
        "of %d: that takes at least %.0f bytes, but the limit is %" PRIu64
        ". Use larger blocks, a smaller batch, or one dense input",
        problem->x.name, problem->y.name, problem->block, bytes, limit);
}
