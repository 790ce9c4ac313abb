// A checked call of blksp_select_blocks(), and this folder's kernels.
#ifndef BSP_SELECT_CALL_H
#define BSP_SELECT_CALL_H

#include "blksp/selection.h"
#include "ops/common/movement.h"

#include "kernels/select/arguments.h"

// Slices, lines and members are those of kernels/select/arguments.h.
typedef struct bsp_select_call {
    blksp_select_options options;
    bsp_array q, k, indices, counts, lengths; // The last two are zeroed if absent.
    int64_t group;                            // The query heads of a key head.
    int64_t members, rows, columns;
    int64_t slices, key_slices; // Fewer of k, if all sequences have the same means.
} bsp_select_call;

blksp_status bsp_select_check(const blksp_context *context, const blksp_tensor *q,
                              const blksp_tensor *k, const blksp_tensor *indices,
                              const blksp_tensor *counts, const blksp_select_options *options,
                              bsp_select_call *call);

// Of an array's last `rank` axes.
select_view bsp_select_view(const bsp_array *array, int rank);

bsp_kernel_spec bsp_select_pool_spec(blksp_dtype dtype, int unit_bytes);
bsp_kernel_spec bsp_select_score_spec(void);
bsp_kernel_spec bsp_select_choose_spec(bool by_mass);
bsp_kernel_spec bsp_select_listed_spec(void);

#endif
