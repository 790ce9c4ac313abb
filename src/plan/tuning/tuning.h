// A context's rules, and planning by them.
#ifndef BSP_TUNING_TUNING_H
#define BSP_TUNING_TUNING_H

#include "blksp/dtype.h"
#include "blksp/tuning.h"
#include "plan/parameters.h"
#include "plan/tuning/problem_class.h"

typedef struct bsp_tuning bsp_tuning;

// `source` is as for blksp_context_set_tuning(). Fails only for lack of memory.
blksp_status bsp_tuning_load(const blksp_device_info *device, const char *source, bsp_tuning **out);
void bsp_tuning_destroy(bsp_tuning *tuning);

// What a plan tells about its choice.
typedef struct bsp_tuning_note {
    char problem_class[BSP_CLASS_TEXT];
    char rule[256]; // "PATH:LINE", or "".
} bsp_tuning_note;

typedef struct bsp_tuned_request {
    bsp_problem_class problem;
    blksp_tier tier;
    const bsp_settings *settings;
    // Plans with these in place of the caller's, above. May be called again after a failure.
    blksp_status (*attempt)(void *user, blksp_tier tier, const bsp_settings *settings,
                            bool is_rule);
    void *user;
    blksp_dtype dtype; // Of the factors.
} bsp_tuned_request;

// Tries each rule that covers the problem, the latest first, and at last the caller's options. A
// caller's tile sets all rules aside, and a forced tier those for other tiers. Where the matrix
// unit would lose small numbers of the dtype, the portable tier is forced unless the caller forces
// one. A rule that fails leaves its error message.
blksp_status bsp_plan_tuned(const blksp_context *context, const bsp_tuned_request *asked,
                            bsp_tuning_note *out);

#endif
