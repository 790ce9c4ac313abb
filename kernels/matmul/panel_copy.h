// Fills the matrix tier's panels from global memory. COPIERS neighbouring threads share a panel, in
// units of 16 bytes, and a thread has the same units of every step.
//
// Blocks of 8 are smaller than a fragment. A stage then holds STEPS steps, one after the other
// along k, each with copiers of its own. X's panel keeps room for 16 lines, of which the last eight
// are never written, and give sums that nobody keeps.
#ifndef MATMUL_PANEL_COPY_H
#define MATMUL_PANEL_COPY_H

#include "kernels/matmul/inputs.h"

#define F64_SUMS (X_DTYPE == DTYPE_F64)
#include "kernels/tile/tile.h"

#ifndef STEPS
#define STEPS 1
#endif

#define INPUT_BYTES ELEMENT_BYTES(X_DTYPE)
#define STAGE_HEIGHT (HEIGHT < 16 ? 16 : HEIGHT)
#define STAGE_DEPTH (STEPS * DEPTH)
#define X_BYTES (STAGE_HEIGHT * STAGE_DEPTH * INPUT_BYTES)
#define STAGE_BYTES ((STAGE_HEIGHT + WIDTH) * STAGE_DEPTH * INPUT_BYTES)
#define UNIT (16 / INPUT_BYTES)
#define UNITS(lines) ((lines)*DEPTH / UNIT)
#define OWN_UNITS(lines) ((UNITS(lines) + COPIERS - 1) / COPIERS)
#define SKEWED_AT_ONCE 4 // Units that are on their way into registers together.

#ifndef IS_NARROW
#define IS_NARROW 0
#else
#define WHOLE_UNITS 0
#endif

// One input, as constants and addresses.
typedef struct input {
    panel shape; // Of one step.
    bool is_x;
    int reading;
    matmul_operand access;
    GLOBAL const u8 *memory;
    int extent;
} input;

FUNCTION input x_input(matmul_arguments shape, GLOBAL const u8 *memory) {
    input x = {{X_DTYPE, HEIGHT, DEPTH, X_SPAN, X_DEPTH_MAJOR},
               true,
               X_READING,
               shape.x,
               memory,
               shape.rows};
    return x;
}

FUNCTION input y_input(matmul_arguments shape, GLOBAL const u8 *memory) {
    input y = {{Y_DTYPE, WIDTH, DEPTH, Y_SPAN, Y_DEPTH_MAJOR},
               false,
               Y_READING,
               shape.y,
               memory,
               shape.columns};
    return y;
}

// The panel of a whole stage.
#if STEPS == 1 && HEIGHT == STAGE_HEIGHT
#define stage_panel(in) (in).shape
#else
FUNCTION panel stage_panel(input in) {
    panel p = {in.shape.dtype, in.is_x ? STAGE_HEIGHT : WIDTH, STAGE_DEPTH, in.shape.span,
               in.shape.depth_major};
    return p;
}
#endif

FUNCTION int source_line(input in, output out, int line) {
    return in.is_x ? out.row + line : tile_column(out.tile, out.segment_shift, line);
}

// Where item `index` starts on one axis, when the panel is cut into items of `size` elements in the
// order of storage.
FUNCTION int item_position(panel p, bool contiguous_axis, u32 index, u32 size) {
    u32 row = index / (p.span / size), inner = index % (p.span / size) * size;
    return (int)(contiguous_axis ? row / chunk_rows(p) * p.span + inner : row % chunk_rows(p));
}

FUNCTION int item_line(panel p, u32 index, u32 size) {
    return item_position(p, !p.depth_major, index, size);
}

FUNCTION int item_k(panel p, u32 index, u32 size) {
    return item_position(p, p.depth_major, index, size);
}

FUNCTION u32 own_copier(void) {
    return (u32)local_id() % COPIERS;
}

FUNCTION bool has_units(input in) {
    return UNITS(in.shape.lines) >= COPIERS || own_copier() < UNITS(in.shape.lines);
}

typedef struct unit_source {
    u32 offset; // Within a step: in units if the input is aligned, else in elements.
    int bytes;  // Of the lines from its own on that lie within the shape, up to a unit.
} unit_source;

FUNCTION u32 unit_index(input in, int i) {
    return (own_copier() + i * COPIERS) % UNITS(in.shape.lines);
}

FUNCTION int unit_line(input in, output out, int i) {
    return source_line(in, out, item_line(in.shape, unit_index(in, i), UNIT));
}

