// What the backends have in common.
#include "runtime/backend.h"

#include "base/error.h"
#include "base/host.h"

void bsp_traits_set_nvidia(bsp_traits *traits, int sm) {
    blksp_device_info *info = &traits->info;
    bool has_mma = sm >= 80;
    traits->nvidia_sm = sm;
    traits->matrix_unit = has_mma ? BSP_MATRIX_UNIT_NVIDIA : BSP_MATRIX_UNIT_NONE;
    info->best_tier = has_mma ? BLKSP_TIER_MATRIX : BLKSP_TIER_PORTABLE;
    bsp_format(info->architecture, sizeof info->architecture, "sm_%d", sm);
}

blksp_status bsp_require_tier(const bsp_traits *traits, blksp_tier tier) {
    if (tier > traits->info.best_tier)
        return BSP_UNSUPPORTED("%s (%s) does not have it", traits->info.selector,
                               traits->info.name);
    return traits->tier_faults[tier] ? BSP_UNSUPPORTED("%s", traits->tier_faults[tier]) : BLKSP_OK;
}
