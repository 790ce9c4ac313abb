// Some operations turn small layouts into one beyond the limit, which would take gigabytes and many
// seconds to find by building it. These give a number of blocks that the result has at least, which
// is beyond the limit if the result is. They take little memory.
#ifndef BSP_LAYOUT_RESULT_SIZE_H
#define BSP_LAYOUT_RESULT_SIZE_H

#include "layout/layout.h"

// Of the exact product, which has that grid.
blksp_status bsp_fewest_product_blocks(const blksp_layout *a, const blksp_layout *b,
                                       const blksp_layout_info *grid, int64_t *out);

// Of copies of `source` side by side, in blocks that are no larger. 0 for any other grid.
blksp_status bsp_fewest_copied_blocks(const blksp_layout_info *source,
                                      const blksp_layout_info *grid, int64_t *out);

#endif
