#include "attention/scenario.h"
#include "operations.h"

void add_attention_cases(case_registry *registry) {
    add_attention_reference_cases(registry);
    add_attention_option_cases(registry);
    add_attention_value_cases(registry);
    add_attention_isolation_cases(registry);
    add_attention_extreme_cases(registry);
    add_attention_malformed_cases(registry);
    add_attention_edge_cases(registry);
    add_attention_selection_cases(registry);
    add_attention_page_cases(registry);
    add_attention_function_cases(registry);
    add_attention_group_cases(registry);
    add_attention_plan_cases(registry);
    add_attention_validation_cases(registry);
    add_attention_stress_cases(registry);
}
