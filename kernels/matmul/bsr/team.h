// What the two BSR products share. A work-group has TEAMS teams, each of which owns a tile of
// HEIGHT x WIDTH. A team is DOWN x ACROSS x SLICES threads: each keeps ROWS x COLUMNS sums in
// registers, and the slices take the steps in turn (sliced-K). Inputs go straight to registers, and
// only the slices' sums meet in local memory. So a team may have any size, whatever a wave has.
//
// Options:
//   X_DTYPE, Y_DTYPE, C_DTYPE     The operands' dtypes.
//   BIAS_AXIS and the rest        Those of matmul/epilogue.h.
//   X_DEPTH_MAJOR, Y_DEPTH_MAJOR  1 if that input is contiguous along k.
//   X_UNIT, Y_UNIT                Its elements in one load.
//   HEIGHT, WIDTH, DEPTH          Rows and columns of a tile, and values of k in a step.
//   DOWN, ACROSS, SLICES, TEAMS   As above.
//   NEAR_SLICES                   The slices that are neighbours among the threads.
//   STAGES                        Steps that a thread loads before it uses any.
//   OCCUPANCY                     Work-groups that must fit a compute unit.
#ifndef MATMUL_BSR_TEAM_H
#define MATMUL_BSR_TEAM_H

#include "kernels/matmul/bsr/result.h"

#define ROWS ((HEIGHT + DOWN - 1) / DOWN)
#define COLUMNS ((WIDTH + ACROSS - 1) / ACROSS)
#define TEAM (DOWN * ACROSS * SLICES)
#define THREADS (TEAM * TEAMS)
#define AREA (HEIGHT * WIDTH)
// Of the sums in local memory. Both are odd, to spread rows and slices over the banks.
#define ROW_PITCH (WIDTH | 1)
#define PITCH (TEAMS * HEIGHT * ROW_PITCH | 1)

#define X_BYTES ELEMENT_BYTES(X_DTYPE)
#define Y_BYTES ELEMENT_BYTES(Y_DTYPE)
#define UNIT_WORDS(dtype, unit) (((unit)*ELEMENT_BYTES(dtype) + 3) / 4)
// The neighbouring lines that one load covers.
#define X_RUN (X_DEPTH_MAJOR ? 1 : X_UNIT)
#define Y_RUN (Y_DEPTH_MAJOR ? 1 : Y_UNIT)

typedef struct member {
    int team, down, across, slice;
    bool leads; // One thread of each team.
} member;

// Neighbouring threads read neighbouring memory.
FUNCTION member member_of(u32 thread) {
    u32 lane = thread % TEAM, near = lane % (ACROSS * NEAR_SLICES),
        far = lane / (ACROSS * NEAR_SLICES);
    u32 across = Y_DEPTH_MAJOR ? near / NEAR_SLICES : near % ACROSS;
    u32 slice = Y_DEPTH_MAJOR ? near % NEAR_SLICES : near / ACROSS;
    member own = {(int)(thread / TEAM), (int)(far % DOWN), (int)across,
                  (int)(far / DOWN * NEAR_SLICES + slice), lane == 0};
    return own;
}

// The thread's row `i` and column `j`, within its tile. The last may lie beyond it.
FUNCTION int own_row(member own, int i) {
    return (i / X_RUN * DOWN + own.down) * X_RUN + i % X_RUN;
}

FUNCTION int own_column(member own, int j) {
    return (j / Y_RUN * ACROSS + own.across) * Y_RUN + j % Y_RUN;
}

// A thread's inputs of one step. They stay bits until they are used, since widening one would wait
// for its load.
typedef struct step_inputs {
    u32 x[ROWS * DEPTH / X_UNIT * UNIT_WORDS(X_DTYPE, X_UNIT)];
    u32 y[COLUMNS * DEPTH / Y_UNIT * UNIT_WORDS(Y_DTYPE, Y_UNIT)];
} step_inputs;

FUNCTION void load_words(GLOBAL const u8 *from, int bytes, bool is_wanted, u32 *words) {
    if (bytes == 16) {
        uint4 bits = is_wanted ? *(GLOBAL const uint4 *)from : make_uint4(0, 0, 0, 0);
        words[0] = bits.x;
        words[1] = bits.y;
        words[2] = bits.z;
        words[3] = bits.w;
    } else if (bytes == 8) {
        uint2 bits = is_wanted ? *(GLOBAL const uint2 *)from : make_uint2(0, 0);
        words[0] = bits.x;
        words[1] = bits.y;
    } else {
        words[0] = !is_wanted   ? 0
                   : bytes == 4 ? *(GLOBAL const u32 *)from
                                : *(GLOBAL const u16 *)from;
    }
}

