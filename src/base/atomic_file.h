// Writing a file so that readers see the old one or the whole new one. blksp-bench compiles this
// too, so it uses nothing else of the library. The functions give 0, or an errno.
#ifndef BSP_ATOMIC_FILE_H
#define BSP_ATOMIC_FILE_H

#include <stdbool.h>
#include <stdio.h>
#include <sys/types.h>

#define BSP_PATH_SIZE 4096
#define BSP_NOT_REGULAR (-1) // No errno says this.

const char *bsp_file_problem(int error);

typedef struct bsp_file_target {
    char path[BSP_PATH_SIZE]; // With links followed, so that they stay links.
    char folder[BSP_PATH_SIZE];
    mode_t mode;
} bsp_file_target;

// `path` leads to a regular file that may be written, which keeps its permissions, or to no file
// yet, which will get `mode`.
int bsp_file_find_target(const char *path, mode_t mode, bsp_file_target *out);

// Writes PATH.XXXXXX and renames it. With a `mode` of 0 the file is private, and is not synced to
// the disk, which suits a cache.
typedef bool bsp_file_writer(FILE *file, const void *user);
int bsp_file_write(const char *path, mode_t mode, bsp_file_writer *write, const void *user);

#endif
