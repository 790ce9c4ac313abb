// Dtype names and sizes, and the 16-bit floats at every value and every rounding boundary.
#include <fenv.h>
#include <float.h>
#include <math.h>

#include "assertions.h"
#include "blksp/dtype.h"

typedef struct format {
    int fraction_bits, bias;
    unsigned infinity;
    uint16_t (*narrow)(double);
    float (*widen)(uint16_t);
} format;

static const format formats[] = {{10, 15, 0x7c00, blksp_f16_from_double, blksp_f16_to_float},
                                 {7, 127, 0x7f80, blksp_bf16_from_double, blksp_bf16_to_float}};

// From the definition. Infinity counts as the next power of two, as it does in rounding.
static double magnitude(const format *f, unsigned bits) {
    int exponent = (int)bits >> f->fraction_bits;
    double fraction = ldexp(bits & ((1U << f->fraction_bits) - 1), -f->fraction_bits);
    return exponent ? ldexp(1 + fraction, exponent - f->bias) : ldexp(fraction, 1 - f->bias);
}

static void names_and_sizes(void **state) {
    (void)state;
    const char *names[] = {"f16", "bf16", "f32", "f64", "bool", "u8", "i8", "i16", "i32", "i64"};
    const size_t sizes[] = {2, 2, 4, 8, 1, 1, 1, 2, 4, 8};
    blksp_dtype dtype;
    for (int i = 0; i < 10; i++) {
        assert_ok(blksp_dtype_from_name(names[i], &dtype));
        assert_int_equal(dtype, i + 1);
        assert_string_equal(blksp_dtype_name(dtype), names[i]);
        assert_int_equal(blksp_dtype_size(dtype), sizes[i]);
    }
    const int others[] = {0, 11, -1};
    for (int i = 0; i < 3; i++) {
        assert_string_equal(blksp_dtype_name((blksp_dtype)others[i]), "invalid");
        assert_int_equal(blksp_dtype_size((blksp_dtype)others[i]), 0);
    }
    assert_invalid(blksp_dtype_from_name("invalid", &dtype), "\"invalid\"");
    assert_invalid(blksp_dtype_from_name(NULL, &dtype), "name is NULL");
    assert_invalid(blksp_dtype_from_name("f16", NULL), "out is NULL");
}

static void widening_is_exact(void **state) {
    (void)state;
    for (const format *f = formats; f < formats + 2; f++) {
        for (unsigned bits = 0; bits <= 0xffff; bits++) {
            double value = f->widen((uint16_t)bits);
            unsigned unsigned_bits = bits & 0x7fff;
            assert_int_equal(signbit(value) != 0, bits >> 15);
            if (unsigned_bits < f->infinity)
                assert_true(fabs(value) == magnitude(f, unsigned_bits));
            else
                assert_true(unsigned_bits == f->infinity ? isinf(value) : isnan(value));
        }
    }
}

static void assert_narrows(const format *f, double value, unsigned bits) {
    assert_int_equal(f->narrow(value), bits);
    assert_int_equal(f->narrow(-value), bits | 0x8000);
}

// The neighbours of a tie differ from it by less than a float can hold, so they also catch a
// conversion that rounds twice.
static void narrowing_rounds_to_nearest_even(void **state) {
    (void)state;
    for (const format *f = formats; f < formats + 2; f++) {
        for (unsigned bits = 0; bits < f->infinity; bits++) {
            double tie = (magnitude(f, bits) + magnitude(f, bits + 1)) / 2;
            assert_narrows(f, magnitude(f, bits), bits);
            assert_narrows(f, nextafter(tie, 0), bits);
            assert_narrows(f, tie, bits + (bits & 1));
            assert_narrows(f, nextafter(tie, INFINITY), bits + 1);
        }
    }
}

static void narrowing_handles_the_extremes(void **state) {
    (void)state;
    const uint64_t low_payload_bits = UINT64_C(0x7ff0000000000001);
    double low_payload;
    memcpy(&low_payload, &low_payload_bits, sizeof low_payload);
    for (const format *f = formats; f < formats + 2; f++) {
        for (int exponent = f->bias + 1; exponent < DBL_MAX_EXP; exponent++)
            assert_narrows(f, ldexp(1.5, exponent), f->infinity);
        for (int exponent = -f->bias - f->fraction_bits - 1; exponent > -1074; exponent--)
            assert_narrows(f, ldexp(1.5, exponent), 0);
        assert_narrows(f, INFINITY, f->infinity);
        assert_true(isnan(f->widen(f->narrow(NAN))));
        assert_true(isnan(f->widen(f->narrow(low_payload))));
    }
}

static void narrowing_ignores_the_rounding_mode(void **state) {
    (void)state;
    assert_int_equal(fesetround(FE_UPWARD), 0);
    uint16_t f16 = blksp_f16_from_double(0x1.0001p0), bf16 = blksp_bf16_from_double(0x1.0001p0);
    fesetround(FE_TONEAREST);
    assert_int_equal(f16, 0x3c00);
    assert_int_equal(bf16, 0x3f80);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_and_sizes),
        cmocka_unit_test(widening_is_exact),
        cmocka_unit_test(narrowing_rounds_to_nearest_even),
        cmocka_unit_test(narrowing_handles_the_extremes),
        cmocka_unit_test(narrowing_ignores_the_rounding_mode),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