// Lines beyond the shape give sums that nobody keeps, so they may repeat another line.
FUNCTION void find_units(matmul_arguments shape, input in, output out, unit_source *sources) {
    UNROLL
    for (int i = 0; i < OWN_UNITS(in.shape.lines); i++) {
        int line = unit_line(in, out, i), k = item_k(in.shape, unit_index(in, i), UNIT);
        i64 offset = line_part(shape, out, in.is_x, line < in.extent ? line : 0,
                               item_line(in.shape, unit_index(in, i), UNIT));
        if (!gathers_depth(shape, in.is_x))
            offset += depth_offset(in.access, k, shape.block_shift);
        sources[i].offset = opaque((u32)((u64)offset / (in.reading == READ_ALIGNED ? UNIT : 1)));
        sources[i].bytes = clamp_to(in.extent - line, UNIT) * INPUT_BYTES;
    }
}

// The values of k from a thread's unit `i` on.
FUNCTION int unit_depth(input in, int i, int depth_left) {
    return depth_left - item_k(in.shape, own_copier(), UNIT) - item_k(in.shape, i * COPIERS, UNIT);
}

// What is to be read of a thread's unit `i`. The rest of it becomes 0.
FUNCTION int unit_bytes(input in, unit_source source, int i, int depth_left) {
    int left = unit_depth(in, i, depth_left);
    if (!in.shape.depth_major)
        return left > 0 ? source.bytes : 0;
    // The unused lines of such a Y all point at line 0, for which all work-groups would queue.
    bool may_be_unused = !in.is_x && (IS_NARROW || SEGMENT < WIDTH);
    return may_be_unused && source.bytes == 0 ? 0 : clamp_to(left, UNIT) * INPUT_BYTES;
}

FUNCTION int unit_offset(panel p, panel stage, int i) {
    int own = panel_offset(stage, item_line(p, own_copier(), UNIT), item_k(p, own_copier(), UNIT));
    return panel_beyond(stage, own, item_line(p, i * COPIERS, UNIT), item_k(p, i * COPIERS, UNIT));
}

// Starts to copy a thread's unit `i`. `first` is where line 0 has the step's first k.
FUNCTION void copy_unit(input in, unit_source from, int i, GLOBAL const u8 *first, int depth_left,
                        LOCAL u8 *target) {
    LOCAL u8 *place = target + unit_offset(in.shape, stage_panel(in), i);
    GLOBAL const u8 *source = first + (u64)opaque(from.offset) * 16; // Else it is kept in 64 bits.
    int bytes = unit_bytes(in, from, i, depth_left);
    if (!has_units(in))
        return;
    if (IS_NARROW && in.is_x)
        start_streaming_copy(place, source, bytes, in.access.streams);
    else if (WHOLE_UNITS)
        start_copy_if(place, source, bytes > 0);
    else
        start_copy(place, source, bytes);
}

FUNCTION void copy_aligned(input in, const unit_source *sources, GLOBAL const u8 *first,
                           int depth_left, LOCAL u8 *target) {
    UNROLL
    for (int i = 0; i < OWN_UNITS(in.shape.lines); i++)
        copy_unit(in, sources[i], i, first, depth_left, target);
}

// An X that is gathered along the depth has other rows in each step. They are fetched a step ahead.
FUNCTION void fetch_rows(matmul_arguments shape, input x, output out, int first_k, int *rows) {
    UNROLL
    for (int i = 0; i < OWN_UNITS(HEIGHT); i++) {
        int k = item_k(x.shape, unit_index(x, i), UNIT);
        rows[i] = gathered_row(shape, out, first_k + min(k, shape.depth - first_k));
    }
}

FUNCTION void copy_gathered(input x, const unit_source *sources, const int *rows, int depth_left,
                            LOCAL u8 *target) {
    unit_source moved[OWN_UNITS(HEIGHT)];
    UNROLL
    for (int i = 0; i < OWN_UNITS(HEIGHT); i++) {
        moved[i] = sources[i];
        moved[i].offset += (u32)rows[i] * (u32)((u64)x.access.depth_inner / UNIT);
    }
    copy_aligned(x, moved, x.memory + x.access.origin * INPUT_BYTES, depth_left, target);
}

FUNCTION void copy_element(LOCAL u8 *target, GLOBAL const u8 *source, bool inside) {
    if (INPUT_BYTES == 2)
        *(LOCAL u16 *)target = inside ? *(GLOBAL const u16 *)source : 0;
    else if (INPUT_BYTES == 4)
        *(LOCAL u32 *)target = inside ? *(GLOBAL const u32 *)source : 0;
    else
        *(LOCAL u64 *)target = inside ? *(GLOBAL const u64 *)source : 0;
}

