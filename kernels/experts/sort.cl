// A stable counting sort of the slots by expert. A work-group owns a chunk of them, which it counts
// in one launch and places in the next. A single chunk needs only one launch.
//
// Options:
//   THREADS  Threads in a work-group.
#include "kernels/experts/routing.h"

// Each thread has a run of the experts, from this one to the next thread's.
FUNCTION int first_expert(experts_task task, int thread) {
    return min(thread * ((task.experts + THREADS - 1) / THREADS), task.experts);
}

// Sets the cursors as if the thread's experts were the first, and gives their rows.
FUNCTION int start_cursors(experts_task task, int thread, GLOBAL const int *counts,
                           LOCAL int *cursors) {
    int rows = 0;
    for (int e = first_expert(task, thread); e < first_expert(task, thread + 1); e++) {
        int cursor = rows;
        _Pragma("unroll 8") for (int chunk = 0; chunk < task.chunks; chunk++) {
            int count = counts[chunk * task.experts + e];
            cursor += chunk < group_id() ? count : 0;
            rows += count;
        }
        cursors[e] = cursor;
    }
    return rows;
}

// The first chunk's cursors are where the experts start, and so where those before them end.
FUNCTION void move_cursors(experts_task task, int thread, LOCAL const int *rows, LOCAL int *cursors,
                           GLOBAL int *ends) {
    int before = 0;
    for (int other = 0; other < thread; other++)
        before += rows[other];
    for (int e = first_expert(task, thread); e < first_expert(task, thread + 1); e++) {
        cursors[e] += before;
        if (group_id() == 0 && e > 0)
            ends[e - 1] = cursors[e];
        if (group_id() == 0 && e == task.experts - 1)
            ends[e] = before + rows[thread];
    }
}

FUNCTION int count_earlier(LOCAL const int *chosen, int thread) {
    int own = chosen[thread], count = 0;
    _Pragma("unroll 8") for (int other = 0; other < thread; other++) count += chosen[other] == own;
    return count;
}

KERNEL(THREADS)
experts_sort(const experts_task task, int counts_now, int places_now, GLOBAL const u8 *index,
             GLOBAL u8 *scratch) {
    LOCAL_ARRAY(int, cursors, MOST_EXPERTS);
    LOCAL_ARRAY(int, shared, THREADS);
    GLOBAL int *counts = (GLOBAL int *)(scratch + task.counts_at);
    int first = group_id() * task.chunk_slots;
    int slots = min(task.chunk_slots, task.tokens * task.top - first);

    EACH_THREAD (THREADS) {
        for (int e = thread; e < task.experts; e += THREADS)
            cursors[e] = 0;
    }
    group_barrier();
    EACH_THREAD (THREADS) {
        for (int i = thread; counts_now && i < slots; i += THREADS) {
            int expert = expert_of(task, index, first + i);
            if (expert >= 0)
                atomic_add(&cursors[expert], 1);
        }
    }
    group_barrier();
    EACH_THREAD (THREADS) {
        int end = counts_now ? first_expert(task, thread + 1) : 0;
        for (int e = first_expert(task, thread); e < end; e++)
            counts[group_id() * task.experts + e] = cursors[e];
        shared[thread] = places_now ? start_cursors(task, thread, counts, cursors) : 0;
    }
    group_barrier();
    EACH_THREAD (THREADS) {
        if (places_now)
            move_cursors(task, thread, shared, cursors, (GLOBAL int *)(scratch + task.ends_at));
    }
    group_barrier();

    for (int done = 0; places_now && done < slots; done += THREADS) {
        EACH_THREAD (THREADS) {
            shared[thread] =
                thread < slots - done ? expert_of(task, index, first + done + thread) : -1;
        }
        group_barrier();
        EACH_THREAD (THREADS) {
            int expert = shared[thread];
            int row = expert < 0 ? -1 : cursors[expert] + count_earlier(shared, thread);
            if (thread < slots - done)
                ((GLOBAL int *)(scratch + task.rows_at))[first + done + thread] = row;
            if (row >= 0)
                ((GLOBAL int *)(scratch + task.tokens_at))[row] =
                    (first + done + thread) / task.top;
        }
        group_barrier();
        EACH_THREAD (THREADS) {
            if (shared[thread] >= 0)
                atomic_add(&cursors[shared[thread]], 1);
        }
    }
}
