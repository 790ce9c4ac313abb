// wgmma and TMA: kernels/attention/sm90/attention.cu.
#include "base/error.h"
#include "base/host.h"
#include "ops/attention/commands/commands.h"
#include "ops/attention/families/sm90/tile.h"

#include <string.h>

#define LARGEST_STRIDE (INT64_C(1) << 39)

static const bsp_parameter parameters[] = {
    BSP_ATTENTION_PARAMETER(height),
    BSP_ATTENTION_PARAMETER(width),
    {"stages", offsetof(sm90_tile, stages)},
    {"residents", offsetof(sm90_tile, occupancy)},
    {"persistent", offsetof(sm90_tile, persistent)},
    BSP_ATTENTION_PARAMETER(panel),
    BSP_ATTENTION_PARAMETER(split),
    {"turns", offsetof(sm90_tile, turns)},
    {"fused", offsetof(sm90_tile, fused)},
    BSP_ATTENTION_PARAMETER(per_head),
    {"gather", offsetof(bsp_attention_tile, gathers)},
    {NULL},
};

static blksp_status accept_view(const attention_view *view, const char *name) {
    if (!view->present)
        return BLKSP_OK;
    if (!view->aligned)
        return BSP_UNSUPPORTED("%s needs contiguous features, and its offset and other strides in "
                               "multiples of 16 bytes",
                               name);
    if (bsp_max(view->batch, bsp_max(view->head, view->token)) >= LARGEST_STRIDE ||
        bsp_min(view->batch, bsp_min(view->head, view->token)) < 0)
        return BSP_UNSUPPORTED("%s has a stride that is negative, or 2^40 bytes or more", name);
    return BLKSP_OK;
}

static blksp_status accept(const bsp_query *query) {
    const bsp_attention_problem *problem = query->problem;
    const attention_arguments *shape = &problem->passes[query->pass];
    BSP_TRY(bsp_attention_accept_half(query, 8));
    if (problem->has_relative_terms)
        return BSP_UNSUPPORTED("it takes no relative terms");
    if (bsp_has_pair_features(problem) && 1 << problem->unpacked.own_shift < LEAST_SIDE)
        return BSP_UNSUPPORTED(
            "with a mask, a bias, dropout or functions, it needs query blocks of %d or more",
            LEAST_SIDE);
    if (bsp_min(shape->queries, shape->keys) == 0)
        return BSP_UNSUPPORTED("it takes at least one query and one key");
    if (bsp_is_paged(shape) && 1 << shape->page_shift < LEAST_SIDE)
        return BSP_UNSUPPORTED("it needs pages of %d or more, not %d", LEAST_SIDE,
                               1 << shape->page_shift);
    BSP_TRY(accept_view(&shape->q, "q"));
    BSP_TRY(accept_view(&shape->k, "k"));
    BSP_TRY(accept_view(&shape->v, "v"));
    BSP_TRY(accept_view(&shape->grad_o, "the gradient of o"));
    BSP_TRY(accept_view(&shape->out, "an output"));
    return query->pass == PASS_FORWARD ? BLKSP_OK
                                       : accept_view(&shape->second_out, "the gradient of v");
}

static double cost(const bsp_query *query) {
    static const bsp_attention_rates rates = {WGMMA_M, .products = 2800, .memory_bytes = 18};
    return bsp_attention_cost(query, &rates, bsp_sm90_gathers_by_default(query));
}

// A pass on a tile, whose parameters are filled in as they are chosen.
typedef struct design {
    const bsp_traits *traits;
    const attention_arguments *shape;
    int pass;
    int first_chunks, second_chunks; // Of the features of q and k, and of v.
    bool may_fuse, has_bias;
    sm90_tile *tile;
} design;

// A step's queries are then copied one by one, and the mailbox lists them.
static bool is_scattered(const attention_arguments *shape) {
    return bsp_attention_granule(shape) < LEAST_SIDE;
}

static int consumers(const design *d) {
    return d->tile->base.height > WGMMA_M ? 2 : 1;
}

