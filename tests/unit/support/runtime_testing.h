// What the tests of the runtime share.
#ifndef RUNTIME_TESTING_H
#define RUNTIME_TESTING_H

#include "assertions.h"
#include "base/host.h"
#include "blksp/blksp.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>

#define EXIT_SKIPPED 77

#define assert_contains(text, part) check_contains(text, part, __FILE__, __LINE__)

static inline void check_contains(const char *text, const char *part, const char *file, int line) {
    if (text == NULL || strstr(text, part) == NULL)
        fail_msg("%s:%d: \"%s\" lacks \"%s\"", file, line, text != NULL ? text : "NULL", part);
}

// The device that run_on_devices() has reached.
static inline const blksp_device_info **tested_device(void) {
    static const blksp_device_info *device;
    return &device;
}

static inline blksp_context *open_context(void) {
    blksp_context *context;
    assert_ok(blksp_context_create((*tested_device())->selector, NULL, &context));
    return context;
}

static inline int set_up_context(void **state) {
    *state = open_context();
    return 0;
}

static inline int tear_down_context(void **state) {
    blksp_context_release(*state);
    return 0;
}

// A test whose state is a fresh context.
#define DEVICE_TEST(test) cmocka_unit_test_setup_teardown(test, set_up_context, tear_down_context)

// Runs `tests` on every usable device of `backend`, or of both if it is 0. Gives an exit status.
static inline int run_on_devices(blksp_backend backend, const struct CMUnitTest *tests,
                                 size_t count) {
    int devices = 0;
    int failures = 0;
    for (int i = 0; i < blksp_device_count(); i++) {
        const blksp_device_info *device = blksp_device_get(i);
        if (device->problem[0] != '\0' || (backend != 0 && device->backend != backend))
            continue;
        print_message("%s: %s\n", device->selector, device->name);
        *tested_device() = device;
        failures += _cmocka_run_group_tests(device->selector, tests, count, NULL, NULL) != 0;
        devices++;
    }
    if (devices > 0)
        return failures > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
    print_message("Skipped: %s\n",
                  blksp_backend_problem(backend != 0 ? backend : BLKSP_BACKEND_OPENCL));
    return EXIT_SKIPPED;
}

static inline blksp_buffer *filled_buffer(blksp_context *context, size_t bytes, uint8_t value) {
    blksp_buffer *buffer;
    assert_ok(blksp_buffer_create(context, bytes, &buffer));
    assert_ok(blksp_buffer_fill(context, buffer, 0, value, bytes));
    return buffer;
}

static inline uint8_t byte_at(blksp_context *context, const blksp_buffer *buffer, size_t offset) {
    uint8_t value = 0;
    assert_ok(blksp_buffer_read(context, buffer, offset, &value, 1));
    return value;
}

typedef struct test_path {
    char text[1024];
} test_path;

static inline test_path path_within(const char *folder, const char *name) {
    test_path path;
    assert_true(bsp_format(path.text, sizeof path.text, "%s/%s", folder, name));
    return path;
}

static inline test_path make_temporary_folder(void) {
    const char *root = getenv("TMPDIR");
    test_path folder = path_within(root != NULL ? root : "/tmp", "blksp-test-XXXXXX");
    assert_non_null(mkdtemp(folder.text));
    return folder;
}

// Counts the names in `folder` that hold `part`, and gives the last unless `found` is NULL.
static inline int find_files(const char *folder, const char *part, test_path *found) {
    DIR *listing = opendir(folder);
    if (listing == NULL)
        return 0;
    int count = 0;
    for (struct dirent *entry = readdir(listing); entry != NULL; entry = readdir(listing)) {
        if (strspn(entry->d_name, ".") == strlen(entry->d_name) || !strstr(entry->d_name, part))
            continue;
        if (found != NULL)
            *found = path_within(folder, entry->d_name);
        count++;
    }
    closedir(listing);
    return count;
}

// NOLINTNEXTLINE(misc-no-recursion)
static inline void remove_tree(const char *path) {
    test_path child;
    while (find_files(path, "", &child) > 0)
        remove_tree(child.text);
    assert_int_equal(remove(path), 0);
}

#endif
