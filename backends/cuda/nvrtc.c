#include "backends/cuda/nvrtc.h"

#include "backends/cuda/driver.h"
#include "base/error.h"
#include "base/host.h"
#include "base/os.h"

#include <stdlib.h>
#include <string.h>

#define MIN_MAJOR 12
#define MAX_ARCHITECTURES 128

#define POINTER(result, name, ...) result (*name)(__VA_ARGS__);

// One copy of NVRTC. The GPUs of a machine may need different ones.
typedef struct compiler {
    bool was_sought, has_builtins;
    void *library; // NULL if none that is usable lies there.
    int major, minor;
    int architectures[MAX_ARCHITECTURES];
    int architecture_count;
    BSP_NVRTC_FUNCTIONS(POINTER)
} compiler;

static const char *const names[] = {"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"};

// Where to look, the preferred place first. A toolkit has two folders.
enum {
    IN_PROCESS,
    ON_LOADER_PATH,
    IN_TOOLKITS,
    PLACES = IN_TOOLKITS + 3 * 2,
    CANDIDATES = PLACES * BSP_COUNT(names)
};

static void *open_at(size_t place, const char *name) {
    if (place < IN_TOOLKITS)
        return place == IN_PROCESS ? bsp_library_find_loaded(name) : bsp_library_open(name);
    const char *roots[] = {bsp_environment("CUDA_HOME"), bsp_environment("CUDA_PATH"),
                           "/usr/local/cuda"};
    const char *root = roots[(place - IN_TOOLKITS) / 2];
    const char *folder = (place - IN_TOOLKITS) % 2 ? "lib" : "lib64";
    char path[BSP_PATH_SIZE];
    return root != NULL && bsp_format(path, sizeof path, "%s/%s/%s", root, folder, name)
               ? bsp_library_open(path)
               : NULL;
}

#define SYMBOL(result, name, ...) {"nvrtc" #name, &nvrtc->name},

static void seek(compiler *nvrtc, size_t place, const char *name) {
    const bsp_symbol symbols[] = {BSP_NVRTC_FUNCTIONS(SYMBOL)};
    void *library = open_at(place, name);
    nvrtc->was_sought = true;
    if (library != NULL && bsp_library_bind(library, symbols, BSP_COUNT(symbols)) == NULL &&
        nvrtc->Version(&nvrtc->major, &nvrtc->minor) == BSP_NVRTC_SUCCESS &&
        nvrtc->major >= MIN_MAJOR &&
        nvrtc->GetNumSupportedArchs(&nvrtc->architecture_count) == BSP_NVRTC_SUCCESS &&
        nvrtc->architecture_count <= MAX_ARCHITECTURES &&
        nvrtc->GetSupportedArchs(nvrtc->architectures) == BSP_NVRTC_SUCCESS)
        nvrtc->library = library;
}

// The latest architecture that NVRTC knows and the chip runs, or 0.
static int architecture_for(const compiler *nvrtc, int sm) {
    int latest = 0;
    for (int i = 0; i < nvrtc->architecture_count; i++)
        if (nvrtc->architectures[i] <= sm && nvrtc->architectures[i] > latest)
            latest = nvrtc->architectures[i];
    return latest;
}

// A cubin loads on any driver of its major release or later; PTX needs one as new as its compiler.
// Without a driver, nothing has to load.
static bool suits_driver(const compiler *nvrtc, bool gives_cubin) {
    int needed = nvrtc->major * 1000 + (gives_cubin ? 0 : nvrtc->minor * 10);
    return bsp_cu_version() == 0 || bsp_cu_version() >= needed;
}

// Worst first.
typedef enum fitness {
    ABSENT,
    LACKS_CHIP,
    NEWER_THAN_DRIVER,
    GIVES_PTX,
    GIVES_CUBIN
} fitness;

static fitness fitness_for(const compiler *nvrtc, int sm) {
    if (nvrtc->library == NULL)
        return ABSENT;
    int architecture = architecture_for(nvrtc, sm);
    if (architecture == 0)
        return LACKS_CHIP;
    if (!suits_driver(nvrtc, architecture == sm))
        return NEWER_THAN_DRIVER;
    return architecture == sm ? GIVES_CUBIN : GIVES_PTX;
}

// Guards the search and `has_builtins`. All else of a compiler is constant once it has been sought.
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

// The first of the fittest. Opens no more libraries than it takes to find one that knows the chip.
static compiler *fittest(int sm) {
    static compiler candidates[CANDIDATES];
    compiler *best = candidates;
    pthread_mutex_lock(&mutex);
    for (size_t i = 0; i < CANDIDATES && fitness_for(best, sm) != GIVES_CUBIN; i++) {
        if (!candidates[i].was_sought)
            seek(&candidates[i], i / BSP_COUNT(names), names[i % BSP_COUNT(names)]);
        if (fitness_for(&candidates[i], sm) > fitness_for(best, sm))
            best = &candidates[i];
    }
    pthread_mutex_unlock(&mutex);
    return best;
}

