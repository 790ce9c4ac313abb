// Dense products through CLBlast, which is loaded on first use and may be absent.
#ifndef BSP_OPENCL_CLBLAST_H
#define BSP_OPENCL_CLBLAST_H

#include "backends/opencl/api.h"
#include "runtime/backend.h"

#define BSP_CLBLAST_MATRIX cl_mem, size_t, size_t
#define BSP_CLBLAST_GEMM(scalar)                                                      \
    unsigned, unsigned, unsigned, size_t, size_t, size_t, scalar, BSP_CLBLAST_MATRIX, \
        BSP_CLBLAST_MATRIX, scalar, BSP_CLBLAST_MATRIX, cl_command_queue *, cl_event *

#define BSP_CLBLAST_FUNCTIONS(X)            \
    X(int, Sgemm, BSP_CLBLAST_GEMM(float))  \
    X(int, Dgemm, BSP_CLBLAST_GEMM(double)) \
    X(int, ClearCache, void)

#define BSP_CLBLAST_CONSTANTS(X)  \
    X(CLBlastLayoutRowMajor, 101) \
    X(CLBlastLayoutColMajor, 102) \
    X(CLBlastTransposeNo, 111)    \
    X(CLBlastTransposeYes, 112)

blksp_status bsp_clblast_prepare(void *device, const bsp_traits *traits, bsp_queue queue,
                                 bool doubles);
blksp_status bsp_clblast_gemm(void *device, bsp_queue queue, const bsp_gemm *gemm);

// CLBlast's cache keeps a cl_context alive. This empties it, if the device may have an entry.
void bsp_clblast_forget(void *device);

// Fails if the library in the file at `path` is known to be wrong on such a device.
blksp_status bsp_clblast_check_version(const char *path, const blksp_device_info *device);

#endif
