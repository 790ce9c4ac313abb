// The search is greedy, within one region of C at a time: a tile starts with the row that has the
// most blocks left, and adds the rows that have the most blocks in its best columns so far.
#include "ops/matmul/schedule/cover.h"

#include "base/host.h"

#include <stdlib.h>
#include <string.h>

enum {
    // Of a region's side. The tiles that run at once then share most of their rows and columns,
    // which come from the cache.
    REGION_LINES = 4096,
    SIDE = 256, // The most blocks along it.
    SET_WORDS = SIDE / 64,
    MOST_IN_FOCUS = 64,
    TIES = 128, // Above every count that breaks a tie.
};

typedef struct column_set {
    uint64_t words[SET_WORDS];
} column_set;

// A block is open until a tile has it. Rows and columns count from the region's corner.
typedef struct region {
    int rows;
    int32_t first_row, first_column;
    bsp_line lines[SIDE];
    int passed[SIDE];         // The blocks of each row that lie before the region.
    uint8_t rank[SIDE][SIDE]; // Of a block among the region's in its row, by row.
    uint8_t open[SIDE][SIDE]; // Masks by column, which adds to all rows' counts at once.
    column_set open_in[SIDE]; // By row.
    int16_t open_count[SIDE];
} region;

// A tile while its rows are chosen.
typedef struct draft {
    int count, rows[BSP_MOST_BAND_ROWS];
    column_set shared[BSP_MOST_BAND_ROWS]; // Entry i has the columns open in more than i rows.
    column_set focus;                      // The columns by which the next row is chosen.
    uint8_t in_focus[SIDE];                // The open blocks of each row there.
    int16_t offered[SIDE];                 // All its open blocks, or 0 once it is in the tile.
} draft;

static int size_of(const column_set *set) {
    int size = 0;
    for (int i = 0; i < SET_WORDS; i++)
        size += __builtin_popcountll(set->words[i]);
    return size;
}

// Gives the first column of the set and removes it, or -1.
static int pop(column_set *set) {
    for (int i = 0; i < SET_WORDS; i++) {
        uint64_t word = set->words[i];
        set->words[i] &= word - 1;
        if (word)
            return 64 * i + __builtin_ctzll(word);
    }
    return -1;
}

static void flip(column_set *set, int column) {
    set->words[column / 64] ^= UINT64_C(1) << column % 64;
}

static bool has(const column_set *set, int column) {
    return set->words[column / 64] >> column % 64 & 1;
}

// The row that would bring the most blocks to a tile with `room` for more columns, or -1.
static int best_row(const region *area, const draft *tile, int room) {
    int16_t keys[SIDE], best = 0;
    for (int row = 0; row < area->rows; row++) {
        int16_t offered = tile->offered[row], reach = (int16_t)(tile->in_focus[row] + room);
        keys[row] = (int16_t)((offered < reach ? offered : reach) * TIES +
                              (offered < TIES - 1 ? offered : TIES - 1));
        best = (int16_t)(keys[row] > best ? keys[row] : best);
    }
    for (int row = 0; best && row < area->rows; row++)
        if (keys[row] == best)
            return row;
    return -1;
}

static void add_row(const region *area, int row, draft *tile) {
    for (int level = tile->count; level >= 0; level--)
        for (int i = 0; i < SET_WORDS; i++)
            tile->shared[level].words[i] |= area->open_in[row].words[i] &
                                            (level ? tile->shared[level - 1].words[i] : UINT64_MAX);
    tile->rows[tile->count++] = row;
    tile->offered[row] = 0;
}

// Moves the focus to the most shared columns that could still fill the tile.
static void refocus(const region *area, int columns, draft *tile) {
    int level = 0;
    while (level + 1 < tile->count && size_of(&tile->shared[level + 1]) >= columns)
        level++;
    column_set rest = tile->shared[level], changed = tile->focus;
    for (int size = 0, column; size < MOST_IN_FOCUS && (column = pop(&rest)) >= 0; size++)
        flip(&changed, column);
    for (int column; (column = pop(&changed)) >= 0;) {
        uint8_t change = has(&tile->focus, column) ? (uint8_t)-1 : 1;
        for (int row = 0, rows = area->rows; row < rows; row++)
            tile->in_focus[row] += area->open[column][row] & change;
        flip(&tile->focus, column);
    }
}

