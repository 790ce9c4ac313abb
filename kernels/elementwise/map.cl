// y = formula(a, b, c) at every element that y stores, and 0 in its overhang.
//
// A thread owns the IN_FLIGHT units that walk.h gives it. It loads them all before it stores any,
// so y may be an input. Where FORMULA and WALK are not defined, one program serves them all.
//
// Options:
//   DTYPE          The floating dtype of the elements.
//   UNIT_BYTES     Bytes that one load or store moves.
//   FORMULA, WALK  Optional: a formula_kind and a walk_kind of arguments.h.
//   IN_FLIGHT      Units that a thread loads before it uses any.
//   THREADS        Threads in a work-group.
//   OCCUPANCY      Work-groups that must fit a compute unit.
#include "kernels/elementwise/formulas.h"
#include "kernels/elementwise/stream.h"
#include "kernels/elementwise/walk.h"

FUNCTION unit_bits load_placed(GLOBAL const u8 *memory, units_place place, int k) {
    return k < place.count ? load_unit(memory, place.offset + k * place.step)
                           : unit_from_pattern(0);
}

FUNCTION real_unit drop(real_unit values, dropout_stream stream, share own, int k, u32 threshold) {
    element_place at = own.first;
    uint4 draws = dropout_draws(stream, at.batch, at.row + k * own.row_step, at.column);
    u32 first_place = (u32)at.column & (DRAW_COLUMNS - UNIT_ELEMENTS);
    UNROLL
    for (int i = 0; i < UNIT_ELEMENTS; i++)
        values.at[i] = is_kept(draws, first_place | i, threshold) ? values.at[i] : 0;
    return values;
}

FUNCTION real_unit clear_from(real_unit values, i32 first) {
    UNROLL
    for (int i = 0; i < UNIT_ELEMENTS; i++)
        values.at[i] = i < first ? values.at[i] : 0;
    return values;
}

#ifdef FORMULA
#define EACH_ELEMENT UNROLL
#else
#define FORMULA task.formula
#define WALK task.walk
// Each unrolled round would hold every formula.
#define EACH_ELEMENT NO_UNROLL
#endif

OCCUPANCY_KERNEL(THREADS, OCCUPANCY)
map(const elementwise_arguments task, real alpha, real beta, GLOBAL u8 *y, GLOBAL const u8 *a,
    GLOBAL const u8 *b, GLOBAL const u8 *c, GLOBAL const int4 *RESTRICT y_coordinates,
    GLOBAL const i32 *RESTRICT a_rows, GLOBAL const i32 *RESTRICT b_rows,
    GLOBAL const i32 *RESTRICT c_rows, GLOBAL const u8 *RESTRICT state) {
    const i32 formula = FORMULA, walk = WALK;
    i64 thread = (i64)group_id() * THREADS + local_id();
    if (walk != WALK_FLAT && thread >= task.units)
        return;
    share own = walk == WALK_FLAT   ? flat_share(task.units)
                : walk == WALK_ROWS ? strip_share(thread, task.extents)
                                    : block_share(thread, y_coordinates, task.extents.block_shift);
    units_place unused = {0, 0, 0}, in_b = unused, in_c = unused;
    units_place in_a = place_input(walk, own, task.a, a_rows, task.extents);
    if (formula >= FORMULA_ADD_SCALED)
        in_b = place_input(walk, own, task.b, b_rows, task.extents);
    if (formula == FORMULA_DIVISOR_BACKWARD)
        in_c = place_input(walk, own, task.c, c_rows, task.extents);

    unit_bits a_bits[IN_FLIGHT], b_bits[IN_FLIGHT], c_bits[IN_FLIGHT];
    UNROLL
    for (int k = 0; k < IN_FLIGHT; k++) {
        a_bits[k] = load_placed(a, in_a, k);
        b_bits[k] = load_placed(b, in_b, k);
        c_bits[k] = load_placed(c, in_c, k);
    }

    dropout_stream stream = open_stream(task, state);
    units_place in_y = place_output(walk, own, task.y);
    bool lacks_gradient = formula >= FORMULA_FACTOR_BACKWARD && in_a.count == 0;
    EACH_ELEMENT
    for (int k = 0; k < IN_FLIGHT; k++) {
        real_unit values = widen_unit(a_bits[k]);
        real_unit b_values = widen_unit(b_bits[k]), c_values = widen_unit(c_bits[k]);
        EACH_ELEMENT
        for (int i = 0; i < UNIT_ELEMENTS; i++)
            values.at[i] =
                evaluate(formula, alpha, beta, values.at[i], b_values.at[i], c_values.at[i]);
        // The second test also keeps NVIDIA's assembler from delaying loads behind the generator.
        if (formula == FORMULA_DROPOUT && task.threshold > 0)
            values = drop(values, stream, own, k, (u32)task.threshold);
        i32 within = lacks_gradient ? 0 : elements_within(walk, own, k, task.extents);
        if (walk != WALK_FLAT && within < UNIT_ELEMENTS)
            values = clear_from(values, within);
        if (k < in_y.count)
            store_reals(y, in_y.offset + k * in_y.step, values);
    }
}
