// What an OpenCL device can do.
#ifndef BSP_OPENCL_TRAITS_H
#define BSP_OPENCL_TRAITS_H

#include "backends/opencl/api.h"
#include "runtime/backend.h"

// Fills a zeroed `out`. A query that fails counts as 0 or "".
void bsp_opencl_describe(cl_platform_id platform, cl_device_id id, bsp_traits *out);

#endif
