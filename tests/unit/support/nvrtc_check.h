// Compiling kernels for NVIDIA GPUs with NVRTC, which needs no GPU.
#ifndef TESTS_NVRTC_CHECK_H
#define TESTS_NVRTC_CHECK_H

#include <stdio.h>
#include <stdlib.h>

#include "assertions.h"
#include "backends/cuda/nvrtc.h"
#include "jit/program.h"

// The generations that every kernel must compile for. 90 compiles as sm_90a.
static const int nvrtc_targets[] = {80, 90, 120};

// A CUDA device of that generation, as far as the choice of a kernel can tell.
static inline bsp_traits nvrtc_traits(int sm) {
    size_t local_bytes = (size_t)1024 * (sm == 80 ? 163 : sm == 90 ? 227 : 99);
    return (bsp_traits){.info = {.backend = BLKSP_BACKEND_CUDA,
                                 .is_gpu = true,
                                 .has_f64 = true,
                                 .best_tier = sm == 90 ? BLKSP_TIER_HOPPER : BLKSP_TIER_MATRIX,
                                 .compute_units = 128,
                                 .cache_bytes = 40 << 20},
                        .matrix_unit = BSP_MATRIX_UNIT_NVIDIA,
                        .has_tma = sm >= 90,
                        .nvidia_sm = sm,
                        .max_threads = 1024,
                        .local_bytes = local_bytes,
                        .chip_local_bytes = local_bytes};
}

// Fails the test, with the compiler's log, unless `spec` compiles for that generation.
static inline void assert_nvrtc_compiles(const bsp_kernel_spec *spec, int sm) {
    bsp_traits traits = nvrtc_traits(sm);
    void *binary = NULL;
    size_t bytes = 0;
    if (bsp_kernel_compile(&bsp_cuda_backend, NULL, &traits, spec, &binary, &bytes) != BLKSP_OK)
        fail_msg("%s %s for sm_%d: %s", spec->file, spec->defines, sm, blksp_last_error());
    // A binary names its kernels, so this catches an entry that is misspelt or compiled out.
    size_t name_bytes = strlen(spec->entry) + 1;
    bool has_entry = false;
    for (size_t at = 0; at + name_bytes <= bytes && !has_entry; at++)
        has_entry = memcmp((const char *)binary + at, spec->entry, name_bytes) == 0;
    free(binary);
    if (!has_entry)
        fail_msg("%s %s for sm_%d has no kernel %s", spec->file, spec->defines, sm, spec->entry);
}

// What main() returns at once unless it is 0: 77, a skip, if there is no NVRTC that knows every
// target, or 1, a failure, if BLKSP_REQUIRE_NVRTC is set as well.
static inline int nvrtc_absence_status(void) {
    bool required = getenv("BLKSP_REQUIRE_NVRTC") != NULL;
    const char *verdict = required ? "Failed" : "Skipped";
    for (size_t i = 0; i < sizeof nvrtc_targets / sizeof nvrtc_targets[0]; i++) {
        bsp_nvrtc_target found;
        if (bsp_nvrtc_find_target(nvrtc_targets[i], &found) != BLKSP_OK)
            printf("%s: %s\n", verdict, blksp_last_error());
        else if (found.sm != nvrtc_targets[i])
            printf("%s: NVRTC %d.%d does not know sm_%d\n", verdict, found.major, found.minor,
                   nvrtc_targets[i]);
        else
            continue;
        return required ? 1 : 77;
    }
    return 0;
}

#endif
