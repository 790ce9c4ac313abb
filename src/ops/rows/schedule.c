#include "ops/rows/schedule.h"

#include "base/error.h"
#include "base/host.h"
#include "layout/layout.h"

enum {
    // A work-group has 2^these threads. It is widened beyond the usual size to hold the longest
    // row, and narrowed until a block row of average length fills it.
    SMALLEST_GROUP_SHIFT = 5,
    USUAL_GROUP_SHIFT = 7,
    LARGEST_GROUP_SHIFT = 8,
    // At least 2^this neighbouring threads read neighbouring units, if a row has that many.
    LEAST_LANES_SHIFT = 2,

    DENSE_SEGMENT_SHIFT = 30, // Longer than any part.
    LENGTH_CLASSES = 30,
    REMEMBERED_LAYOUTS = 32
};

_Static_assert(1 << LARGEST_GROUP_SHIFT == BSP_MOVEMENT_THREADS, "the kernels' THREADS");

static int ceil_log2(int64_t value) {
    return value > 1 ? 64 - __builtin_clzll((unsigned long long)value - 1) : 0;
}

static int clamp(int value, int lowest, int highest) {
    return (int)bsp_min(bsp_max(value, lowest), highest);
}

// Enough about a layout to count the pieces of any schedule.
typedef struct row_census {
    uint64_t layout_id;
    bool is_taken;
    int longest_class;
    int64_t occupied;
    int32_t in_class[LENGTH_CLASSES]; // Block rows of at most 2^k blocks, and more than half that.
    int32_t cuts[LENGTH_CLASSES];     // The runs of 2^k blocks that cover the longer block rows.
} row_census;

// Each thread remembers its latest layouts, so that repeating a call is cheap.
static const row_census *take_census(const blksp_layout *layout) {
    static _Thread_local row_census remembered[REMEMBERED_LAYOUTS];
    row_census *census = &remembered[layout->id % REMEMBERED_LAYOUTS];
    if (census->is_taken && census->layout_id == layout->id)
        return census;
    *census = (row_census){.layout_id = layout->id, .is_taken = true};
    const blksp_layout_info *info = &layout->info;
    for (int64_t row = 0; row < info->shape.batch * info->block_rows; row++) {
        int32_t blocks = info->row_offsets[row + 1] - info->row_offsets[row];
        int length_class = ceil_log2(blocks);
        census->occupied += blocks > 0;
        census->in_class[length_class] += blocks > 0;
        census->longest_class = (int)bsp_max(census->longest_class, length_class);
        for (int k = 0; k < length_class; k++)
            census->cuts[k] += ((blocks - 1) >> k) + 1;
    }
    return census;
}

int64_t bsp_occupied_block_rows(const blksp_layout *layout) {
    return take_census(layout)->occupied;
}

row_geometry bsp_row_geometry(const bsp_matrix *matrix, int unit_bytes) {
    row_geometry geometry = {.batch = (i32)matrix->batch,
                             .rows = (i32)matrix->rows,
                             .columns = (i32)matrix->columns,
                             .segment_shift = DENSE_SEGMENT_SHIFT};
    if (matrix->layout) {
        const blksp_layout_info *info = &matrix->layout->info;
        geometry.block_rows = (i32)info->block_rows;
        geometry.total_block_rows = (i32)(matrix->batch * info->block_rows);
        geometry.block_shift = bsp_log2(info->shape.block);
        geometry.segment_shift =
            bsp_block_units_shift(matrix->dtype, info->shape.block, unit_bytes);
    }
    return geometry;
}

// All that a table depends on besides its layout.
typedef struct piece_sizes {
    int group_shift, held_shift, segment_shift;
} piece_sizes;

typedef struct table_source {
    const blksp_layout_info *info;
    piece_sizes sizes;
    int64_t pieces, parts;
} table_source;

// A part has at most 2^this blocks.
static int part_class(piece_sizes sizes) {
    return sizes.group_shift + sizes.held_shift - sizes.segment_shift;
}

// A piece never reaches beyond its block row, so a small block widens the team.
static int team_shift(piece_sizes sizes, int block, int length_class) {
    int least = (int)bsp_max(bsp_min(LEAST_LANES_SHIFT, sizes.segment_shift),
                             sizes.group_shift - bsp_log2(block));
    return clamp(length_class + sizes.segment_shift - sizes.held_shift, least, sizes.group_shift);
}

