// Files that may be compressed, or hold their matrix in an archive.
#ifndef BENCH_FILES_ARCHIVE_H
#define BENCH_FILES_ARCHIVE_H

#include "files/matrix.h"

// Hands `read` the file's contents, unpacked. Of an archive that is its NAME/NAME.mtx, as in the
// SuiteSparse collection.
bool read_unpacked(const char *path, bool (*read)(FILE *file, matrix *out), matrix *out);

#endif
