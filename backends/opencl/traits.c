#include "backends/opencl/traits.h"

#include "base/host.h"

#include <stdlib.h>
#include <string.h>

// What the portable kernels count on.
#define MIN_THREADS 256
#define MIN_LOCAL_BYTES 32768

// A query fails if its answer does not fit, and lists of extensions run to several kilobytes.
typedef struct answer {
    char text[16384];
} answer;

static bool query(cl_device_id id, uint32_t name, void *value, size_t size) {
    return bsp_cl.GetDeviceInfo(id, name, size, value, NULL) == BSP_CL_SUCCESS;
}

static uint32_t query_u32(cl_device_id id, uint32_t name) {
    uint32_t value;
    return query(id, name, &value, sizeof value) ? value : 0;
}

static uint64_t query_u64(cl_device_id id, uint32_t name) {
    uint64_t value;
    return query(id, name, &value, sizeof value) ? value : 0;
}

static const char *query_text(cl_device_id id, uint32_t name, answer *out) {
    return query(id, name, out->text, sizeof out->text) ? out->text : "";
}

// Appends `text` with each run of white space as one blank, and none at either end.
static void append_words(char *target, size_t size, const char *text) {
    static const char spaces[] = " \t\r\n";
    for (text += strspn(text, spaces); *text != '\0'; text += strspn(text, spaces)) {
        size_t length = strcspn(text, spaces);
        bsp_append(target, size, "%s%.*s", target[0] ? " " : "", (int)length, text);
        text += length;
    }
}

static bool has_word(const char *list, const char *word) {
    size_t length = strlen(word);
    for (const char *at = strstr(list, word); at != NULL; at = strstr(at + 1, word))
        if ((at == list || at[-1] == ' ') && (at[length] == ' ' || at[length] == '\0'))
            return true;
    return false;
}

static void describe_names(cl_platform_id platform, cl_device_id id, blksp_device_info *info) {
    answer reply;
    append_words(info->name, sizeof info->name, query_text(id, BSP_CL_DEVICE_NAME, &reply));
    append_words(info->vendor, sizeof info->vendor, query_text(id, BSP_CL_DEVICE_VENDOR, &reply));
    // The driver's version comes before the platform's, which may be too long to fit.
    const uint32_t room = sizeof reply.text;
    if (bsp_cl.GetPlatformInfo(platform, BSP_CL_PLATFORM_NAME, room, reply.text, NULL) ==
        BSP_CL_SUCCESS)
        append_words(info->driver, sizeof info->driver, reply.text);
    append_words(info->driver, sizeof info->driver, query_text(id, BSP_CL_DRIVER_VERSION, &reply));
    append_words(info->driver, sizeof info->driver, "/");
    if (bsp_cl.GetPlatformInfo(platform, BSP_CL_PLATFORM_VERSION, room, reply.text, NULL) ==
        BSP_CL_SUCCESS)
        append_words(info->driver, sizeof info->driver, reply.text);
}

static bool find_pci_address(cl_device_id id, const char *extensions, bsp_cl_pci_bus_info *out) {
    if (has_word(extensions, "cl_khr_pci_bus_info"))
        return query(id, BSP_CL_DEVICE_PCI_BUS_INFO_KHR, out, sizeof *out);
    if (has_word(extensions, "cl_nv_device_attribute_query")) {
        uint32_t slot = query_u32(id, BSP_CL_DEVICE_PCI_SLOT_ID_NV);
        *out = (bsp_cl_pci_bus_info){query_u32(id, BSP_CL_DEVICE_PCI_DOMAIN_ID_NV), 0, slot >> 3,
                                     slot & 7};
        return query(id, BSP_CL_DEVICE_PCI_BUS_ID_NV, &out->bus, sizeof out->bus);
    }
    bsp_cl_amd_topology topology;
    if (!has_word(extensions, "cl_amd_device_attribute_query") ||
        !query(id, BSP_CL_DEVICE_TOPOLOGY_AMD, &topology, sizeof topology) ||
        topology.type != BSP_CL_DEVICE_TOPOLOGY_TYPE_PCIE_AMD)
        return false;
    *out = (bsp_cl_pci_bus_info){0, topology.bus, topology.device, topology.function};
    return true;
}

