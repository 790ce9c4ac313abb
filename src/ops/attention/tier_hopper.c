// The Hopper tier: kernels/attention/sm90/attention.cu.
#include "base/error.h"
#include "base/host.h"
#include "ops/attention/tier.h"

enum {
    WGMMA_M = 64,
    WARPGROUP = 128,
    CHUNK = 64, // Features in a row of shared memory.
    ROW_BYTES = 128,
    MOST_FEATURES = 256,
    MOST_TOKENS = 1 << 30,
    MOST_STAGES = 12,
    MAILBOX_BYTES = 512,
    GROUP_OVERHEAD = 1024, // Shared memory that the driver reserves for each group.
    LANE_REGISTERS = 512,  // What the warpgroups of a multiprocessor share, for each lane.
    MOST_REGISTERS = 240,
    LOOP_REGISTERS = 32, // What a consumer needs besides its sums and scores.
};

#define LARGEST_STRIDE (INT64_C(1) << 39)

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

static blksp_status accept(const bsp_traits *traits, const bsp_attention_problem *problem,
                           int pass) {
    (void)traits;
    const attention_arguments *shape = &problem->passes[pass];
    if (problem->dtype != BLKSP_F16 && problem->dtype != BLKSP_BF16)
        return BSP_UNSUPPORTED("it takes f16 or bf16");
    if (problem->has_mask || problem->has_bias || problem->has_dropout ||
        problem->has_relative_terms)
        return BSP_UNSUPPORTED("it takes no mask, bias, dropout or relative terms");
    if (shape->soft_cap > BSP_LARGEST_FAST_CAP)
        return BSP_UNSUPPORTED("it takes a soft cap of at most %d, not %g", BSP_LARGEST_FAST_CAP,
                               shape->soft_cap);
    if (problem->block < 16)
        return BSP_UNSUPPORTED("it needs blocks of 16 or more, not %d", problem->block);
    const int sizes[] = {shape->features, shape->value_features};
    for (size_t i = 0; i < BSP_COUNT(sizes); i++)
        if (sizes[i] == 0 || sizes[i] % 8 != 0 || sizes[i] > MOST_FEATURES)
            return BSP_UNSUPPORTED("it takes 8 to %d features in multiples of 8, not %d",
                                   MOST_FEATURES, sizes[i]);
    if (bsp_min(shape->queries, shape->keys) == 0 ||
        bsp_max(shape->queries, shape->keys) > MOST_TOKENS)
        return BSP_UNSUPPORTED("it takes 1 to 2^30 queries and keys");
    BSP_TRY(accept_view(&shape->q, "q"));
    BSP_TRY(accept_view(&shape->k, "k"));
    BSP_TRY(accept_view(&shape->v, "v"));
    BSP_TRY(accept_view(&shape->grad_o, "the gradient of o"));
    BSP_TRY(accept_view(&shape->out, "an output"));
    return accept_view(&shape->out_v, "the gradient of v");
}

// A pass on a tile, whose parameters are filled in as they are chosen.
typedef struct design {
    const bsp_traits *traits;
    const attention_arguments *shape;
    int pass, block;
    int first_chunks, second_chunks; // Of the features of q and k, and of v.
    bool may_fuse;
    bsp_tile *tile;
} design;

static int consumers(const design *d) {
    return d->tile->height > WGMMA_M ? 2 : 1;
}

static int64_t pool_bytes(const design *d, int width, int stages) {
    int own_chunks = d->first_chunks + (d->pass == PASS_FORWARD ? 0 : d->second_chunks);
    int first_stages = (stages + 1) / 2;
    int64_t rows =
        (int64_t)own_chunks * consumers(d) * WGMMA_M +
        (int64_t)width * (first_stages * d->first_chunks + stages / 2 * d->second_chunks);
    int64_t statistics = d->pass == PASS_GRAD_KV ? (int64_t)first_stages * width * 8 : 0;
    // Each consumer has two buffers of ds, and an f32 patch on its way to memory.
    int64_t fused = d->tile->fused > 0 ? 2 * WGMMA_M * (2 * width * 2 + CHUNK * 4) : 0;
    return rows * ROW_BYTES + statistics + fused + MAILBOX_BYTES;
}

