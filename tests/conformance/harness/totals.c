#include "harness/totals.h"

ref_total *totals_for(arena *owner, const host_tensor *output) {
    return ARENA_NEW(owner, ref_total, ref_element_count(&output->pattern));
}

void add_old_values(const host_tensor *output, double beta, ref_total *totals) {
    for (tensor_cursor at = {0}; beta != 0 && host_tensor_next(output, &at);)
        if (!at.overhang)
            ref_add_product(&totals[at.index], ref_exact(beta),
                            ref_exact(ref_load(output->dtype, output->bytes + at.offset)));
}

value_bounds bounds_of_totals(arena *owner, const host_tensor *output, const ref_total *totals,
                              const ref_arithmetic *arithmetic, blksp_activation activation) {
    value_bounds bounds = bounds_create(owner, &output->pattern);
    for (int64_t i = 0; i < ref_element_count(&output->pattern); i++) {
        ref_number result =
            ref_activation(arithmetic, activation, ref_finish(arithmetic, totals[i]));
        bounds_set(&bounds, i, output->dtype, result.value, result.error);
    }
    return bounds;
}

void expect_repeatable(test_trial *trial, void (*run)(test_trial *, const void *), const void *call,
                       const device_tensor *tensors, const value_bounds *bounds, int count) {
    const host_tensor **results = ARENA_NEW(&trial->arena, const host_tensor *, count);
    run(trial, call);
    for (int i = 0; i < count; i++) {
        if (!tensors[i].host)
            continue;
        if (bounds[i].lowest)
            results[i] = expect_within(trial, &tensors[i], &bounds[i]);
        else
            expect_unchanged(trial, &tensors[i]);
        device_tensor_restore(trial, &tensors[i]);
    }
    if (trial->target->once)
        return;
    run(trial, call);
    for (int i = 0; i < count; i++)
        if (results[i])
            expect_bits(trial, &tensors[i], results[i]);
}
