// Matmul on Hopper, warp-specialised. A persistent work-group works through its list of tiles, each
// ROW_GROUP x HEIGHT rows by WIDTH. One producer warp walks the steps and fills a ring of STAGES
// with TMA; it runs ahead into the next tile. DOWN x ACROSS consumer warpgroups multiply each stage
// with wgmma.
//
// Options: those of epilogue.h, and
//   X_DTYPE, C_DTYPE              The dtypes of both inputs, and of C.
//   X_SPARSE, Y_SPARSE, C_SPARSE  1 if that operand lacks blocks.
//   X_DEPTH_MAJOR, Y_DEPTH_MAJOR  1 if that input is contiguous along k.
//   C_DEPTH_MAJOR                 1 if C is row-major.
//   HEIGHT, WIDTH, DEPTH          Rows and columns of a tile, and values of k in a step.
//   SEGMENT                       Columns of the tile that are neighbours in C.
//   ROW_GROUP                     Block rows of a sparse X, of HEIGHT each, that share a load of Y.
//   BLOCKS_DEEP                   Blocks of X along the depth of a step.
//   C_ROWS                        Block rows of a sparse C in a tile.
//   X_PIECE                       Rows of the tile that are neighbours in X.
//   DOWN, ACROSS                  Consumer warpgroups down and across the tile.
//   PRODUCERS                     The producer's threads: 32, or 128 that share a gathered X.
//   MULTICAST                     1 if a cluster of two work-groups shares each load of Y.
//   X_SPAN, Y_SPAN                Contiguous elements in a row of that input's panel.
//   X_EDGE_DEPTH, Y_EDGE_DEPTH    The depth of a TMA box near the overhang, or 0: see shape.cuh.
//   C_SPAN, C_BOX_OUTER           The contiguous and the other side of a TMA box of C.
//   EPILOGUE_STAGES, SUBTILE_N    A consumer's epilogue subtiles, and their side along wgmma's n.
//   STAGES                        Steps that the ring in local memory holds.
//   POOL_BYTES                    Local memory of a work-group.
//   OCCUPANCY                     Work-groups that must fit a compute unit.
#include "kernels/matmul/sm90/gather.cuh"
#include "kernels/matmul/sm90/output.cuh"

// A warp holds 32 steps, one in each lane.
struct step {
    int k, batch, y_block_or_mask, x_blocks[X_BLOCKS];
};

FUNCTION step load_steps(const matmul_arguments &shape, const int *schedule, int tile, int from) {
    int index = from + local_id() % 32;
    const int *words =
        schedule + (from_lane(tile, TILE_FIRST_STEP) + index) * (STEP_X_BLOCK + X_BLOCKS);
    step own = {};
    if (GROUPING) {
        own.k = (int)((u32)from_lane(tile, TILE_FIRST_STEP) + (u32)index * DEPTH);
    } else if (index < step_count(shape, tile)) {
        own.k = __ldg(words + STEP_K);
        own.batch = __ldg(words + STEP_BATCH);
        own.y_block_or_mask = __ldg(words + STEP_Y_BLOCK);
        UNROLL
        for (int i = 0; i < X_BLOCKS; i++)
            own.x_blocks[i] = __ldg(words + STEP_X_BLOCK + i);
    }
    return own;
}

// Fills `lines` lines of a panel, from shared address `target`. `part` is the end of a group along
// the depth, or 1 for the partners of gates.
FUNCTION void load_lines(panel p, int lines, u32 target, const tensor_map &map,
                         matmul_map_axes axes, bool sparse, bool multicast, int line, int k,
                         int matrix, int part, u32 barrier) {
    int inner = p.depth_major ? k : line, outer = p.depth_major ? line : k;
    UNROLL
    for (int chunk = 0; chunk < (p.depth_major ? p.depth : lines) / p.span; chunk++) {
        tma_coordinates box = locate(axes, sparse, inner + chunk * p.span, outer, matrix);
        if (GROUPING == GROUPED_DEPTH)
            box = cut_at(box, part);
        else if (GATED)
            box.at[2] = part;
        if (multicast)
            tma_load_multicast(target + chunk * chunk_bytes(p), &map, box, barrier);
        else
            tma_load(target + chunk * chunk_bytes(p), &map, box, barrier);
        if (axes.box_chunks > 1)
            break;
    }
}

