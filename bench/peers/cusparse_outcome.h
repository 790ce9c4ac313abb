// What a status of cuSPARSE means for a measurement.
#ifndef BENCH_PEERS_CUSPARSE_OUTCOME_H
#define BENCH_PEERS_CUSPARSE_OUTCOME_H

#include "base/outcome.h"

#include <cusparse.h>

// A problem that the library or the device cannot take is skipped.
static inline bool cusparse_outcome(cusparseStatus_t status,
                                    const char *(*describe)(cusparseStatus_t)) {
    if (status == CUSPARSE_STATUS_NOT_SUPPORTED || status == CUSPARSE_STATUS_ARCH_MISMATCH ||
        status == CUSPARSE_STATUS_ALLOC_FAILED)
        return SKIP("cuSPARSE: %s", describe(status));
    return status == CUSPARSE_STATUS_SUCCESS || FAIL("cuSPARSE: %s", describe(status));
}

#endif
