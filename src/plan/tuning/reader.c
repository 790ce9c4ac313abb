#include "plan/tuning/reader.h"

#include "base/error.h"
#include "base/os.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"

enum {
    LONGEST_LINE = 1024
};

// Copies up to a comment, with each run of white space as one blank and none at either end.
static bool copy_words(const char *text, size_t length, char *out, size_t size) {
    size_t used = 0;
    bool after_space = false;
    for (size_t at = 0; at < length && text[at] != '#' && used + 2 < size; at++) {
        bool is_wide_space = strncmp(text + at, NO_BREAK_SPACE, 2) == 0;
        at += is_wide_space;
        bool is_space = is_wide_space || strchr(" \t\r\n\f\v", text[at]);
        if (!is_space && after_space && used > 0)
            out[used++] = ' ';
        if (!is_space)
            out[used++] = (char)(text[at] > ' ' && text[at] <= '~' ? text[at] : '?');
        after_space = is_space;
    }
    out[used] = '\0';
    return used + 2 < size;
}

// What follows `word` at the start of `text`, or NULL.
static const char *after_word(const char *text, const char *word) {
    for (; *word; text++, word++)
        if (bsp_fold(*text) != *word)
            return NULL;
    return *text == ' ' ? text + 1 : *text ? NULL : text;
}

static blksp_status read_pattern(const char *what, const char *text, char *out) {
    if (!*text || !bsp_format(out, BSP_PATTERN_TEXT, "%s", text))
        return BSP_INVALID("%s has %zu characters, but must have 1 to %d; * stands for any", what,
                           strlen(text), BSP_PATTERN_TEXT - 1);
    return BLKSP_OK;
}

static blksp_status read_device(const char *text, bsp_section *out) {
    for (blksp_backend backend = BLKSP_BACKEND_CUDA; backend <= BLKSP_BACKEND_OPENCL; backend++) {
        const char *name = after_word(text, blksp_backend_name(backend));
        if (name) {
            *out = (bsp_section){.backend = backend, .driver = "*"};
            return read_pattern("the device's name", name, out->name);
        }
    }
    return BSP_INVALID("the device is \"%.64s\", but must be cuda or opencl and then a name", text);
}

static blksp_status read_statement(bsp_tuning_reader *reader, const char *line) {
    const char *rest = after_word(line, BSP_TUNING_HEADER);
    if (rest && !*rest) {
        reader->kind = BSP_LINE_HEADER;
        reader->section.backend = 0;
        return BLKSP_OK;
    }
    rest = after_word(line, "blksp-tuning");
    reader->is_foreign = rest || reader->latest_statement == BSP_LINE_BLANK;
    if (rest)
        return BSP_INVALID("the format's version is \"%.64s\", but this library reads 1", rest);
    if (reader->is_foreign)
        return BSP_INVALID("a tuning file must start with \"" BSP_TUNING_HEADER "\"");
    if ((rest = after_word(line, "device")) != NULL) {
        reader->kind = BSP_LINE_DEVICE;
        return read_device(rest, &reader->section);
    }
    if ((rest = after_word(line, "driver")) != NULL) {
        reader->kind = BSP_LINE_DRIVER;
        if (reader->latest_statement != BSP_LINE_DEVICE)
            return BSP_INVALID("a driver line must directly follow a device line");
        return read_pattern("the driver", rest, reader->section.driver);
    }
    if (!strstr(line, BSP_RULE_ARROW) && !strchr(line, '='))
        return BSP_INVALID("\"%.64s\" is no device line, driver line or rule", line);
    reader->kind = BSP_LINE_RULE;
    BSP_TRY(bsp_rule_parse(line, &reader->rule));
    return reader->section.backend ? BLKSP_OK
                                   : BSP_INVALID("a rule needs a sound device line above it");
}