// The same through an input's edge maps, for a segment of Y or a piece of X.
template <bool is_x>
FUNCTION void load_edge_lines(const matmul_arguments &shape, const operand_maps &maps, u32 target,
                              int line, int k, int matrix, u32 barrier) {
    const panel p = is_x ? X_PANEL : Y_PANEL;
    const int lines = is_x ? X_PIECE : SEGMENT, edge_depth = is_x ? X_EDGE_DEPTH : Y_EDGE_DEPTH;
    NO_UNROLL
    for (int deep = 0; deep < p.depth; deep += p.depth_major ? p.span : edge_depth) {
        const tensor_map *map = edge_map(shape, maps, is_x, k + deep);
        NO_UNROLL
        for (int n = 0; n < lines; n += p.depth_major ? lines : p.span) {
            tma_coordinates box = locate(
                is_x ? maps.x_axes : maps.y_axes, is_x ? X_SPARSE : Y_SPARSE,
                p.depth_major ? k + deep : line + n, p.depth_major ? line + n : k + deep, matrix);
            if (MULTICAST && !is_x)
                tma_load_multicast(target + panel_offset(p, n, deep), map, box, barrier);
            else
                tma_load(target + panel_offset(p, n, deep), map, box, barrier);
        }
    }
}

template <bool is_x>
FUNCTION void load_input(const matmul_arguments &shape, const operand_maps &maps, u32 target,
                         int line, int k, int matrix, int part, u32 barrier) {
    if ((is_x ? X_EDGE_DEPTH : Y_EDGE_DEPTH) > 0 && k + DEPTH > shape.depth)
        load_edge_lines<is_x>(shape, maps, target, line, k, matrix, barrier);
    else if (is_x)
        load_lines(X_PANEL, X_PIECE, target, maps.x, maps.x_axes, X_SPARSE, false, line, k, matrix,
                   part, barrier);
    else
        load_lines(Y_PANEL, SEGMENT, target, maps.y, maps.y_axes, Y_SPARSE, MULTICAST, line, k,
                   matrix, part, barrier);
}

// Loads the blocks of X that step `i` lists, each to the position that its bit in `mask` gives. A
// block is HEIGHT rows high, and one TMA box.
FUNCTION void load_x_blocks(const matmul_arguments &shape, const operand_maps &maps, u32 target,
                            const step &steps, int i, u32 mask, int first_k, u32 barrier) {
    const int at_once = X_BLOCKS < 4 ? X_BLOCKS : 4;
    int k = X_DEPTH == HEIGHT ? 0 : first_k % HEIGHT;
    UNROLL
    for (int first = 0; first < X_BLOCKS; first += at_once) {
        int blocks[at_once], positions[at_once];
        UNROLL
        for (int j = 0; j < at_once; j++, mask &= mask - 1) {
            blocks[j] = from_lane(steps.x_blocks[first + j], i);
            positions[j] = __ffs(mask) - 1;
        }
        if (elect_one()) {
            UNROLL
            for (int j = 0; j < at_once && (j == 0 || positions[j] >= 0); j++) {
                int own_k = first_k + positions[j] % BLOCKS_DEEP * X_DEPTH;
                tma_load(target + positions[j] * X_BYTES,
                         X_EDGE_DEPTH > 0 ? edge_map(shape, maps, true, own_k) : &maps.x,
                         {{X_DEPTH_MAJOR ? k : 0, X_DEPTH_MAJOR ? 0 : k, 0, 0, blocks[j]}},
                         barrier);
            }
        }
        if (mask == 0)
            break;
    }
}

// What a gathered X is read from.
struct gathered {
    const u8 *memory;
    const int *rows;
};

