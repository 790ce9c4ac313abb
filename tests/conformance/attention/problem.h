// An attention problem on the host: its tensors, and what its outputs may be.
#ifndef CONFORMANCE_ATTENTION_PROBLEM_H
#define CONFORMANCE_ATTENTION_PROBLEM_H

#include "attention/recipe.h"
#include "harness/compare.h"
#include "reference/attention.h"

struct attention_problem {
    attention_recipe recipe;
    ref_pattern layout;                       // A block of 0 if there is none.
    host_tensor *tensors[ATTENTION_OPERANDS]; // NULL where the call has none.
    ref_attention reference;                  // Has the inputs as they were before any NaN.
    // Of the outputs, at the logical size.
    const double *expected[ATTENTION_OPERANDS];
    value_bounds bounds[ATTENTION_OPERANDS];
};

bool attention_is_output(const attention_recipe *recipe, attention_operand operand);

attention_problem *attention_problem_create(arena *owner, generator *random,
                                            const attention_recipe *recipe);

// The steps that follow the making of the tensors.
void attention_fill_inputs(attention_problem *problem, generator *random);
void attention_evaluate(arena *owner, attention_problem *problem);
void attention_plant_nans(attention_problem *problem);

// Their parts for the selection and the page table.
void attention_fill_selection(attention_problem *problem, generator *random);
void attention_fill_page_table(attention_problem *problem, generator *random);
void attention_spoil_page_table(attention_problem *problem);

// Puts a column into a row of a selection without counts, at `entry` if it has indices. Rows count
// over all its matrices.
void attention_select(attention_problem *problem, int64_t row, int64_t entry, int64_t column);

// Stores what a tensor has of the row-major `values`.
void attention_store(host_tensor *tensor, const double *values);

#endif
