#include "files/save.h"

#include "base/numbers.h"
#include "base/outcome.h"
#include "files/npy.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

// Room for any two extents, and a multiple of the 64 bytes that the format asks for.
#define HEADER_BYTES 128

static bool check(const char *path, int error) {
    return !error || FAIL("cannot save %s: %s", path, bsp_file_problem(error));
}

static bool locate(const char *path, bsp_file_target *out) {
    mode_t mask = umask(0);
    umask(mask);
    return check(path, bsp_file_find_target(path, 0666 & ~mask, out)) &&
           check(path, access(out->folder, W_OK | X_OK) == 0 ? 0 : errno);
}

const file_kind npy_file = {"a .npy file", NPY_MAGIC};

static bool check_kind(const char *path, const file_kind *kind) {
    char start[512] = {0};
    FILE *file = fopen(path, "rb");
    if (!file)
        return check(path, errno);
    bool is_empty = fread(start, 1, sizeof start - 1, file) == 0 && feof(file);
    fclose(file);
    return is_empty || strstr(start, kind->marker) ||
           FAIL("cannot save %s: it exists, and is not %s", path, kind->name);
}

bool save_check_path(const char *path, const file_kind *kind, const char *const *inputs,
                     int input_count) {
    bsp_file_target to;
    struct stat old, input;
    if (!locate(path, &to))
        return false;
    if (stat(path, &old) != 0)
        return true;
    for (int i = 0; i < input_count; i++)
        if (stat(inputs[i], &input) == 0 && input.st_dev == old.st_dev &&
            input.st_ino == old.st_ino)
            return FAIL("cannot save %s: it is the input %s", path, inputs[i]);
    return check_kind(path, kind);
}

static blksp_dtype saved_dtype(const operand *x) {
    return x->tensor.dtype == BLKSP_BF16 ? BLKSP_F32 : x->tensor.dtype;
}

// The dense form of a large sparse product can fill any disk.
static bool has_room(const bsp_file_target *to, const operand *x) {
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
    int64_t width = BLKSP_BLOCK_WIDTH(x->shape.block);
    void *run = allocate((size_t)width, size);
    bool ok = run != NULL;
    for (int64_t row = 0; ok && row < x->shape.rows; row++) {
        for (int64_t column = 0; ok && column < x->shape.columns; column += width) {
            int64_t first = operand_index(x, (position){0, row, column});
            int64_t count = smaller(width, x->shape.columns - column);
            for (int64_t i = 0; i < count; i++)
                store_element(dtype, run, i, first < 0 ? 0 : operand_value(x, first + i));
            ok = fwrite(run, size, (size_t)count, file) == (size_t)count;
        }
    }
    return ok;
}

bool save_file(const char *path, bsp_file_writer *write, const void *user) {
    bsp_file_target to;
    return locate(path, &to) && check(path, bsp_file_write(to.path, to.mode, write, user));
}

static bool write_npy(FILE *file, const void *x) {
    return write_header(file, x) && write_rows(file, x);
}

bool save_npy(const char *path, const operand *x) {
    bsp_file_target to;
    return locate(path, &to) && has_room(&to, x) && save_file(path, write_npy, x);
}
