#include "backends/hwloc/nearby.h"

#include "base/host.h"
#include "base/os.h"

#include <string.h>

#if BSP_HAS_HWLOC
#include <hwloc.h>
#endif

#if defined(HWLOC_API_VERSION) && HWLOC_API_VERSION >> 16 == 2 && HWLOC_API_VERSION >= 0x20500

// The header's inline helpers would call the library by name, so they cannot be used.
// clang-format off
#define FUNCTIONS(X)                                                                        \
    X(topology_init) X(topology_set_flags) X(topology_set_type_filter) X(topology_load) X(topology_destroy)       \
    X(get_obj_by_depth) X(get_nbobjs_by_depth) X(bitmap_weight) X(alloc_membind) X(free)
// clang-format on
// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is declared here.
#define POINTER(name) __typeof__(hwloc_##name) *name;
#define SYMBOL(name) {"hwloc_" #name, &hwloc.name},

static struct { FUNCTIONS(POINTER) } hwloc;

static hwloc_topology_t topology; // Kept until the process ends. NULL if there is none.

static void load(void) {
    static const bsp_symbol symbols[] = {FUNCTIONS(SYMBOL)};
    void *library = bsp_library_open("libhwloc.so.15");
    hwloc_topology_t loaded;
    if (library == NULL || bsp_library_bind(library, symbols, BSP_COUNT(symbols)) != NULL ||
        hwloc.topology_init(&loaded) != 0)
        return;
    hwloc.topology_set_type_filter(loaded, HWLOC_OBJ_PCI_DEVICE, HWLOC_TYPE_FILTER_KEEP_ALL);
    // Without this flag, which a library before 2.5 refuses, discovery moves the calling thread.
    if (hwloc.topology_set_flags(loaded, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING) == 0 &&
        hwloc.topology_load(loaded) == 0)
        topology = loaded;
    else
        hwloc.topology_destroy(loaded);
}

static bool has_address(const struct hwloc_pcidev_attr_s *pci, const char *wanted) {
    char address[32];
    bsp_format(address, sizeof address, "%04x:%02x:%02x.%x", pci->domain, pci->bus, pci->dev,
               pci->func);
    return strcmp(address, wanted) == 0;
}

static hwloc_const_nodeset_t nodes_of(const char *pci_address) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (pci_address[0] == '\0')
        return NULL;
    pthread_once(&once, load);
    hwloc_obj_t place =
        topology ? hwloc.get_obj_by_depth(topology, HWLOC_TYPE_DEPTH_PCI_DEVICE, 0) : NULL;
    while (place != NULL && !has_address(&place->attr->pcidev, pci_address))
        place = place->next_cousin;
    while (place != NULL && place->nodeset == NULL)
        place = place->parent;
    return place != NULL ? place->nodeset : NULL;
}

bool bsp_has_nearby_memory(const char *pci_address) {
    hwloc_const_nodeset_t nodes = nodes_of(pci_address);
    return nodes != NULL && hwloc.bitmap_weight(nodes) <
                                (int)hwloc.get_nbobjs_by_depth(topology, HWLOC_TYPE_DEPTH_NUMANODE);
}

void *bsp_nearby_allocate(const char *pci_address, size_t bytes) {
    hwloc_const_nodeset_t nodes = nodes_of(pci_address);
    if (nodes == NULL)
        return NULL;
    return hwloc.alloc_membind(topology, bytes, nodes, HWLOC_MEMBIND_BIND,
                               HWLOC_MEMBIND_BYNODESET | HWLOC_MEMBIND_STRICT);
}

void bsp_nearby_free(void *memory, size_t bytes) {
    hwloc.free(topology, memory, bytes);
}

#else

bool bsp_has_nearby_memory(const char *pci_address) {
    (void)pci_address;
    return false;
}

void *bsp_nearby_allocate(const char *pci_address, size_t bytes) {
    (void)pci_address, (void)bytes;
    return NULL;
}

void bsp_nearby_free(void *memory, size_t bytes) {
    (void)memory, (void)bytes;
}

#endif
