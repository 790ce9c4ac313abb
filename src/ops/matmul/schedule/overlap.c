#include "ops/matmul/schedule/overlap.h"

#include "base/host.h"

enum {
    LOPSIDED = 8 // From this ratio of lengths, skipping ahead beats looking at every position.
};

bsp_line bsp_line_of(const bsp_operand *operand, int64_t batch, int64_t block_line) {
    const blksp_layout_info *info = &operand->layout->info;
    int64_t lines = operand->flipped ? info->block_columns : info->block_rows;
    if (block_line >= lines)
        return (bsp_line){0};
    const int32_t *offsets = operand->flipped ? info->column_offsets : info->row_offsets;
    offsets += (operand->batch == 1 ? 0 : batch) * lines + block_line;
    int32_t first = offsets[0];
    int count = offsets[1] - first;
    if (count == 0)
        return (bsp_line){0};
    if (operand->flipped)
        return (bsp_line){count, info->row_indices + first, info->column_blocks + first, first};
    return (bsp_line){count, info->column_indices + first, NULL, first};
}

// Has no branch on the positions, which would be mispredicted half of the time.
static int merge(bsp_overlap *self) {
    const bsp_line first = self->lines[0], second = self->lines[1];
    int i = self->next[0], j = self->next[1], found = 0;
    while (i < first.count && j < second.count && found < BSP_OVERLAP_CHUNK) {
        int32_t left = first.positions[i], right = second.positions[j];
        self->matches[0][found] = i;
        self->matches[1][found] = j;
        found += left == right;
        i += left <= right;
        j += right <= left;
    }
    self->next[0] = i;
    self->next[1] = j;
    return found;
}

// The first index from `low` whose position is `wanted` or more, or else the line's count.
static int gallop(const bsp_line *line, int64_t low, int32_t wanted) {
    int64_t high = low;
    for (int64_t leap = 1; high < line->count && line->positions[high] < wanted; leap *= 2) {
        low = high + 1;
        high += leap;
    }
    return (int)bsp_lower_bound(line->positions, low, bsp_min(high, line->count), wanted);
}

static int walk_shorter(bsp_overlap *self, int shorter, int longer) {
    const bsp_line *few = &self->lines[shorter], *many = &self->lines[longer];
    int i = self->next[shorter], j = self->next[longer], found = 0;
    for (; i < few->count && j < many->count && found < BSP_OVERLAP_CHUNK; i++) {
        j = gallop(many, j, few->positions[i]);
        self->matches[shorter][found] = i;
        self->matches[longer][found] = j;
        found += j < many->count && many->positions[j] == few->positions[i];
    }
    self->next[shorter] = i;
    self->next[longer] = j;
    return found;
}

int bsp_overlap_next(bsp_overlap *overlap) {
    int shorter = overlap->lines[1].count < overlap->lines[0].count, longer = !shorter;
    if (overlap->lines[longer].count / LOPSIDED < overlap->lines[shorter].count)
        return merge(overlap);
    return walk_shorter(overlap, shorter, longer);
}

bsp_union bsp_union_start(const bsp_operand *operand, int64_t batch, const int32_t *block_lines,
                          int count) {
    bsp_union walk = {.count = count};
    for (int g = 0; g < count; g++)
        walk.lines[g] = bsp_line_of(operand, batch, block_lines[g]);
    return walk;
}

int64_t bsp_union_next(bsp_union *walk, int32_t *blocks) {
    const bsp_line *lines = walk->lines;
    int *next = walk->next;
    int32_t position = INT32_MAX;
    for (int g = 0; g < walk->count; g++)
        if (next[g] < lines[g].count && lines[g].positions[next[g]] < position)
            position = lines[g].positions[next[g]];
    for (int g = 0; g < walk->count; g++) {
        bool present = next[g] < lines[g].count && lines[g].positions[next[g]] == position;
        blocks[g] = present ? bsp_line_block(&lines[g], next[g]++) : -1;
    }
    return position == INT32_MAX ? -1 : position;
}
