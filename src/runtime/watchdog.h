// Drivers reset a GPU that one launch holds for long: Intel's after 640 ms if others are waiting.
#ifndef BSP_WATCHDOG_H
#define BSP_WATCHDOG_H

#include "runtime/backend.h"

// The value for `launch_flops`, from what else the traits say.
double bsp_most_launch_flops(const bsp_traits *traits);

// The groups that one launch may have, if `groups` of them do `flops` on the tier.
int64_t bsp_groups_per_launch(const bsp_traits *traits, blksp_tier tier, int64_t groups,
                              double flops);

#endif
