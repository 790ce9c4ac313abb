// Random matmul problems: first a recipe, which a case may alter, then its tensors.
#ifndef CONFORMANCE_MATMUL_PROBLEM_H
#define CONFORMANCE_MATMUL_PROBLEM_H

#include "blksp/matmul.h"
#include "matmul/form.h"
#include "matmul/product.h"

typedef enum value_kind {
    // Every product is at least 1/4 in magnitude. Sums too long for the error bound to stay below
    // that get SMALL_INTEGERS instead.
    REALS,
    SMALL_INTEGERS, // Exact, like the next.
    WIDE_INTEGERS   // One input uses as many bits as the dtype and an exact sum allow.
} value_kind;

typedef struct operand_recipe {
    int64_t batch;
    pattern_kind pattern; // Of op(X), if it is compressed.
    tensor_placement placement;
    bool transposed;
    double scale; // Of REALS.
} operand_recipe;

typedef struct matmul_recipe {
    matmul_form form;
    int64_t m, n, k;
    operand_recipe operands[OPERAND_COUNT];
    bool sum_batches;
    bool b_is_a; // B is A's tensor, for a product with its own transpose.
    value_kind values;
    double alpha, beta;   // Whole values give an exact result if these are small multiples of 1/4.
    const char *tile;     // The option, unless the command line gives one.
    blksp_tier tile_tier; // Unless 0, the only forced tier that gets it.
} matmul_recipe;

enum {
    // A planner fits its tiles to extents below this, and each tile is another program. So only the
    // cases that are about thin matrices go lower.
    LEAST_EXTENT = 40
};

// From LEAST_EXTENT to about `limit`, like random_extent().
int64_t random_matmul_extent(generator *random, int block, int64_t limit);

// A `small` problem suits the emulator.
matmul_recipe random_recipe(generator *random, const matmul_form *form, bool small);

// Sets the batches of A, B and C, and `sum_batches` if they call for it.
void recipe_set_batches(matmul_recipe *recipe, int64_t a, int64_t b, int64_t c);

void recipe_set_patterns(matmul_recipe *recipe, pattern_kind kind);

typedef struct matmul_problem {
    matmul_recipe recipe;
    host_tensor *tensors[OPERAND_COUNT];
    matmul_product product;
} matmul_problem;

// The tensors can be altered until product_evaluate() is called on the problem's product.
matmul_problem *problem_create(arena *owner, generator *random, const matmul_recipe *recipe);

// Puts one NaN or infinity in some rows of op(A) and some columns of op(B). Each must spoil exactly
// those elements of C that it reaches through a present block, and never the overhang.
void plant_non_finite(matmul_problem *problem, generator *random);

// Creates and evaluates.
matmul_problem *problem_prepare(arena *owner, generator *random, const matmul_recipe *recipe);

// The problem's options on the trial's tier, which are also noted for a failure.
blksp_matmul_options problem_options(test_trial *trial, const matmul_problem *problem);

#endif
