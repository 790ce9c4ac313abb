// Reading and merging tuning files, for a device that need not exist.
#include "jit/embedded.h"
#include "matmul_problems.h"
#include "plan/tuning/reader.h"
#include "plan/tuning/tuning.h"
#include "processes.h"
#include "tuning_files.h"

#include <sys/stat.h>
#include <unistd.h>

#define SECTION "device opencl Card(R) 9\ndriver Run 2.1\n"

static const blksp_device_info card = {
    .backend = BLKSP_BACKEND_OPENCL, .name = "Card(R) 9", .driver = "Run 2.1"};

typedef struct outcome {
    char tile[64], problem[512];
    blksp_tier tier;
    blksp_tuning_info info;
    bsp_tuning_note note;
} outcome;

static blksp_status record(void *user, blksp_tier tier, const bsp_settings *settings,
                           bool is_rule) {
    outcome *seen = user;
    char tile[64] = "";
    for (int i = 0; i < settings->count; i++)
        bsp_format(tile + strlen(tile), sizeof tile - strlen(tile), "%s%s=%d", i ? "," : "",
                   settings->items[i].name, settings->items[i].value);
    bsp_format(seen->tile, sizeof seen->tile, "%s", is_rule ? tile : "untuned");
    seen->tier = tier;
    return strstr(seen->tile, "stages=99") ? BLKSP_ERROR_UNSUPPORTED : BLKSP_OK;
}

// What a product with blocks of 64 at about 25% gets.
static outcome plan_on(const blksp_device_info *device, blksp_tier tier, const char *tile) {
    outcome seen = {.tile = ""};
    blksp_context context = {0};
    assert_ok(bsp_tuning_load(device, tuning_file.text, &context.tuning));
    seen.info = *blksp_context_tuning(&context);
    bsp_format(seen.problem, sizeof seen.problem, "%s", seen.info.problem ? seen.info.problem : "");
    test_problem made =
        make_problem((problem_spec){"a", 64, BLKSP_BF16, .batch = 1, 2000, 200, 1000});
    bsp_settings settings;
    assert_ok(bsp_settings_parse(&bsp_matmul_operation, tile, &settings));
    bsp_tuned_request request = {made.description.problem_class, tier, &settings, record, &seen,
                                 made.description.dtype};
    assert_ok(bsp_plan_tuned(&context, &request, &seen.note));
    release_problem(&made);
    bsp_tuning_destroy(context.tuning);
    return seen;
}

static outcome plan_with(const char *text) {
    write_tuning(text);
    return plan_on(&card, BLKSP_TIER_AUTO, NULL);
}

#define assert_tile(seen, expected)                 \
    do {                                            \
        outcome result = (seen);                    \
        assert_string_equal(result.tile, expected); \
    } while (0)

static void assert_file_is(const char *expected) {
    void *data;
    size_t bytes;
    assert_true(bsp_file_read(tuning_file.text, &data, &bytes));
    char text[2048];
    bsp_format(text, sizeof text, "%.*s", (int)bytes, (const char *)data);
    free(data);
    assert_string_equal(text, expected);
}

// Saved files hold this text, so it must keep its meaning.
static void a_class_is_spelt_in_ranges_and_covers_its_own_problem(void **state) {
    (void)state;
    outcome seen = plan_with("");
    assert_string_equal(seen.note.problem_class,
                        "matmul dtype=half output=half sparse=x compressed=x block=64 "
                        "density=15..34 m=1025.. n=65..256 k=257..1024 size=32..127 "
                        "contiguous=knn aligned=yes");
    char rule[512];
    bsp_format(rule, sizeof rule, "%s -> matrix width=32", seen.note.problem_class);
    assert_ok(blksp_tuning_save(tuning_file.text, &card, rule));
    seen = plan_on(&card, BLKSP_TIER_AUTO, NULL);
    assert_string_equal(seen.tile, "width=32");
    assert_int_equal(seen.tier, BLKSP_TIER_MATRIX);
    assert_contains(seen.note.rule, "/tuning.txt:7");
}

