#define _GNU_SOURCE // For fopencookie.

#include "files/archive.h"

#include "base/outcome.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <string.h>
#include <zlib.h>

// zlib undoes gzip, and passes any other file through. libarchive would not check the CRC.
typedef struct source {
    gzFile file;
    char piece[1 << 16];
} source;

static la_ssize_t read_piece(struct archive *input, void *user, const void **piece) {
    source *from = user;
    *piece = from->piece;
    int status, count = gzread(from->file, from->piece, sizeof from->piece);
    gzerror(from->file, &status);
    if (status == Z_OK)
        return count;
    archive_set_error(input, 0, "%s",
                      status == Z_ERRNO ? strerror(errno)
                                        : "the gzip data is damaged or cut short");
    return ARCHIVE_FATAL;
}

static bool cannot_read(struct archive *input) {
    const char *cause = archive_error_string(input);
    return FAIL("cannot be read: %s", cause ? cause : "the archive is damaged or cut short");
}

static ssize_t read_data(void *input, char *data, size_t bytes) {
    la_ssize_t count = archive_read_data(input, data, bytes);
    return count < 0 ? -1 : count;
}

static bool read_member(struct archive *input, bool (*read)(FILE *, matrix *), matrix *out) {
    FILE *file = fopencookie(input, "r", (cookie_io_functions_t){.read = read_data});
    if (!file)
        return FAIL("out of memory");
    bool ok = read(file, out);
    ok = ferror(file) ? cannot_read(input) : ok;
    fclose(file);
    return ok;
}

// Beside it lie right-hand sides, coordinates and the like, such as NAME/NAME_b.mtx.
static bool is_main_matrix(const char *path) {
    const char *slash = path ? strrchr(path, '/') : NULL, *folder = slash;
    if (!slash)
        return false;
    while (folder > path && folder[-1] != '/')
        folder--;
    size_t length = (size_t)(slash - folder);
    return strncmp(slash + 1, folder, length) == 0 && strcmp(slash + 1 + length, ".mtx") == 0;
}

static bool read_members(struct archive *input, bool (*read)(FILE *, matrix *), matrix *out) {
    bool found = false;
    struct archive_entry *member;
    for (int status; (status = archive_read_next_header(input, &member)) != ARCHIVE_EOF;) {
        if (status != ARCHIVE_OK && status != ARCHIVE_WARN)
            return cannot_read(input);
        if (archive_format(input) == ARCHIVE_FORMAT_RAW)
            return read_member(input, read, out);
        if (!is_main_matrix(archive_entry_pathname(member)))
            continue;
        if (found)
            return FAIL("the archive holds several matrices; unpack it, and name one");
        if (!read_member(input, read, out))
            return false;
        found = true;
    }
    if (archive_format(input) == ARCHIVE_FORMAT_EMPTY)
        return FAIL("the file is empty");
    return found || FAIL("the archive holds no NAME/NAME.mtx; unpack it, or for a .npz save the "
                         "matrix with numpy.save or scipy.io.mmwrite");
}

bool read_unpacked(const char *path, bool (*read)(FILE *file, matrix *out), matrix *out) {
    source from = {.file = gzopen(path, "rb")};
    struct archive *input = from.file ? archive_read_new() : NULL;
    if (!input) {
        set_outcome(OUTCOME_FAILED, "%s", strerror(errno));
        gzclose(from.file);
        return false;
    }
    // Not every filter: the rarer ones run other programs.
    archive_read_support_filter_bzip2(input);
    archive_read_support_filter_xz(input);
    archive_read_support_filter_zstd(input);
    archive_read_support_format_tar(input);
    archive_read_support_format_zip_streamable(input);
    archive_read_support_format_raw(input);
    archive_read_support_format_empty(input);
    bool ok = archive_read_open(input, &from, NULL, read_piece, NULL) == ARCHIVE_OK
                  ? read_members(input, read, out)
                  : cannot_read(input);
    // The CRC lies beyond the end of a tar archive.
    const void *piece;
    for (la_ssize_t count = 1; ok && count > 0;)
        ok = (count = read_piece(input, &from, &piece)) >= 0 || cannot_read(input);
    archive_read_free(input);
    gzclose(from.file);
    return ok;
}
