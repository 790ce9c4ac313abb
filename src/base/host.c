#include "base/host.h"

#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Never 0, so that NULL always means failure.
static bool allocation_size(size_t count, size_t size, size_t *bytes) {
    if (__builtin_mul_overflow(count, size, bytes) || *bytes > PTRDIFF_MAX)
        return false;
    *bytes += *bytes == 0;
    return true;
}

static void *report_if_null(void *memory, size_t count, size_t size) {
    if (memory == NULL)
        bsp_set_error("out of host memory for %zu items of %zu bytes", count, size);
    return memory;
}

void *bsp_allocate(size_t count, size_t size) {
    size_t bytes;
    bool fits = allocation_size(count, size, &bytes);
    return report_if_null(fits ? calloc(1, bytes) : NULL, count, size);
}

void *bsp_reallocate(void *old, size_t count, size_t size) {
    size_t bytes;
    bool fits = allocation_size(count, size, &bytes);
    return report_if_null(fits ? realloc(old, bytes) : NULL, count, size);
}

blksp_status bsp_read_struct(const char *name, const void *given, void *out, size_t size) {
    memset(out, 0, size);
    if (given == NULL)
        return BLKSP_OK;
    size_t given_size;
    memcpy(&given_size, given, sizeof given_size);
    if (given_size != 0 && given_size != size)
        return BSP_INVALID("%s.struct_size is %zu, but must be 0 or %zu, the struct's size in "
                           "release " BLKSP_VERSION ". Compile with that release's headers",
                           name, given_size, size);
    memcpy(out, given, size);
    return BLKSP_OK;
}

// Makes room for `bytes` more and a terminator.
static bool reserve(bsp_text *text, size_t bytes) {
    if (text->status != BLKSP_OK)
        return false;
    size_t needed = text->length + bytes + 1;
    if (needed <= text->capacity)
        return true;
    char *data = bsp_reallocate(text->data, needed, 2);
    if (data == NULL) {
        text->status = BLKSP_ERROR_HOST_MEMORY;
        return false;
    }
    text->data = data;
    text->capacity = needed * 2;
    return true;
}

void bsp_text_append(bsp_text *text, const void *data, size_t bytes) {
    if (!reserve(text, bytes))
        return;
    memcpy(text->data + text->length, data, bytes);
    text->length += bytes;
    text->data[text->length] = '\0';
}

void bsp_text_format(bsp_text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (length < 0 || !reserve(text, (size_t)length))
        return;
    va_start(arguments, format);
    (void)vsnprintf(text->data + text->length, (size_t)length + 1, format, arguments);
    va_end(arguments);
    text->length += (size_t)length;
}

bool bsp_format(char *target, size_t size, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(target, size, format, arguments);
    va_end(arguments);
    return length >= 0 && (size_t)length < size;
}

void bsp_append(char *target, size_t size, const char *format, ...) {
    size_t used = strlen(target);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(target + used, size - used, format, arguments);
    va_end(arguments);
}

// One-to-one in each argument, so a change within one word always changes the hash.
static uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 32;
}

uint64_t bsp_hash(uint64_t hash, const void *data, size_t bytes) {
    const unsigned char *next = data;
    hash = mix(hash, bytes);
    for (; bytes >= sizeof(uint64_t); bytes -= sizeof(uint64_t), next += sizeof(uint64_t)) {
        uint64_t word;
        memcpy(&word, next, sizeof word);
        hash = mix(hash, word);
    }
    uint64_t rest = 0;
    memcpy(&rest, next, bytes);
    return mix(hash, rest);
}
