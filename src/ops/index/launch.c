// Choosing between the walks of strips.h and bands.h, and launching their kernels.
#include "base/error.h"
#include "base/host.h"
#include "layout/layout.h"
#include "ops/index/call.h"

enum {
    BANDS = 4,          // Fixed by bands.h.
    BITMAP_BITS = 32,   // Likewise.
    MAP_COLUMNS = 2048, // Block columns. Such a row holds at most 2^31 elements.
    // A strip of fewer elements leaves most of its work-group idle.
    SMALLEST_MEAN_STRIP = 256,
    // Each round over a row reads all of its source again.
    MOST_MEAN_ROUNDS = 4,
    // The indices that one work-group may have to read while the others have long finished.
    MOST_STRIP_WORK = 1 << 21
};

bsp_kernel_spec bsp_index_spec(const char *file, const char *entry, blksp_dtype index,
                               int in_flight) {
    bsp_kernel_spec spec = bsp_movement_spec(file, entry, in_flight);
    bsp_define(&spec, "INDEX_BYTES", (int64_t)blksp_dtype_size(index));
    bsp_define(&spec, "INDEX_IS_SIGNED", index != BLKSP_U8);
    bsp_define(&spec, "MAP_COLUMNS", MAP_COLUMNS);
    return spec;
}

// The stored elements of a row, if `info`'s are spread over the rows of `covered`.
static int64_t mean_row(const blksp_layout_info *info, const blksp_layout_info *covered) {
    return info->block_count * info->shape.block / (covered->shape.batch * covered->block_rows);
}

static int64_t longest_possible_row(const blksp_layout_info *info) {
    return bsp_min(info->block_columns, info->block_count) * info->shape.block;
}

bool bsp_index_choose_strips(bsp_index_call *call, int64_t elements, bool limited) {
    const blksp_layout_info *index = &call->index.layout->info;
    const blksp_layout_info *output = &call->output.layout->info;
    int alignments = call->index.alignment | call->source.alignment | call->output.alignment;
    if (call->arguments.axis != 2 || alignments != BSP_WIDEST_UNIT || call->output.bytes == 0 ||
        call->indexed->info.block_columns > MAP_COLUMNS || index->block_columns > MAP_COLUMNS)
        return false;
    int64_t row = bsp_max(mean_row(output, output), mean_row(index, output)), height = 1;
    while (height < output->shape.block && 2 * height * row <= elements)
        height *= 2;
    int64_t rounds = limited ? bsp_ceil_div(longest_possible_row(output), elements) : 1;
    if (height * row < SMALLEST_MEAN_STRIP ||
        (limited && mean_row(output, output) > MOST_MEAN_ROUNDS * elements) ||
        rounds * height * longest_possible_row(index) > MOST_STRIP_WORK)
        return false;
    call->arguments.height_shift = bsp_log2(height);
    return true;
}

static int64_t bitmap_entries(const blksp_layout_info *info) {
    return info->shape.batch * info->block_rows * bsp_ceil_div(info->block_columns, BITMAP_BITS);
}

// A bitmap grows with the grid, so it must have no more entries than the rows' table has words.
static bool suits_bitmap(const blksp_layout_info *info) {
    return info->block_count > 0 &&
           bitmap_entries(info) <= info->block_count + info->shape.batch * info->block_rows;
}

static int32_t *list_bitmap(const void *user, size_t *count) {
    const blksp_layout_info *info = user;
    *count = 2 * (size_t)bitmap_entries(info);
    uint32_t *words = bsp_allocate(*count, sizeof *words);
    int64_t row_entries = bsp_ceil_div(info->block_columns, BITMAP_BITS);
    for (int64_t row = 0; words && row < info->shape.batch * info->block_rows; row++) {
        for (int32_t block = info->row_offsets[row]; block < info->row_offsets[row + 1]; block++) {
            int32_t column = info->column_indices[block];
            uint32_t *entry = words + 2 * (row * row_entries + column / BITMAP_BITS);
            if (entry[0] == 0)
                entry[1] = (uint32_t)block;
            entry[0] |= UINT32_C(1) << column % BITMAP_BITS;
        }
    }
    return (int32_t *)words;
}

static blksp_status launch(const bsp_index_call *call, const bsp_kernel_spec *spec, bool strips,
                           int64_t groups) {
    if (groups == 0)
        return BLKSP_OK;
    bsp_memory index_table, indexed_table = NULL;
    BSP_TRY(bsp_layout_table(call->context, call->index.layout,
                             strips ? BSP_TABLE_ROWS : BSP_TABLE_COORDINATES, &index_table));
    const blksp_layout *indexed = call->indexed;
    index_call shapes = call->arguments;
    shapes.has_bitmap = !strips && indexed && suits_bitmap(&indexed->info);
    if (shapes.has_bitmap) {
        bsp_table_recipe recipe = {.list = list_bitmap, .user = &indexed->info};
        BSP_TRY(bsp_layout_pair_table(call->context, indexed, indexed, &recipe, &indexed_table));
    } else if (indexed) {
        BSP_TRY(bsp_layout_table(call->context, indexed, BSP_TABLE_ROWS, &indexed_table));
    }
    const bsp_argument arguments[] = {BSP_ARGUMENT(shapes),
                                      BSP_ARGUMENT(call->index.memory),
                                      BSP_ARGUMENT(index_table),
                                      BSP_ARGUMENT(indexed_table),
                                      BSP_ARGUMENT(call->source.memory),
                                      BSP_ARGUMENT(call->output.memory),
                                      BSP_ARGUMENT(call->cells),
                                      BSP_ARGUMENT(call->report)};
    return bsp_movement_launch(call->context, spec, groups, arguments, BSP_COUNT(arguments));
}

blksp_status bsp_index_launch_strips(const bsp_index_call *call, const bsp_kernel_spec *spec) {
    const blksp_layout_info *output = &call->output.layout->info;
    int64_t rows = output->shape.batch * output->block_rows * output->shape.block;
    return launch(call, spec, true, rows >> call->arguments.height_shift);
}

blksp_status bsp_index_launch_bands(const bsp_index_call *call, const bsp_kernel_spec *spec,
                                    const bsp_matrix *covered) {
    return launch(call, spec, false,
                  bsp_ceil_div(bsp_stored_elements(covered), BANDS * BSP_MOVEMENT_THREADS));
}
