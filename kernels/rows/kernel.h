// The body of every kernel that works along rows: load a piece (piece.h), find each row's centre
// (its maximum or mean), take sums about it, and write the results from what is held. A split row
// takes two launches: the first leaves a summary of each part, and the second merges them. A thread
// owns every 2^team.shift-th unit of its row, and reads all of them before it writes any, so an
// output may replace an input.
//
// An operation defines what follows, and then includes this file.
//   ENTRY       The kernel's name.
//   INPUTS      1 or 2 matrices. WEIGHTED is 1 if it also reads weight and bias.
//   CENTRE      MAXIMUM or MEAN, if any, of centre_term(call, element).
//   SUMS        How many, if any. add_element(call, summary, element) adds to them, and
//               add_part(call, summary, part, its length) adds a summary with another centre.
//   WRITES_ROWS 1 if it writes a matrix. Then conclude(call, piece, summary) gives row_factors for
//               result(call, factors, element). Otherwise it only stores the row's value.
//
// Options:
//   DTYPE                       The floating dtype of the elements.
//   UNIT_BYTES                  Bytes that one load or store moves.
//   RAGGED_UNITS                1 if a row may end within a unit.
//   PARTS_MEET                  1 if parts try to finish in the first launch: see meeting.h.
//   IN_FLIGHT, IN_FLIGHT_SHIFT  The most units that a thread holds, and the log2 of that.
//   THREADS                     The most threads in a work-group.
//   OCCUPANCY                   Work-groups that must fit a compute unit.
#ifndef ROWS_KERNEL_H
#define ROWS_KERNEL_H

#include "kernels/rows/values.h"

#define MAXIMUM 1
#define MEAN 2

// Each has held_units, load_units(), fold_centre(), fold_sums() and write_piece().
#if SERIAL
#include "kernels/rows/cpu.h"
#else
#include "kernels/rows/registers.h"
#endif

#if PARTS_MEET
#include "kernels/rows/meeting.h"
#endif

#if CENTRE
FUNCTION real find_centre(const row_call *call, const row_piece *piece, const held_units *held,
                          bool merges, LOCAL real *exchange) {
    row_geometry geometry = call->is.geometry;
    real centre = CENTRE == MAXIMUM ? -REAL_INFINITY : 0;
    if (merges) {
        NO_UNROLL
        for (i32 part = piece->team.lane; part < piece->parts; part += 1 << piece->team.shift) {
            real share = CENTRE == MEAN ? part_length(geometry, piece, part) : 1;
            real term = share * part_summary(call, piece, part).centre;
            centre = combine(CENTRE == MAXIMUM, centre, term);
        }
    } else {
        centre = fold_centre(call, piece, held, centre);
    }
    reduce_in_team(piece->team, CENTRE == MAXIMUM, &centre, 1, exchange);
    i32 length = merges ? piece->row_length : part_length(geometry, piece, piece->part);
    return CENTRE == MEAN ? centre / max(length, 1) : centre;
}
#endif

#if SUMS
FUNCTION void find_sums(const row_call *call, const row_piece *piece, const held_units *held,
                        bool merges, row_summary *summary, LOCAL real *exchange) {
    if (merges) {
        NO_UNROLL
        for (i32 part = piece->team.lane; part < piece->parts; part += 1 << piece->team.shift)
            add_part(call, summary, part_summary(call, piece, part),
                     part_length(call->is.geometry, piece, part));
    } else {
        fold_sums(call, piece, held, summary);
    }
    reduce_in_team(piece->team, false, summary->sums, SUMS, exchange);
}
#endif

// Of the piece, or if it `merges`, of the whole row from the summaries of its parts.
FUNCTION row_summary summarise(const row_call *call, const row_piece *piece, const held_units *held,
                               bool merges, LOCAL real *exchange) {
    row_summary summary = {0, {0, 0, 0, 0}};
#if CENTRE
    summary.centre = find_centre(call, piece, held, merges, exchange);
#endif
#if SUMS
    find_sums(call, piece, held, merges, &summary, exchange);
#endif
    return summary;
}

FUNCTION void run_piece(const row_call *call, i32 number, LOCAL real *exchange,
                        LOCAL i32 *verdict) {
    row_piece piece = find_piece(call, number);
    bool merges = piece.parts > 1 && call->is.phase == FINISH_ROWS;
    if (!WRITES_ROWS && merges && piece.part > 0)
        return;

    held_units held;
    i32 loads = call->is.has_first && (WRITES_ROWS || !merges) ? piece.valid_units : 0;
    load_units(call, &piece, call->first, call->is.first, loads, held.first);
    if (INPUTS == 2)
        load_units(call, &piece, call->second, call->is.second, loads, held.second);
#if SERIAL && WEIGHTED
    load_weights(call, &piece, &held);
#endif
    row_summary summary = summarise(call, &piece, &held, merges, exchange);
    if (call->is.phase == SUMMARISE_PARTS) {
        if (local_id() == 0)
            call->parts[number] = summary;
#if PARTS_MEET
        if (!meet_other_parts(call, &piece, verdict))
            return;
        summary = summarise(call, &piece, &held, true, exchange);
#else
        return;
#endif
    }
#if WRITES_ROWS
    write_piece(call, &piece, &held, conclude(call, &piece, summary));
#else
    conclude(call, &piece, summary);
#endif
}

FLEXIBLE_KERNEL(THREADS, OCCUPANCY)
ENTRY(row_arguments arguments, GLOBAL const u8 *first, GLOBAL const u8 *second,
      GLOBAL const u8 *RESTRICT weight, GLOBAL const u8 *RESTRICT bias, GLOBAL u8 *output,
      GLOBAL u8 *RESTRICT values, GLOBAL const i32 *RESTRICT row_offsets,
      GLOBAL const i32 *RESTRICT ranks, GLOBAL const scheduled_piece *RESTRICT schedule,
      GLOBAL row_summary *RESTRICT parts) {
#if SUMS
    LOCAL_ARRAY(real, exchange, SUMS * EXCHANGE_REALS);
#elif CENTRE
    LOCAL_ARRAY(real, exchange, EXCHANGE_REALS);
#else
    LOCAL real *exchange = 0;
#endif
    const row_call call = {arguments, first,       second, weight,   bias, output,
                           values,    row_offsets, ranks,  schedule, parts};
#if PARTS_MEET
    // Few parts are left for the second launch, so there a work-group looks after several.
    LOCAL_ARRAY(i32, verdict, 1);
    i32 beyond = group_id() - arguments.part_groups;
    i32 number = beyond < 0 ? group_id() * arguments.group_parts : arguments.split_pieces + beyond;
    i32 end = min(number + arguments.group_parts, arguments.split_pieces);
    NO_UNROLL
    do {
        if (!has_finished(&call, number))
            run_piece(&call, number, exchange, verdict);
    } while (++number < end);
#else
    run_piece(&call, group_id(), exchange, 0);
#endif
}

#endif
