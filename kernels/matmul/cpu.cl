// Matmul for CPU devices, in OpenCL C. One work-item owns a tile of up to 64 x 64. It copies each
// step's inputs to private panels, and multiplies those in vector registers. The tile's shape is a
// run-time argument, so that only the dtypes make a new program.
//
// Options:
//   X_DTYPE, Y_DTYPE, C_DTYPE  The operands' dtypes.
#include "kernels/matmul/inputs.h"

#define SIDE 64
#define LANES 16
#define STRIP_ROWS 4

#if C_DTYPE == DTYPE_F64
typedef double16 lanes;
#else
typedef float16 lanes;
#endif

FUNCTION lanes load_lanes(int dtype, GLOBAL const u8 *memory, i64 offset) {
#if C_DTYPE != DTYPE_F64
    if (dtype == DTYPE_F16)
        return vload_half16(0, (GLOBAL const half *)memory + offset);
    if (dtype == DTYPE_BF16)
        return as_float16(convert_uint16(vload16(0, (GLOBAL const u16 *)memory + offset)) << 16);
#endif
    return vload16(0, (GLOBAL const real *)memory + offset);
}

// target[i][j] = memory[start + outer[i] + inner[j]]. Bit b of `contiguous` tells that the 16
// inner offsets from 16 b are consecutive.
FUNCTION void pack(int dtype, GLOBAL const u8 *memory, i64 start, const i64 *outer, int outer_count,
                   const i64 *inner, int inner_count, int contiguous, real *target) {
    for (int i = 0; i < outer_count; i++, target += SIDE) {
        for (int j = 0; j < inner_count; j += LANES) {
            if (j + LANES <= inner_count && (contiguous >> j / LANES & 1))
                vstore16(load_lanes(dtype, memory, start + outer[i] + inner[j]), 0, target + j);
            else
                for (int e = j; e < min(j + LANES, inner_count); e++)
                    target[e] = load_element(dtype, memory, start + outer[i] + inner[e]);
        }
    }
}

FUNCTION int find_contiguous(const i64 *offsets, int count) {
    int contiguous = ~0;
    for (int j = 0; j < count; j++)
        if (j % LANES != 0 && offsets[j] != offsets[j - 1] + 1)
            contiguous &= ~(1 << j / LANES);
    return contiguous;
}

// Adds to STRIP_ROWS rows of two vectors each.
FUNCTION void multiply_strip(const real *x, const real *y, int depth, real *sums) {
    lanes left[STRIP_ROWS], right[STRIP_ROWS];
    UNROLL
    for (int r = 0; r < STRIP_ROWS; r++) {
        left[r] = vload16(0, sums + r * SIDE);
        right[r] = vload16(1, sums + r * SIDE);
    }
    for (int k = 0; k < depth; k++) {
        lanes y_left = vload16(0, y + k * SIDE), y_right = vload16(1, y + k * SIDE);
        UNROLL
        for (int r = 0; r < STRIP_ROWS; r++) {
            left[r] += x[r * SIDE + k] * y_left;
            right[r] += x[r * SIDE + k] * y_right;
        }
    }
    UNROLL
    for (int r = 0; r < STRIP_ROWS; r++) {
        vstore16(left[r], 0, sums + r * SIDE);
        vstore16(right[r], 1, sums + r * SIDE);
    }
}

FUNCTION void clear_panel(real *panel, int rows, int columns) {
    for (int r = 0; r < rows; r++)
        for (int n = 0; n < columns; n += LANES)
            vstore16((lanes)0, 0, panel + r * SIDE + n);
}

FUNCTION run read_sums(const real *first, int stride) {
    return make_run(first[0], first[stride], first[2 * stride], first[3 * stride]);
}

KERNEL(1) matmul_cpu(OUTPUT_PARAMETERS, GLOBAL const u8 *x, GLOBAL const u8 *y) {
    if (is_spare_tile(shape, schedule))
        return;
    int at = shape.tiles_at + group_id() * TILE_WORDS(shape.width / shape.segment);
    output out = open_output(OUTPUT_ARGUMENTS, at, shape.width, shape.segment);
    if (GROUPING)
        shape = shape_of_group(shape, out);

    // Columns ascend, so those within the shape come first, unless gating has them twice.
    i64 x_lines[SIDE], y_lines[SIDE], x_depths[SIDE], y_depths[SIDE];
    int rows = clamp_to(shape.rows - out.row, shape.height), columns = 0;
    for (int r = 0; r < rows; r++)
        x_lines[r] = line_part(shape, out, true, out.row + r, r);
    for (; columns < shape.width; columns++) {
        int column = tile_column(out.tile, out.segment_shift, columns);
        if (column >= shape.columns && !GATED)
            break;
        y_lines[columns] = line_part(shape, out, false, min(column, shape.columns - 1), columns);
    }
    for (int k = 0; k < shape.step_depth; k++) {
        x_depths[k] = depth_offset(shape.x, k, shape.block_shift);
        y_depths[k] = depth_offset(shape.y, k, shape.block_shift);
    }
    int x_contiguous = find_contiguous(x_depths, shape.step_depth);
    int y_contiguous = find_contiguous(y_lines, columns);

    real x_panel[SIDE * SIDE] __attribute__((aligned(64)));
    real y_panel[SIDE * SIDE] __attribute__((aligned(64)));
    real sums[SIDE * SIDE] __attribute__((aligned(64)));
    clear_panel(x_panel, shape.height, shape.step_depth);
    clear_panel(y_panel, shape.step_depth, max(shape.width, 2 * LANES));
    clear_panel(sums, shape.height, max(shape.width, 2 * LANES));

    int count = min(out.tile[TILE_STEP_COUNT], shape.step_limit);
    for (int i = 0; i < count; i++) {
        int4 step = tile_step(shape, out, schedule, i);
        int depth = min(shape.depth - step.x, shape.step_depth);
        if (gathers_depth(shape, true)) {
            for (int k = 0; k < depth; k++)
                x_depths[k] = depth_part(shape, out, true, step.x, k);
            x_contiguous = 0;
        }
        pack(X_DTYPE, x, step_start(shape, out, true, step), x_lines, rows, x_depths, depth,
             x_contiguous, x_panel);
        pack(Y_DTYPE, y, step_start(shape, out, false, step), y_depths, depth, y_lines, columns,
             y_contiguous, y_panel);
        for (int n = 0; n < columns; n += 2 * LANES)
            for (int r = 0; r < rows; r += STRIP_ROWS)
                multiply_strip(x_panel + r * SIDE, y_panel + n, depth, sums + r * SIDE + n);
    }

    bool along_row = shape.c.depth_major;
    for (int r = 0; r < shape.height; r += along_row ? 1 : 4) {
        for (int n = 0; n < shape.width >> GATED; n += along_row ? 4 : 1) {
            const real *first = sums + r * SIDE + n;
            if (GATED)
                store_gated_run(shape, out, r, n, read_sums(first, 1),
                                read_sums(first + shape.width / 2, 1));
            else
                store_run(shape, out, r, n, read_sums(first, along_row ? 1 : SIDE));
        }
    }
}
