// An attention problem as the tuning rules see it.
#ifndef BSP_ATTENTION_PROPERTIES_H
#define BSP_ATTENTION_PROPERTIES_H

#include "ops/attention/problem.h"
#include "plan/tuning/problem_class.h"

bsp_problem_class bsp_attention_class(const bsp_attention_problem *problem, bool is_backward);

#endif
