#include "ops/attention/properties.h"

#include "base/host.h"
#include "ops/attention/choose.h"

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

const bsp_tunable bsp_tunable_attention = {"attention", properties, BSP_COUNT(properties) - 1,
                                           bsp_attention_check_tile};
const bsp_tunable bsp_tunable_attention_backward = {
    "attention-backward", properties, BSP_COUNT(properties), bsp_attention_check_tile};

bsp_problem_class bsp_attention_class(const bsp_attention_problem *problem, bool is_backward) {
    const attention_arguments *shape = &problem->passes[is_backward ? PASS_GRAD_Q : PASS_FORWARD];
    bool has_extras = problem->has_mask || problem->has_bias || problem->has_dropout ||
                      problem->has_relative_terms || shape->soft_cap != 0;
    return (bsp_problem_class){
        is_backward ? &bsp_tunable_attention_backward : &bsp_tunable_attention,
        {problem->dtype == BLKSP_F32, problem->layout ? problem->block : 0,
         bsp_density_percent(problem->layout), shape->window ? 2 : shape->causal != 0,
         bsp_max(shape->features, shape->value_features), shape->queries, shape->keys,
         bsp_count_units((double)shape->slices * shape->queries, SIZE_UNIT), has_extras,
         problem->deterministic}};
}
