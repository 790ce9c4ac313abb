// The BSR family's schedule, which kernels/matmul/bsr/arguments.h lays out, and its launches.
#include "base/error.h"
#include "base/host.h"
#include "ops/matmul/families/bsr/bsr.h"
#include "ops/matmul/families/pack.h"
#include "plan/words.h"

#include <math.h>
#include <stdlib.h>

enum {
    REDUCTION_THREADS = 256,
    LONG_ROW_FACTOR = 4, // Times the average row.
    LEAST_ROUNDS = 4     // Of loads. A shorter row is never cut.
};

typedef struct schedule {
    bsp_words words;
    bsr_arguments arguments;
    int64_t long_rows, most_parts;
} schedule;

// A layout's blocks by the lines of an operand.
typedef struct csr {
    const int32_t *offsets, *indices;
    const int32_t *blocks; // NULL if the entries are in the order of the blocks.
    int64_t rows, columns; // Of one batch.
} csr;

static csr csr_of(const bsp_operand *operand) {
    const blksp_layout_info *info = &operand->layout->info;
    if (operand->flipped)
        return (csr){info->column_offsets, info->row_indices, info->column_blocks,
                     info->block_columns, info->block_rows};
    return (csr){info->row_offsets, info->column_indices, NULL, info->block_rows,
                 info->block_columns};
}

// Without the overhang.
static double present_elements(const bsp_operand *operand) {
    const csr rows = csr_of(operand);
    int64_t height = bsp_block_lines(operand), width = bsp_block_depth(operand), elements = 0;
    for (int64_t row = 0; row < operand->batch * rows.rows; row++) {
        int64_t end = rows.offsets[row + 1], length = (end - rows.offsets[row]) * width;
        if (length > 0)
            length -= bsp_max(0, (rows.indices[end - 1] + 1) * width - operand->depth);
        elements += length * bsp_min(height, operand->lines - row % rows.rows * height);
    }
    return (double)elements;
}

static double count_flops(const bsp_matmul_problem *problem) {
    const bsp_operand *compressed = problem->c.layout ? &problem->c : &problem->x;
    return 2 * present_elements(compressed) *
           (double)(compressed->batch == 1 ? problem->batch : 1) *
           (double)(problem->c.layout ? problem->depth : problem->columns);
}

static void list_blocks(const bsp_operand *c, schedule *out) {
    const csr rows = csr_of(c);
    int64_t count = c->layout->info.block_count;
    out->arguments.block_rows = (i32)rows.rows;
    out->arguments.items = (i32)count;
    int32_t *words = bsp_words_extend(&out->words, 2 * (size_t)count);
    for (int64_t row = 0; words && row < c->batch * rows.rows; row++) {
        for (int32_t entry = rows.offsets[row]; entry < rows.offsets[row + 1]; entry++) {
            int64_t block = rows.blocks ? rows.blocks[entry] : entry;
            words[2 * block] = (int32_t)row;
            words[2 * block + 1] = rows.indices[entry];
        }
    }
}

// A longer one would keep the rest of its work-group waiting, or the rest of the device.
static int32_t longest_row(const bsp_matmul_problem *problem, const bsp_choice *choice,
                           int64_t total_rows) {
    const bsp_bsr_tile *own = (const bsp_bsr_tile *)&choice->tile;
    double blocks = (double)problem->x.layout->info.block_count *
                    (double)(problem->x.batch == 1 ? problem->batch : 1);
    double fair_share = blocks * (double)bsp_ceil_div(problem->columns, own->tile.width) /
                        ((double)choice->workers * own->teams);
    double round =
        ceil((double)own->slices * own->stages * own->tile.depth / bsp_block_depth(&problem->x));
    double longest = fmax(LEAST_ROUNDS * round,
                          fmin(LONG_ROW_FACTOR * blocks / (double)total_rows, fair_share / 2));
    return (int32_t)fmin(longest, INT32_MAX);
}

static void list_parts(const csr *rows, int64_t total_rows, schedule *out) {
    bsr_arguments *bsr = &out->arguments;
    bsr->parts_at = (i32)out->words.count;
    for (int64_t row = 0; row < total_rows && out->words.status == BLKSP_OK; row++) {
        const int32_t *offsets = rows->offsets + (bsr->x_batch_rows ? row : row % rows->rows);
        int64_t length = 0, widest = 0;
        for (int64_t turn = 0; turn < bsr->batches; turn++) {
            const int32_t *own = offsets + turn * bsr->x_batch_rows;
            length += own[1] - own[0];
            widest = bsp_max(widest, own[1] - own[0]);
        }
        if (length <= bsr->longest)
            continue;
        // A part has its share of every batch, so more than `widest` would be empty.
        int32_t count = (int32_t)bsp_min(widest, bsp_ceil_div(length, bsr->longest));
        for (int32_t index = 0; index < count; index++)
            bsp_words_append(&out->words, (const int32_t[PART_WORDS]){(int32_t)row, index, count},
                             PART_WORDS);
        out->most_parts = bsp_max(out->most_parts, count);
        out->long_rows++;
    }
    bsr->long_rows_at = (i32)out->words.count;
    bsr->part_count = (bsr->long_rows_at - bsr->parts_at) / PART_WORDS;
    int32_t *firsts = out->long_rows ? bsp_words_extend(&out->words, (size_t)out->long_rows) : NULL;
    for (int32_t part = 0; firsts && part < bsr->part_count; part++)
        if (out->words.data[bsr->parts_at + part * PART_WORDS + PART_INDEX] == 0)
            *firsts++ = part;
    // The two levels of the reduction then take about as long.
    while (1 << bsr->sharer_shift < REDUCTION_THREADS &&
           INT64_C(4) << 2 * bsr->sharer_shift <= out->most_parts)
        bsr->sharer_shift++;
}

