#include "matmul/problem.h"

#include <math.h>

enum {
    SMALL_INTEGER = 3
};

static void draw_batches(matmul_recipe *recipe, generator *random, int64_t most) {
    // Which of A, B and C have more than one batch.
    static const bool kinds[][OPERAND_COUNT] = {
        {0, 0, 0}, {0, 0, 0}, {0, 0, 0}, {0, 0, 0}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1},
        {0, 1, 1}, {1, 0, 1}, {0, 0, 1}, {1, 1, 0}, {0, 1, 0}, {1, 0, 0}};
    const bool *many = RANDOM_CHOICE(random, kinds);
    int64_t batch = random_between(random, 2, most);
    recipe_set_batches(recipe, many[A] ? batch : 1, many[B] ? batch : 1, many[C] ? batch : 1);
}

static operand_recipe draw_operand(generator *random, const matmul_form *form, int operand) {
    matmul_storage storage = form->storage[operand];
    bool columns_contiguous = storage == DENSE_T || storage == SPARSE_T;
    operand_recipe recipe = {.pattern = random_pattern_kind(random, false), .scale = 1};
    // A dense input gets the form's direction either from its strides or from being transposed.
    recipe.transposed =
        is_sparse(storage) ? columns_contiguous : operand != C && random_chance(random, 0.5);
    bool column_major = columns_contiguous != recipe.transposed;
    recipe.placement = form->aligned ? random_aligned_placement(random, column_major)
                                     : random_unaligned_placement(random, column_major);
    // A compressed tensor has no strides that could be out of line.
    if (!form->aligned && is_sparse(storage))
        recipe.placement.offset |= 1;
    return recipe;
}

int64_t random_matmul_extent(generator *random, int block, int64_t limit) {
    int64_t extent = 0;
    while (extent < LEAST_EXTENT)
        extent = random_extent(random, block, limit);
    return extent;
}

matmul_recipe random_recipe(generator *random, const matmul_form *form, bool small) {
    static const value_kind kinds[] = {REALS, REALS, SMALL_INTEGERS, WIDE_INTEGERS};
    static const double alphas[] = {1, 1, 1, -1, 0.5, -3};
    static const double betas[] = {0, 0, 0, 1, -2, 0.25};
    matmul_recipe recipe = {.form = *form};
    int64_t limit = 160 + 2 * form->block;
    recipe.m = random_matmul_extent(random, form->block, small ? 80 : limit);
    recipe.n = random_matmul_extent(random, form->block, small ? 64 : limit);
    recipe.k = random_matmul_extent(random, form->block, limit);
    // A compressed operand gets two blocks or more, so that one can be absent.
    recipe.k += recipe.k <= form->block ? form->block : 0;
    recipe.m += recipe.m <= form->block && is_sparse(form->storage[C]) ? form->block : 0;
    // The Hopper tier may decline other widths of C.
    int64_t *contiguous = form->storage[C] == DENSE_T ? &recipe.m : &recipe.n;
    if (form->aligned && random_chance(random, 0.9))
        *contiguous = round_up(*contiguous, 8);
    for (int operand = A; operand <= C; operand++)
        recipe.operands[operand] = draw_operand(random, form, operand);
    draw_batches(&recipe, random, small ? 2 : 3);
    recipe.values = RANDOM_CHOICE(random, kinds);
    recipe.alpha = RANDOM_CHOICE(random, alphas);
    recipe.beta = RANDOM_CHOICE(random, betas);
    return recipe;
}

void recipe_set_batches(matmul_recipe *recipe, int64_t a, int64_t b, int64_t c) {
    recipe->operands[A].batch = a;
    recipe->operands[B].batch = b;
    recipe->operands[C].batch = c;
    recipe->sum_batches = c == 1 && (a != 1 || b != 1);
}

void recipe_set_patterns(matmul_recipe *recipe, pattern_kind kind) {
    for (int operand = A; operand <= C; operand++)
        recipe->operands[operand].pattern = kind;
}

static host_tensor *create_operand(arena *owner, generator *random, const matmul_recipe *recipe,
                                   int operand) {
    static const char *const names[] = {"A", "B", "C"};
    const matmul_form *form = &recipe->form;
    const operand_recipe *own = &recipe->operands[operand];
    ref_pattern shape = {own->batch, operand == B ? recipe->k : recipe->m,
                         operand == A ? recipe->k : recipe->n,
                         is_sparse(form->storage[operand]) ? form->block : 0, NULL};
    ref_pattern pattern = random_pattern(owner, random, shape, own->pattern);
    return host_tensor_create(
        owner, names[operand], operand == C ? OUTPUT : INPUT,
        operand == C ? output_dtype(form->precision) : input_dtype(form->precision),
        own->transposed ? transposed_pattern(owner, &pattern) : pattern, own->placement);
}

// The most products that reach one element of C.
static double longest_sum(const matmul_recipe *recipe) {
    double batches = fmax((double)recipe->operands[A].batch, (double)recipe->operands[B].batch);
    return fmax(1, (double)recipe->k * (recipe->sum_batches ? batches : 1));
}

