// output[b, i, j] = source[b, i, index[b, i, j]], or 0.
//
// A work-group owns a strip of the output, and a thread some of its quads. Wherever the indices
// point, the work-group reads the same few rows of the source, which stay in its first-level cache.
//
// Options:
//   INDEX_BYTES, INDEX_IS_SIGNED  The dtype of the indices.
//   VALUE_BYTES                   Bytes of an element.
//   IN_FLIGHT                     Quads that a thread loads before it uses any.
//   THREADS                       Threads in a work-group.
//   OCCUPANCY                     Work-groups that must fit a compute unit.
#define AXIS 2
#include "kernels/index/strips.h"

FUNCTION quad_bits gather_quad(index_call call, LOCAL const u16 *map, GLOBAL const u8 *source,
                               i32 row, const i32 indices[QUAD]) {
    quad_bits values = zero_quad();
    UNROLL
    for (int i = 0; i < QUAD; i++) {
        u32 block = map_index(call, map, indices[i]);
        u32 distance =
            (block << 2 * call.block_shift) + row + low_bits(indices[i], call.block_shift);
        u64 bits =
            block == ABSENT ? 0 : load_bits(source + (u64)distance * VALUE_BYTES, VALUE_BYTES);
        set_quad_element(&values, VALUE_BYTES, i, bits);
    }
    return values;
}

OCCUPANCY_KERNEL(THREADS, OCCUPANCY)
gather_strips(INDEX_PARAMETERS) {
    LOCAL_ARRAY(u16, map, 1 + MAP_BLOCKS);
    strip own = find_strip(call, call.index, call.index, index_table);
    strip indexed = find_strip(call, call.index, call.indexed, indexed_table);
    build_map(call, indexed, 0, map);
    group_barrier();

    i64 start = strip_start(call, own);
    GLOBAL const u8 *index = index_memory + call.index_offset + start * INDEX_BYTES;
    GLOBAL u8 *output = output_memory + call.output_offset + start * VALUE_BYTES;
    i64 source_start = call.source_offset + strip_start(call, indexed) * VALUE_BYTES;
    GLOBAL const u8 *source =
        (GLOBAL const u8 *)opaque_wide((size_t)(source_memory + source_start));
    i32 elements = strip_elements(call, own), step = WORK_ITEMS(THREADS) * QUAD;
    NO_UNROLL
    for (i32 first = local_id() * QUAD; first < elements; first += IN_FLIGHT * step) {
        // Past the end of the strip a thread takes its first quad again. Without branches, all the
        // loads are in flight at once.
        i32 at[IN_FLIGHT], indices[IN_FLIGHT][QUAD];
        index_quad quads[IN_FLIGHT];
        quad_bits values[IN_FLIGHT];
        UNROLL
        for (int i = 0; i < IN_FLIGHT; i++) {
            at[i] = first + i * step < elements ? first + i * step : first;
            quads[i] = load_index_quad(call, own, index, at[i]);
        }
        UNROLL
        for (int i = 0; i < IN_FLIGHT; i++)
            check_index_quad(call, report, own, quads[i], at[i], indices[i]);
        UNROLL
        for (int i = 0; i < IN_FLIGHT; i++)
            values[i] = gather_quad(call, map, source,
                                    line_of(call, own, at[i]) << call.block_shift, indices[i]);
        UNROLL
        for (int i = 0; i < IN_FLIGHT; i++)
            if (first + i * step < elements)
                store_quad(output + strip_distance(call, own, at[i]) * VALUE_BYTES, VALUE_BYTES,
                           values[i]);
    }
}
