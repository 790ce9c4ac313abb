// .npy: a magic string, a version, a Python dictionary of dtype, order and shape, then the data.
#include "files/npy.h"

#include "base/numbers.h"
#include "base/outcome.h"
#include "base/scope.h"
#include "blksp/dtype.h"
#include "files/matrix.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define LONGEST_HEADER (1 << 20)

typedef struct description {
    bool is_big_endian, is_fortran;
    char kind; // 'f', 'i', 'u' or 'b'.
    size_t size;
} description;

static uint64_t assemble(const unsigned char *bytes, size_t size, bool is_big_endian) {
    uint64_t bits = 0;
    for (size_t i = 0; i < size; i++)
        bits = bits << 8 | bytes[is_big_endian ? i : size - 1 - i];
    return bits;
}

static bool read_header_bytes(FILE *file, void *target, size_t bytes) {
    return fread(target, 1, bytes, file) == bytes || FAIL("the file ends inside its .npy header");
}

// Gives the dictionary.
static bool read_header(FILE *file, char **out) {
    unsigned char start[NPY_MAGIC_BYTES + 2], length_bytes[4];
    if (!read_header_bytes(file, start, sizeof start))
        return false;
    if (memcmp(start, NPY_MAGIC, NPY_MAGIC_BYTES) != 0)
        return FAIL("neither a .npy nor a Matrix Market file");
    int version = start[NPY_MAGIC_BYTES];
    if (version < 1 || version > 3)
        return FAIL(".npy version %d is not supported, only 1 to 3", version);
    size_t length_size = version == 1 ? 2 : 4;
    if (!read_header_bytes(file, length_bytes, length_size))
        return false;
    size_t length = (size_t)assemble(length_bytes, length_size, false);
    if (length > LONGEST_HEADER)
        return FAIL("a .npy header of %zu bytes cannot describe a plain matrix", length);
    *out = allocate(length + 1, 1);
    if (!*out || !read_header_bytes(file, *out, length))
        return false;
    // Messages quote it, and must not send control characters to a terminal.
    for (char *c = *out; *c; c++)
        if (*c < ' ' || *c > '~')
            *c = strchr("\t\r\n", *c) ? ' ' : '?';
    return true;
}

static bool find_value(const char *header, const char *key, const char **out) {
    const char *at = strstr(header, key);
    if (at) {
        at += strlen(key);
        at += strspn(at, "'\" ");
    }
    if (!at || *at != ':')
        return FAIL("the .npy header has no '%s'", key);
    *out = at + 1 + strspn(at + 1, " ");
    return true;
}

static bool parse_dtype(const char *value, description *out) {
    static const char *const known[] = {"f2", "f4", "f8", "i1", "i2", "i4",
                                        "i8", "u1", "u2", "u4", "u8", "b1"};
    if (*value != '\'' && *value != '"')
        return FAIL("the array holds records, not numbers");
    const char *name = value + 1, *code = name + strspn(name, "<>=|");
    size_t length = strcspn(code, "'\"");
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (length == 2 && strncmp(code, known[i], 2) == 0) {
            out->is_big_endian = (*name == '<' || *name == '>' ? *name : NPY_HOST_ORDER) == '>';
            out->kind = code[0];
            out->size = (size_t)(code[1] - '0');
            return true;
        }
    }
    return FAIL("the dtype '%.*s' is not supported, only float16, float32, float64, integers and "
                "bool%s",
                (int)smaller((int64_t)strcspn(name, "'\""), 32), name,
                *code == 'O' ? "; save a sparse matrix with scipy.io.mmwrite" : "");
}

static bool parse_order(const char *value, description *out) {
    out->is_fortran = strncmp(value, "True", 4) == 0;
    return out->is_fortran || strncmp(value, "False", 5) == 0 ||
           FAIL("the .npy header's 'fortran_order' is neither True nor False");
}

// A vector becomes a column.
static bool parse_shape(const char *value, matrix *out) {
    int64_t extents[2] = {1, 1};
    int rank = 0;
    if (*value++ != '(')
        return FAIL("the .npy header's 'shape' is not a tuple");
    for (value += strspn(value, " "); *value != ')'; rank++) {
        char *end;
        int64_t extent = strtoll(value, &end, 10);
        if (end == value || extent < 0 || extent > MOST_ROWS)
            return FAIL("the .npy header's 'shape' must hold whole numbers up to %" PRId64,
                        MOST_ROWS);
        if (rank < 2)
            extents[rank] = extent;
        value = end + strspn(end, "L, "); // Python 2 wrote 3L.
    }
    out->rows = extents[0];
    out->columns = extents[1];
    return rank == 1 || rank == 2 ||
           FAIL("the array has %d dimensions, but a matrix has 2 and a vector 1", rank);
}

static double decode(const description *d, const unsigned char *bytes) {
    uint64_t bits = assemble(bytes, d->size, d->is_big_endian);
    if (d->kind == 'b')
        return bits != 0;
    if (d->kind == 'u')
        return (double)bits;
    if (d->kind == 'i') {
        uint64_t sign = UINT64_C(1) << (8 * d->size - 1);
        return (double)(int64_t)((bits ^ sign) - sign);
    }
    if (d->size == 2)
        return blksp_f16_to_float((uint16_t)bits);
    union {
        uint32_t bits;
        float value;
    } single = {(uint32_t)bits};
    union {
        uint64_t bits;
        double value;
    } twice = {bits};
    return d->size == 4 ? single.value : twice.value;
}

static bool read_data(FILE *file, const description *d, matrix *m) {
    int64_t total = m->rows * m->columns;
    for (int64_t i = 0; i < total; i++) {
        unsigned char bytes[8];
        if (fread(bytes, d->size, 1, file) != 1)
            return FAIL("the file ends after %" PRId64 " of its %" PRId64 " values", i, total);
        int64_t row = d->is_fortran ? i % m->rows : i / m->columns;
        int64_t column = d->is_fortran ? i / m->rows : i % m->columns;
        double value = decode(d, bytes);
        if (!isfinite(value))
            return FAIL("the value at [%" PRId64 ", %" PRId64 "] is %g, which is not finite", row,
                        column, value);
        if (!matrix_add(m, row, column, value))
            return false;
    }
    return getc(file) == EOF ||
           FAIL("more data follows the array's %" PRId64 " values; save one array a file", total);
}

bool npy_read(FILE *file, matrix *out) {
    char *header = NULL;
    const char *value;
    description d;
    out->is_dense = true;
    return read_header(file, &header) && find_value(header, "descr", &value) &&
           parse_dtype(value, &d) && find_value(header, "fortran_order", &value) &&
           parse_order(value, &d) && find_value(header, "shape", &value) &&
           parse_shape(value, out) && check_announced(out->rows * out->columns) &&
           read_data(file, &d, out);
}
