// The BSR family's tiles. kernels/matmul/bsr/team.h says what their parameters mean.
#include "base/error.h"
#include "base/host.h"
#include "ops/matmul/families/bsr/bsr.h"
#include "ops/matmul/families/pack.h"

enum {
    WIDEST_LOAD = 16,    // Bytes.
    STRETCH_BYTES = 192, // Of the values, that a team should read with one load.
    LEAST_TURNS = 4,     // The steps that a slice should have, to outweigh adding up the slices.
    USUAL_THREADS = 128, // A work-group waits for its longest row, so a small one is better.
    WAVE = 32,
    BUSY_THREADS = 1024, // Of a compute unit.
    BUSY_BLOCKS = 8,     // Of a compressed C, for each compute unit.
    FEW_CPU_COLUMNS = 8,
    MOST_STAGES = 8,
    MOST_SUMS = 64, // Of a thread.
    LOOP_REGISTERS = 32,
    UNIT_REGISTERS = 64 * 1024,
};

static const bsp_parameter parameters[] = {
    {"bsr", offsetof(bsp_bsr_tile, bsr)},
    BSP_TILE_PARAMETER(width),
    BSP_TILE_PARAMETER(depth),
    {"down", offsetof(bsp_bsr_tile, down)},
    {"across", offsetof(bsp_bsr_tile, across)},
    {"slices", offsetof(bsp_bsr_tile, slices)},
    {"teams", offsetof(bsp_bsr_tile, teams)},
    {"stages", offsetof(bsp_bsr_tile, stages)},
    {"residents", offsetof(bsp_bsr_tile, occupancy)},
    BSP_TILE_PARAMETER(split),
    {"pack", offsetof(bsp_bsr_tile, pack)},
    {NULL},
};

// How an input is read.
typedef struct input {
    int bytes; // Of an element.
    bool depth_major;
    int unit; // The elements in a load: first the most that memory allows, and then the tile's.
} input;

// An oriented problem, and what follows from it for the tile.
typedef struct design {
    const bsp_traits *traits;
    bsp_matmul_problem problem;
    bsp_bsr_tile *own;
    input x, y;
    int sum_bytes;
    double items; // The tiles of C.
    double depth; // The values of k that an average one sums over in a batch.
    int near_slices;
} design;

// The largest power of two that divides both.
static int common_unit(int64_t a, int64_t b) {
    return (int)((a | b) & -(a | b));
}

// Whether neighbours within a block lie along the operand's depth.
static bool is_depth_major(const bsp_operand *compressed) {
    return compressed->flipped == bsp_is_column_major(compressed->layout->info.shape.block);
}

// Loads start at multiples of `line_side` or of `depth_side`, which are 0 for any multiple.
static input input_of(const bsp_operand *operand, int line_side, int depth_side) {
    input in = {(int)blksp_dtype_size(operand->dtype), operand->access.depth_major, 1};
    if (operand->layout)
        in.depth_major = line_side == 1 || (depth_side > 1 && is_depth_major(operand));
    // A unit lies within the matrix or outside it. Only the sums of a block's overhang are dropped.
    int64_t steps = in.depth_major ? operand->depth | depth_side
                                   : (operand->layout ? 0 : operand->lines) | line_side;
    if (operand->access.aligned)
        in.unit = common_unit(steps, WIDEST_LOAD / in.bytes);
    return in;
}

static int own_rows(const bsp_bsr_tile *own) {
    return (int)bsp_ceil_div(own->tile.height, own->down);
}

static int own_columns(const bsp_bsr_tile *own) {
    return (int)bsp_ceil_div(own->tile.width, own->across);
}

static int64_t local_bytes(const design *d, int slices, int teams) {
    const bsp_tile *tile = &d->own->tile;
    return (int64_t)slices * (teams * tile->height * (tile->width | 1) + 1) * d->sum_bytes +
           8 * teams + 32;
}

static bool fits(const design *d, int slices, int teams) {
    return d->own->down * d->own->across * slices * teams <= BSP_PORTABLE_THREADS &&
           local_bytes(d, slices, teams) <= BSP_PORTABLE_LOCAL_BYTES;
}

