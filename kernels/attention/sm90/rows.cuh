// Copies rows that lie anywhere into shared memory, as TMA would leave them.
#ifndef ATTENTION_SM90_ROWS_CUH
#define ATTENTION_SM90_ROWS_CUH

#include "kernels/attention/sm90/products.cuh"

// Eight threads share a row. This is the place of the thread's 16 bytes in it.
FUNCTION u32 unit_offset(int row) {
    return swizzled(row * ROW_BYTES + local_id() % 8 * 16, ROW_BYTES);
}

// The thread's unit of each chunk of the row that starts at `source`.
template <int chunks, int tensor_rows>
FUNCTION void copy_row(u32 target, const u16 *source, bool exists, int features) {
    int feature = local_id() % 8 * 8;
    UNROLL
    for (int chunk = 0; chunk < chunks; chunk++)
        copy_or_clear(target + chunk * tensor_rows * ROW_BYTES, source + chunk * 64 + feature,
                      exists && (chunk < chunks - 1 || chunk * 64 + feature < features));
}

// A warp copies `rows` queries of a slice to `first`, a multiple of eight rows into a tensor. Lane
// l has the `token` of the l-th.
template <int chunks, int tensor_rows, int rows>
FUNCTION void gather_queries(u32 first, const u16 *slice, i64 stride, int features, int token) {
    int row = local_id() % 32 / 8;
    u32 target = first + unit_offset(row);
    UNROLL
    for (int i = 0; i < rows; i += 4) {
        int own = from_lane(token, row + i);
        copy_row<chunks, tensor_rows>((target ^ i % 8 * 16) + i * ROW_BYTES, slice + own * stride,
                                      own != NO_TOKEN, features);
    }
}

#endif
