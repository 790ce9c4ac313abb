#include "files/save.h"

#include "base/numbers.h"
#include "base/outcome.h"
#include "files/interruption.h"
#include "files/npy.h"

#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

// Room for any two extents, and a multiple of the 64 bytes that the format asks for.
#define HEADER_BYTES 128

typedef struct destination {
    char path[PATH_MAX], folder[PATH_MAX];
    bool exists;
    struct stat status;
} destination;

static bool cannot_save(const char *path) {
    return FAIL("cannot save %s: %s", path, strerror(errno));
}

// The file behind a link is written, whether or not it exists, and the link stays. stat() has ruled
// out a loop.
static bool follow_links(char path[PATH_MAX]) {
    char target[PATH_MAX];
    for (ssize_t length; (length = readlink(path, target, sizeof target)) > 0;) {
        char *name = target[0] == '/' ? NULL : strrchr(path, '/');
        char *rest = name ? name + 1 : path;
        if (rest - path + length >= PATH_MAX)
            return false;
        memcpy(rest, target, (size_t)length);
        rest[length] = '\0';
    }
    return true;
}

static bool locate(const char *path, destination *out) {
    out->exists = stat(path, &out->status) == 0;
    if (!out->exists && errno != ENOENT)
        return cannot_save(path);
    if (path[strlen(path) - 1] == '/' || (out->exists && !S_ISREG(out->status.st_mode)))
        return FAIL("cannot save %s: not a regular file", path);
    snprintf(out->path, sizeof out->path, "%s", path);
    if (!follow_links(out->path))
        return FAIL("cannot save %s: its links make too long a path", path);
    if (out->exists && access(path, W_OK) != 0)
        return cannot_save(path);
    char copy[PATH_MAX];
    memcpy(copy, out->path, sizeof copy);
    snprintf(out->folder, sizeof out->folder, "%s", dirname(copy));
    return access(out->folder, W_OK | X_OK) == 0 || cannot_save(path);
}

const file_kind npy_file = {"a .npy file", NPY_MAGIC};

static bool check_kind(const char *path, const file_kind *kind) {
    char start[512] = {0};
    FILE *file = fopen(path, "rb");
    if (!file)
        return cannot_save(path);
    bool is_empty = fread(start, 1, sizeof start - 1, file) == 0 && feof(file);
    fclose(file);
    return is_empty || strstr(start, kind->marker) ||
           FAIL("cannot save %s: it exists, and is not %s", path, kind->name);
}

bool save_check_path(const char *path, const file_kind *kind, const char *const *inputs,
                     int input_count) {
    destination to;
    if (!locate(path, &to))
        return false;
    for (int i = 0; to.exists && i < input_count; i++) {
        struct stat input;
        if (stat(inputs[i], &input) == 0 && input.st_dev == to.status.st_dev &&
            input.st_ino == to.status.st_ino)
            return FAIL("cannot save %s: it is the input %s", path, inputs[i]);
    }
    return !to.exists || check_kind(path, kind);
}

static blksp_dtype saved_dtype(const operand *x) {
    return x->tensor.dtype == BLKSP_BF16 ? BLKSP_F32 : x->tensor.dtype;
}

// The dense form of a large sparse product can fill any disk.
static bool has_room(const destination *to, const operand *x) {
    double bytes =
        (double)x->shape.rows * (double)x->shape.columns * (double)blksp_dtype_size(saved_dtype(x));
    struct statvfs disk;
    if (statvfs(to->folder, &disk) != 0 || disk.f_blocks == 0)
        return true;
    double room = (double)disk.f_bavail * (double)disk.f_frsize;
    return bytes <= room || FAIL("cannot save %s: dense, it takes %.3g GB, and %.3g GB are free",
                                 to->path, bytes / 1e9, room / 1e9);
}

static bool write_header(FILE *file, const operand *x) {
    char dictionary[HEADER_BYTES];
    snprintf(dictionary, sizeof dictionary,
             "{'descr': '%cf%zu', 'fortran_order': False, 'shape': (%" PRId64 ", %" PRId64 "), }",
             NPY_HOST_ORDER, blksp_dtype_size(saved_dtype(x)), x->shape.rows, x->shape.columns);
    // Version 1.0, then the padded dictionary's length in two bytes.
    int length = HEADER_BYTES - NPY_MAGIC_BYTES - 4;
    return fprintf(file, "%s%c%c%c%c%-*s\n", NPY_MAGIC, 1, 0, length, 0, length - 1, dictionary) ==
           HEADER_BYTES;
}

// A block's width at a time, so that no dense copy is ever held.
static bool write_rows(FILE *file, const operand *x) {
    blksp_dtype dtype = saved_dtype(x);
    size_t size = blksp_dtype_size(dtype);
    void *run = calloc((size_t)x->shape.block, size);
    bool ok = run != NULL;
    for (int64_t row = 0; ok && row < x->shape.rows; row++) {
        for (int64_t column = 0; ok && column < x->shape.columns; column += x->shape.block) {
            int64_t first = operand_index(x, (position){0, row, column});
            int64_t count = smaller(x->shape.block, x->shape.columns - column);
            for (int64_t i = 0; i < count; i++)
                store_element(dtype, run, i, first < 0 ? 0 : operand_value(x, first + i));
            ok = fwrite(run, size, (size_t)count, file) == (size_t)count;
        }
    }
    free(run);
    return ok;
}

static mode_t permissions(const destination *to) {
    mode_t mask = umask(0);
    umask(mask);
    return to->exists ? to->status.st_mode & 0777 : 0666 & ~mask;
}

// Closes the descriptor.
static bool write_file(int descriptor, const destination *to, file_writer *write,
                       const void *user) {
    FILE *file = fdopen(descriptor, "wb");
    if (!file) {
        cannot_save(to->path);
        close(descriptor);
        return false;
    }
    // Some file systems have no permissions, which is no reason to fail.
    fchmod(descriptor, permissions(to));
    bool ok =
        (write(file, user) && fflush(file) == 0 && fsync(descriptor) == 0) || cannot_save(to->path);
    bool closed = fclose(file) == 0;
    return ok && (closed || cannot_save(to->path));
}

bool save_file(const char *path, file_writer *write, const void *user) {
    destination to;
    if (!locate(path, &to))
        return false;
    char temporary[PATH_MAX + 32];
    snprintf(temporary, sizeof temporary, "%s/blksp-partial-XXXXXX", to.folder);
    int descriptor = mkstemp(temporary);
    if (descriptor < 0)
        return cannot_save(path);
    remove_if_interrupted(temporary);
    bool ok = write_file(descriptor, &to, write, user) &&
              (rename(temporary, to.path) == 0 || cannot_save(path));
    if (!ok)
        unlink(temporary);
    restore_interruptions();
    return ok;
}

static bool write_npy(FILE *file, const void *x) {
    return write_header(file, x) && write_rows(file, x);
}

bool save_npy(const char *path, const operand *x) {
    destination to;
    return locate(path, &to) && has_room(&to, x) && save_file(path, write_npy, x);
}
