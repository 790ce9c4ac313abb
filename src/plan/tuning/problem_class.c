#include "plan/tuning/problem_class.h"

#include "base/host.h"
#include "plan/operation.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

const char *const bsp_yes_or_no[] = {"no", "yes", NULL};
const int bsp_extent_starts[] = {17, 65, 257, 1025, 0};
const int bsp_size_starts[] = {32, 128, 512, 2048, 0};
const int bsp_density_starts[] = {4, 15, 35, 75, 0};

int64_t bsp_density_percent(const blksp_layout *layout) {
    if (!layout || bsp_layout_is_full(layout))
        return 100;
    const blksp_layout_info *info = &layout->info;
    double cells =
        (double)info->shape.batch * (double)info->block_rows * (double)info->block_columns;
    return llround(100 * (double)info->block_count / cells);
}

int64_t bsp_count_units(double amount, int unit) {
    return (int64_t)fmin(amount / unit, 0x1p62);
}

static void format_value(const bsp_property *property, int64_t value, char *text, size_t size) {
    const int *next = property->starts;
    int start = 0;
    while (next && *next && *next <= value)
        start = *next++;
    if (property->words)
        bsp_format(text, size, "%s", property->words[value]);
    else if (!next)
        bsp_format(text, size, "%" PRId64, value);
    else if (*next)
        bsp_format(text, size, "%d..%d", start, *next - 1);
    else
        bsp_format(text, size, "%d..", start);
}

void bsp_class_format(const bsp_problem_class *problem, char text[BSP_CLASS_TEXT]) {
    const bsp_operation *operation = problem->operation;
    bsp_format(text, BSP_CLASS_TEXT, "%s", operation->name);
    for (int i = 0; i < operation->property_count; i++) {
        char value[32];
        format_value(&operation->properties[i], problem->values[i], value, sizeof value);
        bsp_append(text, BSP_CLASS_TEXT, " %s=%s", operation->properties[i].name, value);
    }
}
