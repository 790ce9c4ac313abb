// blksp_layout_product(), which needs no device.
#include "harness/compare.h"
#include "operations.h"

typedef struct layout_problem {
    blksp_product_rule rule;
    ref_pattern a, b, expected;
} layout_problem;

// From 0 up to about 150 blocks, so that rows cross the words of a bit set.
static int64_t random_length(generator *random, int block) {
    static const int64_t most_blocks[] = {1, 3, 10, 10, 40, 150};
    int64_t most = RANDOM_CHOICE(random, most_blocks) * block;
    return random_chance(random, 0.04) ? 0 : random_extent(random, block, most);
}

static ref_pattern random_factor(arena *owner, generator *random, ref_pattern shape) {
    if (random_chance(random, 0.25))
        shape.batch = 1;
    pattern_kind kind =
        random_chance(random, 0.05) ? PATTERN_EMPTY : random_pattern_kind(random, true);
    return random_pattern(owner, random, shape, kind);
}

static const void *prepare_product(arena *owner, generator *random, const void *rule) {
    layout_problem *problem = ARENA_NEW(owner, layout_problem, 1);
    problem->rule = *(const blksp_product_rule *)rule;
    int block = 4 << random_between(random, 0, 8);
    int64_t batch = random_chance(random, 0.05) ? 0 : random_between(random, 1, 3);
    int64_t m = random_length(random, block);
    int64_t n = random_length(random, block);
    int64_t k = random_length(random, block);
    problem->a = random_factor(owner, random, (ref_pattern){batch, m, k, block, NULL});
    problem->b = random_factor(owner, random, (ref_pattern){batch, k, n, block, NULL});
    batch = problem->a.batch == 1 ? problem->b.batch : problem->a.batch;
    problem->expected = blank_pattern(owner, (ref_pattern){batch, m, n, block, NULL});
    ref_pattern_product(&problem->a, &problem->b, problem->rule, &problem->expected);
    return problem;
}

static void check_product(test_trial *trial, const void *data) {
    const layout_problem *problem = data;
    const blksp_layout *a = trial_layout(trial, &problem->a);
    const blksp_layout *b = trial_layout(trial, &problem->b);
    blksp_layout *product = NULL;
    EXPECT_OK(trial, blksp_layout_product(a, b, problem->rule, &product));
    trial_adopt_layout(trial, product);
    expect_layout(trial, product, &problem->expected);
    expect_layout(trial, a, &problem->a);
    expect_layout(trial, b, &problem->b);
}

static void check_invalid(test_trial *trial, const void *left) {
    static const struct {
        ref_pattern right;
        blksp_product_rule rule;
        const char *cause;
    } faults[] = {{{2, 31, 32, 16, NULL}, BLKSP_PRODUCT_EXACT, "inner"},
                  {{3, 32, 32, 16, NULL}, BLKSP_PRODUCT_FAST, "batch"},
                  {{2, 32, 32, 32, NULL}, BLKSP_PRODUCT_OUTER, "block"},
                  {{2, 32, 32, 16, NULL}, BLKSP_PRODUCT_OUTER + 1, "rule"}};
    ref_pattern pattern = blank_pattern(&trial->arena, *(const ref_pattern *)left);
    blksp_layout *a = trial_layout(trial, &pattern);
    for (int i = 0; i < COUNT_OF(faults); i++) {
        pattern = blank_pattern(&trial->arena, faults[i].right);
        const blksp_layout *b = trial_layout(trial, &pattern);
        blksp_layout *product = a;
        expect_invalid(trial, blksp_layout_product(a, b, faults[i].rule, &product),
                       faults[i].cause);
        EXPECT(trial, !product, "the product was not set to NULL for a wrong %s", faults[i].cause);
    }
}

void add_layout_product_cases(case_registry *registry) {
    static const blksp_product_rule rules[] = {BLKSP_PRODUCT_EXACT, BLKSP_PRODUCT_FAST,
                                               BLKSP_PRODUCT_OUTER};
    static const char *const names[] = {"exact", "fast", "outer"};
    static const ref_pattern left = {2, 32, 32, 16, NULL};
    for (int i = 0; i < COUNT_OF(rules); i++)
        for (int number = 0; number < 50; number++)
            registry_add(registry,
                         (test_case){ON_HOST, prepare_product, check_product, &rules[i], NULL},
                         "layout_product/%s/%d", names[i], number);
    registry_add(registry, (test_case){ON_HOST, NULL, check_invalid, &left, NULL},
                 "layout_product/invalid");
}
