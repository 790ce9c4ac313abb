#include "check/verify.h"

#include "base/numbers.h"
#include "base/outcome.h"

#include <inttypes.h>
#include <math.h>

enum {
    PIECE_ELEMENTS = 1 << 21,
    QUICKLY_READ_BYTES = 1 << 29,
    MOST_SEPARATE_READS = 4096,
    SEPARATE_READ_ELEMENTS = 1024
};

typedef struct checker {
    const session *session;
    const operand *output;
    reference expected;
    void *piece;
    long double squared_error, squared_reference; // Squares of f64 values overflow a double.
} checker;

expectation rounded_once(blksp_dtype dtype, double value, double error) {
    float_limits limits = dtype_limits(dtype);
    return (expectation){value, error + limits.epsilon * fmax(fabs(value), limits.smallest_normal)};
}

// A random element of the sample's own stretch of the output, so that samples ascend.
static int64_t sample_index(const checker *c, int64_t sample) {
    int64_t run = c->expected.by_rows ? c->output->shape.columns : 1,
            places = c->output->count / run;
    int64_t stretches = (c->expected.samples + run - 1) / run, own = sample / run;
    int64_t length = places / stretches, longer = places % stretches;
    uint64_t bits = random_bits(c->session->options->seed, (uint64_t)own);
    int64_t place =
        own * length + smaller(own, longer) + (int64_t)(bits % (uint64_t)(length + (own < longer)));
    if (c->expected.by_rows && (own == 0 || own == stretches - 1))
        place = own ? places - 1 : 0;
    return place * run + sample % run;
}

static bool compare(checker *c, int64_t index, double found) {
    position at;
    expectation wanted = {0, 0};
    if (operand_position(c->output, index, &at))
        wanted = c->expected.at(c->expected.user, at);
    blksp_dtype dtype = c->output->tensor.dtype;
    if (!isfinite(found) && !(fabs(wanted.value) + wanted.tolerance <= dtype_limits(dtype).largest))
        return FAIL("the result overflows %s: row %" PRId64 ", column %" PRId64
                    " (from 0) comes to %g; choose a --dtype of wider range, or scale the input",
                    blksp_dtype_name(dtype), at.row, at.column, wanted.value);
    long double miss = fabs(found - wanted.value);
    if (!(miss <= wanted.tolerance))
        return STOP(OUTCOME_WRONG,
                    "batch %" PRId64 ", row %" PRId64 ", column %" PRId64
                    " is %.9g, not %.9g within %.2g",
                    at.batch, at.row, at.column, found, wanted.value, wanted.tolerance);
    c->squared_error += miss * miss;
    c->squared_reference += (long double)wanted.value * wanted.value;
    return true;
}

// Reads a stretch of the output, and checks the samples in it from `*sample` on.
static bool check_piece(checker *c, int64_t first, int64_t most, int64_t *sample) {
    const blksp_tensor *tensor = &c->output->tensor;
    size_t size = blksp_dtype_size(tensor->dtype);
    int64_t count = smaller(most, c->output->count - first);
    if (!succeeded(blksp_buffer_read(c->session->context, tensor->buffer, (size_t)first * size,
                                     c->piece, (size_t)count * size)))
        return false;
    int64_t suspect = find_non_finite(tensor->dtype, c->piece, count);
    if (suspect >= 0)
        return compare(c, first + suspect, load_element(tensor->dtype, c->piece, suspect));
    for (; *sample < c->expected.samples; ++*sample) {
        int64_t index = sample_index(c, *sample);
        if (index >= first + count)
            break;
        if (!compare(c, index, load_element(tensor->dtype, c->piece, index - first)))
            return false;
    }
    return true;
}

bool verify(const session *s, const operand *output, reference expected, accuracy *out) {
    bool read_all = expected.read_all || operand_bytes(output) <= QUICKLY_READ_BYTES;
    expected.samples = smaller(expected.samples, read_all ? output->count : MOST_SEPARATE_READS);
    checker c = {.session = s, .output = output, .expected = expected};
    c.piece = allocate(PIECE_ELEMENTS, blksp_dtype_size(output->tensor.dtype));
    bool ok = c.piece != NULL;
    int64_t sample = 0;
    for (int64_t first = 0; ok && read_all && first < output->count; first += PIECE_ELEMENTS)
        ok = check_piece(&c, first, PIECE_ELEMENTS, &sample);
    while (ok && sample < expected.samples)
        ok = check_piece(&c, sample_index(&c, sample), SEPARATE_READ_ELEMENTS, &sample);
    if (ok) {
        long double squared = c.squared_reference > 0 ? c.squared_error / c.squared_reference : 0;
        *out = (accuracy){(double)sqrtl(squared), expected.samples};
    }
    return ok;
}
