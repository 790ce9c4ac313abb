// Matrix Market and .npy files, as they are really saved and as they go wrong.
#include "files/matrix.h"
#include "support.h"

#include <archive.h>
#include <archive_entry.h>

#define PATH "input"
#define COORDINATE "%%MatrixMarket matrix coordinate "
#define ARRAY "%%MatrixMarket matrix array "
#define REAL COORDINATE "real general\n"

typedef struct dense {
    int rows, columns;
    double values[9];
} dense;

static const dense sample = {2, 3, {1.5, 0, -2, 0, 300, 0}};

static void expect_matrix(dense wanted) {
    matrix m;
    assert_works(matrix_read(PATH, &m));
    assert_int_equal(m.rows, wanted.rows);
    assert_int_equal(m.columns, wanted.columns);
    size_t next = 0;
    for (int i = 0; i < wanted.rows * wanted.columns; i++) {
        if (wanted.values[i] == 0)
            continue;
        assert_true(next < m.count);
        entry e = m.entries[next++];
        assert_int_equal(e.row * wanted.columns + e.column, i);
        assert_true(e.value == wanted.values[i]);
    }
    assert_int_equal(m.count, next);
    matrix_free(&m);
}

static void expect_refusal(const char *cause) {
    matrix m;
    assert_false(matrix_read(PATH, &m));
    matrix_free(&m);
    assert_message_has(PATH ": ");
    assert_message_has(cause);
}

static void write_text(const char *text) {
    write_bytes(PATH, text, strlen(text));
}

static void market_spellings_agree(void **state) {
    (void)state;
    static const char *const files[] = {
        REAL "2 3 3\n1 1 1.5\n1 3 -2\n2 2 300\n",
        REAL "2 3 3\n2 2 300\n1 3 -2\n1 1 1.5",
        "\xef\xbb\xbf" COORDINATE "real general\r\n2 3 3\r\n1 1 1.5\r\n1 3 -2\r\n2 2 300\r\n",
        "\n% by hand\n" REAL "%caf\xe9\n\n 2\t3  3 \n\n1 1 1.5 % first\n%\n1 3 -2\n2 2 300\n\n\n",
        "%%MATRIXMARKET MATRIX COORDINATE REAL GENERAL\n2 3 3\n1 1 1.5\n1 3 -2\n2 2 300\n",
        "%MatrixMarket matrix coordinate double general\n2 3 3\n1 1 1.5\n1 3 -2\n2 2 300\n",
        REAL "2\u00a03 3\n1 1\u00a0\u00a01.5\n1 3 -2\n2 2 300\u00a0\n%\xc2",
        REAL "2 3 3\n1 1 .15D+01\n1 3 -20d-1\n2 2 +0.3+003\n",
        REAL "2 3 3\n1.0e0 1.0e0 1.5\n1.0 3.0 -2\n02 02 3E2\n",
        REAL "2 3 7\n1 1 1\n2 1 4\n1 3 -2\n1 1 .5\n2 2 300\n2 1 -4\n2 3 0\n",
        ARRAY "real general\n2 3\n1.5\n0\n0\n300\n-2\n-0.0\n",
    };
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        write_text(files[i]);
        expect_matrix(sample);
    }
}

static void market_in_utf16_is_named(void **state) {
    (void)state;
    static const char text[] = REAL "2 3 3\r\n1 1 1.5\r\n1 3 -2\r\n2 2 300\r\n";
    for (size_t low = 0; low < 2; low++) {
        unsigned char wide[2 * sizeof text] = {0};
        wide[low] = 0xff;
        wide[1 - low] = 0xfe;
        for (size_t i = 0; text[i]; i++)
            wide[2 + 2 * i + low] = (unsigned char)text[i];
        write_bytes(PATH, wide, sizeof wide);
        expect_refusal("line 1: neither a .npy file nor UTF-8 text");
        write_bytes(PATH, wide + 2, sizeof wide - 2); // Without the mark.
        expect_refusal("line 1: neither a .npy file nor UTF-8 text");
    }
}

