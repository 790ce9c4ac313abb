// The operations that have plans and kernel families.
#include "ops/attention/plan.h"
#include "ops/matmul/plan.h"

const bsp_operation *const bsp_operations[] = {&bsp_matmul_operation, &bsp_grouped_operation,
                                               &bsp_attention_operation,
                                               &bsp_attention_backward_operation, NULL};
