#include "page/markup.h"

#include <jansson.h>
#include <math.h>
#include <stdarg.h>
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

void put_text(FILE *out, const char *format, ...) {
    char text[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    for (const unsigned char *at = (const unsigned char *)text; *at;) {
        int length = character_length(at);
        if (length == 0)
            fputs("&#xfffd;", out);
        else if (strchr("<>&\"'", *at))
            fprintf(out, "&#%d;", *at);
        else
            fwrite(at, 1, (size_t)length, out);
        at += length ? length : 1;
    }
}

short_text three_digits(double value) {
    short_text out;
    int decimals = value > 0 ? 2 - (int)floor(log10(value * 1.0005)) : 0;
    snprintf(out.text, sizeof out.text, "%.*f", decimals < 0 ? 0 : decimals, value);
    return out;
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

short_text column_title(const runs *all, int column) {
    const record *own = runs_column(all, column);
    int twins = 0, place = 0;
    for (int other = 0; other < all->column_count; other++) {
        const record *r = runs_column(all, other);
        bool is_twin = same_text(r->device, own->device) && same_text(r->backend, own->backend);
        twins += is_twin;
        place += is_twin && other <= column;
    }
    short_text out;
    int used =
        snprintf(out.text, sizeof out.text, "%.100s, %.20s", own->device, title_of(own->backend));
    if (twins > 1)
        snprintf(out.text + used, sizeof out.text - (size_t)used, " (%d)", place);
    return out;
}

// Okabe and Ito's palette, which stays distinct to the colour-blind, less its yellow.
const char *column_colour(int column) {
    static const char *const colours[] = {"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                                          "#e69f00", "#56b4e9", "#000000"};
    return colours[(size_t)column % COUNT_OF(colours)];
}
