#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local bsp_message latest;

static void copy_message(bsp_message *target, const bsp_message *source) {
    memcpy(target->text, source->text, strlen(source->text) + 1);
}

void bsp_set_error(const char *format, ...) {
    // Formatted aside, because an argument may be the present message.
    bsp_message next;
    va_list arguments;
    va_start(arguments, format);
    if (vsnprintf(next.text, sizeof next.text, format, arguments) < 0)
        next.text[0] = '\0';
    va_end(arguments);
    copy_message(&latest, &next);
}

void bsp_save_error(bsp_message *out) {
    copy_message(out, &latest);
}

void bsp_restore_error(const bsp_message *saved) {
    copy_message(&latest, saved);
}

const char *blksp_last_error(void) {
    return latest.text;
}
