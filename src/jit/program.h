// Kernels, compiled on first use and cached in memory and on disk.
#ifndef BSP_PROGRAM_H
#define BSP_PROGRAM_H

#include "runtime/context.h"

// One specialisation of a kernel.
typedef struct bsp_kernel_spec {
    const char *file;  // Embedded, as in "kernels/convert/to_dense.cl".
    const char *entry; // The kernel's name in that file.
    size_t pool_bytes; // The size of its LOCAL_POOL, or 0.
    int registers;     // If not 0, the most for a thread under NVIDIA's OpenCL, which has no launch
                       // bounds. It must follow from the defines.
    bool serial_on_cpu; // For a kernel with barriers that a CPU must run: see
                        // kernels/common/dialect.h.
    char defines[768];
    const char *text;      // If not NULL, the text of `file`, which then need not be embedded.
    const char *insertion; // May be NULL. Takes the place of each #include "insertion".
} bsp_kernel_spec;

// Appends -Dname=value.
void bsp_define(bsp_kernel_spec *spec, const char *name, int64_t value);

// Lets a kernel have all of a lane's registers where that takes an option. The device needs no
// unit.
void bsp_ask_for_registers(const bsp_traits *traits, bsp_kernel_spec *spec);

// Adds what kernels/tile/tile.h needs to be told.
void bsp_matrix_unit_define(const bsp_traits *traits, bsp_kernel_spec *spec);

// Lives as long as the context's device.
typedef struct bsp_kernel bsp_kernel;

// Also defines HAS_F64 (0 or 1), NVIDIA_SM (0 for other vendors) and ON_CPU, and for a kernel that
// is `serial_on_cpu` SERIAL or EMULATED. Cheap once cached.
blksp_status bsp_kernel_get(blksp_context *context, const bsp_kernel_spec *spec,
                            const bsp_kernel **out);

// Whether bsp_kernel_get() need not compile it, on a device that is not emulated.
blksp_status bsp_kernel_is_cached(const blksp_context *context, const bsp_kernel_spec *spec,
                                  bool *out);

// Does nothing if there are no groups, and refuses more than 2^31 - 1. A SERIAL kernel gets one
// work-item for the threads of a group.
blksp_status bsp_kernel_launch(blksp_context *context, const bsp_kernel *kernel,
                               const bsp_launch *launch);

// The same in launches of up to `groups_each` groups, from bsp_groups_per_launch().
blksp_status bsp_kernel_launch_in_parts(blksp_context *context, const bsp_kernel *kernel,
                                        const bsp_launch *launch, int64_t groups_each);

// Compiles without caching or loading. `device` may be NULL for CUDA. Release with free().
blksp_status bsp_kernel_compile(const bsp_backend *backend, void *device, const bsp_traits *traits,
                                const bsp_kernel_spec *spec, void **binary, size_t *bytes);

#endif
