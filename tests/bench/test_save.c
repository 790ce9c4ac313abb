// Saving a result, and what happens to the files that are there.
#include "base/numbers.h"
#include "files/matrix.h"
#include "files/save.h"
#include "support.h"

#include <glob.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define PATH "result.npy"

// 6 x 7 in blocks of 4, of which the lower right alone is present. Its stored element i is i + 1.
static bool save_sample(const char *path, blksp_dtype dtype) {
    operand x = {.tensor = {.dtype = dtype}, .shape = {1, 6, 7, 4}, .count = 16};
    assert_works(succeeded(blksp_layout_from_mask(x.shape, (uint8_t[]){0, 0, 0, 1}, &x.layout)));
    assert_works(operand_allocate_values(&x));
    for (int i = 0; i < x.count; i++)
        store_element(dtype, x.values, i, i + 1);
    bool ok = save_npy(path, &x);
    blksp_layout_release(x.layout);
    return ok;
}

static void expect_sample(void) {
    static const entry wanted[] = {{4, 4, 1}, {4, 5, 2}, {4, 6, 3},
                                   {5, 4, 5}, {5, 5, 6}, {5, 6, 7}};
    matrix m;
    assert_works(matrix_read(PATH, &m));
    assert_int_equal(m.rows, 6);
    assert_int_equal(m.columns, 7);
    assert_int_equal(m.count, COUNT_OF(wanted));
    assert_memory_equal(m.entries, wanted, sizeof wanted);
    matrix_free(&m);
}

static void saves_the_logical_matrix_in_every_dtype(void **state) {
    (void)state;
    for (int dtype = BLKSP_F16; dtype <= BLKSP_F64; dtype++) {
        assert_works(save_sample(PATH, (blksp_dtype)dtype));
        expect_sample();
    }
}

static void keeps_a_link_and_the_permissions(void **state) {
    (void)state;
    write_bytes(PATH, "old", 3);
    assert_int_equal(chmod(PATH, 0640), 0);
    assert_int_equal(symlink(PATH, "link"), 0);
    assert_works(save_sample("link", BLKSP_F32));
    assert_int_equal(unlink("link"), 0);
    expect_sample();
    struct stat status;
    assert_int_equal(stat(PATH, &status), 0);
    assert_int_equal(status.st_mode & 0777, 0640);
}

static void follows_links_to_a_file_that_is_yet_to_be_made(void **state) {
    (void)state;
    unlink(PATH);
    assert_int_equal(mkdir("folder", 0700), 0);
    assert_int_equal(symlink("../" PATH, "folder/link"), 0);
    assert_int_equal(symlink("folder/link", "link"), 0);
    assert_works(save_sample("link", BLKSP_F32));
    assert_int_equal(unlink("link") || unlink("folder/link") || rmdir("folder"), 0);
    expect_sample();
}

static void expect_only_the_sample(void) {
    expect_sample();
    glob_t files;
    assert_int_equal(glob("*", 0, NULL, &files), 0);
    assert_int_equal(files.gl_pathc, 1);
    globfree(&files);
}

static bool write_until_killed(FILE *file, const void *user) {
    (void)user;
    return fputs("half", file) >= 0 && fflush(file) == 0 && raise(SIGKILL) == 0;
}

static void an_interruption_keeps_the_old_file(void **state) {
    (void)state;
    assert_works(save_sample(PATH, BLKSP_F32));
    pid_t child = fork();
    if (child == 0)
        _exit(save_file(PATH, write_until_killed, NULL));
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status));
    glob_t drafts;
    assert_int_equal(glob(PATH ".??????", 0, NULL, &drafts), 0);
    assert_int_equal(unlink(drafts.gl_pathv[0]), 0);
    globfree(&drafts);
    expect_only_the_sample();
}

static void a_failed_write_leaves_only_the_old_file(void **state) {
    (void)state;
    assert_works(save_sample(PATH, BLKSP_F32));
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    signal(SIGXFSZ, SIG_IGN);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){200, usual.rlim_max}), 0);
    bool ok = save_sample(PATH, BLKSP_F64);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_false(ok);
    assert_message_has("cannot save");
    expect_only_the_sample();
}

static void refuses_inputs_and_impossible_paths(void **state) {
    (void)state;
    write_bytes(PATH, "input", 5);
    const char *const inputs[] = {"absent.mtx", PATH};
    assert_true(save_check_path("other.npy", &npy_file, inputs, 2));
    assert_int_equal(link(PATH, "alias"), 0);
    assert_false(save_check_path("alias", &npy_file, inputs, 2));
    assert_int_equal(unlink("alias"), 0);
    assert_message_has("it is the input " PATH);
    assert_false(save_check_path(".", &npy_file, inputs, 2));
    assert_message_has("not a regular file");
    assert_false(save_check_path("absent/result.npy", &npy_file, inputs, 2));
    assert_message_has("cannot save absent/result.npy");
}

static void replaces_only_a_file_of_the_same_kind(void **state) {
    (void)state;
    write_bytes(PATH, "%%MatrixMarket", 14);
    assert_false(save_check_path(PATH, &npy_file, NULL, 0));
    assert_message_has("it exists, and is not a .npy file");
    write_bytes(PATH, "", 0);
    assert_works(save_check_path(PATH, &npy_file, NULL, 0));
    assert_works(save_sample(PATH, BLKSP_F32));
    assert_works(save_check_path(PATH, &npy_file, NULL, 0));
}

static int clean_up(void **state) {
    return leave_scratch_folder(*state, PATH);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(saves_the_logical_matrix_in_every_dtype),
        cmocka_unit_test(keeps_a_link_and_the_permissions),
        cmocka_unit_test(follows_links_to_a_file_that_is_yet_to_be_made),
        cmocka_unit_test(an_interruption_keeps_the_old_file),
        cmocka_unit_test(a_failed_write_leaves_only_the_old_file),
        cmocka_unit_test(refuses_inputs_and_impossible_paths),
        cmocka_unit_test(replaces_only_a_file_of_the_same_kind),
    };
    return cmocka_run_group_tests(tests, enter_scratch_folder, clean_up);
}
