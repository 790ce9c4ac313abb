// Puts block rows of a sparse X that have many columns in common into one band, which then loads
// fewer steps of Y.
#ifndef BSP_MATMUL_BANDS_H
#define BSP_MATMUL_BANDS_H

#include "ops/matmul/problem.h"

// Reorders `rows`, which comes as 0 to `count` - 1, so that each run of `band_rows` is a band.
// `deep` neighbouring block columns count as one.
blksp_status bsp_choose_band_rows(const bsp_matmul_problem *problem, int64_t batch, int band_rows,
                                  int deep, int32_t *rows, int64_t count);

#endif
