// The tables that a layout has uploaded, on any number of devices.
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/host.h"
#include "layout/layout.h"

typedef struct bsp_uploaded_table {
    struct bsp_uploaded_table *next;
    bsp_table_lister *list;
    uint64_t layout_ids[2];
    unsigned char key[BSP_TABLE_KEY_BYTES];
    bsp_table table; // Keeps its device open, so no other device can take that address.
} uploaded_table;

void bsp_layout_release_tables(blksp_layout *layout) {
    while (layout->tables) {
        uploaded_table *entry = layout->tables;
        layout->tables = entry->next;
        bsp_table_release(&entry->table);
        free(entry);
    }
}

// `lines` + 1 offsets, then an entry for each block.
static int32_t *list_lines(const int32_t *offsets, int64_t lines, const int32_t *entries,
                           size_t *count) {
    size_t offset_count = (size_t)lines + 1, entry_count = (size_t)offsets[lines];
    *count = offset_count + entry_count;
    int32_t *words = bsp_allocate(*count, sizeof *words);
    if (!words)
        return NULL;
    memcpy(words, offsets, offset_count * sizeof *words);
    memcpy(words + offset_count, entries, entry_count * sizeof *words);
    return words;
}

static int32_t *list_rows(const void *user, size_t *count) {
    const blksp_layout_info *info = user;
    return list_lines(info->row_offsets, info->shape.batch * info->block_rows, info->column_indices,
                      count);
}

static int32_t *list_columns(const void *user, size_t *count) {
    const blksp_layout_info *info = user;
    return list_lines(info->column_offsets, info->shape.batch * info->block_columns,
                      info->column_blocks, count);
}

static int32_t *list_coordinates(const void *user, size_t *count) {
    const blksp_layout_info *info = user;
    *count = 4 * (size_t)info->block_count;
    int32_t *words = bsp_allocate(*count, sizeof *words);
    if (!words)
        return NULL;
    for (int64_t row = 0; row < info->shape.batch * info->block_rows; row++) {
        for (int64_t block = info->row_offsets[row]; block < info->row_offsets[row + 1]; block++) {
            words[4 * block] = (int32_t)(row / info->block_rows);
            words[4 * block + 1] = (int32_t)(row % info->block_rows);
            words[4 * block + 2] = info->column_indices[block];
        }
    }
    return words;
}

static blksp_status upload(blksp_context *context, const bsp_table_recipe *recipe, bsp_table *out) {
    size_t count;
    int32_t *words = recipe->list(recipe->user, &count);
    if (!words)
        return BLKSP_ERROR_HOST_MEMORY;
    blksp_status status = bsp_table_upload(context, words, count, out);
    free(words);
    return status;
}

static bool same_table(const uploaded_table *a, const uploaded_table *b) {
    return a->table.device == b->table.device && a->list == b->list &&
           a->layout_ids[0] == b->layout_ids[0] && a->layout_ids[1] == b->layout_ids[1] &&
           memcmp(a->key, b->key, sizeof a->key) == 0;
}

static blksp_status find_or_upload(blksp_context *context, blksp_layout *holder,
                                   const uploaded_table *wanted, const bsp_table_recipe *recipe,
                                   bsp_memory *out) {
    uploaded_table *entry = holder->tables;
    while (entry && !same_table(entry, wanted))
        entry = entry->next;
    if (!entry) {
        entry = bsp_allocate(1, sizeof *entry);
        if (!entry)
            return BLKSP_ERROR_HOST_MEMORY;
        *entry = *wanted;
        blksp_status status = upload(context, recipe, &entry->table);
        if (status != BLKSP_OK) {
            free(entry);
            return status;
        }
        entry->next = holder->tables;
        holder->tables = entry;
    }
    *out = entry->table.memory;
    return BLKSP_OK;
}

blksp_status bsp_layout_pair_table(blksp_context *context, const blksp_layout *first,
                                   const blksp_layout *second, const bsp_table_recipe *recipe,
                                   bsp_memory *out) {
    uploaded_table wanted = {.list = recipe->list,
                             .layout_ids = {first->id, second->id},
                             .table.device = context->device};
    if (recipe->key_bytes > 0)
        memcpy(wanted.key, recipe->key, recipe->key_bytes);
    // The younger layout holds it, so one that meets a new partner in every call does not grow.
    blksp_layout *holder = (blksp_layout *)(first->id > second->id ? first : second);
    pthread_mutex_lock(&holder->tables_lock);
    blksp_status status = find_or_upload(context, holder, &wanted, recipe, out);
    pthread_mutex_unlock(&holder->tables_lock);
    return status;
}

blksp_status bsp_layout_table(blksp_context *context, const blksp_layout *layout,
                              bsp_layout_table_kind kind, bsp_memory *out) {
    static bsp_table_lister *const listers[] = {[BSP_TABLE_ROWS] = list_rows,
                                                [BSP_TABLE_COLUMNS] = list_columns,
                                                [BSP_TABLE_COORDINATES] = list_coordinates};
    bsp_table_recipe recipe = {.list = listers[kind], .user = &layout->info};
    return bsp_layout_pair_table(context, layout, layout, &recipe, out);
}
