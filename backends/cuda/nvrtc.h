// NVRTC, CUDA's run-time compiler. It needs neither a GPU nor a driver.
#ifndef BSP_CUDA_NVRTC_H
#define BSP_CUDA_NVRTC_H

#include "runtime/backend.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): NVRTC's own name.
typedef struct _nvrtcProgram *nvrtcProgram;

// X(result, name without "nvrtc", parameters...). A unit test holds these against the real header.
#define BSP_NVRTC_FUNCTIONS(X)                                                  \
    X(unsigned, Version, int *, int *)                                          \
    X(const char *, GetErrorString, unsigned)                                   \
    X(unsigned, GetNumSupportedArchs, int *)                                    \
    X(unsigned, GetSupportedArchs, int *)                                       \
    X(unsigned, CreateProgram, nvrtcProgram *, const char *, const char *, int, \
      const char *const *, const char *const *)                                 \
    X(unsigned, DestroyProgram, nvrtcProgram *)                                 \
    X(unsigned, CompileProgram, nvrtcProgram, int, const char *const *)         \
    X(unsigned, GetProgramLogSize, nvrtcProgram, size_t *)                      \
    X(unsigned, GetProgramLog, nvrtcProgram, char *)                            \
    X(unsigned, GetCUBINSize, nvrtcProgram, size_t *)                           \
    X(unsigned, GetCUBIN, nvrtcProgram, char *)                                 \
    X(unsigned, GetPTXSize, nvrtcProgram, size_t *)                             \
    X(unsigned, GetPTX, nvrtcProgram, char *)

enum {
    BSP_NVRTC_SUCCESS = 0,
    BSP_NVRTC_ERROR_OUT_OF_MEMORY = 1
};

#define BSP_NVRTC_OPTIONS "--std=c++17"

// How NVRTC compiles for a chip.
typedef struct bsp_nvrtc_target {
    int major, minor; // NVRTC's version.
    int sm;           // Less than the chip's if NVRTC does not know it; the result is then PTX.
} bsp_nvrtc_target;

// Chooses the NVRTC for a chip, always the same: one that knows the chip before one that gives PTX,
// and then one that the process has loaded. Fails, with the reason, if none suits chip and driver.
blksp_status bsp_nvrtc_find_target(int sm, bsp_nvrtc_target *out);

blksp_status bsp_nvrtc_compile(void *device, const bsp_traits *traits, const char *source,
                               const char *defines, void **binary, size_t *bytes);

#endif
