// Lists the columns that each line keeps: by falling rank, with the forced ones first, as many as
// reach `top` or hold `mass`.
//
// A team of 2^team_shift threads owns a line. It finds the rank of the last column to keep a byte
// at a time, from a histogram of the ranks that agree with it so far: a radix select. Counts and
// weights are integers, so the order of the atomics does not matter. Then each thread lists what is
// kept of a run of columns, after those of the threads before it.
//
// Options:
//   THREADS    Threads in a work-group.
//   OCCUPANCY  Work-groups that must fit a compute unit.
//   BY_MASS    The columns have weights.
#include "kernels/select/lines.h"
#include "kernels/select/rank.h"

#define BINS 256
#define OWN_BINS (BINS / LEAST_TEAM) // Each of a team's first LEAST_TEAM threads reads this many.
#define BIN_WORDS (BINS + BINS / 32)
#define TEAM_WORDS (BIN_WORDS << BY_MASS) // The counts, and then the weights.
#define TEAMS (THREADS / LEAST_TEAM)

// Two sums in one: a count of columns, and below it their weight, or a count of ties.
typedef u64 tally;
#define TALLY(high, low) ((tally)(high) << 32 | (low))
#define HIGH(sums) ((u32)((sums) >> 32))
#define LOW(sums) ((u32)(sums))

// Where a line's list ends, as far as that is known.
typedef struct list_end {
    tally above;      // The columns that outrank `rank`.
    u32 rank, wanted; // `wanted` is the weight that is enough.
    u32 ties, unused; // So many columns of that very rank are kept.
} list_end;

// What a thread knows of its team's line.
typedef struct line_state {
    i64 ranks_at;
    list_end end;
    candidates among;
    u32 best, weight_shift;
} line_state;

// Four neighbouring columns. A `priority` is the rank, unless the column is forced.
typedef struct column_quad {
    u32 rank[4], priority[4];
} column_quad;

FUNCTION column_quad load_columns(choice_task task, GLOBAL const u32 *scratch, line_state line,
                                  i32 first) {
    uint4 stored = *(GLOBAL const uint4 *)(scratch + line.ranks_at + first);
    column_quad quad = {{stored.x, stored.y, stored.z, stored.w},
                        {stored.x, stored.y, stored.z, stored.w}};
    bool is_near_local = (u32)(first + 3 - line.among.first_local) < (u32)task.locals + 3;
    if (first >= task.sinks && first + 4 <= line.among.count && !is_near_local)
        return quad;
    UNROLL
    for (int i = 0; i < 4; i++) {
        i32 column = first + i;
        bool is_forced =
            column < task.sinks || (u32)(column - line.among.first_local) < (u32)task.locals;
        quad.priority[i] = is_forced ? RANK_FORCED : quad.rank[i];
        if (column >= line.among.count)
            quad.priority[i] = quad.rank[i] = RANK_ABSENT;
    }
    return quad;
}

#define TEAM_SIZE (1 << task.team_shift)
#define TEAM (thread >> task.team_shift)
#define LANE (thread & (TEAM_SIZE - 1))

FUNCTION u32 best_rank(choice_task task, GLOBAL const u32 *scratch, line_state line, i32 thread) {
    u32 best = RANK_ABSENT;
    for (i32 first = 4 * LANE; first < line.among.count; first += 4 * TEAM_SIZE) {
        column_quad quad = load_columns(task, scratch, line, first);
        UNROLL
        for (int i = 0; i < 4; i++)
            best = max(best, quad.rank[i]);
    }
    return best;
}

FUNCTION u64 sum_weights(choice_task task, GLOBAL const u32 *scratch, line_state line, i32 thread) {
    u64 sum = 0;
    for (i32 first = 4 * LANE; first < line.among.count; first += 4 * TEAM_SIZE) {
        column_quad quad = load_columns(task, scratch, line, first);
        UNROLL
        for (int i = 0; i < 4; i++)
            sum += weight_of(quad.rank[i], line.best);
    }
    return sum;
}

FUNCTION u64 sum_of(LOCAL const u64 *parts, i32 count) {
    u64 sum = 0;
    for (i32 i = 0; i < count; i++)
        sum += parts[i];
    return sum;
}

FUNCTION void add_to_bin(LOCAL u32 *bin, u32 amount) {
#if SERIAL
    *bin += amount;
#else
    atomic_add(bin, amount);
#endif
}

// A word of padding after every 32 puts the readers' bins in different banks.
FUNCTION i32 bin_of(u32 digit) {
    return digit + digit / 32;
}