static void the_last_rule_that_covers_and_works_counts(void **state) {
    (void)state;
    assert_tile(plan_with(HEADER SECTION "matmul -> portable width=1\n"
                                         "matmul n=200 k=..1000 m=2000.. -> matrix width=2\n"
                                         "matmul n=201.. -> matrix width=3\n"
                                         "matmul k=..999 -> matrix width=4\n"
                                         "matmul dtype=f32 -> matrix width=5\n"
                                         "attention -> matrix width=6\n"
                                         "matmul -> matrix stages=99\n"),
                "width=2");
    assert_tile(plan_on(&card, BLKSP_TIER_PORTABLE, ""), "width=1");
    assert_tile(plan_on(&card, BLKSP_TIER_HOPPER, NULL), "untuned");
    assert_tile(plan_on(&card, BLKSP_TIER_AUTO, "split=0"), "untuned");
}

static void rules_stay_with_their_device_and_driver(void **state) {
    (void)state;
    outcome seen = plan_with(HEADER "device opencl card* 9\nmatmul -> auto width=1\n"
                                    "device cuda Card(R) 9\nmatmul -> auto width=2\n"
                                    "device opencl Card(R)\nmatmul -> auto width=3\n"
                                    "device opencl *\ndriver Run 2\nmatmul -> auto width=4\n");
    assert_string_equal(seen.tile, "width=1");
    assert_int_equal(seen.info.rules, 1);
    assert_int_equal(seen.info.other_driver_rules, 1);

    const blksp_device_info odd = {.backend = BLKSP_BACKEND_CUDA, .name = " GPU #2\n\xc2\xae"};
    assert_ok(blksp_tuning_save(tuning_file.text, &odd, "matmul -> auto width=5"));
    assert_tile(plan_on(&odd, BLKSP_TIER_AUTO, NULL), "width=5");

    const blksp_device_info intel = {.backend = BLKSP_BACKEND_CUDA, .name = "Arc [0x56a0] ?\\"};
    assert_ok(blksp_tuning_save(tuning_file.text, &intel, "matmul -> auto width=6"));
    assert_tile(plan_on(&intel, BLKSP_TIER_AUTO, NULL), "width=6");
    assert_tile(plan_with(HEADER "device opencl Card(R) ?\nmatmul -> auto width=7\n"), "untuned");
}

static void files_are_read_as_editors_save_them(void **state) {
    (void)state;
    const char *const texts[] = {
        "\xef\xbb\xbf"
        "blksp-tuning 1\r\ndevice opencl *\r\nmatmul -> auto width=8\r\n",
        "# Mine\n\nblksp-tuning 1\ndevice opencl *\nmatmul -> auto width=8",
        "BLKSP-TUNING\t1 \n  Device  OpenCL\tCard(R)\xc2\xa0"
        "9 # \xe9\n\tMatmul N = 65 .. 256, k=9.. M=3..->AUTO, Width = 8\n",
        HEADER "device cuda *\n\xef\xbb\xbf" HEADER SECTION "matmul -> auto width=8\n",
    };
    for (size_t i = 0; i < BSP_COUNT(texts); i++) {
        outcome seen = plan_with(texts[i]);
        assert_string_equal(seen.problem, "");
        assert_string_equal(seen.tile, "width=8");
    }
#define TYPED "\xef\xbb\xbf" HEADER SECTION "matmul -> auto width=8 # \xc2\xb5\r\n# No newline"
    write_tuning(TYPED);
    assert_ok(blksp_tuning_save(tuning_file.text, &card, "matmul m=1 -> auto"));
    assert_file_is("\xef\xbb\xbf" HEADER SECTION
                   "matmul -> auto width=8 # \xc2\xb5\r\nmatmul m=1 -> auto\n# No newline\n");
}

static void assert_is_refused_and_kept(const void *text, size_t bytes) {
    assert_true(bsp_file_publish(tuning_file.text, text, bytes));
    outcome seen = plan_on(&card, BLKSP_TIER_AUTO, NULL);
    assert_contains(seen.problem, "/tuning.txt: not UTF-8 text with LF or CRLF");
    assert_invalid(blksp_tuning_save(tuning_file.text, &card, "matmul -> auto"), "not UTF-8");
    void *kept;
    size_t kept_bytes;
    assert_true(bsp_file_read(tuning_file.text, &kept, &kept_bytes));
    assert_int_equal(kept_bytes, bytes);
    assert_memory_equal(kept, text, bytes);
    free(kept);
}

