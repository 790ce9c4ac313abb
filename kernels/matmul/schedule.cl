// Writes the schedule of a grouped product from the ends of its groups. Work-group g lists the
// tiles of group g, and the last one those of the rows after all groups.
//
// Each work-group reads all the ends to find its own place, which spares a launch for a scan.
//
// Options:
//   THREADS  Threads in a work-group.
#include "kernels/common/report.h"
#include "kernels/matmul/arguments.h"

FUNCTION int parts_of(int length, int each) {
    return (int)(((u32)length + (u32)each - 1) / (u32)each);
}

// A group has `parts` times the tiles of one: bands of rows, or the parts of split-K.
typedef struct group {
    int first, length, parts;
} group;

// Sums over all groups, or over those before the work-group's own.
typedef struct census {
    int first_bad; // The first end that is out of order, or the number of groups.
    int parts, parts_before;
    int splits, splits_before, partials_before; // Of the groups with split-K.
} census;

FUNCTION int end_of(grouping_task task, GLOBAL const int *ends, int group) {
    return group < 0 ? 0 : ends[task.ends_origin + group * task.ends_stride];
}

FUNCTION void find_bad_end(grouping_task task, GLOBAL const int *ends, int thread,
                           LOCAL census *all) {
    for (int g = thread; g < task.groups; g += THREADS) {
        int end = end_of(task, ends, g);
        if (end < end_of(task, ends, g - 1) || end > task.extent)
            atomic_min(&all->first_bad, g);
    }
}

// With a bad end, every group is empty.
FUNCTION group group_at(grouping_task task, GLOBAL const int *ends, bool is_bad, int g) {
    int first = is_bad ? 0 : end_of(task, ends, g - 1);
    int length = (g == task.groups ? task.extent : is_bad ? 0 : end_of(task, ends, g)) - first;
    group result = {first, length,
                    task.grouping == GROUPED_ROWS ? parts_of(length, task.height)
                                                  : max(1, parts_of(length, task.longest_part))};
    return result;
}

FUNCTION void take_census(grouping_task task, GLOBAL const int *ends, bool is_bad, int own_length,
                          int thread, LOCAL census *all) {
    bool by_depth = task.grouping == GROUPED_DEPTH;
    for (int g = thread; g < task.groups + task.has_rest; g += THREADS) {
        group other = group_at(task, ends, is_bad, g);
        // Where tiles differ in depth, the deepest go first, to even out the last round.
        bool is_before =
            by_depth && other.length != own_length ? other.length > own_length : g < group_id();
        atomic_add(&all->parts, other.parts);
        atomic_add(&all->parts_before, is_before ? other.parts : 0);
        if (by_depth && other.parts > 1) {
            atomic_add(&all->splits, 1);
            atomic_add(&all->splits_before, (int)is_before);
            atomic_add(&all->partials_before, is_before ? other.parts : 0);
        }
    }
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

FUNCTION void write_band_tile(grouping_task task, group own, int index, GLOBAL int *tile) {
    write_place(task, own.first, own.parts, index, tile);
    tile[TILE_FIRST_STEP] = 0;
    tile[TILE_STEP_COUNT] = group_id() < task.groups ? task.steps : 0;
    tile[TILE_PARTIAL] = -1;
    tile[TILE_GROUP_END(task.segments)] = own.first + own.length;
}

FUNCTION void write_part_tile(grouping_task task, group own, int first_partial, int index,
                              GLOBAL int *tile) {
    int tiles = task.down * task.across, part = index / tiles;
    int steps = parts_of(own.length, task.step_depth);
    int first_step = (int)((i64)steps * part / own.parts);
    write_place(task, 0, task.down, index % tiles, tile);
    tile[TILE_FIRST_STEP] = own.first + first_step * task.step_depth;
    tile[TILE_STEP_COUNT] = (int)((i64)steps * (part + 1) / own.parts) - first_step;
    tile[TILE_PARTIAL] = own.parts > 1 ? first_partial + index : -1;
    tile[TILE_GROUP_END(task.segments)] = own.first + own.length;
}

FUNCTION void write_reduction(grouping_task task, group own, int first_partial, int index,
                              GLOBAL int *entry) {
    int tiles = task.down * task.across;
    write_place(task, 0, task.down, index, entry);
    entry[TILE_FIRST_STEP] = first_partial + index;
    entry[TILE_STEP_COUNT] = own.parts;
    entry[PARTIAL_STRIDE] = tiles;
}

FUNCTION void write_header(grouping_task task, census all, GLOBAL const int *ends,
                           GLOBAL int *tiles, GLOBAL bad_index_record *report) {
    tiles[HEADER_TILES] = all.parts * task.down * task.across;
    tiles[HEADER_REDUCTIONS] = all.splits * task.down * task.across;
    tiles[HEADER_IS_BAD] = all.first_bad < task.groups;
    if (all.first_bad < task.groups) {
        bad_index_record record = {1, OPERAND_ENDS,  end_of(task, ends, all.first_bad),
                                   0, task.extent,   0,
                                   0, all.first_bad, 0};
        file_report(report, record);
    }
}

KERNEL(THREADS)
matmul_schedule(const grouping_task task, GLOBAL const int *ends, GLOBAL int *schedule,
                GLOBAL bad_index_record *report) {
    LOCAL_ARRAY(census, shared, 1);
    if (local_id() == 0) {
        census none = {task.groups, 0, 0, 0, 0, 0};
        shared[0] = none;
    }
    group_barrier();
    EACH_THREAD (THREADS) {
        find_bad_end(task, ends, thread, shared);
    }
    group_barrier();
    bool is_bad = shared[0].first_bad < task.groups;
    group own = group_at(task, ends, is_bad, group_id());
    EACH_THREAD (THREADS) {
        take_census(task, ends, is_bad, own.length, thread, shared);
    }
    group_barrier();

    census all = shared[0];
    if (group_id() == 0 && local_id() == 0)
        write_header(task, all, ends, schedule + task.tiles_at, report);
    int tiles = task.down * task.across, words = TILE_WORDS(task.segments);
    GLOBAL int *first = schedule + task.tiles_at + all.parts_before * tiles * words;
    for (int i = local_id(); i < own.parts * tiles; i += WORK_ITEMS(THREADS)) {
        if (task.grouping == GROUPED_ROWS)
            write_band_tile(task, own, i, first + i * words);
        else
            write_part_tile(task, own, all.partials_before * tiles, i, first + i * words);
    }
    if (task.grouping == GROUPED_ROWS || own.parts == 1)
        return;
    first = schedule + task.reductions_at + all.splits_before * tiles * words;
    for (int i = local_id(); i < tiles; i += WORK_ITEMS(THREADS))
        write_reduction(task, own, all.partials_before * tiles, i, first + i * words);
}
