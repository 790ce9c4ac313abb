#define _GNU_SOURCE // For dladdr, flock and secure_getenv.

#include "base/os.h"

#include "base/host.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    LARGEST_OWN_FILE = 256 << 20
};

const char *bsp_environment(const char *name) {
    const char *value = secure_getenv(name);
    return value != NULL && value[0] != '\0' ? value : NULL;
}

const char *bsp_environment_xdg(const char *name) {
    const char *value = bsp_environment(name);
    return value != NULL && value[0] == '/' ? value : NULL;
}

bsp_switch bsp_environment_switch(const char *name) {
    static const struct {
        const char *off, *on;
    } spellings[] = {{"0", "1"}, {"off", "on"}, {"no", "yes"}, {"false", "true"}};

    const char *value = bsp_environment(name);
    if (value == NULL)
        return BSP_SWITCH_UNSET;
    for (size_t i = 0; i < BSP_COUNT(spellings); i++) {
        if (strcasecmp(value, spellings[i].off) == 0)
            return BSP_SWITCH_OFF;
        if (strcasecmp(value, spellings[i].on) == 0)
            return BSP_SWITCH_ON;
    }
    return BSP_SWITCH_OTHER;
}

void *bsp_library_open(const char *name) {
    return dlopen(name, RTLD_NOW | RTLD_LOCAL);
}

void *bsp_library_find_loaded(const char *name) {
    return dlopen(name, RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD);
}

const char *bsp_library_problem(void) {
    const char *problem = dlerror();
    return problem != NULL ? problem : "no reason given";
}

void *bsp_library_open_beside(void *library, const char *symbol, const char *name) {
    Dl_info info;
    if (dladdr(dlsym(library, symbol), &info) == 0)
        return NULL;
    const char *slash = strrchr(info.dli_fname, '/');
    int folder_length = slash != NULL ? (int)(slash + 1 - info.dli_fname) : 0;
    char path[BSP_PATH_SIZE];
    if (!bsp_format(path, sizeof path, "%.*s%s", folder_length, info.dli_fname, name))
        return NULL;
    return bsp_library_open(path);
}

void bsp_library_path(void *library, const char *symbol, char path[BSP_PATH_SIZE]) {
    Dl_info info;
    if (dladdr(dlsym(library, symbol), &info) == 0 || realpath(info.dli_fname, path) == NULL)
        path[0] = '\0';
}

const char *bsp_library_bind(void *library, const bsp_symbol *symbols, size_t count) {
    const char *missing = NULL;
    for (size_t i = 0; i < count; i++) {
        void *address = dlsym(library, symbols[i].name);
        memcpy(symbols[i].target, &address, sizeof address);
        if (address == NULL && missing == NULL)
            missing = symbols[i].name;
    }
    return missing;
}

static bool read_all(int file, char *data, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        ssize_t count = TEMP_FAILURE_RETRY(read(file, data + done, bytes - done));
        if (count <= 0)
            return false;
        done += (size_t)count;
    }
    return true;
}

static int read_open_file(int file, size_t most, bool from_anyone, void **data, size_t *bytes) {
    struct stat info;
    if (fstat(file, &info) != 0)
        return errno;
    if (!S_ISREG(info.st_mode))
        return BSP_NOT_REGULAR;
    bool is_trusted = info.st_uid == geteuid() || info.st_uid == 0;
    if (!from_anyone && (!is_trusted || (info.st_mode & (S_IWGRP | S_IWOTH)) != 0))
        return EPERM;
    if ((size_t)info.st_size > most)
        return EFBIG;
    *bytes = (size_t)info.st_size;
    *data = bsp_allocate(*bytes, 1);
    if (*data == NULL)
        return ENOMEM;
    if (read_all(file, *data, *bytes))
        return 0;
    free(*data);
    *data = NULL;
    return EIO;
}

static int read_file(const char *path, size_t most, bool from_anyone, void **data, size_t *bytes) {
    *data = NULL;
    // Without O_NONBLOCK, opening a named pipe would hang.
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return errno;
    int error = read_open_file(file, most, from_anyone, data, bytes);
    close(file);
    return error;
}

bool bsp_file_read(const char *path, void **data, size_t *bytes) {
    return read_file(path, LARGEST_OWN_FILE, false, data, bytes) == 0;
}

int bsp_file_load(const char *path, size_t most, void **data, size_t *bytes) {
    return read_file(path, most, true, data, bytes);
}

// A failure shows when the file is created.
static void create_parent_folders(const char *path) {
    char folder[BSP_PATH_SIZE];
    for (const char *slash = strchr(path, '/'); slash != NULL; slash = strchr(slash + 1, '/'))
        if (bsp_format(folder, sizeof folder, "%.*s", (int)(slash - path), path))
            mkdir(folder, 0700);
}

typedef struct contents {
    const void *data;
    size_t bytes;
} contents;

static bool write_contents(FILE *file, const void *user) {
    const contents *all = user;
    return all->bytes == 0 || fwrite(all->data, all->bytes, 1, file) == 1;
}

bool bsp_file_publish(const char *path, const void *data, size_t bytes) {
    create_parent_folders(path);
    return bsp_file_write(path, 0, write_contents, &(contents){data, bytes}) == 0;
}

void bsp_file_touch(const char *path) {
    (void)utimensat(AT_FDCWD, path, NULL, 0);
}

void bsp_file_remove(const char *path) {
    unlink(path);
}

void bsp_folder_list(const char *folder, bsp_text *out) {
    DIR *listing = opendir(folder);
    if (listing == NULL)
        return;
    for (const struct dirent *entry = readdir(listing); entry != NULL; entry = readdir(listing)) {
        struct stat status;
        if (fstatat(dirfd(listing), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
            !S_ISREG(status.st_mode))
            continue;
        bsp_file_info file = {.bytes = status.st_size,
                              .time = (double)status.st_mtim.tv_sec +
                                      (double)status.st_mtim.tv_nsec / 1e9};
        bsp_format(file.name, sizeof file.name, "%s", entry->d_name);
        bsp_text_append(out, &file, sizeof file);
    }
    closedir(listing);
}

int bsp_file_claim_for_writing(const char *path, bsp_file_claim *out) {
    int error = bsp_file_find_target(path, 0644, &out->target);
    if (error)
        return error;
    create_parent_folders(out->target.path);
    const char *folder = out->target.folder;
    if (access(folder, W_OK | X_OK) != 0)
        return errno;
    // The folder is locked because the file is replaced. Some file systems have no such locks.
    out->folder = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (out->folder < 0)
        return errno;
    while (flock(out->folder, LOCK_EX) != 0 && errno == EINTR)
        continue;
    return 0;
}

void bsp_file_unclaim(bsp_file_claim *claim) {
    flock(claim->folder, LOCK_UN); // A child that was forked meanwhile shares the descriptor.
    close(claim->folder);
}

int bsp_file_replace(const bsp_file_claim *claim, const void *data, size_t bytes) {
    const bsp_file_target *to = &claim->target;
    return bsp_file_write(to->path, to->mode, write_contents, &(contents){data, bytes});
}
