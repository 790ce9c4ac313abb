// From a kernel's specification to a loaded kernel, by way of the disk cache.
//
// If BLKSP_DUMP_DIR is set, each kernel's whole source and its binary are also saved there, as
// <entry>-<architecture>-<hash> with the endings .cu and .cubin (or .ptx), or .cl and .bin.
#ifndef BSP_COMPILE_H
#define BSP_COMPILE_H

#include "jit/program.h"

// Gives the backend's kernel.
blksp_status bsp_kernel_build(const bsp_device *device, const bsp_kernel_spec *spec, void **kernel);

blksp_status bsp_kernel_is_on_disk(const bsp_device *device, const bsp_kernel_spec *spec,
                                   bool *out);

// Whether the kernel is compiled for groups of one work-item. `traits` are the device's own.
bool bsp_is_serial(const bsp_traits *traits, const bsp_kernel_spec *spec);

#endif
