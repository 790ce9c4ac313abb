#include "workloads/stage.h"

#include "base/numbers.h"
#include "base/outcome.h"

#include <assert.h>
#include <stdio.h>

enum {
    USUAL_SAMPLES = 65536,
    LONGEST_COPY_BYTES = 1 << 29 // A longer one is no faster.
};

void stage_run(session *s, const workload *w, const measurement *blank) {
    stage on = {.session = s,
                .context = s->context,
                .workload = w,
                .dtype = w->dtype,
                .shape = {w->batch, w->m, w->n, w->block},
                .measurement = *blank};
    bool ok = pattern_layout(w->pattern, on.shape, workload_seed(s, "layout"), &on.layout) &&
              line_open(on.shape, &on.line);
    if (ok)
        on.measurement.density = block_density(on.layout);
    report(s, &on.measurement, ok && w->measure(&on));
}

static operand *add_operand(stage *on, blksp_dtype dtype, blksp_layout_shape shape,
                            blksp_layout *layout) {
    assert(on->operand_count < STAGE_OPERANDS);
    operand *x = &on->operands[on->operand_count++];
    on->has_failed = on->has_failed || !operand_create(on->session, dtype, shape, layout, x);
    return x;
}

operand *stage_compressed(stage *on, blksp_dtype dtype, blksp_layout *layout) {
    return add_operand(on, dtype, blksp_layout_get_info(layout)->shape, layout);
}

operand *stage_dense(stage *on, blksp_dtype dtype, int64_t batch, int64_t rows, int64_t columns) {
    return add_operand(on, dtype, (blksp_layout_shape){batch, rows, columns, on->shape.block},
                       NULL);
}

operand *stage_sparse(stage *on) {
    return add_operand(on, on->dtype, on->shape, on->layout);
}

operand *stage_full(stage *on) {
    return add_operand(on, on->dtype, on->shape, NULL);
}

operand *stage_random(stage *on, operand *x) {
    uint64_t seed = random_bits(workload_seed(on->session, "values"), (uint64_t)(x - on->operands));
    on->has_failed = on->has_failed || !operand_fill_random(on->session, x, seed);
    return x;
}

bool enqueue_copy(const void *user) {
    const buffer_copy *c = user;
    return succeeded(blksp_buffer_copy(c->context, c->target, 0, c->source, 0, c->bytes));
}

// The copy moves as many bytes as the workload, so that both pay alike for starting up. Without
// room for it the workload still has its own rate.
bool measure_copy(session *s, measurement *m) {
    int64_t bytes = smaller((int64_t)(m->bytes / 2), LONGEST_COPY_BYTES);
    buffer_copy c = {.context = s->context, .bytes = (size_t)larger(bytes, 1)};
    device_time time;
    scope own = scope_begin();
    // A CPU reads pages that were never written from its cache.
    bool ok = session_allocate(s, c.bytes, &c.source) && session_allocate(s, c.bytes, &c.target) &&
              succeeded(blksp_buffer_fill(s->context, c.source, 0, 0x5a, c.bytes)) &&
              time_on_device(s, (call){enqueue_copy, &c}, c.target, &time);
    if (ok)
        m->copy_gbs = 2 * (double)c.bytes / time.median_ms / 1e6;
    scope_end(own);
    return ok || last_outcome() == OUTCOME_SKIPPED;
}

bool stage_time_and_check(stage *on, transfer timed) {
    measurement *m = &on->measurement;
    snprintf(m->kernel, sizeof m->kernel, "%s", timed.kernel);
    m->bytes = timed.bytes;
    if (timed.expected.samples == 0)
        timed.expected.samples = USUAL_SAMPLES;
    return !on->has_failed &&
           time_on_device(on->session, timed.call, timed.output->tensor.buffer, &m->time) &&
           verify(on->session, timed.output, timed.expected, &m->accuracy);
}

bool stage_measure(stage *on, transfer timed) {
    return stage_time_and_check(on, timed) && measure_copy(on->session, &on->measurement);
}

expectation expect_copy(const void *source, position at) {
    return (expectation){value_at(source, at), 0};
}
