// Adds the parts of multiply.cl's long rows, always in the same order, and applies the epilogue. A
// work-group owns some elements of one block row. The threads that share an element take its parts
// in turn, and their sums meet in local memory.
//
// Options:
//   C_DTYPE  The dtype of C and of the bias.
//   THREADS  Threads in a work-group.
#include "kernels/matmul/bsr/result.h"

KERNEL(THREADS)
matmul_bsr_reduce(OUTPUT_PARAMETERS, GLOBAL const u8 *x, GLOBAL const u8 *y,
                  const bsr_arguments bsr) {
    LOCAL_ARRAY(real, shared, THREADS);
    const int lanes = THREADS >> bsr.sharer_shift, sharers = 1 << bsr.sharer_shift;
    const i64 area = (i64)shape.height * shape.columns;
    const int groups = (int)((area + lanes - 1) / lanes);
    const i64 first = (i64)(group_id() % groups) * lanes;
    const int first_part = schedule[bsr.long_rows_at + group_id() / groups];
    GLOBAL const int *part = schedule + bsr.parts_at + first_part * PART_WORDS;
    EACH_THREAD (THREADS) {
        i64 element = first + thread % lanes;
        int count = element < area ? part[PART_COUNT] : 0;
        real sum = 0;
        _Pragma("unroll 8") for (int i = thread / lanes; i < count; i += sharers) sum +=
            partials[(first_part + i) * area + element];
        shared[thread] = sum;
    }
    group_barrier();

    const epilogue finish = open_epilogue(shape, schedule, alpha, beta, bias, copy);
    EACH_THREAD (THREADS) {
        i64 element = first + thread;
        if (thread >= lanes || element >= area)
            continue;
        real sum = 0;
        for (int i = 0; i < sharers; i++)
            sum += shared[i * lanes + thread];
        int r = (int)(element / shape.columns), row = part[PART_ROW];
        store_dense_sum(shape, finish, c, row / bsr.block_rows,
                        row % bsr.block_rows * shape.height + r,
                        (int)(element - (i64)r * shape.columns), sum);
    }
}