static int64_t pool_bytes(const design *d, int width, int stages) {
    int own_chunks = d->first_chunks + (d->pass == PASS_FORWARD ? 0 : d->second_chunks);
    int first_stages = (stages + 1) / 2;
    int64_t rows =
        (int64_t)own_chunks * consumers(d) * WGMMA_M +
        (int64_t)width * (first_stages * d->first_chunks + stages / 2 * d->second_chunks);
    int64_t statistics = d->pass == PASS_GRAD_KV ? (int64_t)first_stages * width * 8 : 0;
    // Each consumer has three buffers of ds, and a staging buffer.
    int64_t fused = d->tile->fused > 0 ? 2 * WGMMA_M * (3 * width * 2 + CHUNK * 4) : 0;
    return rows * ROW_BYTES + statistics + fused + MAILBOX_BYTES +
           (is_scattered(d->shape) ? statistics / 2 : 0);
}

static int64_t room(const design *d, int occupancy) {
    return ((int64_t)d->traits->chip_local_bytes + GROUP_OVERHEAD) / occupancy - GROUP_OVERHEAD;
}

// What a consumer's thread holds at once.
static int needed_registers(const design *d, int width) {
    int chunks = d->pass == PASS_FORWARD ? d->second_chunks
                 : d->pass == PASS_GRAD_Q
                     ? d->first_chunks
                     : (int)(bsp_min(d->first_chunks, 2) + bsp_min(d->second_chunks, 2));
    return chunks * CHUNK / 2 + (d->pass == PASS_FORWARD ? width * 3 / 4 : width) + LOOP_REGISTERS;
}

// For each lane of a group, as it is launched.
static int group_registers(const design *d, int occupancy) {
    int warpgroups = consumers(d) + 1;
    return LANE_REGISTERS / (occupancy * warpgroups) / 8 * 8 * warpgroups;
}

static int consumer_registers(const design *d, int occupancy, int producer) {
    int share = (group_registers(d, occupancy) - producer) / consumers(d) / 8 * 8;
    return (int)bsp_min(share, MOST_REGISTERS);
}

// The producer spills with the smaller count, which is better than the consumers doing so.
static int producer_registers(const design *d) {
    const sm90_tile *tile = d->tile;
    return consumer_registers(d, tile->occupancy, 40) >= needed_registers(d, tile->base.width) + 16
               ? 40
               : 24;
}

// The assembler wants each product to fit the registers that a thread is launched with.
static int product_registers(const design *d, int width) {
    int chunks = d->pass == PASS_FORWARD  ? d->second_chunks
                 : d->pass == PASS_GRAD_Q ? d->first_chunks
                                          : 2;
    return (int)bsp_max(chunks * CHUNK, width) / 2 + LOOP_REGISTERS;
}

// The loads of a mask or a bias need the spare registers more. A user's function could upset the
// order that start_held_scores() relies on.
static bool holds_queries(const design *d, const bsp_attention_problem *problem) {
    int spare = consumer_registers(d, d->tile->occupancy, producer_registers(d)) -
                needed_registers(d, d->tile->base.width);
    return d->pass == PASS_FORWARD && !problem->has_mask && !problem->has_bias &&
           !problem->source && bsp_ceil_div(d->shape->features, 16) * 4 <= spare;
}

static bool fits(const design *d, int width, int occupancy, int stages) {
    return pool_bytes(d, width, stages) <= room(d, occupancy) &&
           product_registers(d, width) <= group_registers(d, occupancy) / (consumers(d) + 1) &&
           needed_registers(d, width) <= consumer_registers(d, occupancy, 24);
}

// The keys that are padding are cleared once for all heads of a group.
static bool may_fuse(const bsp_attention_problem *problem) {
    const attention_arguments *shape = &problem->passes[PASS_GRAD_KV];
    slice_map bounds = shape->key_bounds.map;
    bool has_registers = shape->soft_cap == 0 && !problem->has_derivative && !problem->has_bias &&
                         !problem->has_dropout && !problem->has_mask;
    return !problem->deterministic && problem->passes[PASS_GRAD_Q].out.present &&
           !problem->tensor_gradients && has_registers &&
           (bounds.count <= 1 || bounds.divisor % shape->group == 0);
}

