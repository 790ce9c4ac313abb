// The plans that callers hold.
#include "base/error.h"
#include "base/host.h"
#include "ops/matmul/plan.h"

#include <stdlib.h>
#include <string.h>

struct blksp_matmul_plan {
    bsp_plan plan;
    blksp_context *context;
    blksp_layout *layouts[3]; // Of a, b and c; NULL where dense.
    bsp_signature signatures[3];
    bsp_scratch scratch;
};

blksp_status blksp_matmul_plan_create(blksp_context *context, const blksp_tensor *a,
                                      const blksp_tensor *b, const blksp_tensor *c,
                                      const blksp_matmul_options *options,
                                      blksp_matmul_plan **out) {
    BSP_REQUIRE(out);
    *out = NULL;
    BSP_REQUIRE(context);
    bsp_matmul_call call;
    BSP_TRY(bsp_matmul_read_call(context, a, b, c, options, BSP_BUFFER_OPTIONAL, &call));
    blksp_matmul_plan *plan = bsp_allocate(1, sizeof *plan);
    if (!plan)
        return BLKSP_ERROR_HOST_MEMORY;
    plan->context = bsp_context_retain(context);
    const bsp_matrix *matrices[] = {&call.a, &call.b, &call.c};
    for (size_t i = 0; i < BSP_COUNT(matrices); i++) {
        plan->layouts[i] = blksp_layout_retain((blksp_layout *)matrices[i]->layout);
        plan->signatures[i] = bsp_signature_of(matrices[i]);
    }
    blksp_status status = bsp_plan_build(context, &call, &plan->plan);
    if (status == BLKSP_OK && plan->plan.info.scratch_bytes)
        status = bsp_scratch_acquire(context, plan->plan.info.scratch_bytes, true, &plan->scratch);
    if (status == BLKSP_OK)
        *out = plan;
    else
        blksp_matmul_plan_destroy(plan);
    return status;
}

void blksp_matmul_plan_destroy(blksp_matmul_plan *plan) {
    if (!plan)
        return;
    bsp_scratch_release(plan->context, &plan->scratch);
    bsp_plan_release(&plan->plan);
    for (size_t i = 0; i < BSP_COUNT(plan->layouts); i++)
        blksp_layout_release(plan->layouts[i]);
    blksp_context_release(plan->context);
    free(plan);
}

static const char *find_difference(const bsp_matrix *matrix, const bsp_signature *planned,
                                   const blksp_layout *layout) {
    bsp_signature given = bsp_signature_of(matrix);
    if (given.dtype != planned->dtype)
        return "dtype";
    if (memcmp(given.extents, planned->extents, sizeof given.extents) != 0)
        return "shape";
    if (matrix->layout != layout &&
        !(matrix->layout && layout && bsp_layout_equal(matrix->layout, layout)))
        return "layout";
    if (memcmp(given.strides, planned->strides, sizeof given.strides) != 0)
        return "strides";
    return planned->aligned && !given.aligned ? "alignment, which was 16 bytes" : NULL;
}

blksp_status blksp_matmul_plan_run(blksp_matmul_plan *plan, double alpha, const blksp_tensor *a,
                                   const blksp_tensor *b, double beta, const blksp_tensor *c) {
    BSP_REQUIRE(plan);
    bsp_matmul_call call;
    BSP_TRY(bsp_matmul_read_call(plan->context, a, b, c, NULL, 0, &call));
    const bsp_matrix *matrices[] = {&call.a, &call.b, &call.c};
    for (size_t i = 0; i < BSP_COUNT(matrices); i++) {
        const char *difference =
            find_difference(matrices[i], &plan->signatures[i], plan->layouts[i]);
        if (difference)
            return BSP_INVALID("%s differs from the planned tensor in its %s", matrices[i]->name,
                               difference);
    }
    BSP_TRY(bsp_matmul_check_factors(&call.a, alpha, beta));
    return bsp_plan_launch(plan->context, &plan->plan, &call, alpha, beta, plan->scratch.memory);
}

const blksp_matmul_plan_info *blksp_matmul_plan_get_info(const blksp_matmul_plan *plan) {
    return plan ? &plan->plan.info : NULL;
}
