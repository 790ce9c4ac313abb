// Saving results, without ever harming a file that is there.
#ifndef BENCH_FILES_SAVE_H
#define BENCH_FILES_SAVE_H

#include "data/operand.h"
#include "src/base/atomic_file.h"

typedef struct file_kind {
    const char *name;
    const char *marker; // Text that the start of every such file has.
} file_kind;

extern const file_kind npy_file;

// Refuses, before any work is spent, a path that is one of the inputs or cannot be written, or that
// holds another kind of file. A forgotten name after an option must not cost the file that follows.
bool save_check_path(const char *path, const file_kind *kind, const char *const *inputs,
                     int input_count);

// The file appears whole or not at all.
bool save_file(const char *path, bsp_file_writer *write, const void *user);

// Writes one matrix as dense, from `x->values`, which must hold every stored element. NumPy has no
// bf16, so that is widened to f32.
bool save_npy(const char *path, const operand *x);

#endif
