// output[b, i, k] = the source[b, i, j] that have index[b, i, j] = k, combined; 0 if there are
// none. The same along columns if AXIS is 1.
//
// A work-group owns a strip of the indexed tensor. It combines the same lines of the source in
// CELLS cells of local memory, and writes each element once. A strip that does not fit is done in
// rounds: with fewer lines, and if those are still too long, with a window of their blocks.
//
// The backward of KEEP_LAST runs the other way. The cells start with the source, which is then the
// indexed tensor, and each index that has the highest rank takes the element of its cell.
//
// Options:
//   AXIS                              1 or 2.
//   BACKWARD                          1 for that backward.
//   INDEX_BYTES, INDEX_IS_SIGNED      The dtype of the indices.
//   VALUE_BYTES                       Bytes of an element.
//   DTYPE, UNIT_BYTES                 To add floating elements: their dtype, and their bytes again.
//   COMBINE, CELL_WORDS, LOCAL_CELLS  How elements are combined, and where: see cells.h.
//   CELLS                             Cells in local memory.
//   POOL_BYTES                        Local memory: the cells, and then a map that covers the axis.
//   PASSES                            How often each element is deposited: 1 or 2.
//   IN_FLIGHT                         Quads that a thread loads before it uses any.
//   THREADS                           Threads in a work-group.
//   OCCUPANCY                         Work-groups that must fit a compute unit.
#include "kernels/index/cells.h"
#include "kernels/index/strips.h"

#define SWEEP (WORK_ITEMS(THREADS) * QUAD)

typedef struct scatter_round {
    strip own, window; // Of the index, and of the indexed tensor.
    bool is_first_window;
    GLOBAL const u8 *index, *source; // Each at the start of its strip, like `output`.
    GLOBAL u8 *output;
} scatter_round;

// IN_FLIGHT quads of a thread, SWEEP elements apart.
typedef struct chunk {
    i32 first;
    index_quad indices[IN_FLIGHT];
    quad_bits values[IN_FLIGHT];
    u32 cells[IN_FLIGHT][QUAD]; // A spare one for a target outside the window.
} chunk;

// Past the end the first quad is read again, which keeps the loads free of branches.
FUNCTION i32 quad_to_load(index_call call, strip own, i32 first, int i) {
    return first + i * SWEEP < strip_elements(call, own) ? first + i * SWEEP : first;
}

FUNCTION quad_bits load_values(index_call call, strip own, GLOBAL const u8 *start, i32 element) {
    return load_quad(start + strip_distance(call, own, element) * VALUE_BYTES, VALUE_BYTES);
}

FUNCTION void load_chunk(index_call call, const scatter_round *now, i32 first, chunk *held) {
    held->first = first;
    UNROLL
    for (int i = 0; i < IN_FLIGHT; i++) {
        i32 at = quad_to_load(call, now->own, first, i);
        held->indices[i] = load_index_quad(call, now->own, now->index, at);
        held->values[i] = BACKWARD ? zero_quad() : load_values(call, now->own, now->source, at);
    }
}

// The cell for element k of the quad `at` and a `step` along the axis, within their block. A line's
// cells are neighbours. In a strip of columns, the quads of one row often have the same step, so
// each has its cells in another order, which puts them in different banks.
FUNCTION u32 cell_in_block(index_call call, strip own, i32 at, int k, i32 step) {
    i32 line = line_of(call, own, at);
    if (!OF_ROWS)
        step ^= line << ((5 - own.lines_shift) & 3);
    return (u32)(((line + (OF_ROWS ? 0 : k)) << call.block_shift) +
                 low_bits(step, call.block_shift));
}

FUNCTION u32 window_cell(index_call call, strip window, i32 at, int k) {
    if (OF_ROWS)
        return (u32)(at + k);
    return (u32)(at - low_bits(at, run_shift(call, window))) +
           cell_in_block(call, window, at, k, step_of(call, window, at));
}

