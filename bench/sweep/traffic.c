#include "sweep/traffic.h"

#include "blksp/layout_algebra.h"

// An operand's blocks as the product sees them, and transposed.
typedef struct sides {
    blksp_layout *plain, *transposed;
} sides;

static bool find_sides(const operand *x, bool is_transposed, sides *out) {
    blksp_layout **stored = is_transposed ? &out->transposed : &out->plain;
    blksp_layout **other = is_transposed ? &out->plain : &out->transposed;
    *stored = x->layout;
    return (x->layout || hold_layout(blksp_layout_full(x->shape, stored), stored)) &&
           hold_layout(blksp_layout_transpose(*stored, other), other);
}

// An input's block is read just where its gradient, left · right, has one.
static bool add_input(const blksp_layout *input, const blksp_layout *left,
                      const blksp_layout *right, double *elements) {
    blksp_layout *reached, *read;
    if (!hold_layout(blksp_layout_product(left, right, BLKSP_PRODUCT_EXACT, &reached), &reached) ||
        !hold_layout(blksp_layout_intersection(input, reached, &read), &read))
        return false;
    *elements += count_elements(read);
    return true;
}

bool product_traffic(const product *p, double *bytes) {
    sides a = {0}, b = {0}, c = {0};
    double elements = 0;
    bool ok = find_sides(p->a, p->transpose_a, &a) && find_sides(p->b, p->transpose_b, &b) &&
              find_sides(p->c, false, &c) && add_input(a.plain, c.plain, b.transposed, &elements) &&
              add_input(b.plain, a.transposed, c.plain, &elements);
    if (ok)
        *bytes =
            (elements + count_elements(c.plain)) * (double)blksp_dtype_size(p->c->tensor.dtype);
    return ok;
}
