// Reading the router's choices, and what the sort made of them.
#ifndef EXPERTS_ROUTING_H
#define EXPERTS_ROUTING_H

#include "kernels/common/dialect.h"

#include "kernels/experts/arguments.h"

FUNCTION i64 view_offset(experts_view view, int row, int column) {
    return view.offset + row * view.row + column * view.column;
}

FUNCTION i64 slot_offset(experts_task task, experts_view view, int slot) {
    return view_offset(view, slot / task.top, slot % task.top);
}

// -1 if the slot names none.
FUNCTION int expert_of(experts_task task, GLOBAL const u8 *index, int slot) {
    GLOBAL const u8 *at = index + slot_offset(task, task.index, slot);
    i64 expert = task.has_wide_index ? *(GLOBAL const i64 *)at : *(GLOBAL const i32 *)at;
    return expert >= 0 && expert < task.experts ? (int)expert : -1;
}

#ifdef DTYPE
#include "kernels/common/floats.h"

FUNCTION real weight_at(experts_task task, GLOBAL const u8 *weights, i64 offset) {
    return task.has_f32_weights ? *(GLOBAL const float *)(weights + offset)
                                : load_real(weights, offset);
}

FUNCTION int row_of(experts_task task, GLOBAL const u8 *scratch, int slot) {
    return ((GLOBAL const int *)(scratch + task.rows_at))[slot];
}
#endif

#endif
