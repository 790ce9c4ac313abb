// Tile parameters: those that a kernel family declares, and the values that a user gives them.
#ifndef BSP_PLAN_PARAMETERS_H
#define BSP_PLAN_PARAMETERS_H

#include "blksp/status.h"

enum {
    BSP_UNSET = -1,
    BSP_EVERY_PASS = -1,
    BSP_MOST_SETTINGS = 48
};

// An int in a family's own struct of parameters, its tile. A list of these ends with a NULL name.
typedef struct bsp_parameter {
    const char *name; // As users spell it.
    size_t offset;
} bsp_parameter;

// NULL if the list lacks that name.
const bsp_parameter *bsp_parameter_find(const bsp_parameter *list, const char *name);

static inline void bsp_default(int *parameter, int64_t value) {
    if (*parameter == BSP_UNSET)
        *parameter = (int)value;
}

// Both decline a value outside the limits. The first also wants a power of two.
blksp_status bsp_tile_require(const char *name, int value, int64_t least, int64_t most);
blksp_status bsp_tile_require_range(const char *name, int value, int least, int most);

// Appends the parameters that are set to `text`, in the form of options.tile.
void bsp_tile_format(const bsp_parameter *list, const void *tile, const char *prefix, char *text,
                     size_t size);

typedef struct bsp_setting {
    const char *name; // That of a declared parameter.
    int pass, value;
} bsp_setting;

// What options.tile or a tuning rule says. A name occurs at most once for each pass.
typedef struct bsp_settings {
    int count;
    bsp_setting items[BSP_MOST_SETTINGS];
} bsp_settings;

// Reads "width=128,grad_q.stages=3", or NULL. Of two items for one parameter, the later counts.
struct bsp_operation;
blksp_status bsp_settings_parse(const struct bsp_operation *operation, const char *text,
                                bsp_settings *out);

// The value for exactly that pass, which may be BSP_EVERY_PASS, or else BSP_UNSET.
int bsp_settings_get(const bsp_settings *settings, const char *name, int pass);

#endif