FUNCTION void produce_tile(const matmul_arguments &shape, const int *schedule,
                           const operand_maps &maps, gathered x, u8 *pool, int tile, step steps,
                           ring &position) {
    const int pieces = HEIGHT / X_PIECE;
    bool is_first_warp = PRODUCERS == 32 || from_lane(local_id(), 0) == 128 * CONSUMERS;
    int count = step_count(shape, tile), rows[pieces], x_bytes = 0;
    UNROLL
    for (int p = 0; p < pieces; p++) {
        rows[p] = row_at(tile, p * X_PIECE);
        x_bytes += !GATHERS && (p == 0 || rows[p] >= 0) ? X_BYTES / pieces : 0;
    }
    int first_batch = from_lane(tile, TILE_BATCH), columns[SEGMENTS], y_bytes = 0;
    UNROLL
    for (int s = 0; s < SEGMENTS; s++) {
        columns[s] = from_lane(tile, TILE_COLUMN(s));
        y_bytes += s == 0 || columns[s] >= 0 ? Y_BYTES / SEGMENTS : 0;
    }
    int end = group_end(tile), part = GROUPING == GROUPED_DEPTH ? end : 0;
    int first = GROUPING == GROUPED_DEPTH ? from_lane(tile, TILE_FIRST_STEP) : rows[0];
    lane_rows own_rows = GATHERS ? fetch_rows(x.rows + first, end - first) : lane_rows{};
    for (int from = 0; from < count; from += 32) {
        step later = load_steps(shape, schedule, tile, from + 32);
        for (int i = 0; i < min(32, count - from); i++, advance(position)) {
            int k = from_lane(steps.k, i), batch = first_batch + from_lane(steps.batch, i);
            int y_matrix = Y_SPARSE ? from_lane(steps.y_block_or_mask, i) : batch;
            int x_matrix = X_SPARSE ? from_lane(steps.x_blocks[0], i) : batch;
            u32 mask = X_BLOCKS > 1 ? from_lane(steps.y_block_or_mask, i) : 1;
            u32 stage = shared_address(pool) + position.stage * STAGE_BYTES;
            u32 full = shared_address(pool) + FULL_AT + 8 * position.stage;
            mbarrier_wait(full + (EMPTY_AT - FULL_AT), position.parity ^ 1);
            bool loads_y = loader_of(position.stage) == cluster_rank();
            if (is_first_warp && elect_one()) {
                if (X_BLOCKS > 1)
                    ((u32 *)(pool + MASKS_AT))[position.stage] = mask;
                mbarrier_arrive_expect(full, y_bytes + __popc(mask) * x_bytes);
                UNROLL
                for (int s = 0; s < SEGMENTS; s++)
                    if (loads_y && (s == 0 || columns[s] >= 0))
                        load_input<false>(shape, maps,
                                          stage + panel_offset(Y_PANEL, s * SEGMENT, 0), columns[s],
                                          k, y_matrix, GATED ? s : part, full);
                UNROLL
                for (int p = 0; p < pieces && X_BLOCKS == 1 && !GATHERS; p++)
                    if (p == 0 || rows[p] >= 0)
                        load_input<true>(shape, maps,
                                         stage + Y_BYTES + panel_offset(X_PANEL, p * X_PIECE, 0),
                                         rows[p], k, x_matrix, part, full);
            }
            if (X_BLOCKS > 1)
                load_x_blocks(shape, maps, stage + Y_BYTES, steps, i, mask, k, full);
            // Fetched first, so that they do not queue behind the copies.
            lane_rows next_rows = GATHERS && GROUPING == GROUPED_DEPTH
                                      ? fetch_rows(x.rows + k + DEPTH, end - k - DEPTH)
                                      : own_rows;
            if (GATHERS)
                gather_panel(shape, x.memory, own_rows, X_DEPTH_MAJOR ? k : rows[0],
                             stage + Y_BYTES, full);
            own_rows = next_rows;
        }
        steps = later;
    }
}

