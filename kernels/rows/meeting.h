// Lets the parts of a split row wait for each other's summaries, so that each can finish from its
// registers and the row is read only once. Nothing promises that they all run at the same time. So
// a part soon gives up, and is then left to the second launch, which gives the same bits.
#ifndef ROWS_MEETING_H
#define ROWS_MEETING_H

#include "kernels/rows/piece.h"

// Each is a round trip to the cache. Parts that run together need far fewer.
#define POLLS 256

// The marks follow the summaries.
FUNCTION GLOBAL part_marks *marks_of(const row_call *call, i32 number) {
    return (GLOBAL part_marks *)(call->parts + call->is.split_pieces) + number;
}

FUNCTION bool has_finished(const row_call *call, i32 number) {
    return call->is.phase == FINISH_ROWS && number < call->is.split_pieces &&
           marks_of(call, number)->has_finished;
}

FUNCTION void increment_and_release(GLOBAL i32 *counter) {
    __asm__ volatile("red.release.gpu.global.add.s32 [%0], 1;" ::"l"((u64)counter) : "memory");
}

FUNCTION i32 load_and_acquire(GLOBAL i32 *counter) {
    i32 value;
    __asm__ volatile("ld.acquire.gpu.global.s32 %0, [%1];"
                     : "=r"(value)
                     : "l"((u64)counter)
                     : "memory");
    return value;
}

FUNCTION void prefetch_units(const row_call *call, const row_piece *piece, GLOBAL const u8 *memory,
                             dense_view view) {
    i64 offsets[IN_FLIGHT];
    find_units(call->is.geometry, piece, view, offsets);
    UNROLL
    for (int index = 0; index < IN_FLIGHT; index++)
        if (index < piece->valid_units)
            __asm__ volatile("prefetch.global.L2 [%0];" ::"l"((u64)(memory + offsets[index])));
}

// Brings a later part into the cache, which keeps memory busy while this one waits.
FUNCTION void prefetch_part(const row_call *call, i32 number) {
    if (number >= call->is.split_pieces)
        return;
    row_piece piece = find_piece(call, number);
    prefetch_units(call, &piece, call->first, call->is.first);
    if (INPUTS == 2)
        prefetch_units(call, &piece, call->second, call->is.second);
}

// Whether all summaries of the row can be read. Thread 0 must have stored this part's.
FUNCTION bool meet_other_parts(const row_call *call, const row_piece *piece, LOCAL i32 *verdict) {
    if (piece->parts > call->is.most_meeting_parts)
        return false;
    GLOBAL i32 *arrivals = &marks_of(call, piece->number - piece->part)->arrivals;
    if (local_id() == 0)
        increment_and_release(arrivals);
    prefetch_part(call, piece->number + call->is.most_meeting_parts);
    if (local_id() == 0) {
        bool all_came = false;
        NO_UNROLL
        for (int poll = 0; poll < POLLS && !all_came; poll++)
            all_came = load_and_acquire(arrivals) == piece->parts;
        *verdict = marks_of(call, piece->number)->has_finished = all_came;
    }
    group_barrier();
    return *verdict;
}

#endif