// An address that stays in registers, and is not worked out again for each load.
FUNCTION GLOBAL const u8 *kept(GLOBAL const u8 *memory, i64 bytes) {
    return memory + (i64)opaque_wide((u64)bytes);
}

// Of a dense input.
FUNCTION GLOBAL const u8 *line_start(int dtype, matmul_operand access, GLOBAL const u8 *memory,
                                     int batch, int line) {
    return kept(memory, (access.origin + batch * access.batch + line * access.line_inner) *
                            ELEMENT_BYTES(dtype));
}

// Loads a step that lies `offset` bytes from the start of each line, with zeros from k = `depth`
// on.
FUNCTION void load_lines(int dtype, bool depth_major, int unit, int count,
                         GLOBAL const u8 *const *lines, i64 offset, i64 k_bytes, int depth,
                         u32 *words) {
    UNROLL
    for (int e = 0; e < count * DEPTH; e += unit) {
        int line = depth_major ? e / DEPTH : e % count, k = depth_major ? e % DEPTH : e / count;
        load_words(lines[line] + offset + k * k_bytes, unit * ELEMENT_BYTES(dtype), k < depth,
                   words + e / unit * UNIT_WORDS(dtype, unit));
    }
}

FUNCTION void load_x(GLOBAL const u8 *const *rows, i64 offset, i64 k_bytes, int depth,
                     step_inputs *out) {
    load_lines(X_DTYPE, X_DEPTH_MAJOR, X_UNIT, ROWS, rows, offset, k_bytes, depth, out->x);
}

FUNCTION void load_y(GLOBAL const u8 *const *columns, i64 offset, i64 k_bytes, int depth,
                     step_inputs *out) {
    load_lines(Y_DTYPE, Y_DEPTH_MAJOR, Y_UNIT, COLUMNS, columns, offset, k_bytes, depth, out->y);
}

// Element `e` in the order of load_lines().
FUNCTION real loaded_element(int dtype, int unit, const u32 *words, int e) {
    words += e / unit * UNIT_WORDS(dtype, unit) + e % unit * ELEMENT_BYTES(dtype) / 4;
#if C_DTYPE == DTYPE_F64 && defined(__OPENCL_VERSION__)
    return as_double(make_uint2(words[0], words[1]));
#elif C_DTYPE == DTYPE_F64
    return __hiloint2double((int)words[1], (int)words[0]);
#else
    return IS_HALF(dtype) ? widen(dtype, (u16)(*words >> e % unit % 2 * 16)) : as_float(*words);
#endif
}

FUNCTION void add_step(real *sums, const step_inputs *in) {
    UNROLL
    for (int n = 0; n < DEPTH * ROWS * COLUMNS; n++) {
        int k = n / (ROWS * COLUMNS), i = n / COLUMNS % ROWS, j = n % COLUMNS;
        real x =
            loaded_element(X_DTYPE, X_UNIT, in->x, X_DEPTH_MAJOR ? i * DEPTH + k : k * ROWS + i);
        real y =
            loaded_element(Y_DTYPE, Y_UNIT, in->y, Y_DEPTH_MAJOR ? j * DEPTH + k : k * COLUMNS + j);
        sums[i * COLUMNS + j] = fma(x, y, sums[i * COLUMNS + j]);
    }
}

FUNCTION void clear_sums(real *sums) {
    UNROLL
    for (int n = 0; n < ROWS * COLUMNS; n++)
        sums[n] = 0;
}

// `shared` has the teams' row-major tiles for each slice.
FUNCTION void share_sums(member own, const real *sums, LOCAL real *shared) {
    UNROLL
    for (int n = 0; n < ROWS * COLUMNS; n++) {
        int row = own_row(own, n / COLUMNS), column = own_column(own, n % COLUMNS);
        if ((HEIGHT % DOWN == 0 || row < HEIGHT) && (WIDTH % ACROSS == 0 || column < WIDTH))
            shared[own.slice * PITCH + (own.team * HEIGHT + row) * ROW_PITCH + column] = sums[n];
    }
}

// `line` counts the rows of all teams.
FUNCTION real sum_of_slices(LOCAL const real *shared, u32 line, u32 column) {
    u32 element = line * ROW_PITCH + column;
    real sum = shared[element];
    _Pragma("unroll 4") for (int slice = 1; slice < SLICES; slice++) sum +=
        shared[slice * PITCH + element];
    return sum;
}

#endif