// A fused step has 64 queries by 64 features for each of two consumers. A lone consumer
// would have twice the atomics for each product, which is slower than a second pass.
static blksp_status complete_fusion(const design *d) {
    sm90_tile *tile = d->tile;
    if (d->pass != PASS_GRAD_KV) {
        tile->fused = BSP_UNSET;
        return BLKSP_OK;
    }
    int width = d->first_chunks == 1 ? 128 : 64;
    bool suits = d->may_fuse && consumers(d) == 2 && d->first_chunks <= 2 &&
                 d->second_chunks <= d->first_chunks && bsp_attention_granule(d->shape) >= width &&
                 (tile->base.width == BSP_UNSET || tile->base.width == width);
    bsp_default(&tile->fused, suits);
    if (tile->fused)
        tile->base.width = width;
    return bsp_tile_require_range("fused", tile->fused, 0, suits);
}

// A selection's tiles meet the queries in no common order. If they walked all heads of a group, and
// those outgrew the cache, most loads and atomics would go to memory.
static blksp_status complete_heads(const design *d) {
    const attention_arguments *shape = d->shape;
    int *per_head = &d->tile->base.per_head;
    if (d->tile->fused <= 0 || shape->group == 1) {
        *per_head = BSP_UNSET;
        return BLKSP_OK;
    }
    // Of q, the gradient of o, and the f32 sums.
    double bytes = (double)shape->group * shape->queries * ROW_BYTES *
                   (3 * d->first_chunks + d->second_chunks);
    bsp_default(per_head, shape->selected && bytes > 2 * (double)d->traits->info.cache_bytes);
    return bsp_tile_require_range("per_head", *per_head, 0, 1);
}

static blksp_status complete_tile(const design *d) {
    sm90_tile *tile = d->tile;
    int own = bsp_attention_own_rows(d->shape, d->pass);
    int tallest = (int)bsp_max(LEAST_SIDE, bsp_min(bsp_attention_block_rows(d->shape), 128));
    bool is_wide = d->pass != PASS_FORWARD && d->first_chunks + d->second_chunks > 6;
    int height = is_wide ? (int)bsp_min(tallest, WGMMA_M) : tallest;
    while (height > LEAST_SIDE && height / 2 >= own)
        height /= 2;
    bsp_default(&tile->base.height, height);
    BSP_TRY(bsp_tile_require("height", tile->base.height, LEAST_SIDE, tallest));
    BSP_TRY(complete_fusion(d));
    BSP_TRY(complete_heads(d));

    // The loads of a bias for a wide step would spill.
    bsp_default(&tile->base.width,
                d->pass == PASS_FORWARD && !d->has_bias && fits(d, 128, 3 - consumers(d), 4) ? 128
                                                                                             : 64);
    BSP_TRY(bsp_tile_require("width", tile->base.width, 32, 128));
    // Scattered queries take longer to arrive than the stages of half a multiprocessor would last.
    bsp_default(
        &tile->occupancy,
        consumers(d) == 1 && !is_scattered(d->shape) && fits(d, tile->base.width, 2, 4) ? 2 : 1);
    BSP_TRY(bsp_tile_require_range("residents", tile->occupancy, 1, consumers(d) == 1 ? 3 : 1));

    // A step has two stages, one for each of its tensors.
    int stages = MOST_STAGES;
    while (stages > 4 && !fits(d, tile->base.width, tile->occupancy, stages))
        stages--;
    bsp_default(&tile->stages, stages);
    BSP_TRY(bsp_tile_require_range("stages", tile->stages, 4, MOST_STAGES));
    if (tile->fused > 0) // Its buffers come first.
        tile->stages = (int)bsp_min(tile->stages, stages);
    if (!fits(d, tile->base.width, tile->occupancy, tile->stages))
        return BSP_UNSUPPORTED("%d residents leave no room for %d stages of width %d",
                               tile->occupancy, tile->stages, tile->base.width);
    bsp_default(&tile->turns, tile->fused > 0 ? 0 : consumers(d) - 1);
    BSP_TRY(bsp_tile_require_range("turns", tile->turns, 0, consumers(d) - 1));
    bsp_default(&tile->persistent, !is_scattered(d->shape));
    return bsp_tile_require_range("persistent", tile->persistent, 0, !is_scattered(d->shape));
}

static int granule(const attention_arguments *shape, const sm90_tile *tile) {
    if (is_scattered(shape))
        return 1;
    return (int)bsp_min(tile->base.width, bsp_attention_granule(shape));
}

static bool is_packed(const attention_arguments *shape) {
    return shape->pack > 1 || bsp_attention_block_rows(shape) < LEAST_SIDE;
}