static void other_encodings_and_line_endings_are_named(void **state) {
    (void)state;
    const uint16_t wide[] = u"\ufeff" HEADER SECTION "matmul -> auto width=8\n";
    assert_is_refused_and_kept(wide, sizeof wide - sizeof *wide);
    const char old_mac[] = "# Mine\rblksp-tuning 1\rdevice opencl *\rmatmul -> auto width=8\r";
    assert_is_refused_and_kept(old_mac, strlen(old_mac));
}

static void a_faulty_line_is_named_and_costs_no_sound_rule(void **state) {
    (void)state;
    const char *const faults[][2] = {
        {"conv -> auto",
         "the operation is \"conv\", but must be one of matmul, grouped_matmul, attention"},
        {"matmul blok=64 -> auto", "a property is \"blok\""},
        {"matmul dtype=bf16 -> auto", "dtype is \"bf16\", but must be one of half, f32"},
        {"matmul block -> auto", "has no value"},
        {"matmul density=0.25 -> auto", "density is \"0.25\", but must be a whole number"},
        {"matmul m=9..3 -> auto", "a rising range"},
        {"matmul m=1,025 -> auto", "\"025\" has no value"},
        {"matmul m=99999999999999999999 -> auto", "must be a whole number"},
        {"matmul m=1 m=2 -> auto", "m has two conditions"},
        {"matmul block=64 auto", "a rule needs \"->\""},
        {"matmul -> width=8", "the tier is \"width=8\""},
        {"matmul -> auto widht=8", "\"widht\", which is no tile parameter"},
        {"driver Run 3", "must directly follow a device line"},
        // The rules after these are for some other device.
        {"devise cuda *\nmatmul -> auto width=2",
         "no device line, driver line or rule (the first of 2"},
        {"device hip *\nmatmul -> auto width=2", "must be cuda or opencl"},
        {"blksp-tuning 2\n" SECTION "matmul -> auto width=2", "version is \"2\""},
    };
    for (size_t i = 0; i < BSP_COUNT(faults); i++) {
        char text[512];
        bsp_format(text, sizeof text, HEADER SECTION "matmul -> auto width=1\n%s\n", faults[i][0]);
        outcome seen = plan_with(text);
        assert_contains(seen.problem, "/tuning.txt:5: ");
        assert_contains(seen.problem, faults[i][1]);
        assert_string_equal(seen.tile, "width=1");
    }
}

static void what_is_no_tuning_file_is_neither_used_nor_overwritten(void **state) {
    (void)state;
    const char *const texts[] = {SECTION "matmul -> auto\n", "blksp-tuning 2\n" SECTION};
    for (size_t i = 0; i < BSP_COUNT(texts); i++) {
        outcome seen = plan_with(texts[i]);
        assert_contains(seen.problem, "/tuning.txt:1: ");
        assert_string_equal(seen.tile, "untuned");
        assert_invalid(blksp_tuning_save(tuning_file.text, &card, NULL), "/tuning.txt:1: ");
        assert_invalid(blksp_tuning_save(tuning_file.text, &card, "matmul -> auto"), ":1: ");
        assert_file_is(texts[i]);
    }
    assert_invalid(blksp_tuning_save(tuning_folder.text, &card, NULL), "not a regular file");
    assert_int_equal(remove(tuning_file.text), 0);
    outcome seen = plan_on(&card, BLKSP_TIER_AUTO, NULL);
    assert_contains(seen.problem, "no such file");
    assert_invalid(blksp_tuning_save(tuning_file.text, &card, "matmul -> fast"), "the tier is");
    assert_invalid(blksp_tuning_save(tuning_file.text, &card, "matmul -> auto\nx"),
                   "several lines");
    assert_ok(blksp_tuning_save(tuning_file.text, &card, NULL));
    assert_int_equal(find_files(tuning_folder.text, "", NULL), 0);
}