static blksp_status list_rows(const bsp_matmul_problem *problem, const bsp_choice *choice,
                              schedule *out) {
    const bsp_operand *x = &problem->x;
    const csr rows = csr_of(x);
    size_t count = (size_t)x->layout->info.block_count;
    int64_t total_rows = problem->c.batch * rows.rows;
    if (total_rows > (int64_t)BSP_MOST_WORDS)
        return BSP_UNSUPPORTED("%s has %" PRId64
                               " block rows over all batches, but the limit is %zu",
                               problem->c.name, total_rows, BSP_MOST_WORDS);
    bsr_arguments *bsr = &out->arguments;
    bsr->block_rows = (i32)rows.rows;
    bsr->x_batch_rows = x->batch > 1 ? bsr->block_rows : 0;
    bsp_words_append(&out->words, rows.offsets, (size_t)(x->batch * rows.rows) + 1);
    bsr->indices_at = (i32)out->words.count;
    bsp_words_append(&out->words, rows.indices, count);
    bsr->blocks_at = (i32)out->words.count;
    if (rows.blocks)
        bsp_words_append(&out->words, rows.blocks, count);
    if (bsp_tile_of(choice)->split) {
        bsr->longest = longest_row(problem, choice, total_rows);
        list_parts(&rows, total_rows, out);
    }
    bsr->items = (i32)total_rows + bsr->part_count;
    return BLKSP_OK;
}

bsp_kernel_spec bsp_bsr_reduction_spec(blksp_dtype c_dtype) {
    bsp_kernel_spec spec = {.file = "kernels/matmul/bsr/reduce.cl",
                            .entry = "matmul_bsr_reduce",
                            .serial_on_cpu = true};
    bsp_define(&spec, "C_DTYPE", c_dtype);
    bsp_define(&spec, "THREADS", REDUCTION_THREADS);
    return spec;
}

static blksp_status enqueue(bsp_run *run, const bsp_command *command) {
    const bsp_argument extra = {command->data, sizeof(bsr_arguments)};
    return bsp_matmul_launch(run, command, &extra);
}

static blksp_status add_commands(bsp_planner *planner, const bsp_matmul_problem *problem,
                                 const bsp_choice *choice, const bsp_kernel *kernel,
                                 schedule *made) {
    const bsp_bsr_tile *own = (const bsp_bsr_tile *)&choice->tile;
    bsp_matmul_state *state = planner->plan->state;
    bsr_arguments *bsr = &made->arguments;
    BSP_TRY(made->words.status);
    BSP_TRY(bsp_plan_upload(planner, made->words.data, made->words.count, &state->schedule));
    // The kernels expect the partial sums at the start of scratch.
    int64_t area = own->tile.height * problem->columns, at;
    BSP_TRY(bsp_reserve_scratch(planner, bsr->part_count, area,
                                problem->c.dtype == BLKSP_F64 ? 8 : 4, &at));
    if (own->pack)
        BSP_TRY(bsp_plan_pack(planner, problem));

    bsr->item_groups = (i32)bsp_ceil_div(bsr->items, own->teams);
    int64_t groups = bsr->item_groups *
                     (problem->c.layout ? 1 : bsp_ceil_div(problem->columns, own->tile.width));
    const bsp_command product = {
        enqueue, kernel, choice->threads, groups,
        .groups_per_launch = bsp_groups_per_launch(&planner->context->traits, BLKSP_TIER_PORTABLE,
                                                   groups, state->flops)};
    BSP_TRY(bsp_plan_add_with_data(planner, product, bsr, sizeof *bsr));
    if (made->long_rows == 0)
        return BLKSP_OK;
    const bsp_kernel_spec spec = bsp_bsr_reduction_spec(problem->c.dtype);
    bsp_command reduction = {enqueue, .threads = REDUCTION_THREADS,
                             .groups = made->long_rows *
                                       bsp_ceil_div(area, REDUCTION_THREADS >> bsr->sharer_shift)};
    BSP_TRY(bsp_kernel_get(planner->context, &spec, &reduction.kernel));
    return bsp_plan_add_with_data(planner, reduction, bsr, sizeof *bsr);
}

blksp_status bsp_bsr_emit(bsp_planner *planner, const bsp_matmul_problem *problem,
                          const bsp_choice *choice, const bsp_kernel *kernel) {
    if (problem->c.bytes == 0)
        return BLKSP_OK;
    ((bsp_matmul_state *)planner->plan->state)->flops = count_flops(problem);
    schedule made = {.arguments.batches = (i32)bsp_summed_batches(problem)};
    blksp_status status = BLKSP_OK;
    if (problem->c.layout)
        list_blocks(&problem->c, &made);
    else
        status = list_rows(problem, choice, &made);
    if (status == BLKSP_OK)
        status = add_commands(planner, problem, choice, kernel, &made);
    free(made.words.data);
    return status;
}