FUNCTION u32 word_between(u32 low, u32 high, u32 skew) {
    return INPUT_BYTES == 2 ? (u32)(((u64)high << 32 | low) >> (skew & 2) * 8) : low;
}

// The 16 bytes that start `skew` bytes into these 32.
FUNCTION uint4 unit_between(uint4 low, uint4 high, u32 skew) {
    bool far = skew & 8, odd = skew & 4;
    u32 a = far ? low.z : low.x, b = far ? low.w : low.y, c = far ? high.x : low.z;
    u32 d = far ? high.y : low.w, e = far ? high.z : high.x, f = far ? high.w : high.y;
    u32 v = odd ? b : a, w = odd ? c : b, x = odd ? d : c, y = odd ? e : d, z = odd ? f : e;
    return make_uint4(word_between(v, w, skew), word_between(w, x, skew), word_between(x, y, skew),
                      word_between(y, z, skew));
}

// Whether the elements around a thread's unit `i` are the operand's own. `at` counts from its
// first.
FUNCTION bool has_own_neighbours(matmul_arguments shape, input in, output out, int i, u32 at,
                                 int depth_left) {
    if (in.reading == READ_SKEWED)
        return at - UNIT < (u32)max(in.access.span - 3 * UNIT, (i64)0);
    int extent = in.shape.depth_major ? shape.depth : in.extent;
    int left =
        in.shape.depth_major ? unit_depth(in, i, depth_left) : extent - unit_line(in, out, i);
    return left >= 2 * UNIT && extent - left >= UNIT;
}

// For unaligned rows: loads the two aligned units around each unit and shifts them, if those hold
// only the operand's own elements. The rest goes element by element. `start` counts from the
// operand's first element.
FUNCTION void copy_skewed(matmul_arguments shape, input in, output out, const unit_source *sources,
                          u32 start, int depth_left, LOCAL u8 *target) {
    GLOBAL const u8 *origin = in.memory + in.access.origin * INPUT_BYTES;
    int count = min(OWN_UNITS(in.shape.lines), SKEWED_AT_ONCE);
    UNROLL
    for (int first = 0; first < OWN_UNITS(in.shape.lines); first += count) {
        uint4 low[SKEWED_AT_ONCE], high[SKEWED_AT_ONCE];
        bool loaded[SKEWED_AT_ONCE];
        UNROLL
        for (int j = 0; j < count; j++) {
            u32 at = start + sources[first + j].offset;
            GLOBAL const u8 *source = origin + (u64)at * INPUT_BYTES;
            GLOBAL const uint4 *pair = (GLOBAL const uint4 *)(source - ((size_t)source & 15));
            int bytes = unit_bytes(in, sources[first + j], first + j, depth_left);
            loaded[j] = bytes >= (in.shape.depth_major ? 16 : 1) &&
                        has_own_neighbours(shape, in, out, first + j, at, depth_left);
            low[j] = loaded[j] ? pair[0] : make_uint4(0, 0, 0, 0);
            high[j] = loaded[j] ? pair[1] : make_uint4(0, 0, 0, 0);
        }
        UNROLL
        for (int j = 0; j < count && has_units(in); j++) {
            GLOBAL const u8 *source =
                origin + (u64)(start + sources[first + j].offset) * INPUT_BYTES;
            LOCAL u8 *place = target + unit_offset(in.shape, stage_panel(in), first + j);
            *(LOCAL uint4 *)place = unit_between(low[j], high[j], (u32)(size_t)source);
            int bytes = loaded[j] ? 0 : unit_bytes(in, sources[first + j], first + j, depth_left);
            NO_UNROLL
            for (int byte = 0; byte < bytes; byte += INPUT_BYTES)
                copy_element(place + byte, source + byte, true);
        }
    }
}

FUNCTION void copy_elements(matmul_arguments shape, input in, output out, i64 start, int depth_left,
                            LOCAL u8 *target) {
    _Pragma("unroll 4") for (int index = (int)own_copier(); index < in.shape.lines * DEPTH;
                             index += COPIERS) {
        int place = item_line(in.shape, index, 1), k = item_k(in.shape, index, 1);
        int line = source_line(in, out, place);
        i64 offset = start + line_part(shape, out, in.is_x, line, place) +
                     depth_part(shape, out, in.is_x, shape.depth - depth_left, k);
        copy_element(target + panel_offset(stage_panel(in), place, k),
                     in.memory + offset * INPUT_BYTES, line < in.extent && k < depth_left);
    }
}

#endif