// The schedule is read two tiles ahead, and steps one, so that short tiles never wait for it.
FUNCTION void produce(const matmul_arguments &shape, const int *schedule, const operand_maps &maps,
                      gathered x, u8 *pool, tile_list tiles) {
    ring position = {0, 0};
    int tile = peek_tile(tiles, 0), next_tile = peek_tile(tiles, 1);
    step steps = load_steps(shape, schedule, tile, 0);
    for (; tiles.left > 0; drop_tile(tiles)) {
        int later_tile = peek_tile(tiles, 2);
        step next_steps = load_steps(shape, schedule, next_tile, 0);
        produce_tile(shape, schedule, maps, x, pool, tile, steps, position);
        tile = next_tile;
        next_tile = later_tile;
        steps = next_steps;
    }
    if (GATHERS)
        wait_for_copies();
}

// The block at depth `deep` of the tile's block row `g`.
FUNCTION void multiply_block(float (&sums)[FRAGMENTS][FRAGMENT_N / 2], u64 x, u64 y, int g,
                             int deep) {
    wgmma_fence();
    UNROLL
    for (int k = 0; k < X_DEPTH; k += 16) {
        u64 x_at_k = x + ((g * BLOCKS_DEEP + deep) * X_BYTES + panel_offset(X_PANEL, 0, k)) / 16;
#if X_ON_M
        wgmma<X_DTYPE == DTYPE_F16, X_DEPTH_MAJOR, Y_DEPTH_MAJOR>(
            sums[0], x_at_k, y + panel_offset(Y_PANEL, 0, k) / 16);
#else
        UNROLL
        for (int slab = 0; slab < OWN_WIDTH / 64; slab++)
            wgmma<X_DTYPE == DTYPE_F16, Y_DEPTH_MAJOR, X_DEPTH_MAJOR>(
                sums[g * (OWN_WIDTH / 64) + slab],
                y + panel_offset(Y_PANEL, slab * 64, deep * X_DEPTH + k) / 16, x_at_k);
#endif
    }
}

// Absent blocks are skipped, not taken as zeros, since Y may hold a NaN there.
FUNCTION void multiply_stage(float (&sums)[FRAGMENTS][FRAGMENT_N / 2], u32 stage, int consumer,
                             u32 mask) {
    tile_position own = fragment_origin(consumer, 0);
    if (CLUSTER > 1)
        stage &= 0x3ffff; // The higher bits hold the work-group's rank.
    u64 x = smem_descriptor(X_PANEL, stage + Y_BYTES + own.r / HEIGHT * X_BYTES +
                                         panel_offset(X_PANEL, own.r % HEIGHT, 0));
    u64 y = smem_descriptor(Y_PANEL, stage + panel_offset(Y_PANEL, own.n, 0));
    UNROLL
    for (int g = 0; g < (X_ON_M ? 1 : ROW_GROUP); g++) {
        u32 row = mask >> (X_ON_M ? own.r / HEIGHT : g * BLOCKS_DEEP) & (1 << BLOCKS_DEEP) - 1;
        if (X_BLOCKS > 1 && !row)
            continue;
        UNROLL
        for (int deep = 0; deep < BLOCKS_DEEP; deep++)
            if (BLOCKS_DEEP == 1 || row >> deep & 1)
                multiply_block(sums, x, y, g, deep);
    }
    wgmma_commit();
}

FUNCTION void pin_sums(float (&sums)[FRAGMENTS][FRAGMENT_N / 2]) {
    UNROLL
    for (int fragment = 0; fragment < FRAGMENTS; fragment++)
        pin(sums[fragment]);
}

// The stage's loader also waits for the other work-group of a cluster.
FUNCTION void release_stage(u32 pool, int stage) {
    if (stage < 0 || local_id() % 32 != 0)
        return;
    mbarrier_arrive(pool + EMPTY_AT + 8 * stage);
    if (loader_of(stage) != cluster_rank())
        mbarrier_arrive_in(loader_of(stage), pool + EMPTY_AT + 8 * stage);
}

// A consumer whose half of a tall tile is unused must still release each stage.
FUNCTION void skip_steps(u32 pool, int count, ring &position) {
    for (int i = 0; i < count; i++, advance(position)) {
        mbarrier_wait(pool + FULL_AT + 8 * position.stage, position.parity);
        release_stage(pool, position.stage);
    }
}

