// What the backends have in common.
#include "runtime/backend.h"

#include "base/host.h"

#include <math.h>
#include <string.h>

// What a compute unit should do in a quarter of a second, with plain arithmetic at half its peak.
// Intel's unit has 8 lanes, and AMD's 64, at 1 GHz or more.
#define NARROW_UNIT_FLOPS 2e9
#define WIDE_UNIT_FLOPS 1.6e10
#define MATRIX_UNIT_GAIN 2 // A cautious figure for any vendor.

void bsp_traits_set_nvidia(bsp_traits *traits, int sm) {
    blksp_device_info *info = &traits->info;
    bool has_mma = sm >= 80;
    traits->nvidia_sm = sm;
    traits->matrix_unit = has_mma ? BSP_MATRIX_UNIT_NVIDIA : BSP_MATRIX_UNIT_NONE;
    info->best_tier = has_mma ? BLKSP_TIER_MATRIX : BLKSP_TIER_PORTABLE;
    bsp_format(info->architecture, sizeof info->architecture, "sm_%d", sm);
}

double bsp_most_launch_flops(const bsp_traits *traits) {
    const blksp_device_info *info = &traits->info;
    if (!info->is_gpu || traits->nvidia_sm != 0)
        return 0;
    bool is_wide = strstr(info->vendor, "Advanced Micro Devices") != NULL;
    return (is_wide ? WIDE_UNIT_FLOPS : NARROW_UNIT_FLOPS) * info->compute_units;
}

int64_t bsp_groups_per_launch(const bsp_traits *traits, blksp_tier tier, int64_t groups,
                              double flops) {
    double limit = traits->launch_flops * (tier == BLKSP_TIER_PORTABLE ? 1 : MATRIX_UNIT_GAIN);
    if (limit == 0)
        return groups;
    // A launch with fewer groups than units would be no shorter.
    double launches = fmin(ceil(flops / limit), (double)groups / traits->info.compute_units);
    return bsp_ceil_div(groups, (int64_t)fmax(launches, 1));
}