// The driver reports 48 KB, but builds static arrays up to the chip's size. An H100 has 227 KB, of
// which 224 KB are known to build.
static size_t nvidia_local_bytes(int sm, size_t reported) {
    static const struct {
        int sm;
        size_t kilobytes;
    } chips[] = {{80, 163}, {86, 99}, {89, 99}, {90, 224}, {120, 99}};
    for (size_t i = 0; i < BSP_COUNT(chips); i++)
        if (chips[i].sm == sm)
            return chips[i].kilobytes * 1024;
    return reported;
}

static void describe_nvidia(cl_device_id id, bsp_traits *traits) {
    int sm = (int)(query_u32(id, BSP_CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV) * 10 +
                   query_u32(id, BSP_CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV));
    if (sm == 0)
        return;
    bsp_traits_set_nvidia(traits, sm);
    traits->chip_local_bytes = nvidia_local_bytes(sm, traits->local_bytes);
    answer reply;
    traits->is_before_ptx_8_1 =
        strtol(query_text(id, BSP_CL_DRIVER_VERSION, &reply), NULL, 10) < 530;
}

static void set_matrix_unit(bsp_traits *traits, bsp_matrix_unit unit) {
    traits->matrix_unit = unit;
    traits->info.best_tier = BLKSP_TIER_MATRIX;
}

// The driver names a device by its target, as in "gfx90a:sramecc+:xnack-". RDNA can be set to waves
// of 64, whose fragments differ.
static void describe_amd(cl_device_id id, bsp_traits *traits) {
    static const struct {
        const char *targets;
        uint32_t wave;
        bsp_matrix_unit unit;
    } families[] = {
        {"gfx90a gfx940 gfx941 gfx942 gfx950", 64, BSP_MATRIX_UNIT_CDNA},
        {"gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153 gfx1154", 32,
         BSP_MATRIX_UNIT_RDNA3},
        {"gfx1200 gfx1201", 32, BSP_MATRIX_UNIT_RDNA4},
    };
    blksp_device_info *info = &traits->info;
    if (strncmp(info->name, "gfx", 3) != 0)
        return;
    bsp_format(info->architecture, sizeof info->architecture, "%.*s", (int)strcspn(info->name, ":"),
               info->name);
    traits->unit_flushes_f16 = strcmp(info->architecture, "gfx90a") == 0;
    uint32_t wave = query_u32(id, BSP_CL_DEVICE_WAVEFRONT_WIDTH_AMD);
    for (size_t i = 0; i < BSP_COUNT(families); i++)
        if (has_word(families[i].targets, info->architecture) && wave == families[i].wave)
            set_matrix_unit(traits, families[i].unit);
}

// DPAS is defined only for the device's smallest sub-groups.
static void describe_intel(cl_device_id id, bsp_traits *traits) {
    size_t sizes[16] = {0};
    if (!query(id, BSP_CL_DEVICE_SUB_GROUP_SIZES_INTEL, sizes, sizeof sizes))
        return;
    size_t smallest = sizes[0];
    for (size_t i = 1; i < BSP_COUNT(sizes) && sizes[i] != 0; i++)
        smallest = sizes[i] < smallest ? sizes[i] : smallest;
    if (smallest == 8 || smallest == 16)
        set_matrix_unit(traits, smallest == 8 ? BSP_MATRIX_UNIT_INTEL8 : BSP_MATRIX_UNIT_INTEL16);
}

// The answer has the form "OpenCL C 1.2 ...".
static bool has_opencl_c_1_2(cl_device_id id) {
    static const char prefix[] = "OpenCL C ";
    answer reply;
    const char *version = query_text(id, BSP_CL_DEVICE_OPENCL_C_VERSION, &reply);
    if (strncmp(version, prefix, strlen(prefix)) != 0)
        return false;
    char *end;
    long major = strtol(version + strlen(prefix), &end, 10);
    return major > 1 || (major == 1 && *end == '.' && strtol(end + 1, NULL, 10) >= 2);
}

// These versions can take a value that differs between work-items for one that does not, and keep a
// single copy of it across a barrier. It depends on their compiler's heap, not on the source alone.
static bool is_pocl_5_or_6(const char *driver) {
    static const char name[] = "Portable Computing Language ";
    if (strncmp(driver, name, strlen(name)) != 0)
        return false;
    long major = strtol(driver + strlen(name), NULL, 10);
    return major == 5 || major == 6;
}