bool bsp_tuning_next_line(bsp_tuning_reader *reader) {
    if (!*reader->rest || reader->is_foreign || reader->status != BLKSP_OK)
        return false;
    size_t length = strcspn(reader->rest, "\n");
    reader->start = reader->rest;
    reader->rest += length + (reader->rest[length] == '\n');
    reader->number++;
    reader->kind = BSP_LINE_BLANK;
    char line[LONGEST_LINE];
    // Files that were joined have marks on later lines too.
    size_t mark = strncmp(reader->start, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0;
    bool fits = copy_words(reader->start + mark, length - mark, line, sizeof line);
    if (!line[0])
        return true;
    blksp_status status = read_statement(reader, line);
    if (status == BLKSP_ERROR_HOST_MEMORY) {
        reader->status = status;
        return false;
    }
    if (!fits && !reader->is_foreign)
        status = BSP_INVALID("a line must have fewer than %d characters", LONGEST_LINE - 2);
    // What is not even a rule may be a misspelt device line, whose rules must not go to another.
    if (status != BLKSP_OK && reader->kind != BSP_LINE_RULE)
        reader->section.backend = 0;
    if (status != BLKSP_OK)
        reader->kind = BSP_LINE_FAULTY;
    reader->latest_statement = reader->kind;
    return true;
}

blksp_status bsp_tuning_read_file(const char *path, bsp_text *out, bool *exists) {
    void *data;
    size_t bytes = 0;
    int error = bsp_file_load(path, BSP_LARGEST_TUNING_FILE, &data, &bytes);
    *exists = error != ENOENT;
    if (error == ENOMEM)
        return BSP_FAIL(BLKSP_ERROR_HOST_MEMORY, "%s: out of host memory", path);
    if (error && *exists)
        return BSP_INVALID("%s: %s", path, bsp_file_problem(error));
    bsp_text_append(out, data ? data : "", bytes);
    if (out->length > 0 && out->data[out->length - 1] != '\n')
        bsp_text_append(out, "\n", 1);
    free(data);
    BSP_TRY(out->status);
    for (const char *at = out->data; at < out->data + out->length; at++)
        if (*at == '\0' || (*at == '\r' && at[1] != '\n'))
            return BSP_INVALID("%s: not UTF-8 text with LF or CRLF line endings; save it as that",
                               path);
    return BLKSP_OK;
}

// What a file could not hold becomes a '*'.
static void make_pattern(const char *text, char *out) {
    char plain[BSP_PATTERN_TEXT];
    bsp_format(plain, sizeof plain, "%s", text[strspn(text, " ")] ? text : "*");
    for (char *at = plain; *at; at++)
        if (*at == '#' || *at < ' ' || *at > '~')
            *at = '*';
    copy_words(plain, strlen(plain), out, BSP_PATTERN_TEXT);
}

bsp_section bsp_section_of(const blksp_device_info *device) {
    bsp_section section = {.backend = device->backend};
    make_pattern(device->name, section.name);
    make_pattern(device->driver, section.driver);
    return section;
}

// Only '*' is special: Intel's names have brackets. FNM_CASEFOLD would follow the locale.
static bool matches(const char *pattern, const char *text) {
    char quoted[2 * BSP_PATTERN_TEXT] = "", folded[BSP_PATTERN_TEXT] = "";
    for (char *next = quoted; *pattern; pattern++) {
        if (*pattern != '*')
            *next++ = '\\';
        *next++ = (char)bsp_fold(*pattern);
    }
    for (size_t i = 0; text[i]; i++)
        folded[i] = (char)bsp_fold(text[i]);
    return fnmatch(quoted, folded, 0) == 0;
}

bool bsp_section_has_device(const bsp_section *section, const blksp_device_info *device) {
    return section->backend == device->backend &&
           matches(section->name, bsp_section_of(device).name);
}

bool bsp_section_has_driver(const bsp_section *section, const blksp_device_info *device) {
    return matches(section->driver, bsp_section_of(device).driver);
}
