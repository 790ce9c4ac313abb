// What gather, scatter and the distribution layout share: checks, the choice of a walk, launches.
#ifndef BSP_INDEX_CALL_H
#define BSP_INDEX_CALL_H

#include "blksp/index.h"
#include "ops/common/movement.h"
#include "ops/common/report.h"

#include "kernels/index/arguments.h"

// A checked call. Its memories are the kernels' INDEX_PARAMETERS.
typedef struct bsp_index_call {
    blksp_context *context;
    index_call arguments;
    bsp_matrix index, source, output;
    const blksp_layout *indexed; // NULL for the distribution layout.
    bsp_memory cells, report;
    int threads; // Of a work-group that owns a strip.
    bool deterministic;
} bsp_index_call;

// Checks all that concerns the index alone, which may be of any integer dtype, and the options.
blksp_status bsp_index_call_begin(blksp_context *context, int axis, const blksp_tensor *index,
                                  const blksp_index_options *options, bsp_index_call *call);

// Checks the index against the shape and grid of the tensor `name` that it points into.
blksp_status bsp_index_call_aim(bsp_index_call *call, const char *name,
                                const blksp_layout_info *indexed);

typedef struct bsp_index_operands {
    const blksp_tensor *source, *output;
    const char *source_name, *output_name;
    bool scatters; // The index points into the output, not into the source.
} bsp_index_operands;

// Both of the above, and the checks of the two other tensors.
blksp_status bsp_index_call_check(blksp_context *context, bsp_index_operands operands, int axis,
                                  const blksp_tensor *index, const blksp_index_options *options,
                                  bsp_index_call *call);

// Whether the walk of strips.h suits the call, and if so sets the lines of a strip: about
// `elements` of the output. If the indexed tensor's are `limited` to that, a longer line takes
// several rounds. A strip of columns must have room for `least_columns`.
bool bsp_index_choose_strips(bsp_index_call *call, int64_t elements, bool limited,
                             int least_columns);

// Launches a kernel with a group for each strip of the output.
blksp_status bsp_index_launch_strips(const bsp_index_call *call, const bsp_kernel *kernel);

// Launches a kernel with a thread for every four stored elements of `covered`.
blksp_status bsp_index_launch_bands(const bsp_index_call *call, const bsp_kernel_spec *spec,
                                    const bsp_matrix *covered);

// The start of a kernel's specialisation.
bsp_kernel_spec bsp_index_spec(const char *file, const char *entry, blksp_dtype index, int threads,
                               int in_flight);

typedef struct bsp_strip_form {
    blksp_dtype dtype, index;
    int combine, axis;
    bool is_backward;
    bool has_short_map; // For up to 256 blocks along the axis, which lets more groups run at once.
    bool is_large;      // For long columns: 90 KB of local memory and 512 threads.
} bsp_strip_form;

// The kernels. `combine` is from KEEP_LAST to ADD_FIXED_POINT.
bsp_kernel_spec bsp_gather_spec(blksp_dtype dtype, blksp_dtype index, bool only_winners);
bsp_kernel_spec bsp_gather_strips_spec(blksp_dtype dtype, blksp_dtype index);
bsp_kernel_spec bsp_scatter_spec(blksp_dtype dtype, blksp_dtype index, int combine);
bsp_kernel_spec bsp_scatter_strips_spec(bsp_strip_form form);
bsp_kernel_spec bsp_distribution_spec(blksp_dtype index);

#endif
