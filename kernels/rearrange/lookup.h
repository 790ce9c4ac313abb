// Finding elements of compressed tensors through their layouts' own tables.
#ifndef REARRANGE_LOOKUP_H
#define REARRANGE_LOOKUP_H

#include "kernels/common/block_search.h"
#include "kernels/rearrange/arguments.h"
#include "kernels/rearrange/element_map.h"

// The element that lies `bytes` into a tensor's storage.
FUNCTION element_place place_of(block_storage tensor, GLOBAL const int4 *coordinates, i64 bytes) {
    i64 element = bytes >> tensor.element_shift;
    int4 block = coordinates[element >> 2 * tensor.block_shift];
    i32 mask = (1 << tensor.block_shift) - 1;
    element_place place = {
        block.x, (block.y << tensor.block_shift) + ((i32)(element >> tensor.block_shift) & mask),
        (block.z << tensor.block_shift) + ((i32)element & mask)};
    return place;
}

FUNCTION bool is_within(block_storage tensor, element_place place) {
    return place.row < tensor.rows && place.column < tensor.columns;
}

FUNCTION i64 storage_bytes(block_storage tensor) {
    return tensor.block_count << (2 * tensor.block_shift + tensor.element_shift);
}

// The byte offset of an element within the shape, or -1 if its block is absent.
FUNCTION i64 find_element(block_storage tensor, GLOBAL const i32 *rows, element_place place) {
    i32 shift = tensor.block_shift, mask = (1 << shift) - 1;
    i64 block =
        find_block(rows, tensor.total_block_rows,
                   place.batch * tensor.block_rows + (place.row >> shift), place.column >> shift);
    if (block < 0)
        return -1;
    i32 within = ((place.row & mask) << shift) + (place.column & mask);
    return tensor.offset + (((block << 2 * shift) + within) << tensor.element_shift);
}

#endif
