#include "jit/compile.h"

#include "base/error.h"
#include "base/os.h"
#include "jit/disk_cache.h"
#include "jit/source.h"
#include "runtime/matrix_unit.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct compilation {
    const bsp_backend *backend;
    void *device;
    const bsp_traits *traits;
    const bsp_kernel_spec *spec;
    char defines[sizeof((bsp_kernel_spec){0}.defines) + 64];
    // Comments that name all else the binary depends on, then the source: the cache's key, and
    // what the compiler is given.
    bsp_text source;
} compilation;

void bsp_define(bsp_kernel_spec *spec, const char *name, int64_t value) {
    // An overflow fills the array to its end, which prepare() refuses.
    bsp_append(spec->defines, sizeof spec->defines, "%s-D%s=%" PRId64, spec->defines[0] ? " " : "",
               name, value);
}

void bsp_ask_for_registers(const bsp_traits *traits, bsp_kernel_spec *spec) {
    const char *options = bsp_matrix_unit_get(traits->matrix_unit)->options;
    if (options != NULL && !traits->emulated)
        bsp_append(spec->defines, sizeof spec->defines, " %s", options);
}

void bsp_matrix_unit_define(const bsp_traits *traits, bsp_kernel_spec *spec) {
    bsp_define(spec, "MATRIX_UNIT", traits->matrix_unit);
    bsp_ask_for_registers(traits, spec);
}

bool bsp_is_serial(const bsp_traits *traits, const bsp_kernel_spec *spec) {
    return spec->serial_on_cpu && !traits->info.is_gpu;
}

static blksp_status prepare(compilation *job) {
    const bsp_kernel_spec *spec = job->spec;
    const blksp_device_info *info = &job->traits->info;
    if (strlen(spec->defines) + 1 == sizeof spec->defines)
        return BSP_FAIL(BLKSP_ERROR_COMPILE, "the defines of %s do not fit in %zu bytes",
                        spec->entry, sizeof spec->defines);
    bsp_embedded_file root = {spec->file, spec->text};
    if (root.text == NULL)
        root.text = bsp_source_find(bsp_embedded_files, spec->file);
    if (root.text == NULL)
        return BSP_FAIL(BLKSP_ERROR_COMPILE, "%s is not an embedded file", spec->file);

    bool has_16_lanes = job->traits->matrix_unit == BSP_MATRIX_UNIT_INTEL16;
    bsp_format(job->defines, sizeof job->defines, "-DHAS_F64=%d -DNVIDIA_SM=%d %s%s%s%s",
               info->has_f64, job->traits->nvidia_sm, has_16_lanes ? "-DHAS_16_LANES=1 " : "",
               info->is_gpu ? "" : "-DON_CPU=1 ",
               bsp_is_serial(job->traits, spec) ? "-DSERIAL=1 " : "", spec->defines);
    bsp_text_format(&job->source, "// blksp " BLKSP_VERSION " for %s, %s (%s)\n// %s %s\n",
                    info->name, info->vendor, info->driver, job->backend->compiler_options,
                    job->defines);
    bsp_source_expand(bsp_embedded_files, root, spec->insertion, &job->source);
    return job->source.status;
}

static void dump_file(const compilation *job, const char *ending, const void *data, size_t bytes) {
    const char *folder = bsp_environment("BLKSP_DUMP_DIR");
    if (folder == NULL)
        return;
    char architecture[16] = "opencl";
    if (job->traits->nvidia_sm != 0)
        bsp_format(architecture, sizeof architecture, "sm_%d", job->traits->nvidia_sm);
    char path[BSP_PATH_SIZE];
    if (bsp_format(path, sizeof path, "%s/%s-%s-%08" PRIx32 ".%s", folder, job->spec->entry,
                   architecture, (uint32_t)bsp_hash(0, job->source.data, job->source.length),
                   ending))
        (void)bsp_file_publish(path, data, bytes);
}

