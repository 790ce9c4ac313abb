// The other cases run on whichever tiers a device offers. These say which it must offer, and that
// the automatic choice gives the fastest to plain, large problems. They only plan.
#include "harness/planning.h"
#include "operations.h"

#include <stdlib.h>
#include <string.h>

// Intel's drivers name no architecture, and RDNA's unit depends on a setting.
static blksp_tier least_offer(const test_target *target) {
    const char *architecture = target->device->architecture;
    long sm = strncmp(architecture, "sm_", 3) == 0 ? strtol(architecture + 3, NULL, 10) : 0;
    bool is_cdna = strcmp(architecture, "gfx90a") == 0 || strncmp(architecture, "gfx94", 5) == 0;
    if (sm == 90 && target->device->backend == BLKSP_BACKEND_CUDA && !target->unit)
        return BLKSP_TIER_HOPPER;
    return target->unit || sm >= 80 || is_cdna ? BLKSP_TIER_MATRIX : BLKSP_TIER_PORTABLE;
}

static void check_offer(test_trial *trial, const void *unused) {
    (void)unused;
    blksp_tier least = least_offer(trial->target);
    EXPECT(trial, trial->target->device->best_tier >= least, "the device lacks the %s tier",
           blksp_tier_name(least));
}

static void expect_fastest(test_trial *trial, blksp_tier tier, const char *rule) {
    if (rule[0])
        trial_skip(trial, "the rule %s chose the tier", rule);
    expect_no_slower(trial, tier, trial->target->device->best_tier, BLKSP_BF16);
}

static void destroy_matmul(void *plan) {
    blksp_matmul_plan_destroy(plan);
}

static void check_matmul_choice(test_trial *trial, const void *unused) {
    (void)unused;
    blksp_layout *layout;
    EXPECT_OK(trial, blksp_layout_full((blksp_layout_shape){1, 4096, 4096, 128}, &layout));
    blksp_tensor sparse = blksp_tensor_compressed(NULL, BLKSP_BF16, layout);
    blksp_tensor dense = blksp_tensor_dense(NULL, BLKSP_BF16, 1, 4096, 4096);
    blksp_matmul_plan *plan = NULL;
    blksp_status status =
        blksp_matmul_plan_create(trial->context, &sparse, &dense, &dense, NULL, &plan);
    blksp_layout_release(layout);
    expect_ok(trial, status, "blksp_matmul_plan_create");
    arena_adopt(&trial->arena, plan, destroy_matmul);
    const blksp_matmul_plan_info *info = blksp_matmul_plan_get_info(plan);
    expect_fastest(trial, info->tier, info->rule);
}

static void destroy_attention(void *plan) {
    blksp_attention_plan_destroy(plan);
}

static void check_attention_choice(test_trial *trial, const void *is_backward) {
    blksp_tensor x = blksp_tensor_dense(NULL, BLKSP_BF16, 16, 4096, 128);
    blksp_tensor lse = blksp_tensor_dense(NULL, BLKSP_F32, 16, 4096, 1);
    lse.rank = 2;
    blksp_attention_tensors tensors = {sizeof tensors, .q = &x, .k = &x,
                                       .v = &x,        .o = &x, .lse = &lse};
    blksp_attention_gradients gradients = {sizeof gradients, .o = &x, .q = &x, .k = &x, .v = &x};
    blksp_attention_options options = {sizeof options, .causal = true};
    blksp_attention_plan *plan = NULL;
    EXPECT_OK(trial, blksp_attention_plan_create(trial->context, &tensors,
                                                 is_backward ? &gradients : NULL, &options, &plan));
    arena_adopt(&trial->arena, plan, destroy_attention);
    const blksp_attention_plan_info *info = blksp_attention_plan_get_info(plan);
    expect_fastest(trial, info->tier, info->rule);
}

void add_tier_cases(case_registry *registry) {
    static const bool backward = true;
    const unsigned scope = ON_GPU | ON_EMULATOR;
    registry_add(registry, (test_case){scope | ON_CPU, .check = check_offer}, "tiers/offered");
    registry_add(registry, (test_case){scope, .check = check_matmul_choice}, "tiers/chosen/matmul");
    // The emulator would take a minute to compile these.
    registry_add(registry, (test_case){ON_GPU, .check = check_attention_choice},
                 "tiers/chosen/attention-forward");
    registry_add(registry,
                 (test_case){ON_GPU, .check = check_attention_choice, .parameters = &backward},
                 "tiers/chosen/attention-backward");
}