static void market_fields_and_symmetries(void **state) {
    (void)state;
    static const struct {
        const char *file;
        dense wanted;
    } cases[] = {
        {COORDINATE "pattern general\n2 2 2\n1 2\n2 2\n", {2, 2, {0, 1, 0, 1}}},
        {COORDINATE "pattern symmetric\n2 2 2\n2 1\n2 2\n", {2, 2, {0, 1, 1, 1}}},
        {COORDINATE "integer symmetric\n3 3 3\n1 2 5\n3 1 6\n2 2 7\n",
         {3, 3, {0, 5, 6, 5, 7, 0, 6, 0, 0}}},
        {COORDINATE "real hermitian\n2 2 1\n2 1 5\n", {2, 2, {0, 5, 5, 0}}},
        {COORDINATE "real skew-symmetric\n2 2 1\n2 1 5\n", {2, 2, {0, -5, 5, 0}}},
        {ARRAY "integer symmetric\n3 3\n1\n2\n3\n4\n5\n6\n", {3, 3, {1, 2, 3, 2, 4, 5, 3, 5, 6}}},
        {ARRAY "real skew-symmetric\n3 3\n1\n2\n3\n", {3, 3, {0, -1, -2, 1, 0, -3, 2, 3, 0}}},
        {REAL "2 2 0\n", {2, 2, {0}}},
        {ARRAY "real general\n0 3\n", {0, 3, {0}}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_text(cases[i].file);
        expect_matrix(cases[i].wanted);
    }
}

static void market_numbers_may_be_long(void **state) {
    (void)state;
    char file[1024];
    snprintf(file, sizeof file, "%s1 1 1\n1 1 %f\n", REAL, -1e308);
    write_text(file);
    expect_matrix((dense){1, 1, {-1e308}});
    snprintf(file, sizeof file, "%s1 1 1\n1 1 %.600f\n", REAL, 1.5);
    write_text(file);
    expect_refusal("line 3: the value '1.500000000000000000...' is longer than 510 characters");
}

static void market_errors_name_line_and_cause(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"", "the file is empty"},
        {COORDINATE "real general\r2 2 0\r", "line 1: neither a .npy file nor UTF-8 text with LF"},
        {REAL "1 1 1\n1 1 1\n% Hides\r1 1 2\n", "line 4: neither"},
        {REAL "2 2 1\n1 1\xa0"
              "5\n",
         "line 3: the column '1?5' is not a number; ? stands for"},
        {"2 2 1\n1 1 1\n", "line 1: not a .npy file, and no Matrix Market banner"},
        {COORDINATE "complex general\n", "line 1: the field 'complex' is not supported"},
        {COORDINATE "real\n", "line 1: the banner names no symmetry"},
        {ARRAY "pattern general\n", "line 1: an array cannot"},
        {REAL "% only this\n", "line 2: the row count is missing"},
        {REAL "2 2\n", "line 2: the entry count is missing"},
        {REAL "-2 2 0\n", "line 2: the row count '-2'"},
        {REAL "2 9999999999 0\n", "line 2: the column count '9999999999'"},
        {REAL "2 2 1\r\n\r\n0 1 1\r\n", "line 4: the row '0' is not a whole number from 1 to 2"},
        {REAL "2 2 1\n1 3 1\n", "line 3: the column '3'"},
        {REAL "2 2 1\n1.5 1 1\n", "line 3: the row '1.5'"},
        {REAL "2 2 2\n1 1\n2 2 1\n", "line 3: the value is missing"},
        {REAL "2 2 1\n1 1 1,5\n", "line 3: the value '1,5' is not a number; use"},
        {REAL "2 2 1\n1 1 nan\n", "line 3: the value 'nan' is not finite"},
        {REAL "2 2 1\n1 1 1e999\n", "line 3: the value '1e999' is not finite"},
        {REAL "2 2 1\n1 1 1 2\n", "line 3: found '2' after"},
        {REAL "2 2 2000000000\n1 1 1\n", "line 3: the file ends after 1 of its 2000000000"},
        {REAL "2 2 99999999999\n1 1 1\n", "line 2: the entry count '99999999999'"},
        {REAL "2000000000 2 0\n",
         "line 2: the row count '2000000000' is not a whole number from 0 to 100000000"},
        {ARRAY "real general\n99999 99999\n1\n", "line 2: the header announces 9999800001 values"},
        {REAL "2 2 1\n1 1 1\n2 2 1\n", "line 4: more entries than the 1"},
        {REAL "1 1 2\n1 1 1e308\n1 1 1e308\n", "add up to more than f64"},
        {ARRAY "real general\n2 2\n1 2\n3 4\n", "line 3: found '2' after the value"},
        {COORDINATE "real symmetric\n2 3 0\n", "line 2: a matrix with a symmetry must be square"},
        {COORDINATE "real symmetric\n2 2 2\n1 2 5\n2 1 5\n", "both (2, 1) and (1, 2) are listed"},
        {COORDINATE "real skew-symmetric\n2 2 1\n1 1 5\n", "line 3: a skew-symmetric matrix"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_text(cases[i][0]);
        expect_refusal(cases[i][1]);
    }
}

