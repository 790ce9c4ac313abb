// The disk cache: where it lies, and that no state of its folder is worse than a miss.
#include "base/os.h"
#include "jit/disk_cache.h"
#include "processes.h"
#include "runtime_testing.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

static const char stored[] = "a binary\0with a zero inside";
static test_path folder;

static int set_up(void **state) {
    (void)state;
    folder = make_temporary_folder();
    unsetenv("BLKSP_DISK_CACHE");
    unsetenv("BLKSP_CACHE_MB");
    return setenv("BLKSP_CACHE_DIR", folder.text, 1);
}

static int tear_down(void **state) {
    (void)state;
    remove_tree(folder.text);
    return 0;
}

static void store(const char *key) {
    bsp_disk_cache_write(key, stored, sizeof stored);
}

static bool hits(const char *key) {
    void *binary;
    size_t bytes;
    if (!bsp_disk_cache_read(key, &binary, &bytes))
        return false;
    assert_int_equal(bytes, sizeof stored);
    assert_memory_equal(binary, stored, sizeof stored);
    free(binary);
    return true;
}

static test_path store_only_entry(const char *key) {
    store(key);
    test_path entry;
    assert_int_equal(find_files(folder.text, "", &entry), 1);
    return entry;
}

static void an_entry_is_found_by_its_key(void **state) {
    (void)state;
    assert_false(hits("key"));
    store_only_entry("key");
    assert_true(hits("key"));
    assert_false(hits("other"));
}

static void any_cut_or_changed_byte_is_a_miss(void **state) {
    (void)state;
    test_path entry = store_only_entry("key");
    void *data;
    size_t bytes;
    assert_true(bsp_file_read(entry.text, &data, &bytes));
    uint8_t *sound = data;
    for (size_t i = 0; i < bytes; i++) {
        assert_true(bsp_file_publish(entry.text, sound, i));
        assert_false(hits("key"));
        sound[i] ^= 1;
        assert_true(bsp_file_publish(entry.text, sound, bytes));
        assert_false(hits("key"));
        sound[i] ^= 1;
    }
    free(sound);
    store_only_entry("key");
    assert_true(hits("key"));
}

static void the_entry_of_another_key_is_a_miss(void **state) {
    (void)state;
    test_path first = store_only_entry("one");
    assert_int_equal(remove(first.text), 0);
    assert_int_equal(rename(store_only_entry("two").text, first.text), 0);
    assert_false(hits("one"));
}

static void the_entry_of_another_user_is_a_miss(void **state) {
    (void)state;
    if (chown(store_only_entry("key").text, geteuid() + 1, (gid_t)-1) != 0)
        skip();
    assert_false(hits("key"));
}

static void something_else_in_an_entrys_place_is_a_miss(void **state) {
    (void)state;
    test_path entry = store_only_entry("key");
    assert_int_equal(remove(entry.text), 0);
    assert_int_equal(mkdir(entry.text, 0700), 0);
    store_only_entry("key"); // The rename fails, and must leave no draft.
    assert_false(hits("key"));
    assert_int_equal(remove(entry.text), 0);
    assert_int_equal(mkfifo(entry.text, 0600), 0);
    assert_false(hits("key"));
}

static void a_folder_that_cannot_be_made_is_a_miss(void **state) {
    (void)state;
    setenv("BLKSP_CACHE_DIR", path_within(store_only_entry("key").text, "below").text, 1);
    store("key");
    assert_false(hits("key"));
}

static void the_cache_can_be_switched_off(void **state) {
    (void)state;
    store("key");
    const char *const on[] = {"", "1", "On", "true"}, *const off[] = {"0", "OFF", "no", "False"};
    for (size_t i = 0; i < BSP_COUNT(off); i++) {
        setenv("BLKSP_DISK_CACHE", on[i], 1);
        assert_true(hits("key"));
        setenv("BLKSP_DISK_CACHE", off[i], 1);
        assert_false(hits("key"));
    }
    store_only_entry("other");
}

static void assert_stores_in(const char *subfolder) {
    store("key");
    assert_int_equal(find_files(path_within(folder.text, subfolder).text, ".bin", NULL), 1);
}

static void the_variables_have_an_order(void **state) {
    (void)state;
    setenv("BLKSP_CACHE_DIR", path_within(folder.text, "own/deep").text, 1);
    setenv("XDG_CACHE_HOME", path_within(folder.text, "xdg").text, 1);
    setenv("HOME", path_within(folder.text, "home").text, 1);
    assert_stores_in("own/deep");
    setenv("BLKSP_CACHE_DIR", "", 1);
    assert_stores_in("xdg/blksp");
    setenv("XDG_CACHE_HOME", "relative", 1);
    assert_stores_in("home/.cache/blksp");
    unsetenv("HOME");
    store("key");
    assert_false(hits("key"));
}

static mode_t mode_of(const char *path) {
    struct stat status;
    assert_int_equal(stat(path, &status), 0);
    return status.st_mode & 0777;
}

