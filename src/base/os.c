#define _GNU_SOURCE // For dladdr, flock, mkostemp and secure_getenv.

#include "base/os.h"

#include "base/host.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MOST_LINKS = 40,  // As in Linux.
    NOT_REGULAR = -1, // No errno says this.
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

// Adds the result of a read or write to `done`. False if another call would be of no use.
static bool advance(ssize_t result, size_t *done) {
    if (result > 0)
        *done += (size_t)result;
    return result > 0 || (result < 0 && errno == EINTR);
}

static bool read_all(int file, char *data, size_t bytes) {
    for (size_t done = 0; done < bytes;)
        if (!advance(read(file, data + done, bytes - done), &done))
            return false;
    return true;
}

static bool write_all(int file, const char *data, size_t bytes) {
    for (size_t done = 0; done < bytes;)
        if (!advance(write(file, data + done, bytes - done), &done))
            return false;
    return true;
}

static int read_open_file(int file, size_t most, bool from_anyone, void **data, size_t *bytes) {
    struct stat info;
    if (fstat(file, &info) != 0)
        return errno;
    if (!S_ISREG(info.st_mode))
        return NOT_REGULAR;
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

const char *bsp_file_problem(int error) {
    return error == NOT_REGULAR ? "not a regular file" : strerror(error);
}

// A failure shows when the file is created.
static void create_parent_folders(char *path) {
    for (char *slash = strchr(path + 1, '/'); slash != NULL; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
}

static bool name_draft(const char *path, char draft[BSP_PATH_SIZE]) {
    return bsp_format(draft, BSP_PATH_SIZE, "%s.XXXXXX", path);
}

// A user's file keeps its permissions and survives a loss of power. Any other is private.
static int write_and_rename(char *draft, const char *path, const void *data, size_t bytes,
                            bool is_users) {
    int file = mkostemp(draft, O_CLOEXEC);
    if (file < 0)
        return errno;
    struct stat old;
    if (is_users)
        (void)fchmod(file, stat(path, &old) == 0 ? old.st_mode & 0777 : 0644);
    errno = EIO; // A write of no bytes sets none.
    int error = write_all(file, data, bytes) && (!is_users || fsync(file) == 0) ? 0 : errno;
    if (close(file) != 0 && !error)
        error = errno;
    if (!error && rename(draft, path) != 0)
        error = errno;
    if (error)
        unlink(draft);
    return error;
}

bool bsp_file_publish(const char *path, const void *data, size_t bytes) {
    char draft[BSP_PATH_SIZE];
    if (!name_draft(path, draft))
        return false;
    create_parent_folders(draft);
    return write_and_rename(draft, path, data, bytes, false) == 0;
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

// Unlike realpath(), this follows a link to a file that is yet to be made.
static int follow_links(const char *path, char out[BSP_PATH_SIZE]) {
    if (access(path, F_OK) != 0 && errno != ENOENT)
        return errno;
    char target[BSP_PATH_SIZE];
    size_t kept = 0;
    for (int links = 0; links <= MOST_LINKS; links++) {
        if (!bsp_format(out + kept, BSP_PATH_SIZE - kept, "%s", links ? target : path))
            return ENAMETOOLONG;
        ssize_t length = readlink(out, target, sizeof target - 1);
        if (length < 0)
            return 0;
        target[length] = '\0';
        const char *slash = strrchr(out, '/');
        kept = target[0] == '/' || slash == NULL ? 0 : (size_t)(slash + 1 - out);
    }
    return ELOOP;
}

int bsp_file_claim_for_writing(const char *path, bsp_file_claim *out) {
    if (!path[0] || path[strlen(path) - 1] == '/')
        return NOT_REGULAR;
    int error = follow_links(path, out->path);
    if (error)
        return error;
    char copy[BSP_PATH_SIZE];
    memcpy(copy, out->path, sizeof copy);
    create_parent_folders(copy);
    const char *folder = dirname(copy);
    if (access(folder, W_OK | X_OK) != 0 || (access(out->path, W_OK) != 0 && errno != ENOENT))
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
    char draft[BSP_PATH_SIZE];
    if (!name_draft(claim->path, draft))
        return ENAMETOOLONG;
    return write_and_rename(draft, claim->path, data, bytes, true);
}

void bsp_call_once(bsp_once *once, void (*function)(void)) {
    pthread_once(once, function);
}

void bsp_mutex_init(bsp_mutex *mutex) {
    pthread_mutex_init(mutex, NULL);
}

void bsp_mutex_destroy(bsp_mutex *mutex) {
    pthread_mutex_destroy(mutex);
}

void bsp_lock(bsp_mutex *mutex) {
    pthread_mutex_lock(mutex);
}

void bsp_unlock(bsp_mutex *mutex) {
    pthread_mutex_unlock(mutex);
}
