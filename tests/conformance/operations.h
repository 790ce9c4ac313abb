// Each of these adds the cases of one operation, or of one side of it.
#ifndef CONFORMANCE_OPERATIONS_H
#define CONFORMANCE_OPERATIONS_H

#include "harness/registry.h"

void add_self_test_cases(case_registry *registry);
void add_tier_cases(case_registry *registry);
void add_layout_product_cases(case_registry *registry);
void add_convert_cases(case_registry *registry);
void add_block_mask_cases(case_registry *registry);
void add_cast_cases(case_registry *registry);
void add_rearrange_cases(case_registry *registry);
void add_any_block_cases(case_registry *registry);
void add_rows_cases(case_registry *registry);
void add_index_cases(case_registry *registry);
void add_broadcast_cases(case_registry *registry);
void add_elementwise_cases(case_registry *registry);
void add_linear_cases(case_registry *registry);
void add_select_cases(case_registry *registry);
void add_select_validation_cases(case_registry *registry);
void add_listed_blocks_cases(case_registry *registry);
void add_matmul_forward_cases(case_registry *registry);
void add_matmul_value_cases(case_registry *registry);
void add_matmul_kernel_cases(case_registry *registry);
void add_matmul_bsr_cases(case_registry *registry);
void add_matmul_plan_cases(case_registry *registry);
void add_matmul_backward_cases(case_registry *registry);
void add_matmul_validation_cases(case_registry *registry);
void add_matmul_far_cases(case_registry *registry);
void add_matmul_epilogue_cases(case_registry *registry);
void add_grouped_cases(case_registry *registry);
void add_experts_cases(case_registry *registry);
void add_patterns_cases(case_registry *registry);
void add_attention_cases(case_registry *registry);

#endif
