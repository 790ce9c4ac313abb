// target[i] = source[i], from SOURCE_DTYPE to another TARGET_DTYPE among f16, bf16 and f32, where
// lines are contiguous and aligned to four elements. f32 holds each exactly, so one step rounds.
//
// A thread owns IN_FLIGHT quads of one line: four neighbouring elements, moved by one load and one
// store. The first thread of a line also takes the elements after the last whole quad.
//
// Options:
//   SOURCE_DTYPE, TARGET_DTYPE  The two dtypes.
//   IN_FLIGHT                   Quads of a thread.
//   THREADS                     Threads in a work-group.
//   OCCUPANCY                   Work-groups that must fit a compute unit.
#include "kernels/common/half.h"
#include "kernels/convert/cast_lines.h"

#if SOURCE_DTYPE == DTYPE_F32
typedef float source_element;
typedef float4 source_quad;

FUNCTION float widen_element(source_element element) {
    return element;
}

FUNCTION float4 widen_quad(source_quad quad) {
    return quad;
}
#else
typedef u16 source_element;
typedef uint2 source_quad;

FUNCTION float widen_element(source_element element) {
    return widen(SOURCE_DTYPE, element);
}

FUNCTION float4 widen_quad(source_quad quad) {
    return make_float4(widen_element((u16)quad.x), widen_element((u16)(quad.x >> 16)),
                       widen_element((u16)quad.y), widen_element((u16)(quad.y >> 16)));
}
#endif

#if TARGET_DTYPE == DTYPE_F32
typedef float target_element;
typedef float4 target_quad;

FUNCTION target_element narrow_element(float value) {
    return value;
}

FUNCTION target_quad narrow_quad(float4 values) {
    return values;
}
#else
typedef u16 target_element;
typedef uint2 target_quad;

FUNCTION target_element narrow_element(float value) {
    return narrow(TARGET_DTYPE, value);
}

FUNCTION target_quad narrow_quad(float4 values) {
    return make_uint2(narrow_pair(TARGET_DTYPE, values.x, values.y),
                      narrow_pair(TARGET_DTYPE, values.z, values.w));
}
#endif

OCCUPANCY_KERNEL(THREADS, OCCUPANCY)
cast_floats(GLOBAL const u8 *RESTRICT source_memory, cast_view source,
            GLOBAL u8 *RESTRICT target_memory, cast_view target, cast_shape shape, line_grid grid) {
    i64 line = grid_line(grid), first = first_item(grid), whole_quads = shape.columns >> 2;
    if (line >= shape.lines)
        return;
    line_offsets start = find_line(line, shape, source, target);
    GLOBAL const source_quad *from = (GLOBAL const source_quad *)(source_memory + start.source);
    GLOBAL target_quad *to = (GLOBAL target_quad *)(target_memory + start.target);

    if (first < whole_quads) {
        source_quad quads[IN_FLIGHT];
        UNROLL
        for (int i = 0; i < IN_FLIGHT; i++) {
            i64 quad = first + (i << grid.lane_shift);
            quads[i] = from[quad < whole_quads ? quad : first];
        }
        UNROLL
        for (int i = 0; i < IN_FLIGHT; i++) {
            i64 quad = first + (i << grid.lane_shift);
            if (quad < whole_quads)
                to[quad] = narrow_quad(widen_quad(quads[i]));
        }
    }
    if (first == 0) {
        NO_UNROLL
        for (i64 column = 4 * whole_quads; column < shape.columns; column++)
            ((GLOBAL target_element *)to)[column] =
                narrow_element(widen_element(((GLOBAL const source_element *)from)[column]));
    }
}
