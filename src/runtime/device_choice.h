// Choosing a device from a selector.
#ifndef BSP_SELECTION_H
#define BSP_SELECTION_H

#include "runtime/device.h"

// Which preferred GPUs were passed over and why, or "".
typedef struct bsp_notice {
    char text[1024];
} bsp_notice;

// `selector` is the `device` of blksp_context_create().
blksp_status bsp_select_device(const char *selector, bsp_device **out, bsp_notice *notice);

#endif