// The rows of sums that a thread has registers for, beside BSP_RUN columns.
static int most_rows(const design *d) {
    return d->sum_bytes == 8 && d->traits->has_few_registers ? BSP_RUN / 2 : BSP_RUN;
}

static blksp_status check_threads(const design *d) {
    const bsp_bsr_tile *own = d->own;
    BSP_TRY(bsp_tile_require_range("down", own->down, 1, own->tile.height));
    BSP_TRY(bsp_tile_require_range("across", own->across, 1, own->tile.width));
    if (own_rows(own) * own_columns(own) > MOST_SUMS)
        return BSP_UNSUPPORTED("down and across leave a thread %d sums, but the limit is %d",
                               own_rows(own) * own_columns(own), MOST_SUMS);
    return bsp_tile_require("depth", own->tile.depth, 1, WIDEST_LOAD / 2);
}

// Starts from `slices`, and has more while the device is not full.
static void default_slices(design *d, int slices) {
    bsp_bsr_tile *own = d->own;
    while (slices > 1 && !fits(d, slices, 1))
        slices--;
    double busy = (double)d->traits->info.compute_units * BUSY_THREADS;
    while (d->items * own->down * own->across * slices < busy && fits(d, 2 * slices, 1) &&
           d->depth / own->tile.depth >= 2 * slices * LEAST_TURNS)
        slices *= 2;
    bsp_default(&own->slices, bsp_takes_gpu_kernels(d->traits) ? slices : 1);
}

// Where each of Y's columns is contiguous, a block needs a small piece of many cache lines.
static bool is_worth_packing(const design *d) {
    const bsp_matmul_problem *problem = &d->problem;
    const bsp_operand *y = &problem->y;
    size_t piece = (size_t)bsp_block_depth(&problem->x) * blksp_dtype_size(y->dtype);
    double reuse = bsp_stored_share(&problem->x) * (double)problem->rows / d->own->tile.height;
    return bsp_takes_gpu_kernels(d->traits) && y->access.depth_major && reuse >= BSP_LEAST_REUSE &&
           y->lines > (piece < BSP_CACHE_LINE / 2 ? BSP_RUN : BSP_RUN * BSP_RUN);
}

static blksp_status complete_pack(design *d) {
    const bsp_matmul_problem *problem = &d->problem;
    bool may_pack = d->own->tile.split && problem->x.layout && bsp_may_pack(problem);
    bsp_default(&d->own->pack, may_pack && is_worth_packing(d));
    BSP_TRY(bsp_tile_require_range("pack", d->own->pack, 0, may_pack));
    if (d->own->pack)
        d->problem = bsp_packed(problem);
    return BLKSP_OK;
}

// The blocks of a row that a team should read at once.
static int blocks_at_once(const design *d, int block_depth) {
    int64_t wanted =
        bsp_ceil_div(STRETCH_BYTES, (int64_t)d->own->tile.height * block_depth * d->x.bytes);
    int count = (int)bsp_max(1, bsp_min(wanted, (int64_t)(d->depth / block_depth / LEAST_TURNS)));
    while (count > 3 && !bsp_is_power_of_two(count)) // Each count is a kernel to compile.
        count--;
    return count;
}

