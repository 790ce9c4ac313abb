// cmocka, and a scratch folder to work in.
#ifndef TESTS_BENCH_SUPPORT_H
#define TESTS_BENCH_SUPPORT_H

#include "base/outcome.h"
#include "base/scope.h"
#include "blksp/device.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#define SKIPPED 77 // The exit status.

static inline bool has_device(void) {
    if (!blksp_backend_problem(BLKSP_BACKEND_CUDA) || !blksp_backend_problem(BLKSP_BACKEND_OPENCL))
        return true;
    puts("skipped: no device");
    return false;
}

static inline void assert_message_has(const char *part) {
    if (!strstr(last_message(), part))
        fail_msg("expected '%s' in: %s", part, last_message());
}

static inline void assert_works(bool ok) {
    if (!ok)
        fail_msg("%s", last_message());
}

static inline void write_bytes(const char *path, const void *bytes, size_t count) {
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, count, file), count);
    assert_int_equal(fclose(file), 0);
}

static inline int release_everything(void **state) {
    (void)state;
    scope_end(NULL);
    return 0;
}

static inline int enter_scratch_folder(void **state) {
    static char folder[] = "bench-test-XXXXXX";
    *state = folder;
    return !mkdtemp(folder) || chdir(folder) != 0;
}

// Fails if anything but `file` was left behind.
static inline int leave_scratch_folder(const char *folder, const char *file) {
    unlink(file);
    return chdir("..") != 0 || rmdir(folder) != 0;
}

#endif