static void saving_replaces_one_rule_and_keeps_the_rest(void **state) {
    (void)state;
#define OTHER "\n# The other card\ndevice cuda *\nmatmul m=1..2 n=3 -> hopper\n"
    write_tuning(HEADER SECTION "matmul n=3 m=1..2 -> portable\n# Mine\nconv x=1 -> auto\n" OTHER);
    assert_int_equal(chmod(tuning_file.text, 0640), 0);
    test_path link = path_within(tuning_folder.text, "link");
    assert_int_equal(symlink("tuning.txt", link.text), 0);
    assert_ok(blksp_tuning_save(link.text, &card, "matmul m=1..2 n=3 -> matrix # New"));
    assert_file_is(HEADER SECTION
                   "# Mine\nconv x=1 -> auto\nmatmul m=1..2 n=3 -> matrix # New\n" OTHER);
    struct stat info;
    assert_int_equal(stat(tuning_file.text, &info), 0);
    assert_int_equal(info.st_mode & 0777, 0640);

    write_tuning(HEADER SECTION "device opencl *\nmatmul -> auto width=1\n");
    assert_ok(blksp_tuning_save(tuning_file.text, &card, "matmul -> auto width=2"));
    assert_tile(plan_on(&card, BLKSP_TIER_AUTO, NULL), "width=2");
}

static void saving_follows_links_to_a_file_that_is_yet_to_be_made(void **state) {
    (void)state;
    test_path first = path_within(tuning_folder.text, "first");
    test_path second = path_within(tuning_folder.text, "second");
    assert_int_equal(symlink(second.text, first.text), 0);
    assert_int_equal(symlink("tuning.txt", second.text), 0);
    assert_ok(blksp_tuning_save(first.text, &card, "matmul -> auto width=2"));
    assert_tile(plan_on(&card, BLKSP_TIER_AUTO, NULL), "width=2");
}

static void saving_never_makes_a_file_too_large_to_read(void **state) {
    (void)state;
    static const char start[] = HEADER SECTION "matmul -> auto width=1\n#";
    static char text[BSP_LARGEST_TUNING_FILE + 1];
    memset(text, '-', BSP_LARGEST_TUNING_FILE - 1);
    text[BSP_LARGEST_TUNING_FILE - 1] = '\n';
    memcpy(text, start, sizeof start - 1);
    write_tuning(text);
    assert_invalid(blksp_tuning_save(tuning_file.text, &card, "matmul -> auto width=16"),
                   "would exceed 16 MiB");
    assert_tile(plan_on(&card, BLKSP_TIER_AUTO, NULL), "width=1");
    assert_ok(blksp_tuning_save(tuning_file.text, &card, "matmul -> auto width=2"));
    assert_tile(plan_on(&card, BLKSP_TIER_AUTO, NULL), "width=2");
}

enum {
    SAVERS = 8,
    RULES_EACH = 4
};

static void *save_rules(void *first) {
    for (int i = 0; i < RULES_EACH; i++) {
        char rule[64];
        bsp_format(rule, sizeof rule, "matmul m=%d -> auto", *(const int *)first + i);
        (void)blksp_tuning_save(tuning_file.text, &card, rule);
    }
    return NULL;
}

static void assert_no_rule_is_lost(void) {
    assert_int_equal(plan_on(&card, BLKSP_TIER_AUTO, NULL).info.rules, SAVERS * RULES_EACH);
    assert_int_equal(find_files(tuning_folder.text, "", NULL), 1);
}

static void savers_at_the_same_time_lose_no_rule(void **state) {
    (void)state;
    pthread_t threads[SAVERS];
    int firsts[SAVERS];
    for (int i = 0; i < SAVERS; i++) {
        firsts[i] = i * RULES_EACH;
        assert_int_equal(pthread_create(&threads[i], NULL, save_rules, &firsts[i]), 0);
    }
    for (int i = 0; i < SAVERS; i++)
        pthread_join(threads[i], NULL);
    assert_no_rule_is_lost();
}

static bool save_own_rules(int number) {
    save_rules(&(int){number * RULES_EACH});
    return true;
}

static void nor_do_processes(void **state) {
    (void)state;
    assert_true(passes_in_processes(SAVERS, save_own_rules));
    assert_no_rule_is_lost();
}

