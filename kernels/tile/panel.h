// A panel is one step's tile of an input, in local memory: `lines` by `depth`, stored as it lies in
// global memory. The contiguous axis is cut into chunks of `span`, each holding all of the other
// axis, and the 16-byte units of each row are swizzled so that eight rows never share a bank.
#ifndef TILE_PANEL_H
#define TILE_PANEL_H

#include "kernels/common/half.h"

// The test for f64 must vanish in the preprocessor, or Intel's compiler spills in attention.
#if F64_SUMS
typedef double accumulator;
#define IS_F64(p) ((p).dtype == DTYPE_F64)
#else
typedef float accumulator;
#define IS_F64(p) 0
#endif

// Made of constants, so that the functions on it fold away.
typedef struct panel {
    int dtype, lines, depth, span;
    bool depth_major;
} panel;

// A fragment starts at line `first_line + line`. `line` and `k` are constants, and the two lines
// are multiples of 16 with no bit in common.
typedef struct fragment_place {
    int first_line, line, k;
} fragment_place;

FUNCTION fragment_place place_fragment(int first_line, int line, int k) {
    fragment_place at = {first_line, line, k};
    return at;
}

FUNCTION int element_bytes(panel p) {
    return IS_F64(p) ? 8 : p.dtype == DTYPE_F32 ? 4 : 2;
}

FUNCTION int row_bytes(panel p) {
    return p.span * element_bytes(p);
}

FUNCTION u32 chunk_rows(panel p) {
    return p.depth_major ? p.lines : p.depth;
}

FUNCTION int panel_offset(panel p, int line, int k) {
    u32 inner = p.depth_major ? k : line, outer = p.depth_major ? line : k;
    u32 units = min(row_bytes(p), 128) / 16;
    u32 turn = outer / (8 / units) % units;
    // Single elements are read from four rows at a time, two units from each.
    if (IS_F64(p) || (p.dtype == DTYPE_F32 && !p.depth_major))
        turn = turn * 2 % units;
    u32 row = inner / p.span * chunk_rows(p) + outer;
    return (int)(row * row_bytes(p) + (inner % p.span * element_bytes(p) ^ turn << 4));
}

// The offset of a position that lies a constant `line` and `k` beyond the one at `offset`, when
// neither sum carries. Only the swizzled bits need an operation; the rest is a displacement.
FUNCTION int panel_beyond(panel p, int offset, int line, int k) {
    int beyond = panel_offset(p, line, k);
    return (offset ^ (beyond & 0x70)) + (beyond & ~0x70);
}

// Of an element of a fragment. `line` includes the fragment's `first_line`.
FUNCTION int fragment_offset(panel p, fragment_place at, int line, int k) {
    return panel_beyond(p, panel_offset(p, line, k), at.line, at.k);
}

// That 16-bit element and the one at the next k, wherever they lie.
FUNCTION u32 gather_pair(LOCAL const u8 *memory, panel p, fragment_place at, int line, int k) {
    u32 low = *(LOCAL const u16 *)(memory + fragment_offset(p, at, line, k));
    u32 high = *(LOCAL const u16 *)(memory + fragment_offset(p, at, line, k + 1));
    return low | high << 16;
}

#endif
