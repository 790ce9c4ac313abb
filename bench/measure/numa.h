// Where a device lies in the machine, through hwloc if the build has it.
#ifndef BENCH_NUMA_H
#define BENCH_NUMA_H

#include "blksp/device.h"

// Writes the device's NUMA node, such as "0", or why it is unknown.
void numa_describe(const blksp_device_info *device, char *text, size_t size);

// Keeps this thread on the processors next to the device, if they are known, until numa_unbind().
bool numa_bind(const blksp_device_info *device);
void numa_unbind(void);

#endif
