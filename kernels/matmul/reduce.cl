// The reduction of split-K: adds the partial sums, always in the same order, and applies the
// epilogue. A thread owns one run.
//
// Options:
//   C_DTYPE  The dtype of C and of the bias.
//   THREADS  Threads in a work-group.
#include "kernels/matmul/output.h"

FUNCTION void reduce_run(OUTPUT_PARAMETERS, int entry, int index) {
    int area = shape.height * shape.width;
    int at = shape.reductions_at + entry * TILE_WORDS(shape.width / shape.segment);
    output out = open_output(OUTPUT_ARGUMENTS, at, shape.width, shape.segment);
    out.is_split_k = false;
    int r = run_row(shape.c.depth_major, index, shape.height, shape.width);
    int n = run_column(shape.c.depth_major, index, shape.height, shape.width);
    int stride = shape.c.depth_major ? 1 : shape.width;

    GLOBAL const real *part =
        partials + (i64)out.tile[TILE_FIRST_STEP] * area + r * shape.width + n;
    run sums = make_run(0, 0, 0, 0);
    for (int i = 0; i < out.tile[TILE_STEP_COUNT];
         i++, part += (i64)area * out.tile[PARTIAL_STRIDE])
        sums = add_runs(sums, make_run(part[0], part[stride], part[2 * stride], part[3 * stride]));
    store_run(shape, out, r, n, sums);
}

KERNEL(THREADS) matmul_reduce(OUTPUT_PARAMETERS) {
    int runs = shape.height * shape.width / 4, groups = (runs + THREADS - 1) / THREADS;
    int index = group_id() % groups * THREADS + local_id(), entry = group_id() / groups;
    int end = GROUPING ? schedule[shape.tiles_at + HEADER_REDUCTIONS] : entry + 1;
    for (; index < runs && entry < end; entry += GROUPED_REDUCTIONS)
        reduce_run(OUTPUT_ARGUMENTS, entry, index);
}
