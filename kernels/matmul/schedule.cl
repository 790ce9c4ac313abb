// Writes the schedule of a grouped product from the ends of its groups. Work-group g lists the
// tiles of group g, and the last one those of the rows after all groups.
//
// Each thread reads all the ends to find its group's place, which spares a scan and its barriers.
//
// Options:
//   THREADS  Threads in a work-group.
#include "kernels/common/report.h"
#include "kernels/matmul/arguments.h"

FUNCTION int parts_of(int length, int each) {
    return (int)(((u32)length + (u32)each - 1) / (u32)each);
}

// A group has `parts` times the tiles of one: bands of rows, or the parts of split-K.
typedef struct census {
    int first, length, parts;
    int parts_before, all_parts;
    int partials_before, splits_before, all_splits; // Of the groups with split-K.
} census;

FUNCTION int end_of(grouping_task task, GLOBAL const int *ends, int group) {
    return group < 0 ? 0 : ends[task.ends_origin + group * task.ends_stride];
}

// -1 if they are all in order.
FUNCTION int find_bad_end(grouping_task task, GLOBAL const int *ends) {
    int bad = -1;
    for (int g = task.groups - 1; g >= 0; g--) {
        int end = end_of(task, ends, g);
        bad = end < end_of(task, ends, g - 1) || end > task.extent ? g : bad;
    }
    return bad;
}

// With a bad end, every group is empty.
FUNCTION int start_of(grouping_task task, GLOBAL const int *ends, bool is_bad, int group) {
    return group > task.groups ? task.extent : is_bad ? 0 : end_of(task, ends, group - 1);
}

FUNCTION int count_parts(grouping_task task, int length) {
    if (task.grouping == GROUPED_ROWS)
        return (int)(((u32)length + (u32)task.height - 1) >> (31 - leading_zeros(task.height)));
    return length > task.longest_part ? parts_of(length, task.longest_part) : 1;
}

FUNCTION census take_census(grouping_task task, GLOBAL const int *ends, bool is_bad, int own) {
    census all = {start_of(task, ends, is_bad, own), 0, 0, 0, 0, 0, 0, 0};
    all.length = start_of(task, ends, is_bad, own + 1) - all.first;
    all.parts = count_parts(task, all.length);
    bool by_depth = task.grouping == GROUPED_DEPTH;
    for (int g = 0, start = 0; g < task.groups + task.has_rest; g++) {
        int end = start_of(task, ends, is_bad, g + 1), length = end - start;
        int parts = count_parts(task, length);
        // Where tiles differ in depth, the deepest go first, to even out the last round.
        bool is_before = by_depth && length != all.length ? length > all.length : g < own;
        bool is_split = by_depth && parts > 1;
        all.parts_before += is_before ? parts : 0;
        all.all_parts += parts;
        all.partials_before += is_before && is_split ? parts : 0;
        all.splits_before += is_before && is_split;
        all.all_splits += is_split;
        start = end;
    }
    return all;
}

// Tile `index` of `bands` rows of tiles, which are covered panel by panel.
FUNCTION void write_place(grouping_task task, int first_row, int bands, int index,
                          GLOBAL int *tile) {
    int first = index / bands / task.panel * task.panel;
    int across = min(task.panel, task.across - first), own = index - first * bands;
    tile[TILE_BATCH] = group_id() < task.groups ? group_id() : 0;
    tile[TILE_ROW] = first_row + own / across * task.height;
    for (int s = 0; s < task.segments; s++) {
        tile[TILE_COLUMN(s)] = (first + own % across) * task.segment;
        tile[TILE_C_BLOCK(task.segments, s)] = 0;
    }
}

FUNCTION void write_band_tile(grouping_task task, census own, int index, GLOBAL int *tile) {
    write_place(task, own.first, own.parts, index, tile);
    tile[TILE_FIRST_STEP] = 0;
    tile[TILE_STEP_COUNT] = group_id() < task.groups ? task.steps : 0;
    tile[TILE_PARTIAL] = -1;
    tile[TILE_GROUP_END(task.segments)] = own.first + own.length;
}

FUNCTION void write_part_tile(grouping_task task, census own, int index, GLOBAL int *tile) {
    int tiles = task.down * task.across, part = index / tiles;
    int steps = parts_of(own.length, task.step_depth);
    int first_step = (int)((i64)steps * part / own.parts);
    write_place(task, 0, task.down, index % tiles, tile);
    tile[TILE_FIRST_STEP] = own.first + first_step * task.step_depth;
    tile[TILE_STEP_COUNT] = (int)((i64)steps * (part + 1) / own.parts) - first_step;
    tile[TILE_PARTIAL] = own.parts > 1 ? own.partials_before * tiles + index : -1;
    tile[TILE_GROUP_END(task.segments)] = own.first + own.length;
}

FUNCTION void write_reduction(grouping_task task, census own, int index, GLOBAL int *entry) {
    int tiles = task.down * task.across;
    write_place(task, 0, task.down, index, entry);
    entry[TILE_FIRST_STEP] = own.partials_before * tiles + index;
    entry[TILE_STEP_COUNT] = own.parts;
    entry[PARTIAL_STRIDE] = tiles;
}

KERNEL(THREADS)
matmul_schedule(const grouping_task task, GLOBAL const int *ends, GLOBAL int *schedule,
                GLOBAL bad_index_record *report) {
    int bad = find_bad_end(task, ends);
    census own = take_census(task, ends, bad >= 0, group_id());
    int tiles = task.down * task.across, words = TILE_WORDS(task.segments);
    GLOBAL int *first = schedule + task.tiles_at;
    if (group_id() == 0 && local_id() == 0) {
        first[HEADER_TILES] = own.all_parts * tiles;
        first[HEADER_REDUCTIONS] = own.all_splits * tiles;
        first[HEADER_IS_BAD] = bad >= 0;
        if (bad >= 0) {
            bad_index_record record = {
                1, OPERAND_ENDS, end_of(task, ends, bad), 0, task.extent, 0, 0, bad, 0};
            file_report(report, record);
        }
    }
    first += own.parts_before * tiles * words;
    for (int i = local_id(); i < own.parts * tiles; i += WORK_ITEMS(THREADS)) {
        if (task.grouping == GROUPED_ROWS)
            write_band_tile(task, own, i, first + i * words);
        else
            write_part_tile(task, own, i, first + i * words);
    }
    if (task.grouping == GROUPED_ROWS || own.parts == 1)
        return;
    first = schedule + task.reductions_at + own.splits_before * tiles * words;
    for (int i = local_id(); i < tiles; i += WORK_ITEMS(THREADS))
        write_reduction(task, own, i, first + i * words);
}
