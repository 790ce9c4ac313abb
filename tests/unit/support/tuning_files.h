// A tuning file in a folder of its own, for each test.
#ifndef TESTS_TUNING_FILES_H
#define TESTS_TUNING_FILES_H

#include "base/os.h"
#include "runtime_testing.h"

#define HEADER "blksp-tuning 1\n"

static test_path tuning_folder, tuning_file;

static inline int set_up_folder(void **state) {
    (void)state;
    tuning_folder = make_temporary_folder();
    tuning_file = path_within(tuning_folder.text, "tuning.txt");
    return 0;
}

static inline int tear_down_folder(void **state) {
    (void)state;
    remove_tree(tuning_folder.text);
    return 0;
}

#define FILE_TEST(test) cmocka_unit_test_setup_teardown(test, set_up_folder, tear_down_folder)

static inline void write_tuning(const char *text) {
    assert_true(bsp_file_publish(tuning_file.text, text, strlen(text)));
}

#endif