FUNCTION void consume(writer &out, float *partials, tile_list tiles) {
    u32 pool = shared_address(out.pool);
    ring position = {0, 0};
    for (int tile = peek_tile(tiles, 0), next_tile; tiles.left > 0;
         tile = next_tile, drop_tile(tiles)) {
        next_tile = peek_tile(tiles, 1);
        int count = step_count(out.shape, tile);
        if (IS_TALL && row_at(tile, 64 * out.consumer) < 0) {
            skip_steps(pool, count, position);
            continue;
        }
        if (IS_TALL)
            fetch_tall_blocks(out, tiles.next);
        bias_bits bias = fetch_bias(out.shape, out.finish, tile, out.consumer, out.warp);
        float sums[FRAGMENTS][FRAGMENT_N / 2] = {};
        pin_sums(sums);
        // One step's wgmma stays in flight while the stage before it is released.
        int held = -1;
        for (int i = 0; i < count; i++, advance(position)) {
            mbarrier_wait(pool + FULL_AT + 8 * position.stage, position.parity);
            if (GATHERS)
                fence_async_proxy();
            int mask =
                X_BLOCKS > 1 ? read_for_warp(((int *)(out.pool + MASKS_AT))[position.stage]) : 1;
            multiply_stage(sums, pool + position.stage * STAGE_BYTES, out.consumer, mask);
            WGMMA_WAIT(1);
            release_stage(pool, held);
            held = position.stage;
        }
        WGMMA_WAIT(0);
        pin_sums(sums);
        release_stage(pool, held);

        int partial = from_lane(tile, TILE_PARTIAL);
        if (!IS_TALL && CLUSTER == 1 && partial >= 0)
            write_partial(out, partials + (i64)partial * (ROW_GROUP * HEIGHT * WIDTH), sums);
        else if (CLUSTER == 1 || partial != PARTIAL_UNWANTED)
            write_tile(out, tile, sums, bias);
    }
    if (out.warp < STORE_WARPS && elect_one())
        WAIT_FOR_BULK_STORES(0);
}

#if CLUSTER > 1
#define IN_CLUSTERS __cluster_dims__(CLUSTER, 1, 1)
#else
#define IN_CLUSTERS
#endif

// The parameters of every family. Tensor maps stand for C, its copy, Y, and an X that is not
// gathered.
OCCUPANCY_KERNEL(THREADS, OCCUPANCY)
IN_CLUSTERS
matmul_hopper(const __grid_constant__ matmul_arguments shape, const int *RESTRICT schedule,
              float alpha, float beta, float *RESTRICT partials, const u8 *c,
              const u8 *RESTRICT bias, const u8 *copy, const int *RESTRICT x_rows, const u8 *x,
              const u8 *y, const __grid_constant__ operand_maps maps) {
    LOCAL_POOL(pool, POOL_BYTES);
    tile_list tiles = open_tile_list(shape, schedule);
    int warp = from_lane(local_id() / 32, 0);
    if (local_id() < STAGES) {
        mbarrier_init(shared_address(pool) + FULL_AT + 8 * local_id(), 1 + GATHERS * PRODUCERS);
        mbarrier_init(shared_address(pool) + EMPTY_AT + 8 * local_id(),
                      4 * CONSUMERS * (loader_of(local_id()) == cluster_rank() ? CLUSTER : 1));
        if (local_id() < CONSUMERS)
            mbarrier_init(shared_address(pool) + OLD_C_AT + 8 * local_id(), 1);
        fence_async_proxy();
    }
    if (CLUSTER > 1)
        cluster_barrier();
    else
        group_barrier();
    if (warp >= 4 * CONSUMERS) {
        produce(shape, schedule, maps, {x, x_rows + shape.x_rows_origin}, pool, tiles);
    } else {
        writer out = {shape,
                      maps,
                      pool,
                      open_epilogue(shape, schedule, alpha, beta, bias, nullptr),
                      CONSUMERS > 1 ? warp / 4 : 0,
                      warp % 4,
                      0,
                      0,
                      {-1, -1}};
        consume(out, partials, tiles);
    }
    // The other work-group may still arrive at this one's barriers.
    if (CLUSTER > 1)
        cluster_barrier();
}