FUNCTION void find_cells(index_call call, GLOBAL bad_index_record *report, strip own,
                         LOCAL const u16 *map, chunk *held) {
    UNROLL
    for (int i = 0; i < IN_FLIGHT; i++) {
        i32 at = held->first + i * SWEEP, indices[QUAD];
        if (at >= strip_elements(call, own))
            SKIP_THE_REST;
        check_index_quad(call, report, own, held->indices[i], at, indices);
        UNROLL
        for (int k = 0; k < QUAD; k++)
            held->cells[i][k] =
                min(map_index(call, map, indices[k]) + cell_in_block(call, own, at, k, indices[k]),
                    CELLS + (u32)local_id() % SPARE_CELLS);
    }
}

// An element's number in the strip serves as its rank, since that grows along the axis.
FUNCTION void deposit_chunk(index_call call, strip own, const chunk *held, cell_pointer cells,
                            int pass) {
    UNROLL
    for (int i = 0; i < IN_FLIGHT; i++) {
        i32 at = held->first + i * SWEEP;
        if (at >= strip_elements(call, own))
            SKIP_THE_REST;
        u32 largest[QUAD];
        UNROLL
        for (int k = 0; k < QUAD; k++)
            largest[k] = pass > 0 ? cells[held->cells[i][k]] : 0;
        UNROLL
        for (int k = 0; k < QUAD; k++)
            deposit(cells + held->cells[i][k], pass, quad_element(held->values[i], VALUE_BYTES, k),
                    (u32)(1 + at + k), largest[k]);
    }
}

// Each window adds its own winners to what the earlier ones wrote.
FUNCTION void write_winners(index_call call, const scatter_round *now, const chunk *held,
                            cell_pointer cells) {
    UNROLL
    for (int i = 0; i < IN_FLIGHT; i++) {
        i32 at = held->first + i * SWEEP;
        if (at >= strip_elements(call, now->own))
            SKIP_THE_REST;
        GLOBAL u8 *target = now->output + strip_distance(call, now->own, at) * VALUE_BYTES;
        quad_bits values = now->is_first_window ? zero_quad() : load_quad(target, VALUE_BYTES);
        quad_bits results = zero_quad();
        UNROLL
        for (int k = 0; k < QUAD; k++) {
            u32 cell = held->cells[i][k];
            bool wins = cell < CELLS && cells[cell] == (u32)(1 + at + k);
            set_quad_element(&results, VALUE_BYTES, k,
                             wins ? finish(cells + cell) : quad_element(values, VALUE_BYTES, k));
        }
        store_quad(target, VALUE_BYTES, results);
    }
}

FUNCTION void clear_cells(cell_pointer cells, i32 count) {
    NO_UNROLL
    for (i32 at = local_id() * QUAD; at < count; at += SWEEP) {
        UNROLL
        for (int word = 0; word < (BACKWARD ? 1 : CELL_WORDS); word++)
            *(LOCAL uint4 *)cell_word(cells + at, word) = make_uint4(0, 0, 0, 0);
    }
}

FUNCTION void read_window(index_call call, const scatter_round *now, cell_pointer cells) {
    i32 elements = strip_elements(call, now->window);
    NO_UNROLL
    for (i32 first = local_id() * QUAD; first < elements; first += IN_FLIGHT * SWEEP) {
        quad_bits values[IN_FLIGHT];
        UNROLL
        for (int i = 0; i < IN_FLIGHT; i++)
            values[i] = load_values(call, now->window, now->source,
                                    quad_to_load(call, now->window, first, i));
        UNROLL
        for (int i = 0; i < IN_FLIGHT * QUAD; i++) {
            i32 at = first + i / QUAD * SWEEP;
            if (at < elements)
                keep_element(cells + window_cell(call, now->window, at, i % QUAD),
                             quad_element(values[i / QUAD], VALUE_BYTES, i % QUAD));
        }
    }
}

