#include "runtime/matrix_unit.h"

#include "base/error.h"
#include "base/host.h"

#include <string.h>

// Twice the registers for half the threads, without which attention's sums do not fit.
#define INTEL_OPTIONS "-cl-intel-256-GRF-per-thread"

// The AMD and Intel rows are unmeasured. They give tiles that the vendors' compilers keep in
// registers, which tests/codegen checks.
static const bsp_matrix_unit_info units[] = {
    [BSP_MATRIX_UNIT_NVIDIA] = {"nvidia", .wave = 32, .has_tf32 = true, .has_f64 = true,
                                .copies_async = true, .is_measured = true, .lane_registers = 255,
                                .unit_registers = 64 * 1024, .pool_bytes = 99 * 1024,
                                .reserved_bytes = 1024, .wave_height = 64, .wave_width = 64,
                                .loop_registers = 48, .held_copies = 1, .group_waves = 4,
                                .reported_units = 1},
    [BSP_MATRIX_UNIT_CDNA] = {"cdna", .wave = 64, .lane_registers = 256,
                              .unit_registers = 128 * 1024, .pool_bytes = 64 * 1024,
                              .wave_height = 64, .wave_width = 64, .loop_registers = 96,
                              .held_copies = 1, .group_waves = 4, .reported_units = 1},
    [BSP_MATRIX_UNIT_RDNA3] = {"rdna3", .wave = 32, .lane_registers = 256,
                               .unit_registers = 128 * 1024, .pool_bytes = 64 * 1024,
                               .wave_height = 64, .wave_width = 32, .loop_registers = 136,
                               .held_copies = 2, .step_elements = 2048, .group_waves = 4,
                               .reported_units = 1},
    [BSP_MATRIX_UNIT_RDNA4] = {"rdna4", .wave = 32, .lane_registers = 256,
                               .unit_registers = 128 * 1024, .pool_bytes = 64 * 1024,
                               .wave_height = 64, .wave_width = 32, .loop_registers = 136,
                               .held_copies = 1, .group_waves = 4, .reported_units = 1},
    [BSP_MATRIX_UNIT_INTEL8] = {"intel8", .wave = 16, .lane_registers = 256,
                                .unit_registers = 128 * 1024, .pool_bytes = 64 * 1024,
                                .wave_height = 32, .wave_width = 32, .loop_registers = 104,
                                .held_copies = 2, .step_elements = 1024, .group_waves = 8,
                                .reported_units = 16, .options = INTEL_OPTIONS},
    [BSP_MATRIX_UNIT_INTEL16] = {"intel16", .wave = 16, .lane_registers = 256,
                                 .unit_registers = 128 * 1024, .pool_bytes = 128 * 1024,
                                 .wave_height = 32, .wave_width = 32, .loop_registers = 96,
                                 .held_copies = 1, .step_elements = 2048, .group_waves = 8,
                                 .reported_units = 8, .options = INTEL_OPTIONS},
};

const bsp_matrix_unit_info *bsp_matrix_unit_get(bsp_matrix_unit unit) {
    return &units[unit];
}

blksp_status bsp_matrix_unit_find(const char *argument, const char *name, bsp_matrix_unit *out) {
    char known[128] = "";
    for (size_t i = BSP_MATRIX_UNIT_NONE + 1; i < BSP_COUNT(units); i++) {
        if (strcmp(name, units[i].name) == 0) {
            *out = (bsp_matrix_unit)i;
            return BLKSP_OK;
        }
        bsp_append(known, sizeof known, "%s\"%s\"", known[0] ? ", " : "", units[i].name);
    }
    return BSP_INVALID("%s is \"%.64s\", but must be %s or NULL", argument, name, known);
}

bool bsp_matrix_unit_takes(const bsp_traits *traits, blksp_dtype dtype) {
    const bsp_matrix_unit_info *unit = &units[traits->matrix_unit];
    if (dtype == BLKSP_F64)
        return unit->has_f64 && traits->info.has_f64;
    return dtype != BLKSP_F32 || unit->has_tf32;
}

bool bsp_matrix_unit_has_fast_f64(const bsp_traits *traits) {
    int sm = traits->nvidia_sm;
    return traits->emulated || sm == 80 || sm == 90 || sm == 100;
}

int bsp_matrix_compute_units(const bsp_traits *traits) {
    return (int)bsp_ceil_div(traits->info.compute_units, units[traits->matrix_unit].reported_units);
}

int bsp_matrix_occupancy(const bsp_traits *traits, int threads, int64_t lane_registers,
                         int64_t pool_bytes) {
    const bsp_matrix_unit_info *unit = &units[traits->matrix_unit];
    int64_t by_memory = ((int64_t)traits->chip_local_bytes + unit->reserved_bytes) /
                        (pool_bytes + unit->reserved_bytes);
    int64_t by_registers = unit->unit_registers / (lane_registers * threads);
    return (int)bsp_max(1, bsp_min(BSP_MOST_OCCUPANCY, bsp_min(by_memory, by_registers)));
}
