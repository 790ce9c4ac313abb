#include "ops/common/movement.h"

#include "base/error.h"
#include "base/host.h"
#include "jit/fill.h"
#include "layout/layout.h"

enum {
    // This many neighbouring threads read neighbouring items, if the line is long enough.
    COALESCED_LANES = 32
};

bsp_kernel_spec bsp_movement_spec(const char *file, const char *entry, int in_flight) {
    bsp_kernel_spec spec = {.file = file, .entry = entry};
    bsp_define(&spec, "THREADS", BSP_MOVEMENT_THREADS);
    bsp_define(&spec, "IN_FLIGHT", in_flight);
    return spec;
}

void bsp_define_floats(bsp_kernel_spec *spec, blksp_dtype dtype, int unit_bytes) {
    bsp_define(spec, "DTYPE", dtype);
    bsp_define(spec, "UNIT_BYTES", unit_bytes);
}

bsp_kernel_spec bsp_unit_spec(const char *file, const char *entry, int in_flight, int unit_bytes) {
    bsp_kernel_spec spec = bsp_movement_spec(file, entry, in_flight);
    bsp_define(&spec, "UNIT_BYTES", unit_bytes);
    return spec;
}

blksp_status bsp_clear(blksp_context *context, bsp_memory memory, size_t offset, size_t bytes) {
    return bsp_fill(context, memory, offset, 0, bytes);
}

blksp_status bsp_movement_launch(blksp_context *context, const bsp_kernel_spec *spec,
                                 int64_t groups, const bsp_argument *arguments, size_t count) {
    const bsp_kernel *kernel;
    BSP_TRY(bsp_kernel_get(context, spec, &kernel));
    const bsp_launch launch = {groups, BSP_MOVEMENT_THREADS, arguments, (int)count};
    return bsp_kernel_launch(context, kernel, &launch);
}

int bsp_unit_bytes(const bsp_matrix *dense, int block, int limit) {
    int64_t element_bytes = (int64_t)blksp_dtype_size(dense->dtype);
    if (dense->column_stride != 1)
        return (int)element_bytes;
    int64_t steps = dense->batch_stride | dense->row_stride | dense->columns | block;
    int64_t widest = (steps & -steps) * element_bytes;
    return (int)bsp_min(widest, bsp_min(dense->alignment, limit));
}

dense_view bsp_dense_view(const bsp_matrix *dense, int unit_bytes) {
    int64_t element_bytes = (int64_t)blksp_dtype_size(dense->dtype);
    return (dense_view){.offset = (i64)dense->offset,
                        .batch_stride = dense->batch_stride * element_bytes,
                        .row_stride = dense->row_stride * element_bytes,
                        .unit_stride = dense->column_stride * unit_bytes,
                        .rows = (i32)dense->rows,
                        .row_units = (i32)(dense->columns * element_bytes / unit_bytes)};
}

bool bsp_has_units(const bsp_matrix *matrix, int64_t elements) {
    int bytes = (int)bsp_min(elements * (int64_t)blksp_dtype_size(matrix->dtype), BSP_WIDEST_UNIT);
    if (matrix->layout)
        return matrix->layout->info.shape.block >= elements && matrix->alignment >= bytes;
    return matrix->columns % elements == 0 &&
           bsp_unit_bytes(matrix, (int)elements, BSP_WIDEST_UNIT) >= bytes;
}

i32 bsp_block_units_shift(blksp_dtype dtype, int block, int unit_bytes) {
    return bsp_log2(block * (int64_t)blksp_dtype_size(dtype)) - bsp_log2(unit_bytes);
}

uint64_t bsp_element_bits(double value, blksp_dtype dtype) {
    if (!bsp_dtype_is_float(dtype))
        return (uint64_t)(int64_t)value;
    if (bsp_is_half(dtype))
        return dtype == BLKSP_F16 ? blksp_f16_from_double(value) : blksp_bf16_from_double(value);
    const union {
        double real;
        uint64_t bits;
    } wide = {value};
    const union {
        float real;
        uint32_t bits;
    } narrow = {(float)value};
    return dtype == BLKSP_F64 ? wide.bits : narrow.bits;
}

uint64_t bsp_repeat_element(uint64_t bits, blksp_dtype dtype) {
    for (size_t width = 8 * blksp_dtype_size(dtype); width < 64; width *= 2)
        bits = (bits & ((UINT64_C(1) << width) - 1)) | bits << width;
    return bits;
}

line_grid bsp_line_grid(int64_t lines, int64_t items, int items_per_thread, int64_t *groups) {
    int64_t wanted =
        bsp_max(bsp_ceil_div(items, items_per_thread), bsp_min(items, COALESCED_LANES));
    int64_t lanes = 1;
    while (lanes < wanted && lanes < BSP_MOVEMENT_THREADS)
        lanes *= 2;
    int64_t tiles = bsp_ceil_div(items, lanes * items_per_thread);
    *groups = tiles * bsp_ceil_div(lines, BSP_MOVEMENT_THREADS / lanes);
    // If `tiles` does not fit, neither does `groups`, and the launch is refused.
    return (line_grid){.tiles = (i32)tiles, .lane_shift = bsp_log2(lanes)};
}

strip_grid bsp_strip_grid(const bsp_matrix *dense, int block, int unit_bytes, int height,
                          int64_t *groups) {
    int64_t block_rows = bsp_ceil_div(dense->rows, block);
    int64_t strip_rows = bsp_min(height, block);
    int64_t strips = dense->batch * block_rows * (block / strip_rows);
    int64_t row_units = bsp_dense_view(dense, unit_bytes).row_units;
    return (strip_grid){.lines = bsp_line_grid(strips, row_units, 1, groups),
                        .block_rows = (i32)block_rows,
                        .total_block_rows = (i32)(dense->batch * block_rows),
                        .block_shift = bsp_log2(block),
                        .block_units_shift = bsp_block_units_shift(dense->dtype, block, unit_bytes),
                        .height_shift = bsp_log2(strip_rows)};
}

blksp_status bsp_check_conversion(const blksp_context *context, const blksp_tensor *dense,
                                  const blksp_tensor *sparse, bool writes_dense,
                                  bsp_matrix *dense_out, bsp_matrix *sparse_out) {
    BSP_REQUIRE(context);
    if (sparse && !sparse->layout)
        return BSP_INVALID("sparse.layout is NULL, but sparse must be a compressed tensor");
    BSP_TRY(bsp_matrix_from_tensor(context, dense, "dense",
                                   (writes_dense ? BSP_OUTPUT : BSP_INPUT) | BSP_ANY_BLOCK,
                                   dense_out));
    BSP_TRY(bsp_matrix_from_tensor(context, sparse, "sparse",
                                   (writes_dense ? BSP_INPUT : BSP_OUTPUT) | BSP_ANY_BLOCK,
                                   sparse_out));
    BSP_TRY(bsp_require_dense(dense_out));
    BSP_TRY(bsp_require_same_dtype(dense_out, sparse_out));
    BSP_TRY(bsp_require_same_shape(dense_out, sparse_out));
    return writes_dense ? bsp_require_disjoint(dense_out, sparse_out)
                        : bsp_require_disjoint(sparse_out, dense_out);
}
