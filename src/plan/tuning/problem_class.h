// The properties of a problem that rules can ask about. Files that users keep name these, so a
// property may be added, but must never change its meaning.
#ifndef BSP_TUNING_PROBLEM_CLASS_H
#define BSP_TUNING_PROBLEM_CLASS_H

#include "layout/layout.h"

enum {
    BSP_MOST_PROPERTIES = 16,
    BSP_CLASS_TEXT = 320
};

// A word or a whole number.
typedef struct bsp_property {
    const char *name;
    const char *const *words; // Ends with NULL. The value is an index.
    // Where the ranges start that a class is described by, ending with 0. The first starts at 0.
    // If NULL, each number is a class of its own.
    const int *starts;
} bsp_property;

typedef struct bsp_problem_class {
    const struct bsp_operation *operation;
    int64_t values[BSP_MOST_PROPERTIES];
} bsp_problem_class;

// What the operations' properties share.
extern const char *const bsp_yes_or_no[];
extern const int bsp_extent_starts[], bsp_size_starts[], bsp_density_starts[];

// The blocks that are present, to the nearest percent. 100 if `layout` is NULL.
int64_t bsp_density_percent(const blksp_layout *layout);

// How many whole `unit`s there are in `amount`, which may exceed 64 bits.
int64_t bsp_count_units(double amount, int unit);

// The left side of a rule for this problem and those like it.
void bsp_class_format(const bsp_problem_class *problem, char text[BSP_CLASS_TEXT]);

#endif
