// ranks[slice, line, column] = the rank of scale·(the line's mean of q)·(the column's mean of k).
//
// A work-group owns SCORE_LINES x SCORE_COLUMNS, and leaves them unwritten if none is a candidate.
// The means pass through local memory DEPTH features at a time. A thread owns DOWN neighbouring
// lines of every LANES-th column, and each of its sums is one chain of fma in the features' order,
// which no matrix unit could promise.
//
// Options:
//   THREADS    Threads in a work-group.
//   OCCUPANCY  Work-groups that must fit a compute unit.
#include "kernels/select/lines.h"
#include "kernels/select/rank.h"

#define LANES 16
#define DOWN (SCORE_LINES * LANES / THREADS)
#define ACROSS (SCORE_COLUMNS / LANES)
#define DEPTH 32
#define QUADS (DEPTH / 4)
#define PITCH (QUADS + 1) // Odd, so that neighbouring columns lie in different banks.

typedef struct score_sums {
    float at[DOWN][ACROSS];
} score_sums;

// Pairs of threads share their columns, since NVIDIA then reads their quads in half the time.
FUNCTION i32 thread_line(i32 thread) {
    return (thread / (2 * LANES) * 2 + thread % 2) * DOWN;
}

FUNCTION i32 thread_column(i32 thread) {
    return thread / 2 % LANES;
}

// Fills a panel of `height` from the `count` means that exist. The last of them stands for the
// rest.
FUNCTION void copy_panel(LOCAL float4 *panel, int height, GLOBAL const float *means, i32 count,
                         i32 width, i32 first_feature, i32 thread) {
    i32 feature = first_feature + thread % QUADS * 4;
    UNROLL
    for (int first = 0; first < height; first += THREADS / QUADS) {
        i32 line = first + thread / QUADS;
        float4 quad = make_float4(0, 0, 0, 0);
        if (feature < width)
            quad = *(GLOBAL const float4 *)(means + (min(line, count - 1) * width + feature));
        panel[line * PITCH + thread % QUADS] = quad;
    }
}

FUNCTION void multiply(score_sums *sums, LOCAL const float4 *queries, LOCAL const float4 *keys) {
    NO_UNROLL
    for (int quad = 0; quad < QUADS; quad++) {
        float4 q[DOWN];
        UNROLL
        for (int i = 0; i < DOWN; i++)
            q[i] = queries[i * PITCH + quad];
        UNROLL
        for (int j = 0; j < ACROSS; j++) {
            float4 k = keys[j * LANES * PITCH + quad];
            UNROLL
            for (int i = 0; i < DOWN; i++) {
                float sum = fma(q[i].y, k.y, fma(q[i].x, k.x, sums->at[i][j]));
                sums->at[i][j] = fma(q[i].w, k.w, fma(q[i].z, k.z, sum));
            }
        }
    }
}

OCCUPANCY_KERNEL(THREADS, OCCUPANCY)
select_score(const choice_task task, GLOBAL const u8 *RESTRICT lengths, GLOBAL float *scratch) {
    LOCAL_ARRAY(float4, queries, SCORE_LINES * PITCH);
    LOCAL_ARRAY(float4, keys, SCORE_COLUMNS * PITCH);
    PER_THREAD(score_sums, sums, THREADS);
    u32 tiles = (task.columns + SCORE_COLUMNS - 1) / SCORE_COLUMNS;
    i32 first_line = own_group(task.part) / tiles * SCORE_LINES;
    i32 first_column = own_group(task.part) % tiles * SCORE_COLUMNS;
    i32 lines = min(SCORE_LINES, task.part.lines - first_line);
    candidates among = candidates_of(task, lengths, first_line + lines - 1);
    i32 columns = among.count - first_column;
    if (columns <= 0)
        return;
    i64 line = (i64)own_slice(task.part) * task.part.lines + first_line;
    i64 key_slice = (u32)(task.part.first_slice + own_slice(task.part)) % (u32)task.key_slices;
    GLOBAL const float *query_means = scratch + task.means_at + line * task.width;
    GLOBAL const float *key_means =
        scratch + (key_slice * task.columns + among.skipped + first_column) * task.width;

    EACH_THREAD (THREADS) {
        UNROLL
        for (int i = 0; i < DOWN * ACROSS; i++)
            OWN(sums).at[i / ACROSS][i % ACROSS] = 0;
    }
    for (i32 feature = 0; feature < task.width; feature += DEPTH) {
        EACH_THREAD (THREADS) {
            copy_panel(queries, SCORE_LINES, query_means, lines, task.width, feature, thread);
            copy_panel(keys, SCORE_COLUMNS, key_means, columns, task.width, feature, thread);
        }
        group_barrier();
        EACH_THREAD (THREADS) {
            if (thread_line(thread) < lines)
                multiply(&OWN(sums), queries + thread_line(thread) * PITCH,
                         keys + thread_column(thread) * PITCH);
        }
        group_barrier();
    }

    EACH_THREAD (THREADS) {
        UNROLL
        for (int i = 0; i < DOWN; i++) {
            i32 first = first_column + thread_column(thread);
            GLOBAL u32 *ranks = (GLOBAL u32 *)scratch + task.ranks_at +
                                (line + thread_line(thread) + i) * task.pitch + first;
            i32 left = thread_line(thread) + i < lines ? task.pitch - first : 0;
            UNROLL
            for (int j = 0; j < ACROSS; j++) {
                u32 rank = rank_of(OWN(sums).at[i][j] * task.scale);
                if (j * LANES < left)
                    ranks[j * LANES] = rank;
            }
        }
    }
}
