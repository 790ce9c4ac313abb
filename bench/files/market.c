// Matrix Market: a banner, a line of sizes, then entries as "row column value" or as bare values
// column by column. A symmetric or skew-symmetric file holds one triangle.
#include "base/outcome.h"
#include "files/matrix.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define EXAMPLE_BANNER "'%%MatrixMarket matrix coordinate real general'"

enum {
    LONGEST_LINE = 65536,
    LONGEST_NUMBER = 510 // "%f" spells the largest double in 316 characters.
};

typedef enum symmetry {
    GENERAL,
    SYMMETRIC,
    SKEW
} symmetry;

typedef struct reader {
    FILE *file;
    int64_t line_number;
    char line[LONGEST_LINE + 1], *rest;
    const char *fault; // Why the reading stopped before the end of the file.
    matrix *matrix;
    bool is_pattern;
    symmetry symmetry;
    int64_t declared; // Entries or values.
} reader;

// False at the end of the file, or at a fault.
static bool next_line(reader *r) {
    int c = getc_unlocked(r->file);
    if (c == EOF || r->fault)
        return false;
    r->line_number++;
    size_t length = 0;
    for (; c != EOF && c != '\n'; c = getc_unlocked(r->file)) {
        if (c == '\0' || (length && r->line[length - 1] == '\r'))
            r->fault = "neither a .npy file nor UTF-8 text with LF or CRLF line endings";
        else if (length == LONGEST_LINE)
            r->fault = "the line is longer than 65536 bytes";
        if (r->fault)
            return false;
        r->line[length++] = (char)c;
    }
    r->line[length] = '\0';
    r->rest = r->line + (strncmp(r->line, "\xef\xbb\xbf", 3) == 0 ? 3 : 0);
    // Text that is copied from a web page has no-break spaces.
    for (char *space = r->rest; (space = strstr(space, "\xc2\xa0")) != NULL;)
        memset(space, ' ', 2);
    return true;
}

// The line's next word, or NULL. Messages quote it, so what is not printable ASCII becomes '?'.
static const char *next_word(reader *r) {
    char *word = r->fault || !r->rest ? NULL : strtok_r(r->rest, " \t\r\f\v", &r->rest);
    for (char *c = word; c && *c; c++)
        if (*c < ' ' || *c > '~')
            *c = '?';
    return word;
}

// The same, up to a comment.
static const char *next_field(reader *r) {
    const char *word = next_word(r);
    if (!word || word[0] != '%')
        return word;
    r->rest = NULL;
    return NULL;
}

// The next field on this line or a later one, or NULL at the end of the file.
static const char *next_record(reader *r) {
    const char *word = next_field(r);
    while (!word && next_line(r))
        word = next_field(r);
    return word;
}

static bool expect_line_end(reader *r, const char *contents) {
    const char *extra = next_field(r);
    return !extra || FAIL("found '%s' after %s", extra, contents);
}

static bool parse_number(const char *word, const char *what, double *out) {
    if (!word)
        return FAIL("the %s is missing", what);
    if (strlen(word) > LONGEST_NUMBER)
        return FAIL("the %s '%.20s...' is longer than %d characters", what, word, LONGEST_NUMBER);
    // Fortran writes 1.5D+03, and drops the letter from an exponent of three digits: 1.5-103.
    char spelled[2 * LONGEST_NUMBER + 1];
    size_t length = 0;
    for (const char *c = word; *c; c++) {
        if (c > word && (*c == '+' || *c == '-') && !strchr("eEdD", c[-1]) && strlen(c) == 4 &&
            strchr(word, '.'))
            spelled[length++] = 'e';
        spelled[length++] = (char)(*c == 'D' || *c == 'd' ? 'e' : *c);
    }
    spelled[length] = '\0';
    char *end;
    *out = strtod(spelled, &end);
    if (*end || strpbrk(word, "xX"))
        return FAIL("the %s '%s' is not a number%s", what, word,
                    strchr(word, ',')   ? "; use spaces between fields and a point for decimals"
                    : strchr(word, '?') ? "; ? stands for a byte that is not printable ASCII"
                                        : "");
    return isfinite(*out) || FAIL("the %s '%s' is not finite", what, word);
}

// Takes 3.0e0 too, since programs that write tables spell every column alike.
static bool parse_whole(const char *word, const char *what, int64_t least, int64_t most,
                        int64_t *out) {
    double value;
    if (!parse_number(word, what, &value))
        return false;
    if (value != floor(value) || value < (double)least || value > (double)most)
        return FAIL("the %s '%s' is not a whole number from %" PRId64 " to %" PRId64, what, word,
                    least, most);
    *out = (int64_t)value;
    return true;
}

// `choices` are separated by ", ".
static bool read_keyword(reader *r, const char *what, const char *choices, int *out) {
    const char *word = next_field(r);
    if (!word)
        return FAIL("the banner names no %s; it should read like %s", what, EXAMPLE_BANNER);
    *out = 0;
    for (const char *choice = choices; *choice; ++*out) {
        size_t length = strcspn(choice, ",");
        if (strlen(word) == length && strncasecmp(word, choice, length) == 0)
            return true;
        choice += length + strspn(choice + length, ", ");
    }
    return FAIL("the %s '%s' is not supported, only: %s", what, word, choices);
}

