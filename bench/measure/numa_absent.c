// What a build without hwloc knows about NUMA nodes: nothing.
#include "measure/numa.h"

#include <stdio.h>

void numa_describe(const blksp_device_info *device, char *text, size_t size) {
    (void)device;
    snprintf(text, size, "unknown (built without hwloc)");
}

bool numa_bind(const blksp_device_info *device) {
    (void)device;
    return false;
}

void numa_unbind(void) {
}
