// What the checks of an attention call share. A rule about an absent tensor holds.
#ifndef BSP_ATTENTION_RULES_H
#define BSP_ATTENTION_RULES_H

#include "base/error.h"
#include "ops/attention/call.h"
#include "ops/common/checks.h"

#define ONE_OF(value) (1u << (value))
#define FLOATS (ONE_OF(BLKSP_F16) | ONE_OF(BLKSP_BF16) | ONE_OF(BLKSP_F32))

static inline const bsp_matrix *matrix_of(const bsp_attention_call *call, bsp_role role) {
    return &call->arrays[role].matrix;
}

// A compressed tensor counts as rank 3, and an absent one as 0.
static inline int rank_of(const bsp_attention_call *call, bsp_role role) {
    const blksp_tensor *tensor = call->given[role];
    return !tensor ? 0 : tensor->layout ? 3 : tensor->rank;
}

static inline blksp_status require_dtype(const bsp_attention_call *call, bsp_role role,
                                         unsigned dtypes, const char *rule) {
    if (!call->given[role] || dtypes & ONE_OF(matrix_of(call, role)->dtype))
        return BLKSP_OK;
    return BSP_INVALID("%s is %s, but must be %s", bsp_role_name(role),
                       blksp_dtype_name(matrix_of(call, role)->dtype), rule);
}

static inline blksp_status require_dtype_of(const bsp_attention_call *call, bsp_role role,
                                            bsp_role model) {
    return call->given[role] ? bsp_require_same_dtype(matrix_of(call, role), matrix_of(call, model))
                             : BLKSP_OK;
}

static inline blksp_status require_rank(const bsp_attention_call *call, bsp_role role, int least,
                                        int most, const char *axes) {
    int rank = rank_of(call, role);
    if (!call->given[role] || (rank >= least && rank <= most))
        return BLKSP_OK;
    return BSP_INVALID("%s has rank %d, but its shape must be %s", bsp_role_name(role), rank, axes);
}

static inline blksp_status require_dense(const bsp_attention_call *call, bsp_role role, int least,
                                         int most, const char *axes) {
    BSP_TRY(bsp_require_dense(matrix_of(call, role)));
    return require_rank(call, role, least, most, axes);
}

// `rule` says where `wanted` comes from.
static inline blksp_status require_extent(const char *name, const char *axis, int64_t extent,
                                          int64_t wanted, const char *rule) {
    if (extent == wanted)
        return BLKSP_OK;
    return BSP_INVALID("%s has %" PRId64 " %s, but must have %" PRId64 ", %s", name, extent, axis,
                       wanted, rule);
}

static inline blksp_status require_beside(const bsp_attention_call *call, bsp_role role,
                                          bsp_role needed) {
    if (!call->given[role] || call->given[needed])
        return BLKSP_OK;
    return BSP_INVALID("%s is NULL, but must be given with %s", bsp_role_name(needed),
                       bsp_role_name(role));
}

// These two refuse what could be for each sequence or for each head.
blksp_status bsp_layout_sharing(const bsp_attention_call *call, const char *name,
                                const blksp_layout *layout, bsp_sharing *out);
blksp_status bsp_tensor_sharing(const bsp_attention_call *call, bsp_role role, bsp_sharing *out);

// The first comes before the extents are known, and the others after all else.
blksp_status bsp_check_pools(const bsp_attention_call *call);
blksp_status bsp_check_page_table(const bsp_attention_call *call);
blksp_status bsp_check_selection(bsp_attention_call *call);
blksp_status bsp_check_functions(const bsp_attention_call *call);
blksp_status bsp_check_full_blocks(const bsp_attention_call *call);

#endif
