#include "matmul/product.h"

#include <math.h>
#include <string.h>

// Any order of n additions errs by at most n·u times the sum of the terms' magnitudes. u is a whole
// last place rather than half of one, because matrix units truncate, and in f64 because the
// reference errs as much as the device. The four further steps are the roundings of alpha and
// beta, their products and the last addition. TF32 cuts each of two factors to 10 bits.
static double error_bound(const matmul_product *product, double terms, double products,
                          double addend) {
    if (product->exact)
        return 0;
    double last_place = product->a->dtype == BLKSP_F64 ? 0x1p-52 : 0x1p-23;
    bool cut = product->allow_tf32 && product->a->dtype == BLKSP_F32;
    return (terms + 4) * last_place * (products + addend) + (cut ? 0x1p-9 * products : 0);
}

void product_evaluate(arena *owner, matmul_product *product) {
    const host_tensor *c = product->c;
    int64_t count = ref_element_count(&c->pattern);
    arena scratch = {0};
    ref_matrix a = host_tensor_matrix(&scratch, product->a, product->transpose_a);
    ref_matrix b = host_tensor_matrix(&scratch, product->b, product->transpose_b);
    ref_sums sums = {ARENA_NEW(&scratch, double, count), ARENA_NEW(&scratch, double, count),
                     ARENA_NEW(&scratch, double, count)};
    ref_matmul(&a, &b, &c->pattern, &sums);

    product->bounds = bounds_create(owner, &c->pattern);
    product->flops = 0;
    for (tensor_cursor at = {0}; host_tensor_next(c, &at);) {
        if (at.overhang)
            continue;
        double sum = 0, magnitude = 0, addend = 0;
        if (product->alpha != 0) {
            sum = product->alpha * sums.value[at.index];
            magnitude = fabs(product->alpha) * sums.magnitude[at.index];
        }
        if (product->beta != 0)
            addend = product->beta * ref_load(c->dtype, c->bytes + at.offset);
        bounds_set(&product->bounds, at.index, c->dtype, sum + addend,
                   error_bound(product, sums.terms[at.index], magnitude, fabs(addend)));
        product->flops += 2 * sums.terms[at.index];
    }
    arena_clear(&scratch);
}

static bool is_aligned(const host_tensor *tensor, int64_t elements) {
    return elements > 0 && elements * (int64_t)ref_size(tensor->dtype) % ALIGNMENT == 0;
}

static bool is_plain(const host_tensor *tensor) {
    const int64_t *strides = tensor->strides;
    if (tensor->offset % ALIGNMENT != 0 || ref_element_count(&tensor->pattern) == 0)
        return false;
    return tensor->pattern.block || (is_aligned(tensor, strides[0]) &&
                                     ((strides[2] == 1 && is_aligned(tensor, strides[1])) ||
                                      (strides[1] == 1 && is_aligned(tensor, strides[2]))));
}

static bool blocks_reach(const matmul_product *product, int least) {
    const host_tensor *tensors[] = {product->a, product->b, product->c};
    for (int i = 0; i < COUNT_OF(tensors); i++) {
        int block = tensors[i]->pattern.block;
        if (block && (block < least || !ref_is_standard_block(block)))
            return false;
    }
    return true;
}

static bool hopper_must_accept(const matmul_product *product) {
    const host_tensor *c = product->c;
    bool both_compressed = product->a->pattern.block && product->b->pattern.block;
    bool column_major = !c->pattern.block && c->strides[2] != 1;
    return ref_size(product->a->dtype) == 2 && blocks_reach(product, both_compressed ? 64 : 16) &&
           is_plain(product->a) && is_plain(product->b) && is_plain(c) &&
           is_aligned(c, column_major ? c->pattern.rows : c->pattern.columns);
}

static bool matrix_must_accept(const test_trial *trial, const matmul_product *product) {
    blksp_dtype dtype = product->a->dtype;
    const test_target *target = trial->target;
    bool is_nvidia = target->unit ? strcmp(target->unit, "nvidia") == 0
                                  : strncmp(target->device->architecture, "sm_", 3) == 0;
    bool both_compressed = product->a->pattern.block && product->b->pattern.block;
    bool has_dtype = dtype == BLKSP_F64 ? is_nvidia && target->device->has_f64
                                        : dtype != BLKSP_F32 || (is_nvidia && product->allow_tf32);
    return dtype == product->b->dtype && has_dtype &&
           blocks_reach(product, both_compressed ? 16 : 8);
}

bool product_suits_matrix_tier(const test_trial *trial, const matmul_product *product) {
    const char *architecture = trial->target->device->architecture;
    bool is_f64 = product->a->dtype == BLKSP_F64;
    bool has_fast_f64 = trial->target->unit || strcmp(architecture, "sm_80") == 0 ||
                        strcmp(architecture, "sm_90") == 0;
    bool is_wide = product->c->pattern.rows > 16 && product->c->pattern.columns > 16;
    return matrix_must_accept(trial, product) && (!is_f64 || has_fast_f64) &&
           (is_wide || (!is_f64 && blocks_reach(product, 16)));
}

bool product_must_be_accepted(const test_trial *trial, const matmul_product *product) {
    blksp_tier tier = trial->target->tier;
    if (tier == BLKSP_TIER_HOPPER)
        return product->a->dtype == product->b->dtype && hopper_must_accept(product);
    return tier != BLKSP_TIER_MATRIX || matrix_must_accept(trial, product);
}
