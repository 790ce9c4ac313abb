// The parts of add_elementwise_cases().
#ifndef CONFORMANCE_ELEMENTWISE_CASES_H
#define CONFORMANCE_ELEMENTWISE_CASES_H

#include "harness/registry.h"

void add_elementwise_reference_cases(case_registry *registry);
void add_elementwise_value_cases(case_registry *registry);
void add_elementwise_validation_cases(case_registry *registry);

#endif
