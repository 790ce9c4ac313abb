// Joining a kernel file and the files it includes into one source.
#ifndef BSP_SOURCE_H
#define BSP_SOURCE_H

#include "base/host.h"
#include "jit/embedded.h"

// The text of `path` among `files`, or NULL.
const char *bsp_source_find(const bsp_embedded_file *files, const char *path);

// Appends `root`, with each #include "path" replaced by that file of `files` and with #line
// directives, so that a compiler's log names the original places. Unless `insertion` is NULL, it
// replaces #include "insertion" as it is.
void bsp_source_expand(const bsp_embedded_file *files, bsp_embedded_file root,
                       const char *insertion, bsp_text *out);

// Appends a compiler's `log` of `source`. NVIDIA's OpenCL ignores #line, so each of its places,
// "<kernel>:N", is turned into the original one.
void bsp_source_explain(const char *source, const char *log, bsp_text *out);

#endif