// A compressed X. With one vector, a thread's step is one load of the values. Where only narrow
// loads are aligned it has several, which share an index and an element of Y.
static blksp_status complete_multiply(design *d) {
    bsp_bsr_tile *own = d->own;
    bsp_tile *tile = &own->tile;
    const bsp_matmul_problem *problem = &d->problem;
    int block_depth = bsp_block_depth(&problem->x);
    tile->height = bsp_block_lines(&problem->x);
    BSP_TRY(complete_pack(d));
    d->x = input_of(&problem->x, tile->height, block_depth);
    d->y = input_of(&problem->y, 0, block_depth);
    int widest = WAVE * WIDEST_LOAD / d->sum_bytes >> d->traits->has_few_registers;
    bsp_default(&tile->width, bsp_fit_side(1, widest, problem->columns));
    BSP_TRY(bsp_tile_require("width", tile->width, 1, BSP_PORTABLE_THREADS));
    bsp_default(&own->across, bsp_ceil_div(tile->width, BSP_RUN));
    bool is_wide = own->across > BSP_RUN;
    int unit = tile->width == 1 ? d->x.unit : (int)bsp_min(d->x.unit, most_rows(d));
    int rows = most_rows(d);
    if (tile->width == 1 && unit * d->x.bytes == WIDEST_LOAD)
        rows = d->x.depth_major ? 1 : unit;
    else if (is_wide && d->sum_bytes == 4 && !d->traits->has_few_registers)
        rows *= 2;
    bsp_default(&own->down, bsp_ceil_div(tile->height, rows));
    bsp_default(&tile->depth, d->x.depth_major ? unit : 1);
    BSP_TRY(check_threads(d));
    if (block_depth % tile->depth != 0)
        return BSP_UNSUPPORTED("depth is %d, but must divide the block's %d", tile->depth,
                               block_depth);

    d->items = (double)problem->c.batch * (double)bsp_ceil_div(problem->rows, tile->height) *
               (double)bsp_ceil_div(problem->columns, tile->width);
    d->depth = bsp_stored_share(&problem->x) * (double)bsp_ceil_div(problem->depth, block_depth) *
               block_depth;
    int steps = block_depth / tile->depth;
    default_slices(d, is_wide           ? 1
                      : own->across > 1 ? steps
                                        : steps * blocks_at_once(d, block_depth));
    d->near_slices = !d->x.depth_major ? 1 : own->slices % steps == 0 ? steps : own->slices;
    return BLKSP_OK;
}

// A compressed C.
static blksp_status complete_sample(design *d) {
    bsp_bsr_tile *own = d->own;
    bsp_tile *tile = &own->tile;
    const bsp_matmul_problem *problem = &d->problem;
    int width = bsp_block_depth(&problem->c);
    tile->height = bsp_block_lines(&problem->c);
    BSP_TRY(complete_pack(d));
    d->x = input_of(&problem->x, tile->height, 0);
    d->y = input_of(&problem->y, width, 0);
    bsp_default(&tile->width, width);
    BSP_TRY(bsp_tile_require_range("width", tile->width, width, width));
    bsp_default(&own->down, bsp_ceil_div(tile->height, most_rows(d)));
    bsp_default(&own->across, bsp_ceil_div(width, BSP_RUN));
    int unit = (int)bsp_max(d->x.depth_major ? d->x.unit : 1, d->y.depth_major ? d->y.unit : 1);
    bsp_default(&tile->depth, bsp_min(unit, most_rows(d)));
    BSP_TRY(check_threads(d));

    d->items = (double)problem->c.layout->info.block_count;
    d->depth = (double)problem->depth;
    // Along a contiguous k, the slices read up to a cache line together.
    bool is_along_k = d->x.depth_major || d->y.depth_major;
    int line = BSP_CACHE_LINE / d->x.bytes / tile->depth;
    default_slices(d, is_along_k ? bsp_fit_side(1, line, problem->depth / tile->depth / LEAST_TURNS)
                                 : 1);
    d->near_slices = is_along_k ? own->slices : 1;
    return BLKSP_OK;
}

static int64_t waves_of(int threads) {
    return bsp_ceil_div(threads, WAVE);
}

// The usual size, or a larger one that leaves fewer lanes of its last wave idle.
static int default_teams(const design *d, int team) {
    int teams = (int)bsp_max(1, USUAL_THREADS / team);
    while (teams > 1 && !fits(d, d->own->slices, teams))
        teams--;
    for (int more = teams; fits(d, d->own->slices, more); more++)
        if (10 * more * team >= 9 * WAVE * waves_of(more * team))
            return more;
    return teams;
}

// Settles the input's unit for a thread that has `lines`. Returns the registers of a step.
static int fit_unit(input *in, int lines, int depth) {
    in->unit = common_unit(in->unit, in->depth_major ? depth : lines);
    return lines * depth / in->unit * (int)bsp_ceil_div((int64_t)in->unit * in->bytes, 4);
}

