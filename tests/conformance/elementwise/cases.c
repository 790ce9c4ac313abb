#include "elementwise/cases.h"

#include "operations.h"

void add_elementwise_cases(case_registry *registry) {
    add_elementwise_reference_cases(registry);
    add_elementwise_value_cases(registry);
    add_elementwise_validation_cases(registry);
}
