#include "files/json.h"

#include "base/outcome.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    REPLACEMENT_CHARACTER = 0xfffd
};

static bool is_one_of(int c, const char *set) {
    return c > 0 && c < 0x80 && strchr(set, c);
}

static void skip_over(text *t, const char *set) {
    while (is_one_of(t->next, set)) {
        if (t->next == '\n' || t->next == '\r')
            text_next_line(t);
        else
            text_advance(t);
    }
}

static void skip_space(text *t) {
    skip_over(t, " \t\r\n");
}

bool json_find_object(text *t, int *other_lines) {
    // Also between the items of an array, and past the byte order mark of a file that was appended.
    for (;;) {
        skip_over(t, " \t\r\n[],\x1a");
        if (t->next == '{' || t->next == EOF)
            return t->next == '{';
        if (t->next == 0xef || t->next == 0xbb || t->next == 0xbf || t->next == 0xfeff) {
            text_advance(t);
        } else {
            ++*other_lines;
            text_next_line(t);
        }
    }
}

static bool unexpected(const text *t, const char *wanted) {
    if (t->next == EOF || t->next == '\n' || t->next == '\r')
        return FAIL("the measurement is cut short where %s should be", wanted);
    return FAIL("'%c' stands where %s should be", t->next >= ' ' && t->next <= '~' ? t->next : '?',
                wanted);
}

static bool expect(text *t, int c, const char *wanted) {
    skip_space(t);
    if (t->next != c)
        return unexpected(t, wanted);
    text_advance(t);
    return true;
}

typedef struct builder {
    char *data;
    size_t used, size;
    uint32_t high_surrogate;
} builder;

static void add_byte(builder *b, uint32_t byte) {
    if (b->used + 1 < b->size)
        b->data[b->used++] = (char)byte;
    b->data[b->used] = '\0';
}

static void add_utf16(builder *b, uint32_t code) {
    uint32_t high = b->high_surrogate;
    b->high_surrogate = code >> 10 == 0xd800 >> 10 ? code : 0;
    if (b->high_surrogate)
        return;
    if (high && code >> 10 == 0xdc00 >> 10)
        code = 0x10000 + ((high & 0x3ff) << 10 | (code & 0x3ff));
    code = code ? code : REPLACEMENT_CHARACTER;
    int trailing = (code > 0x7f) + (code > 0x7ff) + (code > 0xffff);
    add_byte(b, (trailing ? 0xf00U >> (trailing + 1) & 0xf0 : 0) | code >> 6 * trailing);
    while (trailing-- > 0)
        add_byte(b, 0x80 | (code >> 6 * trailing & 0x3f));
}

static bool read_escape(text *t, builder *b) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    if (is_one_of(t->next, letters)) {
        add_byte(b, (uint32_t)meanings[strchr(letters, t->next) - letters]);
        return true;
    }
    if (t->next != 'u')
        return unexpected(t, "an escape");
    char digits[5] = "";
    for (int i = 0; i < 4; i++) {
        text_advance(t);
        if (!is_one_of(t->next, "0123456789abcdefABCDEF"))
            return unexpected(t, "a hexadecimal digit");
        digits[i] = (char)t->next;
    }
    add_utf16(b, (uint32_t)strtoul(digits, NULL, 16));
    return true;
}

static bool read_string(text *t, char *out, size_t size) {
    builder b = {.data = out, .size = size};
    out[0] = '\0';
    if (!expect(t, '"', "a quotation mark"))
        return false;
    for (; t->next != '"'; text_advance(t)) {
        if (t->next < ' ' && t->next != '\t')
            return unexpected(t, "a closing quotation mark");
        if (t->next == '\\') {
            text_advance(t);
            if (!read_escape(t, &b))
                return false;
        } else if (t->encoding == ENCODING_BYTES) {
            add_byte(&b, (uint32_t)t->next);
        } else {
            add_utf16(&b, (uint32_t)t->next);
        }
    }
    text_advance(t);
    return true;
}

static bool skip_nested(text *t, json_field *scratch) {
    int64_t depth = 0;
    do {
        skip_space(t);
        if (t->next == EOF)
            return unexpected(t, "a closing bracket");
        depth += is_one_of(t->next, "[{") - is_one_of(t->next, "]}");
        if (t->next != '"')
            text_advance(t);
        else if (!read_string(t, scratch->text, sizeof scratch->text))
            return false;
    } while (depth > 0);
    return true;
}

static bool read_bare_word(text *t, json_field *out) {
    builder b = {.data = out->text, .size = sizeof out->text};
    for (; t->next > ' ' && t->next <= '~' && !is_one_of(t->next, ",}"); text_advance(t))
        add_byte(&b, (uint32_t)t->next);
    if (b.used == 0)
        return unexpected(t, "a value");
    char *end;
    out->number = strtod(out->text, &end);
    out->kind = JSON_NUMBER;
    if (strcmp(out->text, "true") == 0 || strcmp(out->text, "false") == 0) {
        out->kind = JSON_BOOL;
        out->number = out->text[0] == 't';
    } else if (strcmp(out->text, "null") == 0) {
        out->kind = JSON_NULL;
    } else if (*end || !isfinite(out->number)) {
        return FAIL("%s is %.40s, which is no JSON value", out->name, out->text);
    }
    return true;
}

static bool read_value(text *t, json_field *out) {
    skip_space(t);
    out->kind = t->next == '"' ? JSON_TEXT : JSON_NESTED;
    if (t->next == '"')
        return read_string(t, out->text, sizeof out->text);
    return is_one_of(t->next, "[{") ? skip_nested(t, out) : read_bare_word(t, out);
}

bool json_read_object(text *t, bool (*take)(void *user, const json_field *field), void *user) {
    text_advance(t);
    skip_space(t);
    for (bool is_first = true; t->next != '}'; is_first = false) {
        json_field field;
        if (!(is_first || expect(t, ',', "a comma or a closing brace")) ||
            !read_string(t, field.name, sizeof field.name) || !expect(t, ':', "a colon") ||
            !read_value(t, &field) || !take(user, &field))
            return false;
        skip_space(t);
    }
    text_advance(t);
    return true;
}