// A group's first dimension has a limit of its own.
static int most_threads(cl_device_id id) {
    size_t in_all, along[16];
    if (!query(id, BSP_CL_DEVICE_MAX_WORK_GROUP_SIZE, &in_all, sizeof in_all) ||
        !query(id, BSP_CL_DEVICE_MAX_WORK_ITEM_SIZES, along, sizeof along))
        return 0;
    size_t threads = in_all < along[0] ? in_all : along[0];
    return threads < INT32_MAX ? (int)threads : INT32_MAX;
}

static const char *find_problem(cl_device_id id, const char *extensions, const bsp_traits *traits) {
    const blksp_device_info *info = &traits->info;
    answer reply;
    if (!query_u32(id, BSP_CL_DEVICE_AVAILABLE))
        return "its driver reports it as unavailable";
    if (!query_u32(id, BSP_CL_DEVICE_COMPILER_AVAILABLE))
        return "its driver has no compiler";
    if (!has_opencl_c_1_2(id))
        return "its driver lacks OpenCL C 1.2";
    if (!query_u32(id, BSP_CL_DEVICE_ENDIAN_LITTLE))
        return "it is big-endian";
    if (strcmp(query_text(id, BSP_CL_DEVICE_PROFILE, &reply), "EMBEDDED_PROFILE") == 0 &&
        !has_word(extensions, "cles_khr_int64"))
        return "it has no 64-bit integers";
    if (info->compute_units <= 0 || info->memory_bytes == 0 || info->max_buffer_bytes == 0)
        return "its driver does not tell its size";
    if (traits->max_threads < MIN_THREADS)
        return "its work-groups hold fewer than 256 work-items";
    if (traits->local_bytes < MIN_LOCAL_BYTES)
        return "it has less than 32 KB of local memory";
    return "";
}

void bsp_opencl_describe(cl_platform_id platform, cl_device_id id, bsp_traits *out) {
    answer reply;
    const char *extensions = query_text(id, BSP_CL_DEVICE_EXTENSIONS, &reply);
    blksp_device_info *info = &out->info;
    info->backend = BLKSP_BACKEND_OPENCL;
    describe_names(platform, id, info);
    bsp_cl_pci_bus_info pci;
    if (find_pci_address(id, extensions, &pci))
        bsp_format(info->pci_address, sizeof info->pci_address, "%04x:%02x:%02x.%x", pci.domain,
                   pci.bus, pci.device, pci.function);
    info->is_gpu = (query_u64(id, BSP_CL_DEVICE_TYPE) & BSP_CL_DEVICE_TYPE_GPU) != 0;
    info->has_f64 = has_word(extensions, "cl_khr_fp64");
    info->best_tier = BLKSP_TIER_PORTABLE;
    info->compute_units = (int)query_u32(id, BSP_CL_DEVICE_MAX_COMPUTE_UNITS);
    info->memory_bytes = query_u64(id, BSP_CL_DEVICE_GLOBAL_MEM_SIZE);
    info->max_buffer_bytes = query_u64(id, BSP_CL_DEVICE_MAX_MEM_ALLOC_SIZE);
    info->cache_bytes = query_u64(id, BSP_CL_DEVICE_GLOBAL_MEM_CACHE_SIZE);

    out->max_threads = most_threads(id);
    out->local_bytes = query_u64(id, BSP_CL_DEVICE_LOCAL_MEM_SIZE);
    out->chip_local_bytes = out->local_bytes;
    out->has_few_registers = info->is_gpu && has_word(extensions, "cl_intel_subgroups");
    out->miscompiles_barriers = !info->is_gpu && is_pocl_5_or_6(info->driver);
    // The kernels' inline PTX needs NVIDIA's own compiler, not just its card.
    if (has_word(extensions, "cl_nv_device_attribute_query") &&
        has_word(extensions, "cl_nv_compiler_options"))
        describe_nvidia(id, out);
    else if (has_word(extensions, "cl_amd_device_attribute_query"))
        describe_amd(id, out);
    else if (has_word(extensions, "cl_intel_subgroup_matrix_multiply_accumulate"))
        describe_intel(id, out);
    bsp_format(info->problem, sizeof info->problem, "%s", find_problem(id, extensions, out));
}
