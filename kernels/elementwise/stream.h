// The stream of dropout's draws, with what the device's state adds to the seed and the offset.
#ifndef ELEMENTWISE_STREAM_H
#define ELEMENTWISE_STREAM_H

#include "kernels/common/philox.h"
#include "kernels/elementwise/arguments.h"

FUNCTION dropout_stream open_stream(elementwise_arguments task, GLOBAL const u8 *state) {
    u64 seed = (u64)task.seed, offset = (u64)task.offset;
    if (state) {
        GLOBAL const u64 *words = (GLOBAL const u64 *)(state + task.state_offset);
        seed += words[0];
        offset += words[1];
    }
    return open_dropout_stream(seed, offset);
}

#endif
