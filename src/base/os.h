// What the library asks of the operating system, besides the locks of POSIX threads.
#ifndef BSP_OS_H
#define BSP_OS_H

#include "base/atomic_file.h"
#include "blksp/status.h"

#include <pthread.h>

// NULL if the variable is unset or empty, or if the process runs with raised privileges.
const char *bsp_environment(const char *name);

// Likewise for an XDG variable, which by their specification counts only if the path is absolute.
const char *bsp_environment_xdg(const char *name);

typedef enum bsp_switch {
    BSP_SWITCH_UNSET,
    BSP_SWITCH_OFF, // 0, off, no or false, in any letter case.
    BSP_SWITCH_ON,  // 1, on, yes or true.
    BSP_SWITCH_OTHER
} bsp_switch;

bsp_switch bsp_environment_switch(const char *name);

// Libraries are never closed: drivers leave threads and exit handlers behind. On failure this
// gives NULL, and bsp_library_problem() the reason. A NULL name stands for the program itself, with
// all that it links or preloads.
void *bsp_library_open(const char *name);
const char *bsp_library_problem(void);

// NULL unless the process has that library already.
void *bsp_library_find_loaded(const char *name);

// Opens the file `name` in the folder of the loaded library that holds `symbol`.
void *bsp_library_open_beside(void *library, const char *symbol, const char *name);

// The file that holds `symbol`, with links followed, or "".
void bsp_library_path(void *library, const char *symbol, char path[BSP_PATH_SIZE]);

typedef struct bsp_symbol {
    const char *name;
    void *target; // The address of a function pointer.
} bsp_symbol;

// Sets each target, to NULL if its symbol is missing. Gives the first missing name, or NULL.
const char *bsp_library_bind(void *library, const bsp_symbol *symbols, size_t count);

// Reads a regular file of up to 256 MiB that only this user or root can have written. Release with
// free().
bool bsp_file_read(const char *path, void **data, size_t *bytes);

// Creates the folders on the way. Readers see the old file or the whole new one, never a part.
bool bsp_file_publish(const char *path, const void *data, size_t bytes);

// These two may fail without a sign.
void bsp_file_touch(const char *path);
void bsp_file_remove(const char *path);

typedef struct bsp_file_info {
    char name[256];
    int64_t bytes;
    double time; // Of the last write or touch, in seconds.
} bsp_file_info;

// Appends a bsp_file_info for each regular file that it can see in `folder`.
struct bsp_text;
void bsp_folder_list(const char *folder, struct bsp_text *out);

// The functions below give 0, or an errno for bsp_file_problem().

// Reads a regular file of any owner, of up to `most` bytes. Release with free().
int bsp_file_load(const char *path, size_t most, void **data, size_t *bytes);

typedef struct bsp_file_claim {
    bsp_file_target target;
    int folder;
} bsp_file_claim;

// Creates the folders on the way, and waits until no other process or thread has a claim there.
int bsp_file_claim_for_writing(const char *path, bsp_file_claim *out);
void bsp_file_unclaim(bsp_file_claim *claim);

// Like bsp_file_publish(), but keeps the file's permissions and survives a loss of power.
int bsp_file_replace(const bsp_file_claim *claim, const void *data, size_t bytes);

#endif
