// The real ICD loader, with broken entries beside the machine's own.
#include "base/os.h"
#include "processes.h"
#include "runtime_testing.h"

static test_path vendors;

static void add_entry(const char *name, const void *text, size_t bytes) {
    assert_true(bsp_file_publish(path_within(vendors.text, name).text, text, bytes));
}

static void copy_the_machines_entries(void) {
    const char *folder =
        getenv("OCL_ICD_VENDORS") ? getenv("OCL_ICD_VENDORS") : "/etc/OpenCL/vendors";
    bsp_text list = {0};
    bsp_folder_list(folder, &list);
    for (size_t at = 0; at < list.length; at += sizeof(bsp_file_info)) {
        const char *name = ((const bsp_file_info *)(list.data + at))->name;
        void *text;
        size_t bytes;
        if (bsp_file_load(path_within(folder, name).text, BSP_PATH_SIZE, &text, &bytes) == 0)
            add_entry(name, text, bytes);
        free(text);
    }
    free(list.data);
}

static bool has_opencl(int number) {
    (void)number;
    return blksp_backend_problem(BLKSP_BACKEND_OPENCL) == NULL;
}

static void the_sound_driver_still_works(void **state) {
    (void)state;
    // Missing, no library, no driver, and nothing: before and after the sound ones.
    const char *const entries[][2] = {{"a.icd", "libblksp-test-missing.so\n"},
                                      {"b.icd", "/dev/null\n"},
                                      {"y.icd", "libm.so.6\n"},
                                      {"z.icd", ""}};
    for (size_t i = 0; i < BSP_COUNT(entries); i++)
        add_entry(entries[i][0], entries[i][1], strlen(entries[i][1]));
    blksp_context *context;
    assert_ok(blksp_context_create("opencl", NULL, &context));
    blksp_buffer *buffer = filled_buffer(context, 64, 7);
    assert_int_equal(byte_at(context, buffer, 63), 7);
    blksp_buffer_release(buffer);
    blksp_context_release(context);
}

int main(void) {
    vendors = make_temporary_folder();
    copy_the_machines_entries();
    setenv("OCL_ICD_VENDORS", vendors.text, 1);
    unsetenv("OCL_ICD_FILENAMES");
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_sound_driver_still_works)};
    int status = passes_in_processes(1, has_opencl) ? cmocka_run_group_tests(tests, NULL, NULL)
                                                    : EXIT_SKIPPED;
    remove_tree(vendors.text);
    return status;
}
