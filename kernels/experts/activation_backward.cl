// The backward between an expert's two products. A team owns a slot. With w its weight, h its
// hidden values, found again from the preactivation, and g = grad_y·w_out in scratch:
//
//   the weight's gradient         = g·h + grad_y·bias_out
//   the preactivation's gradient  = w·g times the slopes, in the order of w_in's rows
//   g becomes w·h, for the gradient of w_out
//
// Options:
//   DTYPE, UNIT_BYTES  As in floats.h.
//   ACTIVATION         One of the ACTIVATION_ values.
//   GATED              1 if the preactivation has a second matrix, of the gates' partners.
//   INTERLEAVED        1 if gates and partners take turns in w_in.
//   THREADS            Threads in a work-group.
#include "kernels/common/activations.h"
#include "kernels/experts/routing.h"

// `first` is where the row starts.
FUNCTION void store_gradients(experts_task task, GLOBAL u8 *first, int column, real_unit gate,
                              real_unit up) {
    real_unit pair[2] = {gate, up};
    UNROLL
    for (int i = 0; i < 2 * UNIT_ELEMENTS * INTERLEAVED; i++)
        pair[i / UNIT_ELEMENTS].at[i % UNIT_ELEMENTS] = i % 2 ? up.at[i / 2] : gate.at[i / 2];
    i64 at = (i64)column << INTERLEAVED;
    store_reals(first, at * ELEMENT_BYTES, pair[0]);
    if (GATED)
        store_reals(first, (at + (INTERLEAVED ? UNIT_ELEMENTS : task.hidden)) * ELEMENT_BYTES,
                    pair[1]);
}

// Gives the lane's share of g·h.
FUNCTION real pass_row(experts_task task, backward_task own, int row, int lane, real weight,
                       GLOBAL const u8 *preactivation, GLOBAL u8 *scratch, GLOBAL u8 *gradients) {
    i64 row_at = (i64)row * task.hidden * ELEMENT_BYTES;
    i64 up_at = (i64)task.tokens * task.top * task.hidden * ELEMENT_BYTES;
    real dot = 0;
    for (int column = lane * UNIT_ELEMENTS; column < task.hidden; column += TEAM * UNIT_ELEMENTS) {
        i64 at = row_at + (i64)column * ELEMENT_BYTES;
        real_unit g = load_reals(scratch, own.hidden_at + at);
        real_unit gate = load_reals(preactivation, own.preactivation + at);
        real_unit up =
            GATED ? load_reals(preactivation, own.preactivation + up_at + at) : repeat_real(1);
        UNROLL
        for (int e = 0; e < UNIT_ELEMENTS; e++) {
            real activated = activate(ACTIVATION, gate.at[e]), h = activated * up.at[e];
            real gradient = weight * g.at[e];
            dot = fma(g.at[e], h, dot);
            g.at[e] = weight * h;
            gate.at[e] = activate_backward(ACTIVATION, gate.at[e], gradient * up.at[e]);
            up.at[e] = gradient * activated;
        }
        store_reals(scratch, own.hidden_at + at, g);
        store_gradients(task, gradients + own.gradients + (row_at << GATED), column, gate, up);
    }
    return dot;
}

FUNCTION real dot_with_bias(experts_task task, backward_task own, int token, int expert, int lane,
                            GLOBAL const u8 *grad_y, GLOBAL const u8 *bias_out) {
    real dot = 0;
    for (int column = lane; column < task.width; column += TEAM)
        dot = fma(load_real(grad_y, view_offset(own.grad_y, token, column)),
                  load_real(bias_out, view_offset(own.bias_out, expert, column)), dot);
    return dot;
}

// `bias_out` and `grad_weights` may be NULL.
KERNEL(THREADS)
experts_activation_backward(const experts_task task, const backward_task own,
                            GLOBAL const u8 *index, GLOBAL const u8 *weights,
                            GLOBAL const u8 *preactivation, GLOBAL const u8 *grad_y,
                            GLOBAL const u8 *bias_out, GLOBAL u8 *scratch, GLOBAL u8 *gradients,
                            GLOBAL u8 *grad_weights) {
    LOCAL_ARRAY(real, dots, THREADS);
    int first = group_id() * (THREADS / TEAM), slots = task.tokens * task.top - first;
    EACH_THREAD (THREADS) {
        int slot = first + thread / TEAM, lane = thread % TEAM;
        int row = thread / TEAM < slots ? row_of(task, scratch, slot) : -1;
        real dot = 0;
        if (row >= 0) {
            real weight = weight_at(task, weights, slot_offset(task, task.weights, slot));
            dot = pass_row(task, own, row, lane, weight, preactivation, scratch, gradients);
            if (bias_out && grad_weights)
                dot += dot_with_bias(task, own, slot / task.top, expert_of(task, index, slot), lane,
                                     grad_y, bias_out);
            if (lane < 2)
                store_real(scratch, own.factors_at + (2 * (i64)row + lane) * (FACTOR_BYTES / 2),
                           lane == 0 ? weight : 1);
        }
        dots[thread] = dot;
    }
    group_barrier();
    EACH_THREAD (THREADS) {
        if (grad_weights && thread < min(THREADS / TEAM, slots)) {
            real sum = 0;
            for (int lane = 0; lane < TEAM; lane++)
                sum += dots[thread * TEAM + lane];
            i64 at = slot_offset(task, own.grad_weights, first + thread);
            if (task.has_f32_weights)
                *(GLOBAL float *)(grad_weights + at) = (float)sum;
            else
                store_real(grad_weights, at, sum);
        }
    }
}