FUNCTION void write_window(index_call call, const scatter_round *now, cell_pointer cells) {
    NO_UNROLL
    for (i32 at = local_id() * QUAD; at < strip_elements(call, now->window); at += SWEEP) {
        quad_bits values = zero_quad();
        UNROLL
        for (int k = 0; k < QUAD; k++)
            set_quad_element(&values, VALUE_BYTES, k,
                             finish(cells + window_cell(call, now->window, at, k)));
        store_quad(now->output + strip_distance(call, now->window, at) * VALUE_BYTES, VALUE_BYTES,
                   values);
    }
}

// The first chunk is on its way while local memory is prepared. The second pass goes backwards, so
// it starts with the chunk that is still held, and most strips have no other.
FUNCTION void run_round(index_call call, GLOBAL bad_index_record *report, const scatter_round *now,
                        LOCAL u16 *map, cell_pointer cells) {
    const i32 stride = IN_FLIGHT * SWEEP, elements = strip_elements(call, now->own);
    bool has_quads = local_id() * QUAD < elements;
    chunk held = {0};
    if (has_quads)
        load_chunk(call, now, local_id() * QUAD, &held);
    clear_cells(cells, strip_elements(call, now->window));
    if (BACKWARD)
        read_window(call, now, cells);
    build_map(call, now->window, run_shift(call, now->window), map);
    group_barrier();
    NO_UNROLL
    while (has_quads) {
        find_cells(call, report, now->own, map, &held);
#if IN_FLIGHT == 1
        bool is_last = held.first >= elements - stride;
        // There are registers to load the next chunk while this one is deposited.
        chunk next = held;
        if (!is_last)
            load_chunk(call, now, held.first + stride, &next);
        deposit_chunk(call, now->own, &held, cells, 0);
        if (is_last)
            break;
        held = next;
#else
        deposit_chunk(call, now->own, &held, cells, 0);
        if (held.first >= elements - stride)
            break;
        load_chunk(call, now, held.first + stride, &held);
#endif
    }
    group_barrier();
    NO_UNROLL
    while (PASSES == 2 && has_quads) {
        if (BACKWARD)
            write_winners(call, now, &held, cells);
        else
            deposit_chunk(call, now->own, &held, cells, 1);
        if (held.first < stride)
            break;
        load_chunk(call, now, held.first - stride, &held);
        find_cells(call, 0, now->own, map, &held);
    }
    if (PASSES == 2 && !BACKWARD)
        group_barrier();
    if (!BACKWARD)
        write_window(call, now, cells);
    group_barrier();
}

OCCUPANCY_KERNEL(THREADS, OCCUPANCY)
scatter_strips(INDEX_PARAMETERS) {
    LOCAL_POOL(pool, POOL_BYTES);
    cell_pointer cells = (cell_pointer)pool;
    LOCAL u16 *map = (LOCAL u16 *)cell_word(cells, CELL_WORDS);
    blocked_shape covered = BACKWARD ? call.index : call.indexed;
    strip own = find_strip(call, covered, call.index, index_table);
    strip whole = find_strip(call, covered, call.indexed, indexed_table);
    while (own.lines_shift > LEAST_LINES_SHIFT && whole.blocks << run_shift(call, own) > CELLS)
        own.lines_shift--;

    i32 window_blocks = CELLS >> run_shift(call, own), skipped = 0;
    // A line without blocks still gets a round, which reports its bad indices.
    NO_UNROLL
    do {
        strip window = whole;
        window.line = own.line;
        window.lines_shift = own.lines_shift;
        window.first += skipped;
        window.blocks = min(whole.blocks - skipped, window_blocks);
        i64 start = strip_start(call, own), window_start = strip_start(call, window);
        const scatter_round now = {
            own,
            window,
            skipped == 0,
            index_memory + call.index_offset + start * INDEX_BYTES,
            source_memory + call.source_offset + (BACKWARD ? window_start : start) * VALUE_BYTES,
            output_memory + call.output_offset + (BACKWARD ? start : window_start) * VALUE_BYTES};
        run_round(call, report, &now, map, cells);
        skipped += window.blocks;
        if (skipped == whole.blocks) {
            skipped = 0;
            own.line += 1 << own.lines_shift;
        }
    } while (own.line < whole.line + (1 << whole.lines_shift));
}
