#include "page/markup.h"

#include "base/scope.h"

#include <jansson.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

// The bytes of the character at `at`, or 0 if XML would refuse it.
static int character_length(const unsigned char *at) {
    if (*at < 0x80)
        return *at >= ' ';
    int length = *at < 0xe0 ? 2 : *at < 0xf0 ? 3 : 4;
    // Jansson takes only valid UTF-8, but XML also refuses U+FFFE and U+FFFF.
    json_t *valid = json_stringn((const char *)at, strnlen((const char *)at, (size_t)length));
    bool is_allowed = valid && !(at[0] == 0xef && at[1] == 0xbf && at[2] >= 0xbe);
    json_decref(valid);
    return is_allowed ? length : 0;
}

const char *formatted(const char *format, ...) {
    char text[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    size_t bytes = strlen(text) + 1;
    return memcpy(hold(bytes, NULL), text, bytes);
}

const char *escaped(const char *text) {
    char *whole = hold(strlen(text) * strlen("&#xfffd;") + 1, NULL), *out = whole;
    for (const unsigned char *at = (const unsigned char *)text; *at;) {
        int length = character_length(at);
        if (length == 0)
            out = stpcpy(out, "&#xfffd;");
        else if (strchr("<>&\"'", *at))
            out += sprintf(out, "&#%d;", *at);
        else
            out = stpncpy(out, (const char *)at, (size_t)length);
        at += length ? length : 1;
    }
    return whole;
}

const char *block_name(const record *r) {
    return r->block_width > 0 ? formatted("%g x %g", r->block, r->block_width)
                              : formatted("%g", r->block);
}

const char *three_digits(double value) {
    int decimals = value > 0 ? 2 - (int)floor(log10(value * 1.0005)) : 0;
    return formatted("%.*f", decimals < 0 ? 0 : decimals, value);
}

const char *title_of(const char *name) {
    static const char *const titles[][2] = {
        {"cublas-dense", "cuBLAS"}, {"cublas-batched", "cuBLAS batched"},
        {"cusparse", "cuSPARSE"},   {"clblast", "CLBlast"},
        {"cuda", "CUDA"},           {"opencl", "OpenCL"},
    };
    for (size_t i = 0; i < COUNT_OF(titles); i++)
        if (same_text(name, titles[i][0]))
            return titles[i][1];
    return name;
}

const char *column_title(const runs *all, int column) {
    const record *own = runs_column(all, column);
    int twins = 0, place = 0;
    for (int other = 0; other < all->column_count; other++) {
        const record *r = runs_column(all, other);
        bool is_twin = same_text(r->device, own->device) && same_text(r->backend, own->backend);
        twins += is_twin;
        place += is_twin && other <= column;
    }
    return formatted("%.100s, %.20s%s", own->device, title_of(own->backend),
                     twins > 1 ? formatted(" (%d)", place) : "");
}

// Okabe and Ito's palette, which stays distinct to the colour-blind, less its yellow.
const char *column_colour(int column) {
    static const char *const colours[] = {"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                                          "#e69f00", "#56b4e9", "#000000"};
    return colours[(size_t)column % COUNT_OF(colours)];
}
