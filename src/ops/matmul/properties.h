// A product as the tuning rules see it.
#ifndef BSP_MATMUL_PROPERTIES_H
#define BSP_MATMUL_PROPERTIES_H

#include "ops/matmul/problem.h"
#include "plan/tuning/problem_class.h"

bsp_problem_class bsp_matmul_class(const bsp_matmul_problem *problem);

#endif
