// What the operations that move data share: units, grids and checks.
#ifndef BSP_MOVEMENT_H
#define BSP_MOVEMENT_H

#include "jit/program.h"
#include "ops/common/checks.h"

#include "kernels/common/movement_arguments.h"

enum {
    BSP_MOVEMENT_THREADS = 256,
    BSP_WIDEST_UNIT = 16 // Bytes.
};

// The kernels, specialised on the bytes that one load moves, or on a pair of dtypes.
bsp_kernel_spec bsp_to_sparse_spec(int unit_bytes);
bsp_kernel_spec bsp_to_dense_spec(int unit_bytes);
bsp_kernel_spec bsp_block_mask_spec(int unit_bytes, bool ragged);
bsp_kernel_spec bsp_block_mask_any_spec(int element_bytes);
bsp_kernel_spec bsp_cast_spec(void);
bsp_kernel_spec bsp_cast_floats_spec(blksp_dtype source, blksp_dtype target);

// Defines THREADS, and IN_FLIGHT: the loads that a thread issues before it waits for any. Left to
// itself, NVIDIA's assembler delays loads to save registers; a kernel that suffers from that also
// takes OCCUPANCY, which sets its share of them.
bsp_kernel_spec bsp_movement_spec(const char *file, const char *entry, int in_flight);

// The same with UNIT_BYTES, for a kernel that moves bits of any dtype.
bsp_kernel_spec bsp_unit_spec(const char *file, const char *entry, int in_flight, int unit_bytes);

// Defines DTYPE and UNIT_BYTES, for kernels/common/floats.h.
void bsp_define_floats(bsp_kernel_spec *spec, blksp_dtype dtype, int unit_bytes);

// The size of that file's `real`.
static inline size_t bsp_real_bytes(blksp_dtype dtype) {
    return dtype == BLKSP_F64 ? sizeof(double) : sizeof(float);
}

// Of a compressed tensor, overhang included.
static inline int64_t bsp_stored_elements(const bsp_matrix *matrix) {
    return (int64_t)(matrix->bytes / blksp_dtype_size(matrix->dtype));
}

// Enqueues setting a range to zeros. `bytes` may be 0.
blksp_status bsp_clear(blksp_context *context, bsp_memory memory, size_t offset, size_t bytes);

// Compiles the kernel if need be, and enqueues it.
blksp_status bsp_movement_launch(blksp_context *context, const bsp_kernel_spec *spec,
                                 int64_t groups, const bsp_argument *arguments, size_t count);

// The widest unit that is aligned everywhere, at most `limit` bytes, and never crosses the edge of
// a block or of the matrix. At least one element.
int bsp_unit_bytes(const bsp_matrix *dense, int block, int limit);
dense_view bsp_dense_view(const bsp_matrix *dense, int unit_bytes);

// Whether every row can be cut into packed runs of `elements`, a power of two, that are aligned to
// their size or to the widest unit.
bool bsp_has_units(const bsp_matrix *matrix, int64_t elements);

// A block's row holds 2^this units.
i32 bsp_block_units_shift(blksp_dtype dtype, int block, int unit_bytes);

// The element that is nearest to `value`, in the low bytes.
uint64_t bsp_element_bits(double value, blksp_dtype dtype);

// The low bytes of `bits`, which hold one element, repeated to fill 8.
uint64_t bsp_repeat_element(uint64_t bits, blksp_dtype dtype);

// A grid over `lines` of `items`, of which a thread takes `items_per_thread`. Both are positive.
line_grid bsp_line_grid(int64_t lines, int64_t items, int items_per_thread, int64_t *groups);

// A grid over a matrix that has elements, in strips of at most `height` rows, a power of two.
strip_grid bsp_strip_grid(const bsp_matrix *dense, int block, int unit_bytes, int height,
                          int64_t *groups);

// Checks the tensors of a conversion between the two forms.
blksp_status bsp_check_conversion(const blksp_context *context, const blksp_tensor *dense,
                                  const blksp_tensor *sparse, bool writes_dense,
                                  bsp_matrix *dense_out, bsp_matrix *sparse_out);

#endif