static int64_t room(const design *d, int residents) {
    return ((int64_t)d->traits->chip_local_bytes + GROUP_OVERHEAD) / residents - GROUP_OVERHEAD;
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
static int group_registers(const design *d, int residents) {
    int warpgroups = consumers(d) + 1;
    return LANE_REGISTERS / (residents * warpgroups) / 8 * 8 * warpgroups;
}

static int consumer_registers(const design *d, int residents, int producer) {
    int share = (group_registers(d, residents) - producer) / consumers(d) / 8 * 8;
    return (int)bsp_min(share, MOST_REGISTERS);
}

// The producer spills with the smaller count, which is better than the consumers doing so.
static int producer_registers(const design *d) {
    const bsp_tile *tile = d->tile;
    return consumer_registers(d, tile->residents, 40) >= needed_registers(d, tile->width) + 16 ? 40
                                                                                               : 24;
}

// The assembler wants each product to fit the registers that a thread is launched with.
static int product_registers(const design *d, int width) {
    int chunks = d->pass == PASS_FORWARD  ? d->second_chunks
                 : d->pass == PASS_GRAD_Q ? d->first_chunks
                                          : 2;
    return (int)bsp_max(chunks * CHUNK, width) / 2 + LOOP_REGISTERS;
}

static bool fits(const design *d, int width, int residents, int stages) {
    return pool_bytes(d, width, stages) <= room(d, residents) &&
           product_registers(d, width) <= group_registers(d, residents) / (consumers(d) + 1) &&
           needed_registers(d, width) <= consumer_registers(d, residents, 24);
}

// The keys that are padding are cleared once for all heads of a group.
static bool may_fuse(const bsp_attention_problem *problem) {
    const attention_arguments *shape = &problem->passes[PASS_GRAD_KV];
    slice_map bounds = shape->key_bounds.map;
    return !problem->deterministic && problem->passes[PASS_GRAD_Q].out.present &&
           shape->soft_cap == 0 && (bounds.count <= 1 || bounds.divisor % shape->group == 0);
}

// A fused step has a patch of 64 queries by 64 features for each of two consumers. A lone consumer
// would have twice the atomics for each product, which is slower than a second pass.
static blksp_status configure_fusion(const design *d) {
    bsp_tile *tile = d->tile;
    if (d->pass != PASS_GRAD_KV) {
        tile->fused = BSP_UNSET;
        return BLKSP_OK;
    }
    int width = d->first_chunks == 1 ? 128 : 64;
    bool suits = d->may_fuse && consumers(d) == 2 && d->first_chunks <= 2 &&
                 d->second_chunks <= d->first_chunks &&
                 (tile->width == BSP_UNSET || tile->width == width);
    bsp_default(&tile->fused, suits);
    if (tile->fused)
        tile->width = width;
    return bsp_tile_require_range("fused", tile->fused, 0, suits);
}

static blksp_status configure_tile(const design *d) {
    bsp_tile *tile = d->tile;
    int own = d->pass == PASS_GRAD_KV ? d->shape->keys : d->shape->queries;
    int tallest = (int)bsp_min(d->block, 128);
    bool is_wide = d->pass != PASS_FORWARD && d->first_chunks + d->second_chunks > 6;
    int height = is_wide ? (int)bsp_min(tallest, WGMMA_M) : tallest;
    while (height > 16 && height / 2 >= own)
        height /= 2;
    bsp_default(&tile->height, height);
    BSP_TRY(bsp_tile_require("height", tile->height, 16, tallest));
    BSP_TRY(configure_fusion(d));

    bsp_default(&tile->width,
                d->pass == PASS_FORWARD && fits(d, 128, 3 - consumers(d), 4) ? 128 : 64);
    BSP_TRY(bsp_tile_require("width", tile->width, 32, 128));
    bsp_default(&tile->residents, consumers(d) == 1 && fits(d, tile->width, 2, 4) ? 2 : 1);
    BSP_TRY(bsp_tile_require_range("residents", tile->residents, 1, consumers(d) == 1 ? 3 : 1));

    // A step has two stages, one for each of its tensors.
    int stages = MOST_STAGES;
    while (stages > 4 && !fits(d, tile->width, tile->residents, stages))
        stages--;
    bsp_default(&tile->stages, stages);
    BSP_TRY(bsp_tile_require_range("stages", tile->stages, 4, MOST_STAGES));
    if (!fits(d, tile->width, tile->residents, tile->stages))
        return BSP_UNSUPPORTED("%d residents leave no room for %d stages of width %d",
                               tile->residents, tile->stages, tile->width);
    bsp_default(&tile->turns, tile->fused > 0 ? 0 : consumers(d) - 1);
    BSP_TRY(bsp_tile_require_range("turns", tile->turns, 0, consumers(d) - 1));
    bsp_default(&tile->persistent, 1);
    return bsp_tile_require_range("persistent", tile->persistent, 0, 1);
}

static int granule(const attention_arguments *shape, const bsp_tile *tile) {
    return shape->layout_map.count ? (int)bsp_min(tile->width, 1 << shape->block_shift)
                                   : tile->width;
}

static blksp_status configure(const bsp_traits *traits, const bsp_attention_problem *problem,
                              int pass, bsp_attention_choice *choice) {
    const attention_arguments *shape = &problem->passes[pass];
    bsp_tile *tile = &choice->tile;
    const design d = {traits,
                      shape,
                      pass,
                      problem->block,
                      (int)bsp_ceil_div(shape->features, CHUNK),
                      (int)bsp_ceil_div(shape->value_features, CHUNK),
                      pass == PASS_GRAD_KV && may_fuse(problem),
                      tile};
    BSP_TRY(
        bsp_tile_allow_only(tile, "height width stages residents persistent turns fused split"));
    BSP_TRY(configure_tile(&d));
    choice->threads = (consumers(&d) + 1) * WARPGROUP;
    choice->workers = traits->info.compute_units * tile->residents;
    choice->parts = pass == PASS_GRAD_KV && bsp_max(d.first_chunks, d.second_chunks) > 2 ? 2 : 1;
    choice->persistent = tile->persistent;

    bsp_kernel_spec *spec = &choice->spec;
    *spec = (bsp_kernel_spec){.file = "kernels/attention/sm90/attention.cu",
                              .entry = "attention_hopper",
                              .pool_bytes = (size_t)pool_bytes(&d, tile->width, tile->stages)};
    bsp_define(spec, "DTYPE", problem->dtype);
    bsp_define(spec, "PASS", pass);
    bsp_define(spec, "HEIGHT", tile->height);
    bsp_define(spec, "WIDTH", tile->width);
    bsp_define(spec, "GRANULE", granule(shape, tile));
    bsp_define(spec, "STAGES", tile->stages);
    bsp_define(spec, "RESIDENTS", tile->residents);
    bsp_define(spec, "TURNS", tile->turns);
    bsp_define(spec, "FUSED", tile->fused > 0);
    bsp_define(spec, "PRODUCER_REGISTERS", producer_registers(&d));
    bsp_define(spec, "CONSUMER_REGISTERS",
               consumer_registers(&d, tile->residents, producer_registers(&d)));
    bsp_define(spec, "FEATURES", bsp_ceil_div(shape->features, 16) * 16);
    bsp_define(spec, "VALUE_FEATURES", bsp_ceil_div(shape->value_features, 16) * 16);
    bsp_define(spec, "POOL_BYTES", (int64_t)spec->pool_bytes);
    bsp_define(spec, "HAS_SOFT_CAP", shape->soft_cap != 0);
    bsp_define(spec, "SCALES_FIRST",
               pass == PASS_FORWARD && (shape->soft_cap != 0 || shape->scale <= 0));
    if (tile->fused > 0) {
        choice->fused_output = (bsp_kernel_spec){.file = "kernels/attention/sm90/grad_q.cu",
                                                 .entry = "attention_grad_q"};
        bsp_define(&choice->fused_output, "DTYPE", problem->dtype);
    }
    return BLKSP_OK;
}

// Every map has the dimensions (feature, token, head, batch, 1).
static blksp_status bind(const blksp_context *context, const attention_arguments *shape, int pass,
                         const bsp_tile *tile, const bsp_attention_inputs *inputs,
                         bsp_attention_binding *out) {
    const attention_view *views[] = {&shape->q, &shape->k, &shape->v, &shape->grad_o};
    for (int i = 0; i < (pass == PASS_FORWARD ? 3 : 4); i++) {
        bool of_keys = i == 1 || i == 2, is_own = of_keys == (pass == PASS_GRAD_KV);
        const int64_t extents[] = {
            i < 2 ? shape->features : shape->value_features, of_keys ? shape->keys : shape->queries,
            of_keys ? shape->heads / shape->group : shape->heads, shape->slices / shape->heads, 1};
        const int64_t strides[] = {1, views[i]->token, views[i]->head, views[i]->batch, 0};
        bsp_tensor_view view = {
            .memory = inputs->memory[i],
            .offset = (size_t)views[i]->origin * 2,
            .element_bytes = 2,
            .swizzle_bytes = ROW_BYTES,
            .box = {CHUNK, (uint32_t)(is_own ? tile->height : granule(shape, tile)), 1, 1, 1}};
        for (size_t axis = 0; axis < BSP_COUNT(extents); axis++) {
            view.extents[axis] = (uint64_t)extents[axis];
            view.strides[axis] = extents[axis] > 1 ? (uint64_t)strides[axis] * 2 : 16;
        }
        const bsp_device *device = context->device;
        BSP_TRY(device->backend->encode_tensor_map(device->native, &view, &out->maps[i]));
    }
    return BLKSP_OK;
}

const bsp_attention_tier bsp_hopper_attention = {accept, configure, bind};
