// Faults, and the heap, loader and sources, whose calls the linker's --wrap sends here.
#include "jit/source.h"
#include "simulation/driver.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WRAPPED(result, name, ...)                            \
    result real_##name(__VA_ARGS__) __asm__("__real_" #name); \
    result wrapped_##name(__VA_ARGS__) __asm__("__wrap_" #name)

WRAPPED(void *, calloc, size_t count, size_t size);
WRAPPED(void *, realloc, void *old, size_t bytes);
WRAPPED(void *, aligned_alloc, size_t alignment, size_t bytes);
WRAPPED(void, free, void *block);
WRAPPED(void *, bsp_library_open, const char *name);
WRAPPED(void *, bsp_library_find_loaded, const char *name);
WRAPPED(void *, bsp_library_open_beside, void *library, const char *symbol, const char *name);
WRAPPED(const char *, bsp_library_bind, void *library, const bsp_symbol *symbols, size_t count);
WRAPPED(void, bsp_library_path, void *library, const char *symbol, char path[BSP_PATH_SIZE]);
WRAPPED(void, bsp_source_expand, const bsp_embedded_file *files, bsp_embedded_file root,
        const char *insertion, bsp_text *out);

machine simulated = {.cuda_version = 13000,
                     .nvrtc_version = 13000,
                     .sm = 90,
                     .has_icd_loader = true,
                     .platforms = "g",
                     .first_dimension_threads = 256,
                     .memory_bytes = INT64_C(512) << 30};

static _Thread_local struct planned_fault {
    bool is_on, lasts;
    fault_kind kind;
    int calls_left;
    const char *first_struck;
} fault;

void start_fault(fault_kind kind, int calls, bool lasts) {
    fault = (struct planned_fault){true, lasts, kind, calls, NULL};
}

const char *end_fault(void) {
    fault.is_on = false;
    return fault.first_struck;
}

bool fault_strikes(fault_kind kind, const char *call) {
    if (!fault.is_on || kind != fault.kind || fault.calls_left-- > 0)
        return false;
    fault.is_on = fault.lasts;
    if (fault.first_struck == NULL)
        fault.first_struck = call;
    return true;
}

void break_rule(const char *function, const char *rule) {
    fprintf(stderr, "The simulated driver's %s needs: %s\n", function, rule);
    abort();
}

static atomic_llong host_blocks, host_bytes, host_peak;

static void *count_block(void *block, int sign) {
    if (block == NULL)
        return NULL;
    long long bytes = sign * (long long)malloc_usable_size(block);
    add_relaxed(&host_blocks, sign);
    bytes += add_relaxed(&host_bytes, bytes);
    if (bytes > add_relaxed(&host_peak, 0))
        atomic_store_explicit(&host_peak, bytes, memory_order_relaxed);
    return block;
}

usage present_usage(void) {
    return (usage){host_blocks, host_bytes, live_objects, device_bytes};
}

int64_t take_host_peak(void) {
    return atomic_exchange(&host_peak, host_bytes);
}

void *wrapped_calloc(size_t count, size_t size) {
    return fault_strikes(HOST_MEMORY_FAULT, "calloc") ? NULL
                                                      : count_block(real_calloc(count, size), 1);
}

void *wrapped_aligned_alloc(size_t alignment, size_t bytes) {
    if (fault_strikes(HOST_MEMORY_FAULT, "aligned_alloc"))
        return NULL;
    return count_block(real_aligned_alloc(alignment, bytes), 1);
}

void *wrapped_realloc(void *old, size_t bytes) {
    if (fault_strikes(HOST_MEMORY_FAULT, "realloc"))
        return NULL;
    return count_block(real_realloc(count_block(old, -1), bytes), 1);
}

void wrapped_free(void *block) {
    real_free(count_block(block, -1));
}

void wrapped_bsp_source_expand(const bsp_embedded_file *files, bsp_embedded_file root,
                               const char *insertion, bsp_text *out) {
    if (simulated.reads_sources)
        real_bsp_source_expand(files, root, insertion, out);
    else
        bsp_text_format(out, "%s\n", root.path);
}

typedef simulated_function *finder(const char *name);

static void *nvrtc_if_named(int version, const char *name) {
    static finder *releases[] = {find_in_nvrtc_12, find_in_nvrtc_13};
    char its_name[32];
    snprintf(its_name, sizeof its_name, "libnvrtc.so.%d", version / 1000);
    return name != NULL && strcmp(name, its_name) == 0 ? &releases[version / 1000 - 12] : NULL;
}

void *wrapped_bsp_library_find_loaded(const char *name) {
    return nvrtc_if_named(simulated.loaded_nvrtc_version, name);
}

void *wrapped_bsp_library_open(const char *name) {
    static finder *finders[] = {find_in_cuda, find_in_opencl, find_in_clblast};
    const char *installed[] = {simulated.cuda_version ? "libcuda.so.1" : "",
                               simulated.has_icd_loader ? "libOpenCL.so.1" : "", "libclblast.so.1"};
    for (size_t i = 0; name != NULL && i < BSP_COUNT(finders); i++)
        if (strcmp(name, installed[i]) == 0)
            return &finders[i];
    void *loaded = wrapped_bsp_library_find_loaded(name);
    return loaded ? loaded : nvrtc_if_named(simulated.nvrtc_version, name);
}

void *wrapped_bsp_library_open_beside(void *library, const char *symbol, const char *name) {
    (void)library, (void)symbol;
    return wrapped_bsp_library_open(name);
}

// No file holds a simulated library.
void wrapped_bsp_library_path(void *library, const char *symbol, char path[BSP_PATH_SIZE]) {
    (void)library, (void)symbol;
    path[0] = '\0';
}

const char *wrapped_bsp_library_bind(void *library, const bsp_symbol *symbols, size_t count) {
    const char *missing = NULL;
    for (size_t i = 0; i < count; i++) {
        simulated_function *function = library ? (*(finder **)library)(symbols[i].name) : NULL;
        memcpy(symbols[i].target, &function, sizeof function);
        if (function == NULL && missing == NULL)
            missing = symbols[i].name;
    }
    return missing;
}
