// Any bytes give rules that are sound, and each fault as one line of plain text.
#include "fuzz.h"
#include "plan/tuning/reader.h"

#include <string.h>

static void check_rule(const bsp_rule *rule, const bsp_section *section) {
    static const blksp_device_info card = {
        .backend = BLKSP_BACKEND_CUDA, .name = "Card 9", .driver = "Run 2.1"};
    DEMAND(rule->settings.count <= BSP_MOST_SETTINGS);
    for (int i = 0; i < rule->settings.count; i++)
        DEMAND(rule->settings.items[i].name && rule->settings.items[i].value >= 0);
    DEMAND(rule->tier >= BLKSP_TIER_AUTO && rule->tier <= BLKSP_TIER_HOPPER);
    for (int i = 0; i < rule->operation->property_count; i++)
        DEMAND(rule->ranges[i].least >= 0 && rule->ranges[i].least <= rule->ranges[i].most);
    DEMAND(!bsp_section_has_device(section, &card) || strpbrk(section->name, "*9"));
    DEMAND(!bsp_section_has_driver(section, &card) || strpbrk(section->driver, "*2"));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    bsp_text text = {0};
    bool exists;
    if (bsp_tuning_read_file(input_file(data, bytes), &text, &exists) != BLKSP_OK) {
        DEMAND(strstr(blksp_last_error(), "not UTF-8 text"));
        free(text.data);
        return 0;
    }
    DEMAND(strlen(text.data) == text.length);
    bsp_tuning_reader reader = {.rest = text.data};
    for (const char *end = text.data; bsp_tuning_next_line(&reader); end = reader.rest) {
        // Saving copies the lines, so they must add up to the text.
        DEMAND(reader.start == end && reader.rest[-1] == '\n');
        if (reader.kind == BSP_LINE_RULE)
            check_rule(&reader.rule, &reader.section);
        if (reader.kind == BSP_LINE_FAULTY)
            for (const char *c = blksp_last_error(); *c; c++)
                DEMAND(*c >= ' ' && *c <= '~');
    }
    DEMAND(reader.is_foreign || *reader.rest == '\0');
    free(text.data);
    return 0;
}