static blksp_status require_fitness(const compiler *nvrtc, int sm) {
    int major = bsp_cu_version() / 1000, minor = bsp_cu_version() % 1000 / 10;
    switch (fitness_for(nvrtc, sm)) {
    case ABSENT:
        return BSP_FAIL(BLKSP_ERROR_NO_DEVICE,
                        "NVRTC 12 or newer (libnvrtc.so, of the CUDA Toolkit) is not on the "
                        "library path, nor under $CUDA_HOME, $CUDA_PATH or /usr/local/cuda");
    case LACKS_CHIP:
        return BSP_UNSUPPORTED("NVRTC %d.%d no longer compiles for sm_%d%s", nvrtc->major,
                               nvrtc->minor, sm,
                               nvrtc->major > MIN_MAJOR ? "; install NVRTC 12" : "");
    case NEWER_THAN_DRIVER:
        return BSP_UNSUPPORTED("the NVIDIA driver runs CUDA %d.%d and is too old for NVRTC %d.%d; "
                               "update the driver or install NVRTC %d.%d",
                               major, minor, nvrtc->major, nvrtc->minor, major, minor);
    default:
        return BLKSP_OK;
    }
}

blksp_status bsp_nvrtc_find_target(int sm, bsp_nvrtc_target *out) {
    const compiler *nvrtc = fittest(sm);
    BSP_TRY(require_fitness(nvrtc, sm));
    *out = (bsp_nvrtc_target){nvrtc->major, nvrtc->minor, architecture_for(nvrtc, sm)};
    return BLKSP_OK;
}

// NVRTC opens its builtins by name alone, which fails outside the loader's path unless they are in
// the process already. If they do not lie beside it, its own search may still find them.
static void load_builtins(compiler *nvrtc) {
    char name[64];
    bsp_format(name, sizeof name, "libnvrtc-builtins.so.%d.%d", nvrtc->major, nvrtc->minor);
    pthread_mutex_lock(&mutex);
    if (!nvrtc->has_builtins)
        (void)bsp_library_open_beside(nvrtc->library, "nvrtcVersion", name);
    nvrtc->has_builtins = true;
    pthread_mutex_unlock(&mutex);
}

static blksp_status check(const compiler *nvrtc, unsigned result, const char *name) {
    if (result != BSP_NVRTC_SUCCESS)
        return BSP_FAIL(result == BSP_NVRTC_ERROR_OUT_OF_MEMORY ? BLKSP_ERROR_HOST_MEMORY
                                                                : BLKSP_ERROR_COMPILE,
                        "nvrtc%s failed with %s", name, nvrtc->GetErrorString(result));
    return BLKSP_OK;
}

#define NVRTC(name, ...) check(nvrtc, nvrtc->name(__VA_ARGS__), #name)

static void append_log(const compiler *nvrtc, nvrtcProgram program) {
    size_t size;
    if (nvrtc->GetProgramLogSize(program, &size) != BSP_NVRTC_SUCCESS)
        return;
    char *log = bsp_allocate(size + 1, 1);
    if (log != NULL && nvrtc->GetProgramLog(program, log) == BSP_NVRTC_SUCCESS)
        bsp_set_error("%s\n%s", blksp_last_error(), log);
    free(log);
}

// Cuts `options` into words in place.
static blksp_status run_compiler(const compiler *nvrtc, nvrtcProgram program, bsp_text *options) {
    BSP_TRY(options->status);
    const char **words = bsp_allocate(options->length / 2 + 1, sizeof *words);
    if (words == NULL)
        return BLKSP_ERROR_HOST_MEMORY;
    int count = 0;
    char *rest;
    for (char *word = strtok_r(options->data, " ", &rest); word != NULL;
         word = strtok_r(NULL, " ", &rest))
        words[count++] = word;
    blksp_status status = NVRTC(CompileProgram, program, count, words);
    if (status != BLKSP_OK)
        append_log(nvrtc, program);
    free(words);
    return status;
}

// The size of PTX includes the terminator, which cuModuleLoadData needs.
static blksp_status read_binary(const compiler *nvrtc, nvrtcProgram program, bool cubin,
                                void **binary, size_t *bytes) {
    size_t size;
    BSP_TRY(cubin ? NVRTC(GetCUBINSize, program, &size) : NVRTC(GetPTXSize, program, &size));
    char *data = bsp_allocate(size, 1);
    if (data == NULL)
        return BLKSP_ERROR_HOST_MEMORY;
    blksp_status status = cubin ? NVRTC(GetCUBIN, program, data) : NVRTC(GetPTX, program, data);
    if (status != BLKSP_OK) {
        free(data);
        return status;
    }
    *binary = data;
    *bytes = size;
    return BLKSP_OK;
}

blksp_status bsp_nvrtc_compile(void *device, const bsp_traits *traits, const char *source,
                               const char *defines, void **binary, size_t *bytes) {
    (void)device;
    compiler *nvrtc = fittest(traits->nvidia_sm);
    BSP_TRY(require_fitness(nvrtc, traits->nvidia_sm));
    load_builtins(nvrtc);

    nvrtcProgram program;
    BSP_TRY(NVRTC(CreateProgram, &program, source, "blksp.cu", 0, NULL, NULL));
    int sm = architecture_for(nvrtc, traits->nvidia_sm);
    bool cubin = sm == traits->nvidia_sm;
    bsp_text options = {0};
    // wgmma exists only in sm_90a, which runs on no other chip.
    bsp_text_format(&options, "--gpu-architecture=%s_%d%s " BSP_NVRTC_OPTIONS " %s",
                    cubin ? "sm" : "compute", sm, cubin && sm == 90 ? "a" : "", defines);
    blksp_status status = run_compiler(nvrtc, program, &options);
    if (status == BLKSP_OK)
        status = read_binary(nvrtc, program, cubin, binary, bytes);
    free(options.data);
    nvrtc->DestroyProgram(&program);
    return status;
}