static bool cannot_save(int number) {
    (void)number;
    return blksp_tuning_save(tuning_file.text, &card, "attention -> auto") != BLKSP_OK &&
           strstr(blksp_last_error(), "/tuning.txt cannot be written: ") != NULL;
}

static void a_full_or_read_only_disk_keeps_the_old_file(void **state) {
    (void)state;
    static const char text[] = HEADER SECTION "matmul -> auto width=1\n";
    write_tuning(text);
    assert_true(passes_on_a_full_disk(cannot_save));
    assert_true(passes_without_write_access(tuning_folder.text, tuning_file.text, cannot_save));
    assert_file_is(text);
    assert_int_equal(find_files(tuning_folder.text, "", NULL), 1);
}

static void a_file_cut_anywhere_keeps_the_rules_before_the_cut(void **state) {
    (void)state;
#define WHOLE HEADER SECTION "matmul -> auto width=1\n"
    static const char text[] = WHOLE "attention block=64 -> matrix width=64\ndevice cuda *\n";
    for (size_t bytes = 0; bytes < sizeof text; bytes++) {
        assert_true(bsp_file_publish(tuning_file.text, text, bytes));
        outcome seen = plan_on(&card, BLKSP_TIER_AUTO, NULL);
        assert_int_equal(strcmp(seen.tile, "width=1") == 0, bytes >= strlen(WHOLE) - 1);
    }
}

static void the_builtin_tables_are_sound(void **state) {
    (void)state;
    int rules = 0;
    for (const bsp_embedded_file *file = bsp_embedded_files; file->path; file++) {
        bsp_tuning_reader reader = {.rest = strstr(file->path, "/tables/") ? file->text : ""};
        while (bsp_tuning_next_line(&reader)) {
            if (reader.kind == BSP_LINE_FAULTY)
                fail_msg("%s:%d: %s", file->path, reader.number, blksp_last_error());
            rules += reader.kind == BSP_LINE_RULE;
        }
    }
    assert_true(rules > 0);
}

static int builtin_rules_for(const char *name, const char *architecture, size_t cache_mib) {
    blksp_device_info device = {.backend = BLKSP_BACKEND_CUDA, .cache_bytes = cache_mib << 20};
    bsp_format(device.name, sizeof device.name, "%s", name);
    bsp_format(device.architecture, sizeof device.architecture, "%s", architecture);
    blksp_context context = {0};
    assert_ok(bsp_tuning_load(&device, "builtin", &context.tuning));
    int rules = blksp_context_tuning(&context)->builtin_rules;
    bsp_tuning_destroy(context.tuning);
    return rules;
}

static void the_builtin_tables_go_by_architecture(void **state) {
    (void)state;
    assert_true(builtin_rules_for("Any card", "sm_90", 50) > 0);
    assert_int_equal(builtin_rules_for("Any card", "sm_90", 60), 0);
    assert_int_equal(builtin_rules_for("sm_90", "sm_80", 50), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FILE_TEST(a_class_is_spelt_in_ranges_and_covers_its_own_problem),
        FILE_TEST(the_last_rule_that_covers_and_works_counts),
        FILE_TEST(rules_stay_with_their_device_and_driver),
        FILE_TEST(files_are_read_as_editors_save_them),
        FILE_TEST(other_encodings_and_line_endings_are_named),
        FILE_TEST(a_faulty_line_is_named_and_costs_no_sound_rule),
        FILE_TEST(what_is_no_tuning_file_is_neither_used_nor_overwritten),
        FILE_TEST(saving_replaces_one_rule_and_keeps_the_rest),
        FILE_TEST(saving_follows_links_to_a_file_that_is_yet_to_be_made),
        FILE_TEST(saving_never_makes_a_file_too_large_to_read),
        FILE_TEST(savers_at_the_same_time_lose_no_rule),
        FILE_TEST(nor_do_processes),
        FILE_TEST(a_full_or_read_only_disk_keeps_the_old_file),
        FILE_TEST(a_file_cut_anywhere_keeps_the_rules_before_the_cut),
        cmocka_unit_test(the_builtin_tables_are_sound),
        cmocka_unit_test(the_builtin_tables_go_by_architecture),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
