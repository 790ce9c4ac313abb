// Kernels whose local memory may exceed what the driver promises, as under NVIDIA's OpenCL.
#ifndef BSP_POOL_FALLBACK_H
#define BSP_POOL_FALLBACK_H

#include "jit/program.h"

// Chooses a kernel that fits `traits->chip_local_bytes`. `*spec` must outlive the call; it stays
// NULL if no kernel is needed.
typedef blksp_status bsp_kernel_chooser(const bsp_traits *traits, void *user,
                                        const bsp_kernel_spec **spec);

// Chooses, and gets that kernel. If the driver refuses the size of its pool, and for no other
// failure, chooses again within the promised size. The latest choice is the kernel's. A success
// leaves the error message as it was.
blksp_status bsp_kernel_choose(blksp_context *context, bsp_kernel_chooser *choose, void *user,
                               const bsp_kernel **out);

// A kernel that can fail to build for its pool alone.
bsp_kernel_spec bsp_pool_probe_spec(size_t pool_bytes);

#endif
