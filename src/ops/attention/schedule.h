// The order of a pass's tiles, and the table that tells it to the kernel.
#ifndef BSP_ATTENTION_SCHEDULE_H
#define BSP_ATTENTION_SCHEDULE_H

#include "ops/attention/families/families.h"

typedef struct bsp_attention_schedule {
    int32_t *words; // Release with free(), also after a failure.
    size_t count;
} bsp_attention_schedule;

// Defaults the tile's `panel` and `split`, and sets the schedule's fields in `shape`.
blksp_status bsp_attention_schedule_build(const bsp_traits *traits,
                                          const bsp_attention_problem *problem, int pass,
                                          bsp_choice *choice, attention_arguments *shape,
                                          bsp_attention_schedule *out);

#endif
