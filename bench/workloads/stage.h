// What the memory-bound workloads share. One makes its operands on a stage, and hands over its
// call, byte count and check. convert.c has examples.
#ifndef BENCH_BANDWIDTH_H
#define BENCH_BANDWIDTH_H

#include "workloads/workload.h"

// For a row of a family's table: 460 MB at full size.
#define STANDARD_TENSOR                                                 \
    .batch = 16, .m = 8192, .n = 8192, .block = 64, .dtype = BLKSP_F32, \
    .pattern = {.kind = PATTERN_RANDOM, .density = 0.1, .with_diagonal = true}

enum {
    STAGE_OPERANDS = 12,
    STAGE_LAYOUTS = 4
};

// One workload while it runs. It owns the operands and layouts that are made through it.
typedef struct stage {
    session *session;
    blksp_context *context;
    const workload *workload; // After the preset and the user's changes, like the next three.
    blksp_dtype dtype;
    blksp_layout_shape shape;
    blksp_layout *layout; // The workload's pattern on that shape.
    measurement measurement;
    operand operands[STAGE_OPERANDS];
    blksp_layout *layouts[STAGE_LAYOUTS];
    int operand_count, layout_count;
} stage;

// Sets a stage, runs `measure` on it, reports, and releases everything.
void stage_run(session *s, const workload *w, const measurement *blank, bool (*measure)(stage *));

// Defines run_NAME, for a family's table, from `bool measure_NAME(stage *)`.
#define STAGED(name)                                                                  \
    static void run_##name(session *s, const workload *w, const measurement *blank) { \
        stage_run(s, w, blank, measure_##name);                                       \
    }

// The contents start undefined. Both return NULL, with the outcome set, if they fail.
operand *stage_compressed(stage *on, blksp_dtype dtype, blksp_layout *layout);
operand *stage_dense(stage *on, blksp_dtype dtype, int64_t batch, int64_t rows, int64_t columns);

// Gives an operand random values of its own, and returns it. NULL passes through, so that this
// can wrap the two above.
operand *stage_random(stage *on, operand *x);

// A place for a layout function to put its result, which the stage will release.
blksp_layout **stage_layout(stage *on);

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

// An input's element, or 0 if its block is absent.
double value_at(const operand *x, position at);

#endif
