// Measured choices of kernel and tile. docs/tuning.md describes the file that holds them.
#ifndef BLKSP_TUNING_H
#define BLKSP_TUNING_H

#include "blksp/context.h"

#ifdef __cplusplus
extern "C" {
#endif

// Owned by the context.
typedef struct blksp_tuning_info {
    const char *path;       // Of the file, which need not exist; or NULL.
    int rules;              // Of the file, for this device and driver.
    int other_driver_rules; // For this device under other drivers, and so unused.
    int builtin_rules;
    // The file's first fault, as "PATH:LINE: cause", or NULL. Its sound rules apply even so.
    const char *problem;
} blksp_tuning_info;

// Valid until blksp_context_set_tuning() or the context's release. NULL if `context` is.
BLKSP_API const blksp_tuning_info *blksp_context_tuning(const blksp_context *context);

// Reads the rules for later plans. `source` is a file's path, whose rules come before the built-in
// ones; "builtin" for those alone; or "none". NULL or "" stands for what a new context reads: the
// environment variable BLKSP_TUNING, else blksp/tuning.txt in $XDG_CONFIG_HOME or ~/.config.
// A faulty file is no failure of this call: see `problem`. Drops the cached plans that are not
// held, which may wait for the device.
BLKSP_API blksp_status blksp_context_set_tuning(blksp_context *context, const char *source);

// Adds `rule`, one line of the file, for the device and its present driver, in place of any with
// the same conditions. All other lines stay. Readers see the old file or the new one, and several
// processes may save at once. A file that is no tuning file of this version is refused and left as
// it is. If `rule` is NULL, only checks that, and that the file can be written. A rule that would
// take the file past 16 MiB is refused too.
BLKSP_API blksp_status blksp_tuning_save(const char *path, const blksp_device_info *device,
                                         const char *rule);

#ifdef __cplusplus
}
#endif

#endif