// Closes the draft's blocks in its most shared columns, and lists the rows that have any.
static void take_blocks(region *area, const draft *tile, int columns, bsp_tall_tile *out) {
    column_set chosen = {0};
    int count = 0, own[BSP_MOST_TALL_COLUMNS];
    for (int level = tile->count - 1; level >= 0; level--) {
        column_set rest = tile->shared[level];
        for (int column; count < columns && (column = pop(&rest)) >= 0;)
            if (!has(&chosen, column)) {
                flip(&chosen, column);
                own[count] = column;
                out->columns[count++] = area->first_column + column;
            }
    }
    out->column_count = count;
    out->row_count = 0;
    for (int i = 0; i < tile->count; i++) {
        int row = tile->rows[i], before = area->open_count[row];
        for (int s = 0; s < count; s++) {
            out->blocks[s][out->row_count] = -1;
            if (!area->open[own[s]][row])
                continue;
            out->blocks[s][out->row_count] =
                bsp_line_block(&area->lines[row], area->passed[row] + area->rank[row][own[s]]);
            area->open[own[s]][row] = 0;
            flip(&area->open_in[row], own[s]);
            area->open_count[row]--;
        }
        if (area->open_count[row] < before)
            out->rows[out->row_count++] = area->first_row + row;
    }
}

// False once no block is open.
static bool select_tile(const bsp_cover *cover, region *area, bsp_tall_tile *out) {
    draft tile = {0};
    memcpy(tile.offered, area->open_count, sizeof tile.offered);
    while (tile.count < cover->rows) {
        int row = best_row(area, &tile, (int)bsp_max(0, cover->columns - size_of(tile.shared)));
        if (row < 0)
            break;
        add_row(area, row, &tile);
        if (tile.count < cover->rows)
            refocus(area, cover->columns, &tile);
    }
    take_blocks(area, &tile, cover->columns, out);
    return tile.count > 0;
}

// Opens the next `width` columns from the first that has a block. False if there is none.
static bool open_region(region *area, int64_t width, int *opened) {
    area->first_column = INT32_MAX;
    for (int row = 0; row < area->rows; row++) {
        area->passed[row] += opened[row];
        if (area->passed[row] < area->lines[row].count)
            area->first_column =
                (int32_t)bsp_min(area->first_column, area->lines[row].positions[area->passed[row]]);
    }
    for (int row = 0; row < area->rows; row++) {
        const bsp_line *line = &area->lines[row];
        int rank = 0;
        for (; area->passed[row] + rank < line->count; rank++) {
            int column = line->positions[area->passed[row] + rank] - area->first_column;
            if (column >= width)
                break;
            area->rank[row][column] = (uint8_t)rank;
            area->open[column][row] = UINT8_MAX;
            flip(&area->open_in[row], column);
        }
        opened[row] = rank;
        area->open_count[row] = (int16_t)rank;
    }
    return area->first_column < INT32_MAX;
}

// In blocks, such that the last region along `extent` is no sliver.
static int64_t region_side(const bsp_matmul_problem *problem, int64_t extent) {
    int64_t blocks = bsp_max(1, bsp_ceil_div(extent, problem->block));
    int64_t most = bsp_min(SIDE, REGION_LINES / problem->block);
    return bsp_ceil_div(blocks, bsp_ceil_div(blocks, most));
}

static int64_t strip_height(const bsp_cover *cover) {
    return cover->reorders ? region_side(cover->problem, cover->problem->rows) : cover->rows;
}

int64_t bsp_cover_strips(const bsp_cover *cover) {
    return bsp_ceil_div(cover->problem->rows, strip_height(cover) * cover->problem->block);
}

static void cover_neighbours(const bsp_cover *cover, int64_t batch, int64_t first_row) {
    const bsp_matmul_problem *problem = cover->problem;
    bsp_tall_tile tile = {
        .row_count =
            (int)bsp_min(cover->rows, bsp_ceil_div(problem->rows, problem->block) - first_row)};
    for (int g = 0; g < tile.row_count; g++)
        tile.rows[g] = (int32_t)(first_row + g);
    bsp_union walk = bsp_union_start(&problem->c, batch, tile.rows, tile.row_count);
    for (int64_t position = 0; position >= 0;) {
        position = bsp_union_next(&walk, tile.blocks[tile.column_count]);
        if (position >= 0)
            tile.columns[tile.column_count++] = (int32_t)position;
        if (tile.column_count == cover->columns || (position < 0 && tile.column_count > 0)) {
            cover->take(cover->user, &tile);
            tile.column_count = 0;
        }
    }
}

blksp_status bsp_cover_strip(const bsp_cover *cover, int64_t batch, int64_t strip) {
    const bsp_matmul_problem *problem = cover->problem;
    int64_t height = strip_height(cover);
    if (!cover->reorders) {
        cover_neighbours(cover, batch, strip * height);
        return BLKSP_OK;
    }
    region *area = bsp_allocate(1, sizeof *area);
    if (!area)
        return BLKSP_ERROR_HOST_MEMORY;
    area->rows = (int)height;
    area->first_row = (int32_t)(strip * height);
    for (int row = 0; row < area->rows; row++)
        area->lines[row] = bsp_line_of(&problem->c, batch, area->first_row + row);
    int opened[SIDE] = {0};
    while (open_region(area, region_side(problem, problem->columns), opened))
        for (bsp_tall_tile tile; select_tile(cover, area, &tile);)
            cover->take(cover->user, &tile);
    free(area);
    return BLKSP_OK;
}
