// blksp-conformance: one list of cases, run on every device and tier against the reference.
#include "harness/runner.h"
#include "operations.h"

#include <stdio.h>
#include <stdlib.h>

static void add_cases(case_registry *registry) {
    add_self_test_cases(registry);
    add_tier_cases(registry);
    add_layout_product_cases(registry);
    add_convert_cases(registry);
    add_block_mask_cases(registry);
    add_cast_cases(registry);
    add_rearrange_cases(registry);
    add_any_block_cases(registry);
    add_rows_cases(registry);
    add_index_cases(registry);
    add_broadcast_cases(registry);
    add_elementwise_cases(registry);
    add_linear_cases(registry);
    add_select_cases(registry);
    add_select_validation_cases(registry);
    add_listed_blocks_cases(registry);
    add_matmul_forward_cases(registry);
    add_matmul_value_cases(registry);
    add_matmul_kernel_cases(registry);
    add_matmul_bsr_cases(registry);
    add_matmul_plan_cases(registry);
    add_matmul_backward_cases(registry);
    add_matmul_validation_cases(registry);
    add_matmul_far_cases(registry);
    add_matmul_epilogue_cases(registry);
    add_grouped_cases(registry);
    add_experts_cases(registry);
    add_patterns_cases(registry);
    add_attention_cases(registry);
}

static int list_or_run(case_registry *registry, const run_options *options, const char *program) {
    if (!registry_select(registry, options)) {
        fprintf(stderr, "blksp-conformance: no case's name contains '%s'; see --list\n",
                options->filter);
        return EXIT_USAGE;
    }
    if (options->list) {
        for (const registered_case *entry = registry->first; entry; entry = entry->next)
            puts(entry->name);
        return EXIT_SUCCESS;
    }
    test_target *targets = targets_open(&registry->arena, options);
    return targets && run_cases(registry, targets, options, program) ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv) {
    // What was printed to a pipe then survives a crash in a driver.
    setvbuf(stdout, NULL, _IOLBF, 0);
    run_options options;
    options_parse(argc, argv, &options);
    case_registry registry = {.full = options.full};
    add_cases(&registry);
    int status = list_or_run(&registry, &options, argv[0]);
    arena_clear(&registry.arena);
    return status;
}
