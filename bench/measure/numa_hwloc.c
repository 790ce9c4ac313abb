#include "measure/numa.h"

#include <hwloc.h>
#include <stdio.h>

// Loaded once, and kept until the process ends.
static hwloc_topology_t topology;
static hwloc_cpuset_t before_binding;

static bool load_topology(void) {
    if (topology)
        return true;
    hwloc_topology_t loaded;
    if (hwloc_topology_init(&loaded) != 0)
        return false;
    hwloc_topology_set_type_filter(loaded, HWLOC_OBJ_PCI_DEVICE, HWLOC_TYPE_FILTER_KEEP_ALL);
    if (hwloc_topology_load(loaded) == 0)
        topology = loaded;
    else
        hwloc_topology_destroy(loaded);
    return topology != NULL;
}

// The part of the machine that the device is attached to, or NULL.
static hwloc_obj_t locate(const blksp_device_info *device) {
    if (!device->pci_address[0] || !load_topology())
        return NULL;
    hwloc_obj_t card = hwloc_get_pcidev_by_busidstring(topology, device->pci_address);
    return card ? hwloc_get_non_io_ancestor_obj(topology, card) : NULL;
}

void numa_describe(const blksp_device_info *device, char *text, size_t size) {
    hwloc_obj_t place = locate(device);
    if (place)
        hwloc_bitmap_list_snprintf(text, size, place->nodeset);
    else if (device->pci_address[0])
        snprintf(text, size, "unknown (hwloc does not see %s)", device->pci_address);
    else
        snprintf(text, size, "unknown (no PCI address)");
}

bool numa_bind(const blksp_device_info *device) {
    hwloc_obj_t place = locate(device);
    // On a topology from HWLOC_XMLFILE, binding does nothing and reports success.
    if (!place || !hwloc_topology_is_thissystem(topology))
        return false;
    hwloc_cpuset_t allowed = hwloc_bitmap_alloc(), nearby = hwloc_bitmap_alloc();
    // Stays within a binding that the user chose, with taskset for instance.
    bool bound = allowed && nearby &&
                 hwloc_get_cpubind(topology, allowed, HWLOC_CPUBIND_THREAD) == 0 &&
                 hwloc_bitmap_and(nearby, allowed, place->cpuset) == 0 &&
                 hwloc_set_cpubind(topology, nearby, HWLOC_CPUBIND_THREAD) == 0;
    hwloc_bitmap_free(nearby);
    if (bound)
        before_binding = allowed;
    else
        hwloc_bitmap_free(allowed);
    return bound;
}

void numa_unbind(void) {
    if (!before_binding)
        return;
    hwloc_set_cpubind(topology, before_binding, HWLOC_CPUBIND_THREAD);
    hwloc_bitmap_free(before_binding);
    before_binding = NULL;
}
