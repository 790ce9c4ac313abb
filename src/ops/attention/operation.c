// What the planner and the tuning rules know of attention.
#include "base/host.h"
#include "ops/attention/families/families.h"
#include "ops/attention/plan.h"

#include <string.h>

enum {
    SIZE_UNIT = 64
};

static const char *const precisions[] = {"half", "f32", NULL};
static const char *const reaches[] = {"all", "causal", "window", NULL};
static const int feature_starts[] = {33, 65, 129, 257, 0};

// The last is the backward's alone.
static const bsp_property properties[] = {
    {"dtype", .words = precisions},
    {"block", .starts = NULL},
    {"density", .starts = bsp_density_starts},
    {"reach", .words = reaches},
    {"features", .starts = feature_starts},
    {"queries", .starts = bsp_extent_starts},
    {"keys", .starts = bsp_extent_starts},
    {"size", .starts = bsp_size_starts},
    {"extras", .words = bsp_yes_or_no},
    {"deterministic", .words = bsp_yes_or_no},
};

// That of a selection is the most that it can have.
static int64_t density_percent(const bsp_attention_problem *problem) {
    const attention_arguments *shape = &problem->unpacked;
    int64_t columns = bsp_ceil_div(shape->keys, 1 << shape->other_shift);
    return shape->selected && columns ? 100 * (int64_t)problem->selection_width / columns
                                      : bsp_density_percent(problem->layout);
}

static bsp_problem_class class_of(const bsp_attention_problem *problem, bool is_backward) {
    const attention_arguments *shape = &problem->passes[is_backward ? PASS_GRAD_Q : PASS_FORWARD];
    bool has_extras = bsp_has_pair_features(problem) || shape->soft_cap != 0;
    return (bsp_problem_class){
        is_backward ? &bsp_attention_backward_operation : &bsp_attention_operation,
        {problem->dtype == BLKSP_F32,
         shape->layout_map.count ? 1 << bsp_min(shape->own_shift, shape->other_shift) : 0,
         density_percent(problem), shape->window ? 2 : shape->causal != 0,
         bsp_max(shape->features, shape->value_features),
         shape->queries == shape->pack ? shape->pack : problem->unpacked.queries, shape->keys,
         bsp_count_units((double)shape->slices * shape->queries, SIZE_UNIT), has_extras,
         problem->deterministic}};
}

// A bit for each pass that has something to write.
static unsigned needed_passes(const bsp_attention_call *call) {
    const blksp_tensor *const *given = call->given;
    if (!call->is_backward)
        return 1u << PASS_FORWARD;
    bool by_queries = given[BSP_GRAD_Q] || given[BSP_GRAD_BIAS] || given[BSP_GRAD_EMBEDDINGS] ||
                      bsp_attention_tensor_gradients(call);
    bool by_keys = given[BSP_GRAD_K] || given[BSP_GRAD_V];
    return (unsigned)by_queries << PASS_GRAD_Q | (unsigned)by_keys << PASS_GRAD_KV;
}

static blksp_status describe(const void *checked, void *described, bsp_description *out) {
    const bsp_attention_call *call = checked;
    bsp_attention_problem *problem = described;
    bsp_attention_describe(call, problem);
    // A backward has the forward's options, whose tile need not suit it.
    *out = (bsp_description){class_of(problem, call->is_backward), problem->dtype,
                             needed_passes(call), BSP_BACKWARD_PASSES};
    return BLKSP_OK;
}

// It has no padding.
typedef struct planned_options {
    int64_t has_scale, causal, deterministic, window, sink_tokens, relative_terms, mask_allows;
    int32_t query_block, key_block;
    double scale, soft_cap, dropout;
    bsp_pair_sharing sharing;
    int32_t relative_bounds[BLKSP_MAX_RELATIVE_TERMS][2];
} planned_options;

_Static_assert(sizeof(planned_options) <= BSP_OPTION_WORDS * sizeof(int64_t), "a call holds them");
_Static_assert((int)BSP_ROLES <= BSP_MOST_OPERANDS, "a call holds them");

static const char *const pass_prefixes[] = {"forward.", "grad_q.", "grad_kv.", NULL};

#define OPERATION(spelling, count)                                                             \
    {                                                                                          \
        .name = (spelling), .properties = properties, .property_count = (count),               \
        .families = bsp_attention_families, .pass_prefixes = pass_prefixes,                    \
        .operand_count = BSP_ROLES, .option_words = sizeof(planned_options) / sizeof(int64_t), \
        .problem_bytes = sizeof(bsp_attention_problem),                                        \
        .state_bytes = sizeof(bsp_attention_state), .describe = describe,                      \
        .emit = bsp_attention_emit, .bind = bsp_attention_bind                                 \
    }

const bsp_operation bsp_attention_operation = OPERATION("attention", BSP_COUNT(properties) - 1);
const bsp_operation bsp_attention_backward_operation =
    OPERATION("attention-backward", BSP_COUNT(properties));

// The layouts of compressed tensors are no patterns of the plan: each run looks up their tables.
void bsp_attention_as_call(bsp_attention_call *call, bsp_call *out) {
    const blksp_attention_options *options = &call->options;
    bsp_call_start(call->is_backward ? &bsp_attention_backward_operation : &bsp_attention_operation,
                   call, options->tier, options->tile, out);
    out->patterns[0] = call->layout;
    out->arrays = call->arrays;
    out->source = call->source;
    planned_options planned = {
        .has_scale = options->has_scale,
        .causal = options->causal,
        .deterministic = options->deterministic,
        .window = options->window,
        .sink_tokens = options->sink_tokens,
        .relative_terms = options->relative_terms,
        .mask_allows = options->mask_allows,
        .query_block = call->query_block,
        .key_block = call->key_block,
        .scale = options->has_scale ? options->scale : 0,
        .soft_cap = options->soft_cap,
        .dropout = options->dropout,
        .sharing = call->sharing,
    };
    memcpy(planned.relative_bounds, options->relative_bounds,
           (size_t)options->relative_terms * sizeof planned.relative_bounds[0]);
    memcpy(out->options, &planned, sizeof planned);
    for (bsp_role role = 0; role < BSP_ROLES; role++)
        out->operands[role] = call->given[role] ? &call->arrays[role].matrix : NULL;
}
