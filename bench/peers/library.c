#define _GNU_SOURCE // For dladdr.

#include "peers/library.h"

#include "base/outcome.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char latest_path[PATH_MAX];

static void *open_in_toolkit(const char *root, const char *file) {
    static const char *const folders[] = {"lib64", "lib"};
    void *library = NULL;
    for (size_t i = 0; root && !library && i < COUNT_OF(folders); i++) {
        char path[4096];
        snprintf(path, sizeof path, "%s/%s/%s", root, folders[i], file);
        library = dlopen(path, RTLD_LAZY);
    }
    return library;
}

static void *open_first(const char *const *files) {
    const char *roots[] = {getenv("CUDA_HOME"), getenv("CUDA_PATH"), "/usr/local/cuda"};
    for (const char *const *file = files; *file; file++) {
        void *library = dlopen(*file, RTLD_LAZY);
        if (!library && file == files)
            set_outcome(OUTCOME_SKIPPED, "%s", dlerror());
        for (size_t i = 0; !library && i < COUNT_OF(roots); i++)
            library = open_in_toolkit(roots[i], *file);
        if (library)
            return library;
    }
    return NULL;
}

bool library_load(const char *const *files, const symbol *symbols) {
    void *library = open_first(files);
    if (!library)
        return false;
    void *address = NULL;
    for (const symbol *wanted = symbols; wanted->name; wanted++) {
        address = dlsym(library, wanted->name);
        if (!address)
            return SKIP("%s", dlerror());
        memcpy(wanted->function_pointer, &address, sizeof address);
    }
    Dl_info found;
    if (!dladdr(address, &found) || !realpath(found.dli_fname, latest_path))
        latest_path[0] = '\0';
    return true;
}

const char *library_latest_file(void) {
    const char *slash = strrchr(latest_path, '/');
    return slash ? slash + 1 : latest_path;
}
