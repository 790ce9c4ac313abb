// A scheduled and compiled product.
#ifndef BSP_MATMUL_PLAN_H
#define BSP_MATMUL_PLAN_H

#include "ops/matmul/pack.h"
#include "ops/matmul/tensor_maps.h"
#include "ops/matmul/tier.h"
#include "plan/tuning/tuning.h"

// All of a checked tensor that a plan depends on. It has no padding, so memcmp compares two.
typedef struct bsp_signature {
    uint64_t layout_id; // 0 if dense.
    int64_t dtype, aligned;
    int64_t extents[3], strides[3];
} bsp_signature;

bsp_signature bsp_signature_of(const bsp_matrix *matrix);

// Holds neither its context nor its layouts, so that a context can keep it.
typedef struct bsp_plan {
    blksp_matmul_plan_info info;
    char kernel_name[48], tile_text[224];
    bsp_tuning_note tuning;
    bool swapped;
    const bsp_kernel *kernel, *join_kernel;
    int threads;
    int64_t groups, groups_per_launch, join_groups;
    bsp_table schedule;
    matmul_arguments arguments;
    bsp_matmul_maps maps; // Of the Hopper tier.
    bsp_pack pack;
    bsp_gemm gemm;
    int64_t gemm_batch; // 0 unless CLBlast is used.
} bsp_plan;

// Fills `out`, which must then stay where it is, and be released also after a failure.
blksp_status bsp_plan_build(blksp_context *context, const bsp_matmul_call *call, bsp_plan *out);
void bsp_plan_release(bsp_plan *plan);

// The tensors of `call` must match the plan. `scratch` has the plan's `scratch_bytes`.
blksp_status bsp_plan_launch(blksp_context *context, bsp_plan *plan, const bsp_matmul_call *call,
                             double alpha, double beta, bsp_memory scratch);

#endif
