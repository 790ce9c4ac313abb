// Expanding the includes of kernel files.
#include "jit/source.h"
#include "runtime_testing.h"

static const bsp_embedded_file files[] = {
    {"k/leaf.h", "leaf"},
    {"k/ping.h", "#include \"k/pong.h\"\nping\n"},
    {"k/pong.h", "#include \"k/ping.h\"\npong\n"},
    {NULL, NULL},
};

static void assert_expands(const char *text, const char *expected) {
    bsp_text source = {0};
    bsp_source_expand(files, (bsp_embedded_file){"root", text}, NULL, &source);
    assert_ok(source.status);
    assert_string_equal(source.data, expected);
    free(source.data);
}

static void an_include_is_replaced_and_lines_keep_their_numbers(void **state) {
    (void)state;
    assert_expands("a\n  # include \"k/leaf.h\" // Why.\nb\n",
                   "#line 1 \"root\"\na\n#line 1 \"k/leaf.h\"\nleaf\n#line 3 \"root\"\nb\n");
}

static void each_branch_gets_its_own_copy_and_numbers(void **state) {
    (void)state;
    assert_expands("#if A\n#include \"k/leaf.h\"\n#else\n#include \"k/leaf.h\"\n#endif\nb\n",
                   "#line 1 \"root\"\n#if A\n#line 1 \"k/leaf.h\"\nleaf\n#line 3 \"root\"\n#else\n"
                   "#line 4 \"root\"\n#line 1 \"k/leaf.h\"\nleaf\n#line 5 \"root\"\n#endif\n"
                   "#line 6 \"root\"\nb\n");
}

static void a_continued_directive_stays_whole(void **state) {
    (void)state;
    assert_expands("#elif A && \\\n B\nb\n",
                   "#line 1 \"root\"\n#elif A && \\\n B\n#line 3 \"root\"\nb\n");
}

static void files_may_include_each_other(void **state) {
    (void)state;
    assert_expands("#include \"k/ping.h\"\n",
                   "#line 1 \"root\"\n#line 1 \"k/ping.h\"\n#line 1 \"k/pong.h\"\n"
                   "#line 2 \"k/pong.h\"\npong\n#line 2 \"k/ping.h\"\nping\n");
}

static void an_unknown_file_is_an_error_where_it_is_included(void **state) {
    (void)state;
    assert_expands("#include \"k/none.h\"\n",
                   "#line 1 \"root\"\n#error \"k/none.h is not an embedded file\"\n");
}

static void other_lines_are_left_alone(void **state) {
    (void)state;
    assert_expands(
        "// #include \"k/leaf.h\"\n#include <k/leaf.h>\n#\n#include",
        "#line 1 \"root\"\n// #include \"k/leaf.h\"\n#include <k/leaf.h>\n#\n#include\n");
}

static void every_embedded_include_is_embedded(void **state) {
    (void)state;
    assert_non_null(bsp_source_find(bsp_embedded_files, "kernels/common/dialect.h"));
    for (const bsp_embedded_file *file = bsp_embedded_files; file->path != NULL; file++) {
        bsp_text source = {0};
        bsp_source_expand(bsp_embedded_files, *file, "", &source);
        if (strstr(source.data, "is not an embedded file") != NULL)
            fail_msg("%s includes a file that is not embedded", file->path);
        free(source.data);
    }
}

static void a_log_that_ignores_line_directives_gets_the_original_places(void **state) {
    (void)state;
    bsp_text log = {0};
    bsp_source_explain("// key\n#line 1 \"root\"\na\n#line 7 \"k/leaf.h\"\nb\nc",
                       "<kernel>:6:8: error\n<kernel>:3:1: note\n<kernel>:1: end", &log);
    assert_string_equal(log.data, "k/leaf.h:8:8: error\nroot:1:1: note\n<kernel>:1: end");
    free(log.data);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_log_that_ignores_line_directives_gets_the_original_places),
        cmocka_unit_test(an_include_is_replaced_and_lines_keep_their_numbers),
        cmocka_unit_test(each_branch_gets_its_own_copy_and_numbers),
        cmocka_unit_test(a_continued_directive_stays_whole),
        cmocka_unit_test(files_may_include_each_other),
        cmocka_unit_test(an_unknown_file_is_an_error_where_it_is_included),
        cmocka_unit_test(other_lines_are_left_alone),
        cmocka_unit_test(every_embedded_include_is_embedded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
