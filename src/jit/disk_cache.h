// Compiled binaries on disk, in $BLKSP_CACHE_DIR, else $XDG_CACHE_HOME/blksp, else ~/.cache/blksp.
// BLKSP_DISK_CACHE=0 switches the cache off. Whatever goes wrong here is no more than a miss.
#ifndef BSP_DISK_CACHE_H
#define BSP_DISK_CACHE_H

#include "blksp/status.h"

// `key` is all that the binary depends on. Release `binary` with free().
bool bsp_disk_cache_read(const char *key, void **binary, size_t *bytes);
void bsp_disk_cache_write(const char *key, const void *binary, size_t bytes);

#endif
