// map.cl for blocks of any shape: y = formula(a, b, c) at every element that y stores, and 0 in its
// overhang. A thread owns one element, so y may be an input. One program serves every formula.
//
// Options:
//   DTYPE       The floating dtype of the elements.
//   UNIT_BYTES  Their size.
//   THREADS     Threads in a work-group.
#include "kernels/common/any_block.h"
#include "kernels/common/floats.h"
#include "kernels/elementwise/formulas.h"
#include "kernels/elementwise/stream.h"

// A compressed input comes without `rows` if it has the output's layout.
FUNCTION i64 find_input(any_view view, GLOBAL const i32 *rows, element_place stored,
                        element_place at) {
    return view.is_compressed && !rows ? stored_offset(view, stored) : find_element(view, rows, at);
}

FUNCTION real load_input(GLOBAL const u8 *memory, i64 offset) {
    return offset < 0 ? 0 : load_real(memory, offset);
}

KERNEL(THREADS)
map_any(const elementwise_arguments task, real alpha, real beta, GLOBAL u8 *y, GLOBAL const u8 *a,
        GLOBAL const u8 *b, GLOBAL const u8 *c, GLOBAL const int4 *RESTRICT y_coordinates,
        GLOBAL const i32 *RESTRICT a_rows, GLOBAL const i32 *RESTRICT b_rows,
        GLOBAL const i32 *RESTRICT c_rows, GLOBAL const u8 *RESTRICT state, const any_views views) {
    i64 number = (i64)group_id() * THREADS + local_id();
    if (number >= views.y.elements)
        return;
    element_place stored = stored_place(views.y, number);
    element_place at = matrix_place(views.y, y_coordinates, stored);
    real result = 0;
    if (is_within(views.y, at)) {
        i32 formula = task.formula;
        i64 in_a = find_input(views.a, a_rows, stored, at);
        i64 in_b = formula >= FORMULA_ADD_SCALED ? find_input(views.b, b_rows, stored, at) : -1;
        i64 in_c =
            formula == FORMULA_DIVISOR_BACKWARD ? find_input(views.c, c_rows, stored, at) : -1;
        if (in_a >= 0 || formula < FORMULA_FACTOR_BACKWARD)
            result = evaluate(formula, alpha, beta, load_input(a, in_a), load_input(b, in_b),
                              load_input(c, in_c));
        if (formula == FORMULA_DROPOUT &&
            !is_kept(dropout_draws(open_stream(task, state), at.batch, at.row, at.column),
                     (u32)at.column % DRAW_COLUMNS, (u32)task.threshold))
            result = 0;
    }
    store_real(y, stored_offset(views.y, stored), result);
}