#define SAMPLE REAL "2 3 3\n1 1 1.5\n1 3 -2\n2 2 300\n"
#define OTHER ARRAY "real general\n1 1\n7\n"

// `members` has names and contents in turn, and then NULL.
static void write_archive(int format, int filter, const char *const *members) {
    struct archive *out = archive_write_new();
    assert_int_equal(archive_write_set_format(out, format), ARCHIVE_OK);
    assert_int_equal(archive_write_add_filter(out, filter), ARCHIVE_OK);
    assert_int_equal(archive_write_open_filename(out, PATH), ARCHIVE_OK);
    for (; *members; members += 2) {
        struct archive_entry *member = archive_entry_new();
        archive_entry_set_pathname(member, members[0]);
        archive_entry_set_filetype(member, AE_IFREG);
        archive_entry_set_size(member, (la_int64_t)strlen(members[1]));
        assert_int_equal(archive_write_header(out, member), ARCHIVE_OK);
        archive_write_data(out, members[1], strlen(members[1]));
        archive_entry_free(member);
    }
    assert_int_equal(archive_write_free(out), ARCHIVE_OK);
}

#define PACK(format, filter, ...)                                   \
    write_archive(ARCHIVE_FORMAT_##format, ARCHIVE_FILTER_##filter, \
                  (const char *[]){__VA_ARGS__, NULL})

static void packed_files_are_read(void **state) {
    (void)state;
    PACK(RAW, GZIP, "m.mtx", SAMPLE);
    expect_matrix(sample);
    PACK(TAR, GZIP, "m/m_b.mtx", OTHER, "m/._m.mtx", "", "./m/m.mtx", SAMPLE, "m/m_x.mtx", OTHER);
    expect_matrix(sample);
}

static void a_doubtful_or_damaged_archive_is_refused(void **state) {
    (void)state;
    PACK(TAR, GZIP, "m/m.mtx", SAMPLE, "n/n.mtx", OTHER);
    expect_refusal("several matrices");
    PACK(TAR, GZIP, "m/m_b.mtx", OTHER, "mm/m.mtx", OTHER, "m.mtx", OTHER);
    expect_refusal("no NAME/NAME.mtx");
    PACK(ZIP, NONE, "data.npy", "\x93NUMPY");
    expect_refusal(".npz");
    for (int is_tar = 0; is_tar < 2; is_tar++) {
        write_archive(is_tar ? ARCHIVE_FORMAT_TAR : ARCHIVE_FORMAT_RAW, ARCHIVE_FILTER_GZIP,
                      (const char *[]){"m/m.mtx", SAMPLE, NULL});
        FILE *file = fopen(PATH, "r+b");
        assert_int_equal(fseek(file, -8, SEEK_END), 0); // To the CRC.
        long before_the_end = ftell(file) - 4;
        fputs("XXXX", file);
        assert_int_equal(fclose(file), 0);
        expect_refusal("damaged or cut short");
        assert_int_equal(truncate(PATH, before_the_end), 0);
        expect_refusal("damaged or cut short");
    }
    assert_int_equal(unlink(PATH), 0);
    expect_refusal("No such file");
}

typedef struct npy {
    int version;
    const char *dtype, *is_fortran, *shape;
    const char *data;
    size_t bytes;
} npy;

#define DATA(literal) literal, sizeof(literal) - 1

static void write_npy(npy file) {
    char bytes[512] = "\x93NUMPY";
    size_t start = file.version == 1 ? 10 : 12;
    int length = snprintf(bytes + start, 256, "{'descr': %s, 'fortran_order': %s, 'shape': %s, }\n",
                          file.dtype, file.is_fortran, file.shape);
    bytes[6] = (char)file.version;
    bytes[8] = (char)length;
    memcpy(bytes + start + length, file.data, file.bytes);
    write_bytes(PATH, bytes, start + (size_t)length + file.bytes);
}

