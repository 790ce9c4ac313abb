// Drivers' compilers for matrix units are young, so each such tier must first pass the
// self-tests that operations register. A verdict holds for the device, as long as it is open.
#ifndef BSP_SELF_TEST_H
#define BSP_SELF_TEST_H

#include "plan/operation.h"
#include "runtime/context.h"

typedef struct bsp_verdicts bsp_verdicts;

blksp_status bsp_verdicts_create(bsp_device *device);
void bsp_verdicts_destroy(bsp_device *device);

// Runs the test, unless that is done or needless. If its tier has failed this or any other, the
// context's `tier_faults` and notice then say so. Fails itself only for lack of memory.
blksp_status bsp_vet_tier(blksp_context *context, bsp_tested_kernel tested);

#endif