// Lists the pieces of a block row that holds blocks, and returns their end.
static scheduled_piece *list_block_row(const table_source *source, int64_t block_row,
                                       scheduled_piece *next) {
    const blksp_layout_info *info = source->info;
    int block = info->shape.block;
    int32_t first = info->row_offsets[block_row], end = info->row_offsets[block_row + 1];
    int32_t part_blocks = 1 << part_class(source->sizes);
    int64_t last_width = info->shape.columns - (int64_t)info->column_indices[end - 1] * block;
    scheduled_piece piece = {
        .batch = (i32)(block_row / info->block_rows),
        .row_length = (end - first - 1) * block + (i32)bsp_min(last_width, block),
        .parts = (i32)bsp_ceil_div(end - first, part_blocks),
        .team_shift = team_shift(source->sizes, block, ceil_log2(end - first))};
    i32 top = (i32)(block_row % info->block_rows) * block;
    i32 teams = 1 << (source->sizes.group_shift - piece.team_shift);
    for (piece.row = top; piece.row < top + block; piece.row += teams) {
        for (piece.part = 0; piece.part < piece.parts; piece.part++) {
            piece.block = first + piece.part * part_blocks;
            piece.units = (i32)bsp_min(part_blocks, end - piece.block)
                          << source->sizes.segment_shift;
            *next++ = piece;
        }
    }
    return next;
}

static int32_t *list_pieces(const void *user, size_t *count) {
    const table_source *source = user;
    const blksp_layout_info *info = source->info;
    scheduled_piece *pieces = bsp_allocate((size_t)source->pieces, sizeof *pieces);
    if (!pieces)
        return NULL;
    scheduled_piece *split = pieces, *whole = pieces + source->parts;
    for (int64_t row = 0; row < info->shape.batch * info->block_rows; row++) {
        int32_t blocks = info->row_offsets[row + 1] - info->row_offsets[row];
        if (blocks > 1 << part_class(source->sizes))
            split = list_block_row(source, row, split);
        else if (blocks > 0)
            whole = list_block_row(source, row, whole);
    }
    *count = (size_t)source->pieces * (sizeof *pieces / sizeof(int32_t));
    return (int32_t *)pieces;
}

static int choose_group_shift(bool is_gpu, int longest_row_shift, int usual_rows_shift,
                              int held_shift) {
    if (!is_gpu)
        return 0;
    int wide = clamp(longest_row_shift - held_shift, USUAL_GROUP_SHIFT, LARGEST_GROUP_SHIFT);
    return clamp(usual_rows_shift - held_shift, SMALLEST_GROUP_SHIFT, wide);
}

static blksp_status schedule_compressed(blksp_context *context, const blksp_layout *layout,
                                        bool is_gpu, int held_shift, bsp_row_schedule *out) {
    const row_census *census = take_census(layout);
    int block = layout->info.shape.block, segment_shift = out->geometry.segment_shift;
    int64_t usual_segments = layout->info.block_count * block / bsp_max(census->occupied, 1);
    int group_shift = choose_group_shift(is_gpu, census->longest_class + segment_shift,
                                         ceil_log2(usual_segments) + segment_shift, held_shift);
    // A part is made of whole segments.
    group_shift = (int)bsp_max(group_shift, segment_shift - held_shift);
    piece_sizes sizes = {group_shift, held_shift, segment_shift};

    out->geometry.group_shift = group_shift;
    out->pieces = out->parts = (int64_t)census->cuts[part_class(sizes)] * block;
    for (int k = 0; k <= part_class(sizes); k++)
        out->pieces +=
            (int64_t)census->in_class[k] * (block >> (group_shift - team_shift(sizes, block, k)));
    table_source source = {&layout->info, sizes, out->pieces, out->parts};
    bsp_table_recipe recipe = {list_pieces, &source, &sizes, sizeof sizes};
    return bsp_layout_pair_table(context, layout, layout, &recipe, &out->table);
}

static void schedule_dense(int64_t row_units, bool is_gpu, int held_shift, bsp_row_schedule *out) {
    row_geometry *geometry = &out->geometry;
    int64_t rows = (int64_t)geometry->batch * geometry->rows;
    int row_shift = ceil_log2(row_units);
    int group_shift =
        choose_group_shift(is_gpu, row_shift, ceil_log2(rows) + row_shift, held_shift);
    geometry->group_shift = group_shift;
    geometry->dense_team_shift =
        clamp(row_shift - held_shift, (int)bsp_min(LEAST_LANES_SHIFT, row_shift), group_shift);
    geometry->dense_parts = (i32)bsp_ceil_div(row_units, 1 << (group_shift + held_shift));
    out->pieces =
        bsp_ceil_div(rows, 1 << (group_shift - geometry->dense_team_shift)) * geometry->dense_parts;
    out->parts = geometry->dense_parts > 1 ? out->pieces : 0;
}

blksp_status bsp_schedule_rows(blksp_context *context, const bsp_matrix *matrix, int unit_bytes,
                               int held_units, bsp_row_schedule *out) {
    bool is_gpu = bsp_takes_gpu_kernels(&context->traits);
    *out = (bsp_row_schedule){.geometry = bsp_row_geometry(matrix, unit_bytes)};
    if (matrix->layout)
        return schedule_compressed(context, matrix->layout, is_gpu, bsp_log2(held_units), out);
    schedule_dense(bsp_dense_view(matrix, unit_bytes).row_units, is_gpu, bsp_log2(held_units), out);
    return BLKSP_OK;
}