static bool has_bounds(const attention_arguments *shape) {
    return shape->query_bounds.map.count || shape->key_bounds.map.count || shape->documents ||
           shape->sink_tokens;
}

void bsp_sm90_define_pass(const bsp_attention_problem *problem, int pass, const sm90_tile *tile,
                          bsp_kernel_spec *spec) {
    const attention_arguments *shape = &problem->passes[pass];
    bsp_define(spec, "DTYPE", shape->dtype);
    bsp_define(spec, "PASS", pass);
    bsp_define(spec, "HEIGHT", tile->base.height);
    bsp_define(spec, "WIDTH", tile->base.width);
    bsp_define(spec, "OCCUPANCY", tile->occupancy);
    bsp_define(spec, "FEATURES", bsp_ceil_div(shape->features, 16) * 16);
    bsp_define(spec, "VALUE_FEATURES", bsp_ceil_div(shape->value_features, 16) * 16);
    bsp_define(spec, "POOL_BYTES", (int64_t)spec->pool_bytes);
    bsp_attention_define_scores(problem, pass, false, spec);
    bsp_define(spec, "SCALES_FIRST",
               pass == PASS_FORWARD && (shape->soft_cap != 0 || shape->scale <= 0));
}

static blksp_status complete(const bsp_query *query, bsp_choice *choice) {
    const bsp_traits *traits = query->traits;
    const bsp_attention_problem *problem = query->problem;
    int pass = query->pass;
    const attention_arguments *shape = &problem->passes[pass];
    sm90_tile *tile = (sm90_tile *)&choice->tile;
    const design d = {traits,
                      shape,
                      pass,
                      (int)bsp_ceil_div(shape->features, CHUNK),
                      (int)bsp_ceil_div(shape->value_features, CHUNK),
                      pass == PASS_GRAD_KV && may_fuse(problem),
                      problem->has_bias,
                      tile};
    BSP_TRY(bsp_attention_check_schedule(pass, &tile->base));
    BSP_TRY(bsp_attention_settle_gathering(query, bsp_sm90_gathers_by_default(query), &tile->base));
    if (tile->base.gathers > 0)
        return bsp_sm90_complete_gathering(query, choice);
    BSP_TRY(complete_tile(&d));
    choice->threads = (consumers(&d) + 1) * WARPGROUP;
    choice->workers = traits->info.compute_units * tile->occupancy;
    tile->base.parts = pass == PASS_GRAD_KV && bsp_max(d.first_chunks, d.second_chunks) > 2 ? 2 : 1;

    bsp_kernel_spec *spec = &choice->spec;
    *spec = (bsp_kernel_spec){.file = "kernels/attention/sm90/attention.cu",
                              .entry = "attention_hopper",
                              .pool_bytes = (size_t)pool_bytes(&d, tile->base.width, tile->stages)};
    bsp_sm90_define_pass(problem, pass, tile, spec);
    bsp_define(spec, "GRANULE", granule(shape, tile));
    bsp_define(spec, "STAGES", tile->stages);
    bsp_define(spec, "PING_PONG", tile->turns);
    bsp_define(spec, "HAS_BOUNDS", has_bounds(shape));
    bsp_define(spec, "HOLDS_QUERIES", holds_queries(&d, problem));
    bsp_define(spec, "FUSED", tile->fused > 0);
    bsp_define(spec, "PRODUCER_REGISTERS", producer_registers(&d));
    bsp_define(spec, "CONSUMER_REGISTERS",
               consumer_registers(&d, tile->occupancy, producer_registers(&d)));
    bsp_attention_define_sequence(problem, shape, pass, false, is_packed(shape), spec);
    return BLKSP_OK;
}

// An axis of a tensor map, with the stride in elements.
typedef struct map_axis {
    int64_t extent, stride, box;
} map_axis;

// Those after the features: (token, head, batch or page, 1). Packed queries have the heads of a
// pack first.
static void find_axes(const attention_arguments *shape, const attention_view *view, bool of_keys,
                      int64_t box_rows, map_axis out[4]) {
    bool is_paged = of_keys && bsp_is_paged(shape);
    int64_t pack = of_keys ? 1 : shape->pack, box_heads = bsp_min(pack, box_rows);
    int64_t tokens = is_paged ? 1 << shape->page_shift : of_keys ? shape->keys : shape->queries;
    const map_axis axes[] = {
        {pack, view->head, box_heads},
        {tokens / pack, view->token, box_rows / box_heads},
        {of_keys ? shape->heads / shape->group : shape->heads, view->head * pack, 1},
        {is_paged ? shape->page_count : shape->slices / shape->heads, view->batch, 1},
        {1, 0, 1}};
    memcpy(out, axes + (of_keys || !is_packed(shape)), 4 * sizeof *out);
}

