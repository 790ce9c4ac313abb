// Merging a rule into a tuning file, whose other lines stay as they were typed.
#include "base/error.h"
#include "base/os.h"
#include "blksp/tuning.h"
#include "plan/tuning/reader.h"

#include <stdlib.h>
#include <string.h>

static const char preface[] =
    BSP_TUNING_HEADER "\n"
                      "# Written by `blksp-bench tune`, and safe to edit: see docs/tuning.md.\n"
                      "# Of the rules that cover a problem, the last one counts.\n";

static bool same_section(const bsp_section *a, const bsp_section *b) {
    return a->backend == b->backend && strcmp(a->name, b->name) == 0 &&
           strcmp(a->driver, b->driver) == 0;
}

static blksp_status parse_line(const char *line, bsp_rule *out) {
    if (line[strcspn(line, "\r\n")])
        return BSP_INVALID("rule has several lines, but must be one");
    bsp_text text = {0};
    bsp_text_format(&text, BSP_TUNING_HEADER "\ndevice cuda *\n%s\n", line);
    BSP_TRY(text.status);
    bsp_tuning_reader reader = {.rest = text.data};
    while (bsp_tuning_next_line(&reader))
        *out = reader.rule;
    free(text.data);
    BSP_TRY(reader.status);
    if (reader.kind == BSP_LINE_RULE)
        return BLKSP_OK;
    return BSP_INVALID("rule is \"%.64s\": %s", line,
                       reader.kind == BSP_LINE_FAULTY ? blksp_last_error() : "that is no rule");
}

// Gives the place after which a rule is the last to apply to the device, if that lies in the
// device's own section, and otherwise NULL.
static blksp_status find_place(const char *path, const char *text, const blksp_device_info *device,
                               const char **place, bool *has_header) {
    bsp_section own = bsp_section_of(device);
    bsp_tuning_reader reader = {.rest = text};
    *place = NULL;
    while (bsp_tuning_next_line(&reader)) {
        if (reader.kind != BSP_LINE_BLANK && same_section(&reader.section, &own))
            *place = reader.rest;
        else if (reader.kind == BSP_LINE_RULE && bsp_section_has_device(&reader.section, device) &&
                 bsp_section_has_driver(&reader.section, device))
            *place = NULL;
    }
    *has_header = reader.latest_statement != BSP_LINE_BLANK;
    if (reader.is_foreign)
        return BSP_INVALID("%s:%d: %s", path, reader.number, blksp_last_error());
    return reader.status;
}

static blksp_status merge(const char *path, const char *text, const blksp_device_info *device,
                          const char *line, const bsp_rule *rule, bsp_text *out) {
    const char *place;
    bool has_header;
    BSP_TRY(find_place(path, text, device, &place, &has_header));
    if (!line)
        return BLKSP_OK;
    bsp_section own = bsp_section_of(device);
    bsp_tuning_reader reader = {.rest = text};
    while (bsp_tuning_next_line(&reader)) {
        if (reader.kind != BSP_LINE_RULE || !same_section(&reader.section, &own) ||
            !bsp_rule_same_conditions(&reader.rule, rule))
            bsp_text_append(out, reader.start, (size_t)(reader.rest - reader.start));
        if (reader.rest == place)
            bsp_text_format(out, "%s\n", line);
    }
    BSP_TRY(reader.status);
    if (!place)
        bsp_text_format(out, "%s\ndevice %s %s\ndriver %s\n%s\n", has_header ? "" : preface,
                        blksp_backend_name(own.backend), own.name, own.driver, line);
    return out->status;
}

static blksp_status rewrite(const char *path, const bsp_file_claim *claim,
                            const blksp_device_info *device, const char *line,
                            const bsp_rule *rule) {
    bsp_text old = {0}, merged = {0};
    bool exists;
    blksp_status status = bsp_tuning_read_file(path, &old, &exists);
    if (status == BLKSP_OK)
        status = merge(path, old.data, device, line, rule, &merged);
    if (status == BLKSP_OK && merged.length > BSP_LARGEST_TUNING_FILE)
        status = BSP_INVALID("%s cannot be written: with this rule it would exceed %d MiB", path,
                             BSP_LARGEST_TUNING_FILE >> 20);
    if (status == BLKSP_OK && line) {
        int error = bsp_file_replace(claim, merged.data, merged.length);
        if (error)
            status = BSP_INVALID("%s cannot be written: %s", path, bsp_file_problem(error));
    }
    free(old.data);
    free(merged.data);
    return status;
}

blksp_status blksp_tuning_save(const char *path, const blksp_device_info *device,
                               const char *rule) {
    BSP_REQUIRE(path);
    BSP_REQUIRE(device);
    bsp_message earlier;
    bsp_save_error(&earlier);
    bsp_rule parsed = {0};
    if (rule)
        BSP_TRY(parse_line(rule, &parsed));
    bsp_file_claim claim;
    int error = bsp_file_claim_for_writing(path, &claim);
    if (error)
        return BSP_INVALID("%s cannot be written: %s", path, bsp_file_problem(error));
    blksp_status status = rewrite(path, &claim, device, rule, &parsed);
    bsp_file_unclaim(&claim);
    if (status == BLKSP_OK)
        bsp_restore_error(&earlier);
    return status;
}