static void npy_dtypes_orders_and_versions(void **state) {
    (void)state;
    static const struct {
        npy file;
        dense wanted;
    } cases[] = {
        {{1, "'<f2'", "False", "(1, 2)", DATA("\0\x3e\0\xc0")}, {1, 2, {1.5, -2}}},
        {{2, "'>f2'", "False", "(1, 2)", DATA("\x3e\0\xc0\0")}, {1, 2, {1.5, -2}}},
        {{3, "'<f4'", "False", "(1, 1)", DATA("\0\0\xc0\x3f")}, {1, 1, {1.5}}},
        {{1, "'>f4'", "False", "(1L, 1L)", DATA("\x3f\xc0\0\0")}, {1, 1, {1.5}}},
        {{1, "\"<f8\"", "False", "(1,1)", DATA("\0\0\0\0\0\0\xf8\xbf")}, {1, 1, {-1.5}}},
        {{1, "'|i1'", "False", "(2, 3)", DATA("\1\2\3\4\0\xff")}, {2, 3, {1, 2, 3, 4, 0, -1}}},
        {{1, "'|u1'", "True", "(2, 3)", DATA("\1\2\3\4\0\xff")}, {2, 3, {1, 3, 0, 2, 4, 255}}},
        {{1, "'|b1'", "False", "(3,)", DATA("\1\0\1")}, {3, 1, {1, 0, 1}}},
        {{1, "'>i2'", "False", "(1, 1)", DATA("\xfe\xd4")}, {1, 1, {-300}}},
        {{1, "'<u4'", "False", "(1, 1)", DATA("\0\0\0\x80")}, {1, 1, {0x1p31}}},
        {{1, "'<i8'", "False", "(1, 1)", DATA("\xfe\xff\xff\xff\xff\xff\xff\xff")}, {1, 1, {-2}}},
        {{1, "'<f4'", "False", "(0, 3)", DATA("")}, {0, 3, {0}}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_npy(cases[i].file);
        expect_matrix(cases[i].wanted);
    }
}

static void npy_errors_name_the_cause(void **state) {
    (void)state;
    static const struct {
        npy file;
        const char *cause;
    } cases[] = {
        {{4, "'|u1'", "False", "(1, 1)", DATA("\1")}, "version 4"},
        {{1, "'<c8'", "False", "(1, 1)", DATA("")}, "the dtype '<c8'"},
        {{1, "'\x1b[2J\n'", "False", "(1, 1)", DATA("")}, "the dtype '?[2J '"},
        {{1, "'|O'", "False", "()", DATA("")}, "scipy.io.mmwrite"},
        {{1, "[('x', '<f4')]", "False", "(1,)", DATA("")}, "records"},
        {{1, "'|u1'", "maybe", "(1, 1)", DATA("\1")}, "fortran_order"},
        {{1, "'|u1'", "False", "(1, 1, 1)", DATA("\1")}, "3 dimensions"},
        {{1, "'|u1'", "False", "(1, -1)", DATA("")}, "whole numbers"},
        {{1, "'|u1'", "False", "(1, 1", DATA("")}, "whole numbers"},
        {{1, "'|u1'", "False", "(40000, 40000)", DATA("\1\2")}, "ends after 2 of its"},
        {{1, "'|u1'", "False", "(1000000, 1000000)", DATA("\1\2")}, "may hold at most"},
        {{1, "'|u1'", "False", "(2000000000, 0)", DATA("")}, "up to 100000000"},
        {{1, "'|u1'", "False", "(1, 1)", DATA("\1\2")}, "more data follows"},
        {{1, "'<f2'", "False", "(1, 2)", DATA("\0\0\0\x7c")}, "[0, 1] is inf"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_npy(cases[i].file);
        expect_refusal(cases[i].cause);
    }
    write_bytes(PATH, DATA("\x93NUMPY\1\0\x76\0{'descr'"));
    expect_refusal("ends inside its .npy header");
}

static int clean_up(void **state) {
    return leave_scratch_folder(*state, PATH);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(market_spellings_agree),
        cmocka_unit_test(market_in_utf16_is_named),
        cmocka_unit_test(market_fields_and_symmetries),
        cmocka_unit_test(market_numbers_may_be_long),
        cmocka_unit_test(market_errors_name_line_and_cause),
        cmocka_unit_test(packed_files_are_read),
        cmocka_unit_test(a_doubtful_or_damaged_archive_is_refused),
        cmocka_unit_test(npy_dtypes_orders_and_versions),
        cmocka_unit_test(npy_errors_name_the_cause),
    };
    return cmocka_run_group_tests(tests, enter_scratch_folder, clean_up);
}
