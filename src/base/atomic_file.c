#define _GNU_SOURCE // For mkostemp.

#include "atomic_file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

const char *bsp_file_problem(int error) {
    return error == BSP_NOT_REGULAR ? "not a regular file" : strerror(error);
}

int bsp_file_find_target(const char *path, mode_t mode, bsp_file_target *out) {
    struct stat old;
    bool exists = stat(path, &old) == 0; // This also rules out a loop of links.
    if (!exists && errno != ENOENT)
        return errno;
    if (!path[0] || path[strlen(path) - 1] == '/' || (exists && !S_ISREG(old.st_mode)))
        return BSP_NOT_REGULAR;
    if (exists && access(path, W_OK) != 0)
        return errno;
    out->mode = exists ? old.st_mode & 0777 : mode;

    // realpath() would refuse a link to a file that is yet to be made.
    char next[BSP_PATH_SIZE];
    for (ssize_t length = snprintf(next, sizeof next, "%s", path), kept = 0; length > 0;
         length = readlink(out->path, next, sizeof next)) {
        kept = next[0] == '/' ? 0 : kept;
        if (kept + length >= BSP_PATH_SIZE)
            return ENAMETOOLONG;
        snprintf(out->path + kept, (size_t)length + 1, "%.*s", (int)length, next);
        const char *slash = strrchr(out->path, '/');
        kept = slash ? slash + 1 - out->path : 0;
    }
    snprintf(out->folder, sizeof out->folder, "%s", dirname(memcpy(next, out->path, sizeof next)));
    return 0;
}

int bsp_file_write(const char *path, mode_t mode, bsp_file_writer *write, const void *user) {
    char draft[BSP_PATH_SIZE];
    if (snprintf(draft, sizeof draft, "%s.XXXXXX", path) >= BSP_PATH_SIZE)
        return ENAMETOOLONG;
    int descriptor = mkostemp(draft, O_CLOEXEC);
    if (descriptor < 0)
        return errno;
    if (mode)
        (void)fchmod(descriptor, mode); // Some file systems have no permissions.
    errno = EIO;                        // For a writer that sets none.
    FILE *file = fdopen(descriptor, "wb");
    bool ok = file && write(file, user) && fflush(file) == 0 && (!mode || fsync(descriptor) == 0);
    int error = ok ? 0 : errno;
    if ((file ? fclose(file) : close(descriptor)) != 0 && !error)
        error = errno;
    if (!error && rename(draft, path) != 0)
        error = errno;
    if (error)
        unlink(draft);
    return error;
}
