// The kernels that a device has loaded: a hash table that only grows, so it is read without a lock.
#include "jit/program.h"

#include "base/error.h"
#include "base/host.h"
#include "base/os.h"
#include "jit/compile.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define BUCKETS 256

struct bsp_kernel {
    void *native;
    bsp_kernel *next;
    size_t pool_bytes;
    bool is_serial;
    const char *file, *entry, *defines, *text, *insertion; // Within `strings`.
    char strings[];
};

typedef _Atomic(bsp_kernel *) bucket;

typedef struct bsp_program_cache {
    pthread_mutex_t insertion;
    bucket buckets[BUCKETS];
} bsp_program_cache;

static blksp_status create_cache(bsp_device *device) {
    device->programs = bsp_allocate(1, sizeof *device->programs);
    if (device->programs == NULL)
        return BLKSP_ERROR_HOST_MEMORY;
    pthread_mutex_init(&device->programs->insertion, NULL);
    return BLKSP_OK;
}

static void destroy_kernel(const bsp_device *device, bsp_kernel *kernel) {
    device->backend->unload_kernel(device->native, kernel->native);
    free(kernel);
}

static void destroy_cache(bsp_device *device) {
    bsp_program_cache *cache = device->programs;
    if (cache == NULL)
        return;
    for (int i = 0; i < BUCKETS; i++) {
        bsp_kernel *kernel = atomic_load(&cache->buckets[i]);
        while (kernel != NULL) {
            bsp_kernel *next = kernel->next;
            destroy_kernel(device, kernel);
            kernel = next;
        }
    }
    pthread_mutex_destroy(&cache->insertion);
    free(cache);
}

const bsp_layer_hooks bsp_jit_hooks = {.open_device = create_cache, .close_device = destroy_cache};

static bucket *bucket_of(bsp_program_cache *cache, const bsp_kernel_spec *spec) {
    uint64_t hash = bsp_hash(0, spec->entry, strlen(spec->entry));
    return &cache->buckets[bsp_hash(hash, spec->defines, strlen(spec->defines)) % BUCKETS];
}

static const bsp_kernel *find(bucket *head, const bsp_kernel_spec *spec) {
    for (const bsp_kernel *kernel = atomic_load(head); kernel != NULL; kernel = kernel->next)
        if (kernel->pool_bytes == spec->pool_bytes && strcmp(kernel->defines, spec->defines) == 0 &&
            strcmp(kernel->entry, spec->entry) == 0 && strcmp(kernel->file, spec->file) == 0 &&
            strcmp(kernel->text, bsp_or_empty(spec->text)) == 0 &&
            strcmp(kernel->insertion, bsp_or_empty(spec->insertion)) == 0)
            return kernel;
    return NULL;
}

static const char *keep_string(char **room, const char *string) {
    size_t size = strlen(string) + 1;
    const char *copy = memcpy(*room, string, size);
    *room += size;
    return copy;
}

static blksp_status create_kernel(const bsp_device *device, const bsp_kernel_spec *spec,
                                  bsp_kernel **out) {
    size_t string_bytes = strlen(spec->file) + strlen(spec->entry) + strlen(spec->defines) +
                          strlen(bsp_or_empty(spec->text)) + strlen(bsp_or_empty(spec->insertion)) +
                          5;
    bsp_kernel *kernel = bsp_allocate(1, sizeof *kernel + string_bytes);
    if (kernel == NULL)
        return BLKSP_ERROR_HOST_MEMORY;
    char *room = kernel->strings;
    kernel->file = keep_string(&room, spec->file);
    kernel->entry = keep_string(&room, spec->entry);
    kernel->defines = keep_string(&room, spec->defines);
    kernel->text = keep_string(&room, bsp_or_empty(spec->text));
    kernel->insertion = keep_string(&room, bsp_or_empty(spec->insertion));
    kernel->pool_bytes = spec->pool_bytes;
    kernel->is_serial = bsp_is_serial(device->traits, spec);
    blksp_status status = bsp_kernel_build(device, spec, &kernel->native);
    if (status == BLKSP_OK)
        *out = kernel;
    else
        free(kernel);
    return status;
}

