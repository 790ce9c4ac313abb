// What each rearrangement does to a shape and its elements. Layouts and data both follow from this.
#ifndef BSP_LAYOUT_REARRANGEMENT_H
#define BSP_LAYOUT_REARRANGEMENT_H

#include "layout/layout.h"

#define FUNCTION static inline
#include "kernels/rearrange/element_map.h"
#undef FUNCTION

typedef struct bsp_rearrangement {
    blksp_layout_shape shape; // Of the result.
    element_map map;          // Means nothing if the result has no elements.
} bsp_rearrangement;

// Each element stays where it is.
bsp_rearrangement bsp_describe_copy(blksp_layout_shape result);
bsp_rearrangement bsp_describe_transpose(blksp_layout_shape source);

// These check their arguments, but not whether the result is within the limits of a layout.
blksp_status bsp_describe_repeat(blksp_layout_shape source, const int64_t repeats[3],
                                 bsp_rearrangement *out);
blksp_status bsp_describe_interleave(blksp_layout_shape source, int64_t repeats,
                                     bsp_rearrangement *out);
blksp_status bsp_describe_split(blksp_layout_shape source, int axis, int64_t partitions,
                                bsp_rearrangement *out);
blksp_status bsp_describe_merge(blksp_layout_shape source, int axis, int64_t partitions,
                                bsp_rearrangement *out);

// Fails unless `layout`, of the argument `name`, has the shape and block size of the result.
blksp_status bsp_require_result_shape(const bsp_rearrangement *how, const blksp_layout *layout,
                                      const char *name);

#endif
