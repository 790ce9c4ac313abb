#include "plan/tuning/encoding.h"

#include <stdlib.h>
#include <string.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum {
    DOS_END_OF_FILE = 0x1a
};

static void append_utf8(uint32_t code, bsp_text *out) {
    static const unsigned char leads[] = {0, 0xc0, 0xe0, 0xf0};
    int trailing = (code > 0x7f) + (code > 0x7ff) + (code > 0xffff);
    unsigned char bytes[4] = {(unsigned char)(leads[trailing] | code >> 6 * trailing)};
    for (int i = 1; i <= trailing; i++)
        bytes[i] = (unsigned char)(0x80 | (code >> 6 * (trailing - i) & 0x3f));
    bsp_text_append(out, bytes, (size_t)trailing + 1);
}

static uint32_t unit_at(const unsigned char *data, bool big_endian) {
    return (uint32_t)data[!big_endian] << 8 | data[big_endian];
}

static void append_utf16(const unsigned char *data, size_t bytes, bool big_endian, bsp_text *out) {
    for (size_t at = 0; at + 1 < bytes; at += 2) {
        uint32_t code = unit_at(data + at, big_endian);
        if (code >> 10 == 0xd800 >> 10 && at + 3 < bytes) {
            at += 2;
            code = 0x10000 + ((code & 0x3ff) << 10 | (unit_at(data + at, big_endian) & 0x3ff));
        }
        append_utf8(code, out);
    }
}

static void append_lines(const char *data, size_t bytes, bsp_text *out) {
    const size_t mark = strlen(BYTE_ORDER_MARK);
    bsp_text_append(out, "", 0);
    for (size_t at = 0; at < bytes; at++) {
        bool is_half_ending = data[at] == '\r' && at + 1 < bytes && data[at + 1] == '\n';
        // Files that were joined have marks in the middle.
        if (bytes - at >= mark && memcmp(data + at, BYTE_ORDER_MARK, mark) == 0)
            at += mark - 1;
        else if (!is_half_ending && data[at] != DOS_END_OF_FILE)
            bsp_text_append(out, data[at] == '\r' ? "\n" : data[at] ? data + at : "?", 1);
    }
    if (out->length > 0 && out->data[out->length - 1] != '\n')
        bsp_text_append(out, "\n", 1);
}

void bsp_text_decode(const void *data, size_t bytes, bsp_text *out) {
    const unsigned char *first = data;
    // Without a mark, UTF-16 shows in the 0 beside the first letter.
    bool big_endian = bytes >= 2 && (unit_at(first, true) == 0xfeff || (!first[0] && first[1]));
    bool little_endian = bytes >= 2 && (unit_at(first, false) == 0xfeff || (first[0] && !first[1]));
    if (!big_endian && !little_endian) {
        append_lines(data, bytes, out);
        return;
    }
    bsp_text narrow = {0};
    append_utf16(first, bytes, big_endian, &narrow);
    if (narrow.status == BLKSP_OK)
        append_lines(narrow.data, narrow.length, out);
    else
        out->status = narrow.status;
    free(narrow.data);
}