// In the order of the kernel's tensor_maps.
static const bsp_role mapped_roles[] = {BSP_Q, BSP_K, BSP_V, BSP_GRAD_O, BSP_GRAD_K, BSP_GRAD_V};

static blksp_status encode_maps(const bsp_run *run, const attention_arguments *shape, int pass,
                                const sm90_tile *tile, bsp_tensor_map *maps) {
    const attention_view *views[] = {&shape->q,      &shape->k,   &shape->v,
                                     &shape->grad_o, &shape->out, &shape->second_out};
    for (int i = 0; i < (pass == PASS_FORWARD ? 3 : tile->fused > 0 ? 6 : 4); i++) {
        bsp_role role = mapped_roles[i];
        bool is_output = role == BSP_GRAD_K || role == BSP_GRAD_V;
        if (is_output && !views[i]->present)
            continue;
        bool of_keys = role != BSP_Q && role != BSP_GRAD_O;
        bool is_own = of_keys == (pass == PASS_GRAD_KV);
        bool is_first = role == BSP_Q || role == BSP_K || role == BSP_GRAD_K;
        map_axis axes[5] = {{is_first ? shape->features : shape->value_features, 1, CHUNK}};
        int rows = is_own ? shape->height : granule(shape, tile);
        find_axes(shape, views[i], of_keys, is_output ? WGMMA_M : rows, axes + 1);
        bsp_tensor_view view = {.memory = run->memory[role],
                                .offset = (size_t)run->origin[role] * 2,
                                .element_bytes = 2,
                                .swizzle_bytes = ROW_BYTES};
        for (size_t axis = 0; axis < BSP_COUNT(axes); axis++) {
            view.extents[axis] = (uint64_t)axes[axis].extent;
            view.strides[axis] = axes[axis].extent > 1 ? (uint64_t)axes[axis].stride * 2 : 16;
            view.box[axis] = (uint32_t)axes[axis].box;
        }
        const bsp_device *device = run->context->device;
        BSP_TRY(device->backend->encode_tensor_map(device->native, &view, &maps[i]));
    }
    return BLKSP_OK;
}

static blksp_status enqueue_pass(bsp_run *run, const bsp_command *command) {
    const bsp_attention_pass *planned = &bsp_state_of(run->plan)->passes[command->subject];
    bsp_tensor_map maps[BSP_COUNT(mapped_roles)] = {0};
    BSP_TRY(encode_maps(run, &planned->shape, command->subject, command->data, maps));
    return bsp_launch_pass(run, command, planned, &BSP_ARGUMENT(maps));
}

static blksp_status emit(bsp_planner *planner, const bsp_query *query, const bsp_choice *choice,
                         const bsp_command *given) {
    const sm90_tile *tile = (const sm90_tile *)&choice->tile;
    bsp_attention_state *state = bsp_state_of(planner->plan);
    attention_arguments *shape = &state->passes[query->pass].shape;
    state->is_fused = tile->fused > 0;
    if (state->is_fused)
        BSP_TRY(bsp_sm90_reserve_sums(planner, shape));
    bsp_command command = *given;
    command.enqueue = enqueue_pass;
    if (tile->persistent && command.groups > choice->workers) {
        command.groups = choice->workers;
        BSP_TRY(bsp_reserve_zeros(planner, 1, 1, sizeof(i32), &shape->counter_at));
    }
    BSP_TRY(bsp_plan_clearing(planner));
    BSP_TRY(bsp_plan_add_with_data(planner, command, tile, sizeof *tile));
    return state->is_fused ? bsp_sm90_plan_rounding(planner, shape) : BLKSP_OK;
}

const bsp_family bsp_attention_sm90 = {
    .name = "sm_90",
    .tier = BLKSP_TIER_HOPPER,
    .needs = BSP_FEATURE_WGMMA | BSP_FEATURE_TMA,
    .parameters = parameters,
    .accept = accept,
    .cost = cost,
    .complete = complete,
    .emit = emit,
};
