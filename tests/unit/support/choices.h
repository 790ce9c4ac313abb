// The planner's choice of a kernel, without a device.
#ifndef TESTS_CHOICES_H
#define TESTS_CHOICES_H

#include "assertions.h"
#include "base/error.h"
#include "plan/operation.h"

// Gives `request` the settings in `tile`.
static inline blksp_status choose_with(const bsp_traits *traits, bsp_request request,
                                       const char *tile, int pass, bsp_choice *out) {
    bsp_settings settings;
    BSP_TRY(bsp_settings_parse(request.operation, tile, &settings));
    request.passes = 1U << pass;
    request.settings = &settings;
    return bsp_choose(traits, &request, pass, out);
}

static inline int parameter_of(const bsp_choice *choice, const char *name) {
    const bsp_parameter *parameter = bsp_parameter_find(choice->family->parameters, name);
    assert_non_null(parameter);
    return *(const int *)(choice->tile.bytes + parameter->offset);
}

typedef struct tile_text {
    char text[512];
} tile_text;

static inline tile_text text_of(const bsp_choice *choice, const char *prefix) {
    tile_text out = {""};
    bsp_tile_format(choice->family->parameters, &choice->tile, prefix, out.text, sizeof out.text);
    return out;
}

#endif
