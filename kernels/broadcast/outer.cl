// y[n, i, j] = a[n, i] ± b[n, j], and 0 in the overhang. Elements are floating if there is a
// DTYPE, else integers of VALUE_BYTES.
//
// A block's rows are cut into four bands. A thread owns the quad at one place of each, so that
// eight loads, which the cache serves, give sixteen elements.
//
// Options:
//   VALUE_BYTES        Bytes of an element.
//   DTYPE, UNIT_BYTES  For floating elements only: their dtype, and their bytes again.
//   IS_BOOL            For other elements only: 1 if they are bool.
//   THREADS            Threads in a work-group.
#include "kernels/common/quad.h"

#include "kernels/broadcast/arguments.h"

#define BANDS 4

FUNCTION u64 combine(u64 a, u64 b, bool subtracts) {
#ifdef DTYPE
    return bits_from_real(real_from_bits(a) + (subtracts ? -real_from_bits(b) : real_from_bits(b)));
#else
    return IS_BOOL ? a | b : subtracts ? a - b : a + b;
#endif
}

// Past the end this reads the last element, which keeps the loads free of branches.
FUNCTION u64 load_element(GLOBAL const u8 *memory, vector_view vector, i32 batch, i32 at) {
    return load_bits(memory + vector.offset + batch * vector.batch_stride +
                         min(at, vector.length - 1) * vector.stride,
                     VALUE_BYTES);
}

KERNEL(THREADS)
broadcast_outer(GLOBAL const u8 *RESTRICT a_memory, vector_view a,
                GLOBAL const u8 *RESTRICT b_memory, vector_view b, i32 subtracts,
                GLOBAL u8 *RESTRICT y_memory, blocks_view y,
                GLOBAL const int4 *RESTRICT coordinates) {
    i32 shift = y.block_shift, band_shift = 2 * shift - 2, band_rows = 1 << (shift - 2);
    i64 quad_start = ((i64)group_id() * THREADS + local_id()) * QUAD;
    i64 block = quad_start >> band_shift;
    if (block >= y.count)
        return;
    i32 place = (i32)quad_start & ((1 << band_shift) - 1);
    int4 corner = coordinates[block];
    i32 row = (corner.y << shift) + (place >> shift);
    i32 column = (corner.z << shift) + (place & ((1 << shift) - 1));

    u64 a_bits[BANDS], b_bits[QUAD];
    UNROLL
    for (int i = 0; i < QUAD; i++) {
        a_bits[i] = load_element(a_memory, a, corner.x, row + i * band_rows);
        b_bits[i] = load_element(b_memory, b, corner.x, column + i);
    }
    GLOBAL u8 *target = y_memory + y.offset + ((block << 2 * shift) + place) * VALUE_BYTES;
    UNROLL
    for (int band = 0; band < BANDS; band++, target += VALUE_BYTES << band_shift) {
        quad_bits values = zero_quad();
        UNROLL
        for (int i = 0; i < QUAD; i++) {
            bool within = row + band * band_rows < a.length && column + i < b.length;
            u64 bits = combine(a_bits[band], b_bits[i], subtracts);
            set_quad_element(&values, VALUE_BYTES, i, within ? bits : 0);
        }
        if (y.is_aligned)
            store_quad(target, VALUE_BYTES, values);
        else
            store_unaligned_quad(target, VALUE_BYTES, values);
    }
}
