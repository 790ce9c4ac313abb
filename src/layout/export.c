// A layout's lookup tables, written to the caller's arrays.
#include "base/error.h"
#include "blksp/layout_algebra.h"
#include "layout/layout.h"

static blksp_status check_room(const char *name, const int64_t *table, size_t capacity,
                               int64_t needed) {
    if (capacity < (uint64_t)needed)
        return BSP_INVALID("capacity is %zu, but %s needs %" PRId64 " entries", capacity, name,
                           needed);
    if (!table && needed > 0)
        return BSP_INVALID("%s is NULL", name);
    return BLKSP_OK;
}

blksp_status blksp_layout_to_occupied_rows(const blksp_layout *layout, int64_t *rows,
                                           size_t capacity) {
    BSP_REQUIRE(layout);
    const int32_t *offsets = layout->info.row_offsets;
    int64_t count = blksp_layout_occupied_row_count(layout);
    BSP_TRY(check_room("rows", rows, capacity, count));
    for (int64_t row = 0, written = 0; written < count; row++)
        if (offsets[row] < offsets[row + 1])
            rows[written++] = row;
    return BLKSP_OK;
}

blksp_status blksp_layout_to_coordinates(const blksp_layout *layout, int64_t *coordinates,
                                         size_t capacity) {
    BSP_REQUIRE(layout);
    const blksp_layout_info *info = &layout->info;
    int64_t entries = 3 * info->block_count;
    BSP_TRY(check_room("coordinates", coordinates, capacity, entries));
    for (int64_t entry = 0, row = 0; entry < entries; entry += 3) {
        int64_t block = entry / 3;
        while (info->row_offsets[row + 1] <= block)
            row++;
        coordinates[entry] = row / info->block_rows;
        coordinates[entry + 1] = row % info->block_rows;
        coordinates[entry + 2] = info->column_indices[block];
    }
    return BLKSP_OK;
}

blksp_status blksp_layout_to_reverse_lut(const blksp_layout *layout, int64_t *numbers,
                                         size_t capacity) {
    BSP_REQUIRE(layout);
    const blksp_layout_info *info = &layout->info;
    int64_t total_rows = info->shape.batch * info->block_rows;
    int64_t entries = total_rows * info->block_columns;
    BSP_TRY(check_room("numbers", numbers, capacity, entries));
    if (entries <= 0)
        return BLKSP_OK;
    for (int64_t entry = 0; entry < entries; entry++)
        numbers[entry] = -1;
    for (int64_t row = 0; row < total_rows; row++)
        for (int32_t block = info->row_offsets[row]; block < info->row_offsets[row + 1]; block++)
            numbers[row * info->block_columns + info->column_indices[block]] = block;
    return BLKSP_OK;
}