static void the_cache_is_private_whatever_the_umask(void **state) {
    (void)state;
    test_path own = path_within(folder.text, "own"), entry;
    setenv("BLKSP_CACHE_DIR", own.text, 1);
    mode_t mask = umask(0);
    store("key");
    umask(mask);
    assert_int_equal(find_files(own.text, "", &entry), 1);
    assert_int_equal(mode_of(own.text), 0700);
    assert_int_equal(mode_of(entry.text), 0600);
    assert_int_equal(chmod(entry.text, 0620), 0);
    assert_false(hits("key"));
}

static void an_enormous_entry_is_a_miss(void **state) {
    (void)state;
    assert_int_equal(truncate(store_only_entry("key").text, (off_t)1 << 40), 0);
    assert_false(hits("key"));
}

static char large[300 << 10]; // Three fit in a megabyte.

static bool has(const char *key) {
    void *binary = NULL;
    size_t bytes;
    bool found = bsp_disk_cache_read(key, &binary, &bytes);
    free(binary);
    return found;
}

static void age_every_file(void) {
    bsp_text list = {0};
    bsp_folder_list(folder.text, &list);
    for (size_t at = 0; at < list.length; at += sizeof(bsp_file_info)) {
        const bsp_file_info *file = (const bsp_file_info *)(list.data + at);
        const struct timespec earlier = {(time_t)file->time - 100, 0}, times[] = {earlier, earlier};
        assert_int_equal(utimensat(AT_FDCWD, path_within(folder.text, file->name).text, times, 0),
                         0);
    }
    free(list.data);
}

static void the_least_recently_used_go_and_strangers_stay(void **state) {
    (void)state;
    setenv("BLKSP_CACHE_MB", "1", 1);
    const char *const names[] = {"0123456789abcdef.bin.Draft1", "notes.bin",
                                 "0123456789abcdef.binary"};
    for (size_t i = 0; i < BSP_COUNT(names); i++)
        assert_true(bsp_file_publish(path_within(folder.text, names[i]).text, large, sizeof large));
    for (const char *key = "abcd"; *key; key++) {
        age_every_file();
        assert_int_equal(has("abcd"), *key != 'a');
        bsp_disk_cache_write(key, large, sizeof large);
    }
    assert_true(has("abcd") && !has("bcd") && has("cd") && has("d"));
    assert_int_equal(find_files(folder.text, "Draft1", NULL), 0);
    assert_int_equal(find_files(folder.text, "", NULL), 5);
}

static bool reads_but_stores_nothing(int number) {
    (void)number;
    bsp_disk_cache_write("key", large, sizeof large);
    bsp_disk_cache_write("other", large, sizeof large);
    return hits("key") && !has("other") && find_files(folder.text, "", NULL) == 1;
}

static void a_full_or_read_only_disk_keeps_what_it_has(void **state) {
    (void)state;
    test_path entry = store_only_entry("key");
    assert_true(passes_on_a_full_disk(reads_but_stores_nothing));
    assert_true(passes_without_write_access(folder.text, entry.text, reads_but_stores_nothing));
}

// All write and read the same few keys, in a cache too small to hold them.
static bool sees_only_whole_entries(int number) {
    for (int round = 0; round < 24; round++) {
        const char key[] = {(char)('a' + (round + number) % 5), '\0'};
        memset(large, key[0], sizeof large);
        bsp_disk_cache_write(key, large, sizeof large);
        void *binary = NULL;
        size_t bytes;
        bool is_sound = !bsp_disk_cache_read(key, &binary, &bytes) ||
                        (bytes == sizeof large && memcmp(binary, large, bytes) == 0);
        free(binary);
        if (!is_sound)
            return false;
    }
    return true;
}

static void eight_processes_share_a_small_cache(void **state) {
    (void)state;
    setenv("BLKSP_CACHE_MB", "1", 1);
    assert_true(passes_in_processes(8, sees_only_whole_entries));
    assert_in_range(find_files(folder.text, "", NULL), 0, 3);
    assert_int_equal(find_files(folder.text, ".bin.", NULL), 0);
    store("key");
    assert_true(hits("key"));
}

#define FOLDER_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(an_entry_is_found_by_its_key),
        FOLDER_TEST(any_cut_or_changed_byte_is_a_miss),
        FOLDER_TEST(the_entry_of_another_key_is_a_miss),
        FOLDER_TEST(the_entry_of_another_user_is_a_miss),
        FOLDER_TEST(something_else_in_an_entrys_place_is_a_miss),
        FOLDER_TEST(a_folder_that_cannot_be_made_is_a_miss),
        FOLDER_TEST(the_cache_can_be_switched_off),
        FOLDER_TEST(the_variables_have_an_order),
        FOLDER_TEST(the_cache_is_private_whatever_the_umask),
        FOLDER_TEST(an_enormous_entry_is_a_miss),
        FOLDER_TEST(the_least_recently_used_go_and_strangers_stay),
        FOLDER_TEST(a_full_or_read_only_disk_keeps_what_it_has),
        FOLDER_TEST(eight_processes_share_a_small_cache),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