static bool read_banner(reader *r) {
    const char *word = NULL;
    // Blank lines and comments may come first. Some collections write a single %.
    while (!word || word[0] != '%' || strcasecmp(word + strspn(word, "%"), "MatrixMarket") != 0) {
        if ((word && word[0] != '%') || !next_line(r))
            return FAIL("not a .npy file, and no Matrix Market banner such as %s", EXAMPLE_BANNER);
        word = next_word(r);
    }
    int object, format, field, kind;
    if (!read_keyword(r, "object", "matrix", &object) ||
        !read_keyword(r, "format", "coordinate, array", &format) ||
        !read_keyword(r, "field", "pattern, real, double, integer, unsigned-integer", &field) ||
        !read_keyword(r, "symmetry", "general, symmetric, skew-symmetric, hermitian", &kind))
        return false;
    static const symmetry symmetries[] = {GENERAL, SYMMETRIC, SKEW, SYMMETRIC};
    r->matrix->is_dense = format == 1;
    r->is_pattern = field == 0;
    r->symmetry = symmetries[kind];
    if (r->matrix->is_dense && r->is_pattern)
        return FAIL("an array cannot have the field 'pattern'");
    return expect_line_end(r, "the banner");
}

// Where a column's values begin in an array.
static int64_t first_stored_row(const reader *r, int64_t column) {
    return r->symmetry == GENERAL ? 0 : column + (r->symmetry == SKEW);
}

static bool read_sizes(reader *r) {
    matrix *m = r->matrix;
    if (!parse_whole(next_record(r), "row count", 0, MOST_ROWS, &m->rows) ||
        !parse_whole(next_field(r), "column count", 0, MOST_ROWS, &m->columns))
        return false;
    if (r->symmetry != GENERAL && m->rows != m->columns)
        return FAIL("a matrix with a symmetry must be square, not %" PRId64 " x %" PRId64, m->rows,
                    m->columns);
    if (!m->is_dense)
        return parse_whole(next_field(r), "entry count", 0, MOST_ENTRIES, &r->declared) &&
               expect_line_end(r, "the sizes");
    int64_t longest = m->rows - first_stored_row(r, 0);
    r->declared = r->symmetry == GENERAL ? m->rows * m->columns : longest * (longest + 1) / 2;
    return expect_line_end(r, "an array's two sizes") && check_announced(r->declared);
}

static bool read_coordinate(reader *r, const char *first_word) {
    int64_t row, column;
    double value = 1;
    if (!parse_whole(first_word, "row", 1, r->matrix->rows, &row) ||
        !parse_whole(next_field(r), "column", 1, r->matrix->columns, &column) ||
        !(r->is_pattern || parse_number(next_field(r), "value", &value)) ||
        !expect_line_end(r, r->is_pattern ? "a pattern's row and column" : "row, column and value"))
        return false;
    if (r->symmetry == SKEW && row == column && value != 0)
        return FAIL("a skew-symmetric matrix has only zeros on its diagonal");
    return matrix_add(r->matrix, row - 1, column - 1, value);
}

// Stores a value at `next`, and moves that on.
static bool read_array_value(reader *r, const char *word, entry *next) {
    if (!parse_number(word, "value", &next->value) ||
        !matrix_add(r->matrix, next->row, next->column, next->value))
        return false;
    if (++next->row == r->matrix->rows)
        next->row = (int32_t)first_stored_row(r, ++next->column);
    // Rows typed as lines would be read as columns, and give the transpose without a sign of it.
    return expect_line_end(r, "the value: an array has one a line, column by column");
}

static bool read_entries(reader *r) {
    entry next = {.row = (int32_t)first_stored_row(r, 0)};
    for (int64_t found = 0; found < r->declared; found++) {
        const char *word = next_record(r);
        if (!word)
            return FAIL("the file ends after %" PRId64 " of its %" PRId64 " entries", found,
                        r->declared);
        if (!(r->matrix->is_dense ? read_array_value(r, word, &next) : read_coordinate(r, word)))
            return false;
    }
    return !next_record(r) ||
           FAIL("more entries than the %" PRId64 " that the sizes announce", r->declared);
}

static bool add_other_triangle(matrix *m, double sign) {
    size_t stored = m->count;
    if (stored > 1)
        qsort(m->entries, stored, sizeof *m->entries, compare_entries);
    for (size_t i = 0; i < stored; i++) {
        entry mirror = {m->entries[i].column, m->entries[i].row, sign * m->entries[i].value};
        if (mirror.row == mirror.column)
            continue;
        // Whether the writer meant the value or its double cannot be known.
        if (bsearch(&mirror, m->entries, stored, sizeof mirror, compare_entries))
            return FAIL("both (%d, %d) and (%d, %d) are listed, but the banner promises one "
                        "triangle; if the file holds both, make its symmetry 'general'",
                        mirror.row + 1, mirror.column + 1, mirror.column + 1, mirror.row + 1);
        if (!matrix_add(m, mirror.row, mirror.column, mirror.value))
            return false;
    }
    return true;
}

bool market_read(FILE *file, matrix *out) {
    reader r = {.file = file, .matrix = out};
    bool ok = read_banner(&r) && read_sizes(&r) && read_entries(&r);
    if (!ok || r.fault)
        return FAIL("line %" PRId64 ": %s", r.line_number, r.fault ? r.fault : last_message());
    return r.symmetry == GENERAL || add_other_triangle(out, r.symmetry == SKEW ? -1 : 1);
}
