// Error messages, host memory, option structs and growing text.
#include "base/error.h"
#include "runtime_testing.h"

#include <pthread.h>

static void a_message_can_quote_the_one_before(void **state) {
    (void)state;
    bsp_set_error("inner %d", 1);
    bsp_set_error("outer: %s", blksp_last_error());
    assert_string_equal(blksp_last_error(), "outer: inner 1");
}

static void a_long_message_keeps_its_start(void **state) {
    (void)state;
    bsp_set_error("start%100000d", 1);
    assert_memory_equal(blksp_last_error(), "start ", 6);
    assert_int_equal(strlen(blksp_last_error()), sizeof(bsp_message) - 1);
}

static void *fail_elsewhere(void *was_empty) {
    *(bool *)was_empty = blksp_last_error()[0] == '\0';
    bsp_set_error("there");
    return NULL;
}

static void each_thread_has_its_own_message(void **state) {
    (void)state;
    bsp_set_error("here");
    bool was_empty = false;
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, fail_elsewhere, &was_empty), 0);
    pthread_join(thread, NULL);
    assert_true(was_empty);
    assert_string_equal(blksp_last_error(), "here");
}

static void every_status_has_its_own_name(void **state) {
    (void)state;
    for (int a = BLKSP_OK; a <= BLKSP_ERROR_DRIVER + 1; a++)
        for (int b = BLKSP_OK; b < a; b++)
            assert_string_not_equal(blksp_status_name((blksp_status)a),
                                    blksp_status_name((blksp_status)b));
}

static void allocation_refuses_overflow_and_allows_nothing(void **state) {
    (void)state;
    assert_null(bsp_allocate(SIZE_MAX / 2 + 2, 2));
    assert_contains(blksp_last_error(), "out of host memory");
    void *empty = bsp_allocate(0, 8);
    assert_non_null(empty);
    assert_null(bsp_reallocate(empty, SIZE_MAX / 2 + 2, 2));
    empty = bsp_reallocate(empty, 0, 8);
    assert_non_null(empty);
    free(empty);
}

typedef struct options {
    size_t struct_size;
    int64_t first, last;
} options;

static blksp_status read_options(const options *given, options *out) {
    *out = (options){9, 9, 9};
    return bsp_read_struct("options", given, out, sizeof *out);
}

static void options_are_read_whole_with_or_without_a_size(void **state) {
    (void)state;
    options read;
    assert_ok(read_options(NULL, &read));
    assert_true(read.first == 0 && read.last == 0);
    assert_ok(read_options(&(options){0, 1, 2}, &read));
    assert_true(read.first == 1 && read.last == 2);
    assert_ok(read_options(&(options){sizeof(options), 3, 4}, &read));
    assert_true(read.first == 3 && read.last == 4);
}

static void options_of_another_release_are_refused(void **state) {
    (void)state;
    options read;
    assert_invalid(read_options(&(options){.struct_size = 16}, &read), "struct_size is 16");
    assert_invalid(read_options(&(options){.struct_size = 32}, &read), "struct_size is 32");
}

static void text_grows(void **state) {
    (void)state;
    bsp_text text = {0};
    for (int i = 0; i < 1000; i++) {
        bsp_text_format(&text, "%03d", i);
        bsp_text_append(&text, ",;", 1);
    }
    assert_ok(text.status);
    assert_int_equal(text.length, 4000);
    assert_memory_equal(text.data, "000,001,", 8);
    assert_string_equal(text.data + 3992, "998,999,");
    free(text.data);
}

static void a_hash_depends_on_every_byte_and_the_length(void **state) {
    (void)state;
    uint8_t bytes[21] = {0};
    uint64_t plain = bsp_hash(0, bytes, sizeof bytes);
    assert_int_not_equal(bsp_hash(0, bytes, sizeof bytes - 1), plain);
    for (size_t i = 0; i < sizeof bytes; i++) {
        bytes[i] = 0x80;
        assert_int_not_equal(bsp_hash(0, bytes, sizeof bytes), plain);
        bytes[i] = 0;
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_message_can_quote_the_one_before),
        cmocka_unit_test(a_long_message_keeps_its_start),
        cmocka_unit_test(each_thread_has_its_own_message),
        cmocka_unit_test(every_status_has_its_own_name),
        cmocka_unit_test(allocation_refuses_overflow_and_allows_nothing),
        cmocka_unit_test(options_are_read_whole_with_or_without_a_size),
        cmocka_unit_test(options_of_another_release_are_refused),
        cmocka_unit_test(text_grows),
        cmocka_unit_test(a_hash_depends_on_every_byte_and_the_length),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