// `binary` is NULL if the source did not compile.
static void dump(const compilation *job, const char *binary, size_t bytes) {
    bool cuda = job->backend->kind == BLKSP_BACKEND_CUDA;
    dump_file(job, cuda ? "cu" : "cl", job->source.data, job->source.length);
    if (binary == NULL)
        return;
    const char *cuda_ending = bytes >= 4 && memcmp(binary, "\177ELF", 4) == 0 ? "cubin" : "ptx";
    dump_file(job, cuda ? cuda_ending : "bin", binary, bytes);
}

static blksp_status compile(const compilation *job, void **binary, size_t *bytes) {
    blksp_status status = job->backend->compile(job->device, job->traits, job->source.data,
                                                job->defines, binary, bytes);
    if (status != BLKSP_OK) {
        dump(job, NULL, 0);
        bsp_text log = {0};
        bsp_source_explain(job->source.data, blksp_last_error(), &log);
        bsp_set_error("compiling %s with %s: %s", job->spec->file, job->defines,
                      log.status == BLKSP_OK ? log.data : blksp_last_error());
        free(log.data);
        return status;
    }
    dump(job, *binary, *bytes);
    return BLKSP_OK;
}

blksp_status bsp_kernel_compile(const bsp_backend *backend, void *device, const bsp_traits *traits,
                                const bsp_kernel_spec *spec, void **binary, size_t *bytes) {
    *binary = NULL;
    *bytes = 0;
    compilation job = {.backend = backend, .device = device, .traits = traits, .spec = spec};
    blksp_status status = prepare(&job);
    if (status == BLKSP_OK)
        status = compile(&job, binary, bytes);
    free(job.source.data);
    return status;
}

static blksp_status load(const compilation *job, const void *binary, size_t bytes, void **kernel) {
    const bsp_kernel_spec *spec = job->spec;
    blksp_status status = job->backend->load_kernel(job->device, binary, bytes, spec->entry,
                                                    spec->pool_bytes, spec->registers, kernel);
    if (status != BLKSP_OK)
        bsp_set_error("loading %s of %s: %s", spec->entry, spec->file, blksp_last_error());
    return status;
}

// A sound entry may still be one that the driver refuses.
static bool load_from_disk(const compilation *job, void **kernel) {
    void *binary;
    size_t bytes;
    if (!bsp_disk_cache_read(job->source.data, &binary, &bytes))
        return false;
    bool loaded = load(job, binary, bytes, kernel) == BLKSP_OK;
    if (loaded)
        dump(job, binary, bytes);
    free(binary);
    return loaded;
}

static blksp_status compile_and_load(const compilation *job, void **kernel) {
    void *binary;
    size_t bytes;
    BSP_TRY(compile(job, &binary, &bytes));
    blksp_status status = load(job, binary, bytes, kernel);
    if (status == BLKSP_OK)
        bsp_disk_cache_write(job->source.data, binary, bytes);
    free(binary);
    return status;
}

blksp_status bsp_kernel_build(const bsp_device *device, const bsp_kernel_spec *spec,
                              void **kernel) {
    if (spec->pool_bytes > device->traits->chip_local_bytes)
        return BSP_UNSUPPORTED("%s needs %zu bytes of local memory, but %s has %zu", spec->entry,
                               spec->pool_bytes, device->traits->info.selector,
                               device->traits->chip_local_bytes);
    bsp_message saved;
    bsp_save_error(&saved);
    compilation job = {.backend = device->backend,
                       .device = device->native,
                       .traits = device->traits,
                       .spec = spec};
    blksp_status status = prepare(&job);
    if (status == BLKSP_OK && !load_from_disk(&job, kernel))
        status = compile_and_load(&job, kernel);
    if (status == BLKSP_OK)
        bsp_restore_error(&saved);
    free(job.source.data);
    return status;
}

blksp_status bsp_kernel_is_on_disk(const bsp_device *device, const bsp_kernel_spec *spec,
                                   bool *out) {
    compilation job = {.backend = device->backend, .traits = device->traits, .spec = spec};
    blksp_status status = prepare(&job);
    void *binary;
    size_t bytes;
    *out = status == BLKSP_OK && bsp_disk_cache_read(job.source.data, &binary, &bytes);
    if (*out)
        free(binary);
    free(job.source.data);
    return status;
}
