// Intel's DPAS, for kernels/tile/tile.h: 8 x 8 x 16 in sub-groups of 8, and 8 x 16 x 16 in those
// of 16, on 16-bit inputs.
//
// B is the left factor and the sums are transposed, so a lane has one whole row of both, and no
// lane needs another's. Sub-groups of 8 therefore make a wave in pairs, each with all of the right
// factor. That is two values of A, of eight lines each, whose elements are spread along k.
#ifndef TILE_INTEL_H
#define TILE_INTEL_H

#include "kernels/tile/runs.h"

#define SUB_GROUP (MATRIX_UNIT == MATRIX_UNIT_INTEL8 ? 8 : 16)
#define WAVE 16
#define LANE_SUMS 16
#define LANE_ROWS 1
#define ROW_LANE_BITS 0

FUNCTION int slot_row(int lane, int slot) {
    return lane;
}

FUNCTION int sum_slot(int i) {
    return 0;
}

FUNCTION int sum_column(int lane, int i) {
    return i;
}

FUNCTION int fragment_depth(panel p) {
    return 16;
}

#if SUB_GROUP == 8

// A left factor has only the first half.
typedef uint16 fragment;

FUNCTION fragment left_of(uint8 line) {
    return (uint16)(line, line);
}

// The lane's two values of k, in the eight lines from `at` on.
FUNCTION uint8 load_lines(LOCAL const u8 *memory, panel p, fragment_place at) {
    int k = (int)((u32)local_id() % 8 * 2);
    if (!p.depth_major) {
        LOCAL const u8 *even = element_at(memory, p, at, 0, k);
        LOCAL const u8 *odd = element_at(memory, p, shifted(at, 0, 1), 0, k);
        return convert_uint8(as_ushort8(*(LOCAL const uint4 *)even)) |
               convert_uint8(as_ushort8(*(LOCAL const uint4 *)odd)) << 16;
    }
    u32 words[8];
    UNROLL
    for (int i = 0; i < 8; i++)
        words[i] = load_two(memory, p, shifted(at, i, 0), 0, k);
    return (uint8)(words[0], words[1], words[2], words[3], words[4], words[5], words[6], words[7]);
}

#else

typedef uint8 fragment;

FUNCTION fragment left_of(uint8 line) {
    return line;
}

// The lane's value of k, in the eight lines from `at` on.
FUNCTION uint4 load_lines(LOCAL const u8 *memory, panel p, fragment_place at) {
    int k = (int)((u32)local_id() % 16);
    if (!p.depth_major)
        return *(LOCAL const uint4 *)element_at(memory, p, at, 0, k);
    u16 bits[8];
    UNROLL
    for (int i = 0; i < 8; i++)
        bits[i] = *(LOCAL const u16 *)element_at(memory, p, shifted(at, i, 0), 0, k);
    return as_uint4(
        (ushort8)(bits[0], bits[1], bits[2], bits[3], bits[4], bits[5], bits[6], bits[7]));
}

#endif

FUNCTION fragment load_left(LOCAL const u8 *memory, panel p, fragment_place at) {
    return left_of(load_line(memory, p, at, (int)((u32)local_id() % WAVE)));
}

FUNCTION fragment load_right(LOCAL const u8 *memory, panel p, fragment_place at) {
    return (fragment)(load_lines(memory, p, at), load_lines(memory, p, shifted(at, 8, 0)));
}

FUNCTION fragment sums_as_left(int dtype, const float *sums, LOCAL fragment *exchange) {
    return left_of((uint8)(narrow_eight(dtype, sums), narrow_eight(dtype, sums + 8)));
}

#if EMULATED

#define WAVE_ATTRIBUTE

// Within a sub-group, lane l has column l of B and of D. Each row of A is shared out among the
// lanes in order, so that a lane has two of its elements or one. Sums 8 to 15 are those of a second
// instruction, whose A is the second half of the fragments.
FUNCTION float software_sum(int dtype, LOCAL const fragment *b, LOCAL const fragment *a, int lane,
                            int i) {
    const int share = 16 / SUB_GROUP, first_lane = lane - lane % SUB_GROUP;
    float sum = 0;
    NO_UNROLL
    for (int k = 0; k < 16; k++) {
        LOCAL const u16 *rows = (LOCAL const u16 *)(a + first_lane + k / share) + i / 8 * 8 * share;
        sum += widen(dtype, rows[i % 8 * share + k % share]) *
               widen(dtype, ((LOCAL const u16 *)(b + lane))[k]);
    }
    return sum;
}

#else

#define WAVE_ATTRIBUTE __attribute__((intel_reqd_sub_group_size(SUB_GROUP)))

#if SUB_GROUP == 8
#define DPAS(type, a, b, c) \
    intel_sub_group_##type##_##type##_matrix_mad_k16(as_int8(a), as_int8(b.lo), c)
#else
#define DPAS(type, a, b, c) \
    intel_sub_group_##type##_##type##_matrix_mad_k16(as_short8(a), as_int8(b), c)
#endif

FUNCTION void multiply_add(int dtype, fragment left, fragment right, float *sums) {
    float8 near = read_sums(sums), far = read_sums(sums + 8);
    if (dtype == DTYPE_F16)
        near = DPAS(f16, right.lo, left, near), far = DPAS(f16, right.hi, left, far);
    else
        near = DPAS(bf16, right.lo, left, near), far = DPAS(bf16, right.hi, left, far);
    write_sums(near, sums);
    write_sums(far, sums + 8);
}

// No two lanes share a row, so reduce_row() never calls this.
FUNCTION float swap_lanes(float value, int bit, LOCAL fragment *exchange) {
    return NAN;
}

FUNCTION bool maybe_in_wave(bool condition) {
    return condition;
}

#endif

#endif
