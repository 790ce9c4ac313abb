// What the report holds the other workloads against: the device's own peaks, and the dense product.
#include "base/outcome.h"
#include "workloads/stage.h"

static bool measure_peak_copy(stage *on) {
    const operand *source = stage_random(on, stage_full(on)), *target = stage_full(on);
    buffer_copy c = {on->context, source->tensor.buffer, target->tensor.buffer,
                     operand_bytes(source)};
    const transfer copy = {.kernel = "buffer_copy",
                           .call = {enqueue_copy, &c},
                           .bytes = 2 * (double)c.bytes,
                           .output = target,
                           .expected = {.at = expect_copy, .user = source}};
    if (!stage_time_and_check(on, copy))
        return false;
    // It is itself the copy that other workloads are held against.
    on->measurement.copy_gbs = copy.bytes / on->measurement.time.median_ms / 1e6;
    return true;
}

static void run_sweep(session *s, const workload *w, const measurement *blank) {
    static const double densities[] = {0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9};
    workload point = *w;
    measurement swept = *blank;
    swept.is_swept = true;
    for (size_t i = 0; i < COUNT_OF(densities); i++) {
        point.pattern.density = densities[i];
        scope own = scope_begin();
        run_product(s, &point, &swept);
        scope_end(own);
    }
    point.sparse = 0;
    point.pattern.density = 1;
    run_product(s, &point, &swept);
}

#define EVERY_BLOCK .pattern = {.kind = PATTERN_RANDOM, .density = 1}
#define PRODUCT(name, run, block, dtype, operands) \
    { name, run, 1, 8192, 4096, 8192, block, dtype, EVERY_BLOCK, .sparse = (operands) }

static const workload peaks[] = {
    PRODUCT("peak-bf16", run_product, 64, BLKSP_BF16, 0),
    PRODUCT("peak-f32", run_product, 64, BLKSP_F32, 0),
    PRODUCT("peak-f64", run_product, 64, BLKSP_F64, 0),
    {"peak-copy", stage_run, 1, 16384, 8192, 0, 1024, BLKSP_F32, EVERY_BLOCK, .keep = KEEP_N,
     .measure = measure_peak_copy},
};

static const workload sweeps[] = {
    PRODUCT("density-b16", run_sweep, 16, BLKSP_BF16, SPARSE_A),
    PRODUCT("density-b32", run_sweep, 32, BLKSP_BF16, SPARSE_A),
    PRODUCT("density-b64", run_sweep, 64, BLKSP_BF16, SPARSE_A),
    PRODUCT("density-b128", run_sweep, 128, BLKSP_BF16, SPARSE_A),
    PRODUCT("density-b32-f32", run_sweep, 32, BLKSP_F32, SPARSE_A),
};

const family peak_family = {"peak", peaks, COUNT_OF(peaks)};
const family density_family = {"density", sweeps, COUNT_OF(sweeps)};
