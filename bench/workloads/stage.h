// What the memory-bound workloads share. One makes its operands on a stage, and hands over its
// call, byte count and check. convert.c has examples.
#ifndef BENCH_WORKLOADS_STAGE_H
#define BENCH_WORKLOADS_STAGE_H

#include "check/line.h"
#include "workloads/workload.h"

// A row of a family's table, on a tensor of 460 MB at full size.
#define STAGED(name, function, its_details)                                  \
    {                                                                        \
        name, stage_run, 16, 8192, 8192, 0, 64, BLKSP_F32,                   \
            {.kind = PATTERN_RANDOM, .density = 0.1, .with_diagonal = true}, \
            .measure = (function), .details = (its_details)                  \
    }

#define STAGE_OPERANDS 12

// One workload while it runs.
typedef struct stage {
    session *session;
    blksp_context *context;
    const workload *workload; // After the preset and the user's changes, like the next three.
    blksp_dtype dtype;
    blksp_layout_shape shape;
    blksp_layout *layout; // The workload's pattern on that shape.
    measurement measurement;
    operand operands[STAGE_OPERANDS];
    int operand_count;
    line line;       // For a check that reads whole rows or columns of the shape.
    bool has_failed; // A step of setting up has, and the later ones do nothing.
} stage;

// Sets a stage, runs the workload's `measure` on it, and reports.
void stage_run(session *s, const workload *w, const measurement *blank);

// The contents start undefined. A failure shows in `has_failed`, which measuring looks at.
operand *stage_compressed(stage *on, blksp_dtype dtype, blksp_layout *layout);
operand *stage_dense(stage *on, blksp_dtype dtype, int64_t batch, int64_t rows, int64_t columns);

// In the stage's dtype and shape: compressed on its layout, or dense.
operand *stage_sparse(stage *on);
operand *stage_full(stage *on);

// Gives an operand random values of its own, and returns it.
operand *stage_random(stage *on, operand *x);

typedef struct transfer {
    const char *kernel;
    call call;
    double bytes; // That must be read and written.
    const operand *output;
    reference expected; // 0 samples stands for the usual number.
} transfer;

// Times the call, checks its output, and times a device-to-device copy by the same method.
bool stage_measure(stage *on, transfer timed);

// The first two steps alone.
bool stage_time_and_check(stage *on, transfer timed);

// The last step alone, for a measurement that has its bytes.
bool measure_copy(session *s, measurement *m);

typedef struct buffer_copy {
    blksp_context *context;
    blksp_buffer *source, *target;
    size_t bytes;
} buffer_copy;

// For a `call` whose user is a buffer_copy.
bool enqueue_copy(const void *user);

// For a `reference` whose user is the operand that was copied.
expectation expect_copy(const void *source, position at);

#endif