// As many loads in flight as the registers hold. With one vector a thread gets half of them, since
// more threads hide the start and the end of a row.
static blksp_status complete_pipeline(design *d, int threads) {
    bsp_bsr_tile *own = d->own;
    const bsp_matmul_problem *problem = &d->problem;
    int rows = own_rows(own), columns = own_columns(own), sums = rows * columns * d->sum_bytes / 4;
    int step = fit_unit(&d->x, rows, own->tile.depth) + fit_unit(&d->y, columns, own->tile.depth);
    int fixed = LOOP_REGISTERS + sums;
    if (problem->x.layout)
        step += problem->x.flipped ? 4 : 2; // Its indices.
    else
        fixed += 2 * (rows + columns); // The lines' addresses.
    int budget = own->tile.width == 1 || d->traits->has_few_registers ? 72 : 132;
    int stages = (int)bsp_max(1, bsp_min(MOST_STAGES, (budget - fixed) / step));
    if (problem->c.layout)
        stages = bsp_fit_side(1, stages,
                              bsp_ceil_div(problem->depth, (int64_t)own->tile.depth * own->slices));
    bsp_default(&own->stages, bsp_takes_gpu_kernels(d->traits) ? stages : 1);
    BSP_TRY(bsp_tile_require_range("stages", own->stages, 1, 2 * MOST_STAGES));
    int64_t registers = bsp_max(48, (fixed + own->stages * step - 1) / 8 * 8);
    bsp_default(&own->occupancy,
                bsp_max(1, bsp_min(16, UNIT_REGISTERS / (registers * WAVE * waves_of(threads)))));
    return bsp_tile_require_range("residents", own->occupancy, 1, 16);
}

static bsp_kernel_spec make_spec(const design *d) {
    const bsp_matmul_problem *problem = &d->problem;
    const bsp_bsr_tile *own = d->own;
    bsp_kernel_spec spec =
        problem->c.layout
            ? bsp_matmul_spec("kernels/matmul/bsr/sample.cl", "matmul_bsr_sample", problem)
            : bsp_matmul_spec("kernels/matmul/bsr/multiply.cl", "matmul_bsr", problem);
    spec.serial_on_cpu = true;
    bsp_matmul_define_epilogue(problem, &spec);
    bsp_define(&spec, "X_DEPTH_MAJOR", d->x.depth_major);
    bsp_define(&spec, "Y_DEPTH_MAJOR", d->y.depth_major);
    bsp_define(&spec, "X_UNIT", d->x.unit);
    bsp_define(&spec, "Y_UNIT", d->y.unit);
    bsp_define(&spec, "HEIGHT", own->tile.height);
    bsp_define(&spec, "WIDTH", own->tile.width);
    bsp_define(&spec, "DEPTH", own->tile.depth);
    bsp_define(&spec, "DOWN", own->down);
    bsp_define(&spec, "ACROSS", own->across);
    bsp_define(&spec, "SLICES", own->slices);
    bsp_define(&spec, "NEAR_SLICES", d->near_slices);
    bsp_define(&spec, "TEAMS", own->teams);
    bsp_define(&spec, "STAGES", own->stages);
    bsp_define(&spec, "OCCUPANCY", own->occupancy);
    if (problem->x.layout) {
        bsp_define(&spec, "BLOCK_DEPTH", bsp_block_depth(&problem->x));
        bsp_define(&spec, "BY_COLUMNS", problem->x.flipped);
        bsp_define(&spec, "FAR_K", problem->y.access.depth_inner > UINT32_MAX / d->y.bytes);
        bsp_define(&spec, "RAGGED", problem->depth % bsp_block_depth(&problem->x) != 0);
    }
    return spec;
}

// Where it measured faster than the other families. By itself, `slices` asks for a narrow one.
static bool suits_standard_blocks(const design *d) {
    const bsp_matmul_problem *problem = &d->problem;
    if (d->own->slices != BSP_UNSET)
        return false;
    if (problem->c.layout) // Then no sum is split, so the blocks must fill the device.
        return problem->c.sparse && problem->block < BSP_SMALL_BLOCK &&
               problem->c.layout->info.block_count >=
                   (int64_t)BUSY_BLOCKS * d->traits->info.compute_units;
    if (!problem->x.sparse)
        return false;
    // A CPU's other kernel is quick only on whole vectors of Y's columns.
    if (!bsp_takes_gpu_kernels(d->traits))
        return problem->block <= BSP_SMALL_BLOCK &&
               (problem->columns <= FEW_CPU_COLUMNS || problem->y.access.depth_major);
    if (problem->block <= BSP_SMALL_BLOCK)
        return problem->block < BSP_SMALL_BLOCK || problem->columns <= BSP_NARROW_COLUMNS;
    return problem->x.dtype == BLKSP_F64 && problem->columns == 1;
}