// Leaves the accumulator four bits for alpha and beta.
static int64_t widest_integer(const matmul_recipe *recipe) {
    matmul_precision precision = recipe->form.precision;
    int bits = ref_precision(precision == TF32 ? BLKSP_F16 : input_dtype(precision));
    // Wider inputs would mostly give infinity in an f16 result.
    double in_dtype = precision == F16 ? 200 : ldexp(1, bits);
    double in_sum = (precision == F64 ? 0x1p49 : 0x1p20) / SMALL_INTEGER / longest_sum(recipe);
    return (int64_t)fmax(SMALL_INTEGER, fmin(in_dtype, in_sum));
}

static void fill_operands(matmul_problem *problem, generator *random) {
    matmul_recipe *recipe = &problem->recipe;
    double longest_real_sum = recipe->form.precision == TF32 ? 128 : 1024;
    if (recipe->values == REALS && longest_sum(recipe) > longest_real_sum)
        recipe->values = SMALL_INTEGERS;
    int64_t bounds[] = {SMALL_INTEGER, SMALL_INTEGER, 100};
    if (recipe->values == WIDE_INTEGERS && !recipe->b_is_a)
        bounds[random_between(random, A, B)] = widest_integer(recipe);
    // With beta 0, C stays poison.
    for (int operand = A; operand <= (recipe->beta == 0 ? B : C); operand++) {
        if (recipe->values == REALS)
            fill_reals(problem->tensors[operand], random, recipe->operands[operand].scale);
        else
            fill_whole_numbers(problem->tensors[operand], random, bounds[operand]);
    }
}

static bool is_exact(const matmul_recipe *recipe) {
    return recipe->values != REALS && fmod(recipe->alpha, 0.25) == 0 &&
           fmod(recipe->beta, 0.25) == 0;
}

matmul_problem *problem_create(arena *owner, generator *random, const matmul_recipe *recipe) {
    matmul_problem *problem = ARENA_NEW(owner, matmul_problem, 1);
    problem->recipe = *recipe;
    for (int operand = A; operand <= C; operand++)
        problem->tensors[operand] = operand == B && recipe->b_is_a
                                        ? problem->tensors[A]
                                        : create_operand(owner, random, recipe, operand);
    fill_operands(problem, random);
    problem->product = (matmul_product){.alpha = recipe->alpha,
                                        .beta = recipe->beta,
                                        .a = problem->tensors[A],
                                        .b = problem->tensors[B],
                                        .c = problem->tensors[C],
                                        .transpose_a = recipe->operands[A].transposed,
                                        .transpose_b = recipe->operands[B].transposed,
                                        .allow_tf32 = recipe->form.precision == TF32,
                                        .exact = is_exact(&problem->recipe)};
    return problem;
}

matmul_problem *problem_prepare(arena *owner, generator *random, const matmul_recipe *recipe) {
    matmul_problem *problem = problem_create(owner, random, recipe);
    product_evaluate(owner, &problem->product);
    return problem;
}

void plant_non_finite(matmul_problem *problem, generator *random) {
    static const double specials[] = {NAN, NAN, INFINITY, -INFINITY};
    const matmul_recipe *recipe = &problem->recipe;
    for (int operand = A; operand <= B; operand++) {
        const host_tensor *tensor = problem->tensors[operand];
        bool lines_are_rows = (operand == A) != recipe->operands[operand].transposed;
        for (int64_t line = 0; line < (operand == A ? recipe->m : recipe->n); line++) {
            // The first and last of the inner axis lie next to other rows and to the overhang.
            const int64_t places[] = {0, recipe->k - 1, random_between(random, 0, recipe->k - 1)};
            int64_t inner = places[random_chance(random, 0.6) ? 2 : line % 2];
            uint8_t *element = lines_are_rows ? host_tensor_at(tensor, 0, line, inner)
                                              : host_tensor_at(tensor, 0, inner, line);
            if (element && random_chance(random, 0.25))
                ref_store(tensor->dtype, RANDOM_CHOICE(random, specials), element);
        }
    }
}

blksp_matmul_options problem_options(test_trial *trial, const matmul_problem *problem) {
    const matmul_product *product = &problem->product;
    const matmul_recipe *recipe = &problem->recipe;
    bool own_tile =
        !trial->target->tile && (!recipe->tile_tier || recipe->tile_tier == trial->target->tier);
    trial_note(trial, "alpha %g, beta %g%s%s%s%s%s", product->alpha, product->beta,
               product->transpose_a ? ", transpose_a" : "",
               product->transpose_b ? ", transpose_b" : "",
               product->allow_tf32 ? ", allow_tf32" : "",
               problem->recipe.sum_batches ? ", sum_batches" : "",
               product->exact ? ", whole numbers" : "");
    return (blksp_matmul_options){.struct_size = sizeof(blksp_matmul_options),
                                  .transpose_a = product->transpose_a,
                                  .transpose_b = product->transpose_b,
                                  .allow_tf32 = product->allow_tf32,
                                  .sum_batches = problem->recipe.sum_batches,
                                  .tier = trial->target->tier,
                                  .tile = own_tile ? recipe->tile : trial->target->tile};
}