FUNCTION void fill_bins(choice_task task, GLOBAL const u32 *scratch, line_state line, i32 thread,
                        i32 shift, LOCAL u32 *bins) {
    for (i32 first = 4 * LANE; first < line.among.count; first += 4 * TEAM_SIZE) {
        column_quad quad = load_columns(task, scratch, line, first);
        UNROLL
        for (int i = 0; i < 4; i++) {
            u32 digit = (quad.priority[i] ^ line.end.rank) >> shift;
            if (digit >= BINS)
                continue;
            add_to_bin(bins + bin_of(digit), 1);
            // No column weighs nothing, so that a mass of 1 keeps all.
            if (BY_MASS && quad.rank[i] != RANK_ABSENT)
                add_to_bin(bins + BIN_WORDS + bin_of(digit),
                           1 + (weight_of(quad.rank[i], line.best) >> line.weight_shift));
        }
    }
}

// Readers take the digits in falling order.
FUNCTION u32 own_digit(i32 lane, int i) {
    return BINS - 1 - (lane * OWN_BINS + i);
}

FUNCTION tally read_bin(LOCAL const u32 *bins, u32 digit) {
    return TALLY(bins[bin_of(digit)], BY_MASS ? bins[BIN_WORDS + bin_of(digit)] : 0);
}

FUNCTION bool is_enough(tally kept, u32 top, u32 wanted) {
    return HIGH(kept) >= top || (BY_MASS && LOW(kept) >= wanted);
}

// The thread whose bins hold the end of the list learns the digit at `shift`. `parts` are the sums
// of each reader's bins.
FUNCTION void find_digit(choice_task task, line_state line, LOCAL const u32 *bins,
                         LOCAL const tally *parts, i32 lane, i32 shift, LOCAL list_end *found) {
    list_end end = line.end;
    if (BY_MASS && shift == 24) {
        u64 share = (u64)LOW(sum_of(parts, LEAST_TEAM)) * task.mass;
        end.wanted = (u32)((share + (1u << MASS_BITS) - 1) >> MASS_BITS);
    }
    u32 top = min(task.top, line.among.count);
    end.above += sum_of(parts, lane);
    if (is_enough(end.above, top, end.wanted) ||
        !is_enough(end.above + parts[lane], top, end.wanted))
        return;
    u32 digit = own_digit(lane, 0);
    tally bin = read_bin(bins, digit);
    for (; !is_enough(end.above + bin, top, end.wanted); bin = read_bin(bins, --digit))
        end.above += bin;
    end.rank |= digit << shift;
    end.ties = min(top - HIGH(end.above), HIGH(bin));
    // After the last digit, the columns of a bin have one score, and so one weight.
    if (BY_MASS && shift == 0 && end.rank != RANK_FORCED)
        end.ties = min(end.ties, (end.wanted - LOW(end.above) - 1) / (LOW(bin) / HIGH(bin)) + 1);
    *found = end;
}

FUNCTION i32 run_length(choice_task task, line_state line) {
    return ((line.among.count + 4 * TEAM_SIZE - 1) >> (task.team_shift + 2)) * 4;
}

// The columns of the thread's run that lie above the end's rank, and those at it.
FUNCTION tally count_run(choice_task task, GLOBAL const u32 *scratch, line_state line, i32 thread) {
    i32 run = run_length(task, line), end = min(LANE * run + run, line.among.count);
    u32 above = 0, ties = 0;
    for (i32 first = LANE * run; first < end; first += 4) {
        column_quad quad = load_columns(task, scratch, line, first);
        UNROLL
        for (int i = 0; i < 4; i++) {
            above += quad.priority[i] > line.end.rank;
            ties += quad.priority[i] == line.end.rank;
        }
    }
    return TALLY(above, ties);
}

// `parts` has count_run() of each thread of the team.
FUNCTION void write_list(choice_task task, GLOBAL const u32 *scratch, line_state line, i32 thread,
                         LOCAL const tally *parts, GLOBAL u8 *list) {
    tally before = sum_of(parts, LANE), after = before + parts[LANE];
    u32 ties = LOW(before), entry = HIGH(before) + min(ties, line.end.ties);
    u32 end = HIGH(after) + min(LOW(after), line.end.ties);
    for (i32 first = LANE * run_length(task, line); entry < end; first += 4) {
        column_quad quad = load_columns(task, scratch, line, first);
        UNROLL
        for (int i = 0; i < 4; i++)
            if (quad.priority[i] == line.end.rank ? ties++ < line.end.ties
                                                  : quad.priority[i] > line.end.rank)
                *(GLOBAL i32 *)(list + entry++ * task.indices.strides[3]) =
                    line.among.skipped + first + i;
    }
    for (i32 i = HIGH(line.end.above) + line.end.ties + LANE; i < task.room; i += TEAM_SIZE)
        *(GLOBAL i32 *)(list + i * task.indices.strides[3]) = -1;
}