static blksp_status find_or_create(const bsp_device *device, const bsp_kernel_spec *spec,
                                   const bsp_kernel **out) {
    bsp_program_cache *cache = device->programs;
    bucket *head = bucket_of(cache, spec);
    *out = find(head, spec);
    if (*out != NULL)
        return BLKSP_OK;

    // Compiling takes seconds, so it holds no lock. Of two threads that race, the first one wins.
    bsp_kernel *kernel;
    BSP_TRY(create_kernel(device, spec, &kernel));
    pthread_mutex_lock(&cache->insertion);
    const bsp_kernel *rival = find(head, spec);
    if (rival == NULL) {
        kernel->next = atomic_load(head);
        atomic_store(head, kernel);
    }
    pthread_mutex_unlock(&cache->insertion);
    *out = rival != NULL ? rival : kernel;
    if (rival != NULL)
        destroy_kernel(device, kernel);
    return BLKSP_OK;
}

blksp_status bsp_kernel_get(blksp_context *context, const bsp_kernel_spec *spec,
                            const bsp_kernel **out) {
    if (!spec->serial_on_cpu || !context->traits.emulated)
        return find_or_create(context->device, spec, out);
    bsp_kernel_spec gpu_form = *spec;
    gpu_form.serial_on_cpu = false;
    bsp_define(&gpu_form, "EMULATED", 1);
    return find_or_create(context->device, &gpu_form, out);
}

blksp_status bsp_kernel_is_cached(const blksp_context *context, const bsp_kernel_spec *spec,
                                  bool *out) {
    *out = find(bucket_of(context->device->programs, spec), spec) != NULL;
    return *out ? BLKSP_OK : bsp_kernel_is_on_disk(context->device, spec, out);
}

static blksp_status enqueue(const blksp_context *context, const bsp_kernel *kernel,
                            const bsp_launch *launch, int64_t groups_each) {
    const bsp_device *device = context->device;
    bsp_launch part = *launch;
    if (kernel->is_serial)
        part.threads = 1;
    // ROCm counts the work-items of a launch in 32 bits, and other OpenCL drivers may.
    if (device->traits->nvidia_sm == 0)
        groups_each = bsp_min(groups_each, UINT32_MAX / part.threads);
    for (int64_t first = 0; first < launch->groups; first += groups_each) {
        part.groups = bsp_min(groups_each, launch->groups - first);
        BSP_TRY(
            device->backend->launch(device->native, context->queue, kernel->native, &part, first));
    }
    return BLKSP_OK;
}

blksp_status bsp_kernel_launch(blksp_context *context, const bsp_kernel *kernel,
                               const bsp_launch *launch) {
    return bsp_kernel_launch_in_parts(context, kernel, launch, launch->groups);
}

blksp_status bsp_kernel_launch_in_parts(blksp_context *context, const bsp_kernel *kernel,
                                        const bsp_launch *launch, int64_t groups_each) {
    if (launch->groups <= 0)
        return BLKSP_OK;
    if (launch->groups > INT32_MAX)
        return BSP_UNSUPPORTED("%s needs %" PRId64 " work-groups, but a launch holds at most %d",
                               kernel->entry, launch->groups, INT32_MAX);
    if (launch->argument_count > BSP_MAX_ARGUMENTS)
        return BSP_UNSUPPORTED("%s has %d arguments, but a launch holds at most %d", kernel->entry,
                               launch->argument_count, BSP_MAX_ARGUMENTS);
    blksp_status status = enqueue(context, kernel, launch, groups_each);
    if (status != BLKSP_OK)
        bsp_set_error("launching %s as %" PRId64 " groups of %d: %s", kernel->entry, launch->groups,
                      launch->threads, blksp_last_error());
    return status;
}
