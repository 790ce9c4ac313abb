// A context and buffers with no device behind them. They serve for validation, which must be over
// before an operation touches the device.
#ifndef TESTS_DEVICELESS_H
#define TESTS_DEVICELESS_H

#include "runtime/buffer.h"
#include "runtime/context.h"

static blksp_context deviceless = {.id = 1, .traits.info.name = "the device"};

static inline blksp_buffer buffer_at(uint64_t address, size_t bytes) {
    return (blksp_buffer){.context_id = deviceless.id, .start = address, .bytes = bytes};
}

#endif