OCCUPANCY_KERNEL(THREADS, OCCUPANCY)
select_choose(const choice_task task, GLOBAL const u8 *RESTRICT lengths,
              GLOBAL const u32 *RESTRICT scratch, GLOBAL u8 *indices, GLOBAL u8 *counts) {
    LOCAL_ARRAY(u32, bins, TEAMS * TEAM_WORDS);
    LOCAL_ARRAY(u64, parts, THREADS);
    LOCAL_ARRAY(list_end, ends, TEAMS);
    PER_THREAD(line_state, line, THREADS);
    i32 first_line = own_group(task.part) * (THREADS >> task.team_shift);
    EACH_THREAD (THREADS) {
        line_state fresh = {0};
        i32 number = first_line + TEAM;
        fresh.ranks_at =
            task.ranks_at + ((i64)own_slice(task.part) * task.part.lines + number) * task.pitch;
        if (number < task.part.lines && task.top > 0)
            fresh.among = candidates_of(task, lengths, number);
        OWN(line) = fresh;
        if (LANE == 0)
            ends[TEAM] = fresh.end;
        for (i32 i = LANE; i < TEAM_WORDS; i += TEAM_SIZE)
            bins[TEAM * TEAM_WORDS + i] = 0;
    }

#if BY_MASS
    EACH_THREAD (THREADS)
        parts[thread] = best_rank(task, scratch, OWN(line), thread);
    group_barrier();
    EACH_THREAD (THREADS) {
        for (i32 i = 0; i < TEAM_SIZE; i++)
            OWN(line).best = max(OWN(line).best, (u32)parts[TEAM * TEAM_SIZE + i]);
    }
    group_barrier();
    EACH_THREAD (THREADS)
        parts[thread] = sum_weights(task, scratch, OWN(line), thread);
    group_barrier();
    // Local atomics have 32 bits, so the weights are shifted until their sum has 31.
    EACH_THREAD (THREADS)
        OWN(line).weight_shift =
            32 - leading_zeros((u32)(sum_of(parts + TEAM * TEAM_SIZE, TEAM_SIZE) >> 31));
#endif
    group_barrier();

    NO_UNROLL
    for (i32 shift = 24; shift >= 0; shift -= 8) {
        EACH_THREAD (THREADS) {
            OWN(line).end = ends[TEAM];
            fill_bins(task, scratch, OWN(line), thread, shift, bins + TEAM * TEAM_WORDS);
        }
        group_barrier();
        EACH_THREAD (THREADS) {
            if (LANE >= LEAST_TEAM)
                continue;
            tally sum = 0;
            UNROLL
            for (int i = 0; i < OWN_BINS; i++)
                sum += read_bin(bins + TEAM * TEAM_WORDS, own_digit(LANE, i));
            parts[thread] = sum;
        }
        group_barrier();
        EACH_THREAD (THREADS) {
            if (LANE >= LEAST_TEAM)
                continue;
            LOCAL u32 *own_bins = bins + TEAM * TEAM_WORDS;
            find_digit(task, OWN(line), own_bins, parts + TEAM * TEAM_SIZE, LANE, shift,
                       ends + TEAM);
            UNROLL
            for (int i = 0; i < OWN_BINS << BY_MASS; i++)
                own_bins[i / OWN_BINS * BIN_WORDS + bin_of(own_digit(LANE, i % OWN_BINS))] = 0;
        }
        group_barrier();
    }

    EACH_THREAD (THREADS) {
        OWN(line).end = ends[TEAM];
        parts[thread] = count_run(task, scratch, OWN(line), thread);
    }
    group_barrier();
    EACH_THREAD (THREADS) {
        if (first_line + TEAM >= task.part.lines)
            continue;
        line_place at = place_of(task.part, first_line + TEAM);
        write_list(task, scratch, OWN(line), thread, parts + TEAM * TEAM_SIZE,
                   indices + locate(task.indices, at.batch, at.head, at.block));
        if (counts && LANE == 0)
            *(GLOBAL i32 *)(counts + locate(task.counts, at.batch, at.head, at.block)) =
                HIGH(OWN(line).end.above) + OWN(line).end.ties;
    }
}
