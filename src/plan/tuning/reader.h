// The lines of a tuning file, and the section that each belongs to.
#ifndef BSP_TUNING_READER_H
#define BSP_TUNING_READER_H

#include "base/host.h"
#include "blksp/device.h"
#include "plan/tuning/rule.h"

#define BSP_TUNING_HEADER "blksp-tuning 1"

enum {
    BSP_PATTERN_TEXT = 256,
    BSP_LARGEST_TUNING_FILE = 16 << 20
};

// The devices that the rules below a `device` line are for. The texts are patterns with '*'.
typedef struct bsp_section {
    blksp_backend backend; // 0 after a fault that leaves the devices in doubt.
    char name[BSP_PATTERN_TEXT], driver[BSP_PATTERN_TEXT];
} bsp_section;

typedef enum bsp_line_kind {
    BSP_LINE_BLANK, // Or a comment.
    BSP_LINE_HEADER,
    BSP_LINE_DEVICE,
    BSP_LINE_DRIVER,
    BSP_LINE_RULE,
    BSP_LINE_FAULTY // The error message has the cause.
} bsp_line_kind;

// Start with `rest` at a text whose lines all end in "\n", and all else zeroed.
typedef struct bsp_tuning_reader {
    const char *rest;
    const char *start; // Of the latest line, which ends at `rest`.
    int number;
    bsp_line_kind kind, latest_statement;
    bsp_section section;
    bsp_rule rule;
    bool is_foreign;     // The text is no tuning file of this version, and reading has stopped.
    blksp_status status; // Reading stops too if memory runs out, which is no fault of the line.
} bsp_tuning_reader;

// False at the end.
bool bsp_tuning_next_line(bsp_tuning_reader *reader);

// Appends the file to `out`, which is "" if there is none. Refuses one that is not UTF-8 with LF or
// CRLF line endings.
blksp_status bsp_tuning_read_file(const char *path, bsp_text *out, bool *exists);

// The section for this device and driver alone.
bsp_section bsp_section_of(const blksp_device_info *device);

bool bsp_section_has_device(const bsp_section *section, const blksp_device_info *device);
bool bsp_section_has_driver(const bsp_section *section, const blksp_device_info *device);

#endif