// A compressed input becomes X, and the blocks of a compressed C become row-major.
static blksp_status orient(const bsp_matmul_problem *given, design *d) {
    if (!!given->x.layout + !!given->y.layout + !!given->c.layout != 1 ||
        (!given->has_other_block && given->block > BSP_LONGEST_SIDE))
        return BSP_UNSUPPORTED(
            "the BSR kernel needs exactly one compressed operand, with blocks of up to %d",
            BSP_LONGEST_SIDE);
    d->own->tile.exchanges = given->c.layout ? !is_depth_major(&given->c) : !given->x.layout;
    d->problem = d->own->tile.exchanges ? bsp_matmul_exchanged(given) : *given;
    if (!given->has_other_block && d->own->bsr == BSP_UNSET && !suits_standard_blocks(d))
        return BSP_UNSUPPORTED("these standard blocks get the BSR kernel only with bsr=1");
    d->sum_bytes = given->c.dtype == BLKSP_F64 ? 8 : 4;
    return BLKSP_OK;
}

static blksp_status complete(const bsp_query *query, bsp_choice *choice) {
    bsp_bsr_tile *own = (bsp_bsr_tile *)&choice->tile;
    design d = {query->traits, .own = own};
    BSP_TRY(orient(query->problem, &d));
    bsp_default(&own->bsr, 1);
    bsp_default(&own->tile.split, 1);
    BSP_TRY(bsp_tile_require_range("bsr", own->bsr, 1, 1));
    BSP_TRY(bsp_tile_require_range("split", own->tile.split, 0, 1));
    BSP_TRY(d.problem.c.layout ? complete_sample(&d) : complete_multiply(&d));
    BSP_TRY(bsp_tile_require_range("slices", own->slices, 1, BSP_PORTABLE_THREADS));
    int team = own->down * own->across * own->slices;
    bsp_default(&own->teams, default_teams(&d, team));
    BSP_TRY(bsp_tile_require_range("teams", own->teams, 1, BSP_PORTABLE_THREADS));
    if (!fits(&d, own->slices, own->teams))
        return BSP_UNSUPPORTED("the tile needs %d threads and %" PRId64
                               " bytes of local memory, but the limits are %d and %d",
                               team * own->teams, local_bytes(&d, own->slices, own->teams),
                               BSP_PORTABLE_THREADS, BSP_PORTABLE_LOCAL_BYTES);
    choice->threads = team * own->teams;
    BSP_TRY(complete_pipeline(&d, choice->threads));
    choice->workers = query->traits->info.compute_units * own->occupancy;
    choice->spec = make_spec(&d);
    return BLKSP_OK;
}

const bsp_family bsp_matmul_bsr = {
    .name = "BSR",
    .tier = BLKSP_TIER_PORTABLE,
    .parameters = parameters,
    .selector = "bsr",
    .accept = bsp_portable_accept,
    .complete = complete,
};

blksp_status bsp_choose_for_blocks(const bsp_traits *traits, const bsp_request *request,
                                   bsp_choice *out) {
    if (!((const bsp_matmul_problem *)request->problem)->has_other_block)
        return bsp_choose(traits, request, 0, out);
    if (request->tier != BLKSP_TIER_AUTO && request->tier != BLKSP_TIER_PORTABLE)
        return BSP_UNSUPPORTED("the %s tier declines: it needs square blocks of a power of 2, "
                               "which adapt_layout can give",
                               blksp_tier_name(request->tier));
    BSP_TRY(bsp_portable_accept(&(bsp_query){traits, request->problem, 0}));
    return bsp_choose_tile(traits, request, &bsp_matmul_bsr, 0, out);
}
