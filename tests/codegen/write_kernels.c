// write_kernels TARGET FOLDER: writes the sources that the library would give the OpenCL driver of
// an H100 or one of reported_gpus, at least one for each kernel file. Prints the GPU's limits, and
// then for each source its name, the kernel's file and the options, with tabs between them.
#include "attention_problems.h"
#include "backends/opencl/kernel.h"
#include "base/host.h"
#include "base/os.h"
#include "grouped_problems.h"
#include "jit/fill.h"
#include "jit/pool_fallback.h"
#include "matmul_problems.h"
#include "ops/attention/commands/commands.h"
#include "ops/attention/families/families.h"
#include "ops/broadcast/broadcast.h"
#include "ops/common/any_block.h"
#include "ops/common/overhang.h"
#include "ops/elementwise/map.h"
#include "ops/experts/call.h"
#include "ops/index/call.h"
#include "ops/linear/column_sums.h"
#include "ops/matmul/families/families.h"
#include "ops/matmul/families/pack.h"
#include "ops/rearrange/operands.h"
#include "ops/rows/job.h"
#include "ops/select/call.h"
#include "reported_gpus.h"

#include <stdio.h>

static const char *const passes[] = {"forward", "grad_q", "grad_kv"};

typedef struct writer {
    bsp_traits traits;
    const char *folder;
    char name[128];
    const char *file;
} writer;

static blksp_status write_source(void *device, const bsp_traits *traits, const char *source,
                                 const char *defines, void **binary, size_t *bytes) {
    (void)traits;
    const writer *out = device;
    char path[BSP_PATH_SIZE];
    bsp_format(path, sizeof path, "%s/%s.cl", out->folder, out->name);
    assert_true(bsp_file_publish(path, source, strlen(source)));
    printf("%s\t%s\t%s %s\n", out->name, out->file, BSP_OPENCL_OPTIONS, defines);
    *binary = NULL;
    *bytes = 0;
    return BLKSP_OK;
}

static void write_kernel(writer *out, const bsp_kernel_spec *spec, const char *variant) {
    static const bsp_backend backend = {.kind = BLKSP_BACKEND_OPENCL,
                                        .compiler_options = BSP_OPENCL_OPTIONS,
                                        .compile = write_source};
    bsp_format(out->name, sizeof out->name, "%s%s%s", spec->entry, *variant ? "-" : "", variant);
    out->file = spec->file;
    void *binary;
    size_t bytes;
    assert_ok(bsp_kernel_compile(&backend, out, &out->traits, spec, &binary, &bytes));
}

static void write_small_kernels(writer *out) {
    const blksp_dtype dtype = BLKSP_BF16;
    const bsp_kernel_spec specs[] = {
        bsp_fill_spec(),
        bsp_function_copy_spec(),
        bsp_mask_blocks_spec("MASK_FUNCTION { return query / 7 >= key / 7; }"),
        bsp_pool_probe_spec(out->traits.local_bytes),
        bsp_to_sparse_spec(BSP_WIDEST_UNIT),
        bsp_to_dense_spec(BSP_WIDEST_UNIT),
        bsp_block_mask_spec(BSP_WIDEST_UNIT, true),
        bsp_clear_overhang_spec(BSP_WIDEST_UNIT),
        bsp_copy_any_spec(8),
        bsp_block_mask_any_spec(4),
        bsp_map_any_spec(dtype),
        bsp_bsr_reduction_spec(dtype),
        bsp_cast_spec(),
        bsp_cast_floats_spec(BLKSP_F32, BLKSP_F16),
        bsp_move_pieces_spec(),
        bsp_move_by_lookup_spec(BSP_WIDEST_UNIT),
        bsp_transpose_spec(2),
        bsp_sum_copies_spec(dtype),
        bsp_sum_by_lookup_spec(dtype),
        bsp_gather_spec(dtype, BLKSP_I64, false),
        bsp_gather_strips_spec(dtype, BLKSP_I64),
        bsp_scatter_spec(BLKSP_F32, BLKSP_I64, ADD_FLOATS),
        bsp_distribution_spec(BLKSP_I64),
        bsp_broadcast_outer_spec(dtype),
        bsp_broadcast_tile_sums_spec(dtype, true),
        bsp_broadcast_reduce_spec(dtype),
        bsp_map_spec(dtype, BSP_WIDEST_UNIT, FORMULA_GELU, WALK_BLOCKS),
        bsp_column_sums_spec(dtype, BSP_WIDEST_UNIT),
        bsp_norm_columns_spec(dtype, BSP_WIDEST_UNIT),
        bsp_norm_reduce_spec(dtype),
        bsp_matmul_reduction_spec(dtype),
        bsp_matmul_pack_spec(dtype),
        bsp_grouped_schedule_spec(),
        bsp_experts_sort_spec(),
        bsp_experts_combine_spec(dtype, BSP_WIDEST_UNIT),
        bsp_experts_copy_spec(dtype, BSP_WIDEST_UNIT),
        bsp_experts_backward_spec(dtype, BSP_WIDEST_UNIT,
                                  &(blksp_experts_options){0, BLKSP_SILU, .gating = BLKSP_STACKED}),
        BSP_TEAM_SPEC(statistics),
        BSP_TEAM_SPEC(sink_gradient),
        BSP_TEAM_SPEC(bounds_check),
        BSP_HELPER_SPEC(reduce),
        BSP_TEAM_SPEC(product),
        BSP_HELPER_SPEC(sum),
        bsp_attention_matrix_grad_q_spec(&out->traits, dtype, 128),
        bsp_list_spec(32),
        BSP_SELECTION_SPEC(transpose, false),
        BSP_SELECTION_SPEC(order, true),
        BSP_SELECTION_SPEC(reduce_keys, false),
        bsp_combine_spec(PASS_FORWARD, dtype),
    };
    for (size_t i = 0; i < BSP_COUNT(specs); i++)
        write_kernel(out, &specs[i], "");
    for (bsp_row_kernel kernel = 0; kernel < BSP_ROW_KERNELS; kernel++) {
        bsp_kernel_spec spec = bsp_row_spec(
            &out->traits, kernel, dtype, BSP_WIDEST_UNIT, false,
            out->traits.nvidia_sm && kernel == BSP_ROW_SOFTMAX ? BSP_PARTS_MEET : BSP_PARTS_APART);
        write_kernel(out, &spec, "");
    }
    for (int pass = PASS_FORWARD; pass <= PASS_GRAD_KV; pass++) {
        bsp_kernel_spec spec = bsp_repair_spec(&(bsp_attention_problem){0}, pass, dtype);
        write_kernel(out, &spec, passes[pass]);
    }
}

static void write_scatter(writer *out, const char *variant, blksp_dtype index, int combine,
                          int axis, bool is_backward) {
    bsp_kernel_spec spec =
        bsp_scatter_strips_spec((bsp_strip_form){BLKSP_F32, index, combine, axis, is_backward, true,
                                                 .is_large = axis == 1 && out->traits.nvidia_sm});
    write_kernel(out, &spec, variant);
}

static void write_select_kernels(writer *out) {
    const bsp_kernel_spec specs[] = {bsp_select_pool_spec(BLKSP_BF16, BSP_WIDEST_UNIT),
                                     bsp_select_score_spec(), bsp_select_choose_spec(false),
                                     bsp_select_listed_spec(), bsp_select_choose_spec(true)};
    for (size_t i = 0; i < BSP_COUNT(specs); i++)
        write_kernel(out, &specs[i], i == BSP_COUNT(specs) - 1 ? "mass" : "");
}

static void write_matmul(writer *out, const char *sparse, int block, blksp_dtype dtype, int n) {
    problem_spec spec = {sparse, block, dtype, .batch = 1, .m = 8192, .n = n, .k = 2048};
    spec.options.transpose_b = strchr(sparse, 'c') != NULL;
    test_problem made = make_problem(spec);
    bsp_choice choice;
    assert_ok(choose_matmul(&out->traits, &made.problem, &spec.options, &choice));
    char variant[64];
    bsp_format(variant, sizeof variant, "%s-%s-b%d-n%d", blksp_dtype_name(dtype), sparse, block, n);
    write_kernel(out, &choice.spec, variant);
    release_problem(&made);
}

static void write_grouped(writer *out, blksp_dtype dtype) {
    for (size_t i = 0; i < BSP_COUNT(grouped_specs); i++) {
        if (!grouped_specs[i].gathers)
            continue;
        bsp_choice choice = choose_grouped(&out->traits, grouped_specs[i], dtype);
        write_kernel(out, &choice.spec, grouped_specs[i].name);
    }
}

static void write_bsr(writer *out, const char *sparse, int block, blksp_dtype dtype, int n,
                      bool transposed) {
    if (dtype == BLKSP_F64 && !out->traits.info.has_f64)
        dtype = BLKSP_F32;
    bool is_sampled = *sparse == 'c';
    problem_spec spec = {
        sparse,
        block,
        dtype,
        .batch = 1,
        .m = 9600,
        .n = is_sampled ? 480 : n,
        .k = is_sampled ? n : 104 * block,
        .options = {.transpose_a = transposed, .transpose_b = is_sampled, .tile = "bsr=1"}};
    spec.m *= block;
    bsp_choice choice;
    assert_ok(choose_for_spec(&out->traits, spec, &choice));
    char variant[64];
    bsp_format(variant, sizeof variant, "%s-b%d-n%d%s", blksp_dtype_name(dtype), block, n,
               transposed ? "-transposed" : "");
    write_kernel(out, &choice.spec, variant);
}

static void write_attention(writer *out, blksp_dtype dtype, int features, int block) {
    for (int pass = PASS_FORWARD; pass <= PASS_GRAD_KV; pass++) {
        attention_spec spec = {dtype, 4, 2, 4096, 4096, .features = features};
        bsp_attention_problem problem = attention_problem(spec, pass);
        set_block(&problem.passes[pass], block);
        bsp_choice choice;
        assert_ok(choose_attention(&out->traits, &problem, BLKSP_TIER_AUTO, pass, NULL, &choice));
        char variant[64];
        bsp_format(variant, sizeof variant, "%s-d%d-b%d-%s", blksp_dtype_name(dtype), features,
                   block, passes[pass]);
        write_kernel(out, &choice.spec, variant);
    }
}

static void write_named_attention(writer *out, const named_attention *all, size_t count) {
    for (size_t i = 0; i < count; i++) {
        attention_spec spec = all[i].spec;
        for (int pass = PASS_FORWARD; pass <= (spec.page ? PASS_FORWARD : PASS_GRAD_KV); pass++) {
            bsp_attention_problem problem = attention_problem(spec, pass);
            bsp_choice choice;
            assert_ok(
                choose_attention(&out->traits, &problem, BLKSP_TIER_AUTO, pass, NULL, &choice));
            char variant[64];
            bsp_format(variant, sizeof variant, "%s-%s", all[i].name, passes[pass]);
            write_kernel(out, &choice.spec, variant);
        }
    }
}

static void write_tiered_kernels(writer *out) {
    write_matmul(out, "a", 128, BLKSP_F32, 8192);
    write_matmul(out, "a", 32, BLKSP_F32, 16);
    write_grouped(out, BLKSP_F32);
    write_bsr(out, "a", 3, BLKSP_F64, 1, false);
    write_bsr(out, "a", 8, BLKSP_F64, 16, false);
    write_bsr(out, "c", 6, BLKSP_F64, 16, false);
    write_attention(out, BLKSP_F32, 64, 64);
    if (out->traits.info.best_tier == BLKSP_TIER_PORTABLE)
        return;
    write_matmul(out, "a", 128, BLKSP_BF16, 8192);
    write_matmul(out, "a", 32, BLKSP_F16, 8192);
    write_matmul(out, "c", 64, BLKSP_F16, 8192);
    write_matmul(out, "a", 64, BLKSP_BF16, 16);
    write_matmul(out, "a", 64, BLKSP_BF16, 8191);
    write_matmul(out, "a", 8, BLKSP_BF16, 8192);
    write_matmul(out, "c", 8, BLKSP_BF16, 1024);
    if (out->traits.nvidia_sm) {
        write_matmul(out, "c", 128, BLKSP_BF16, 8192);
        write_matmul(out, "a", 64, BLKSP_F64, 8192);
        write_matmul(out, "a", 128, BLKSP_F64, 8191);
    }
    write_grouped(out, BLKSP_BF16);
    write_attention(out, BLKSP_F16, 64, 64);
    write_attention(out, BLKSP_BF16, 128, 128);
    write_named_attention(out, chosen_on_device, BSP_COUNT(chosen_on_device));
    write_named_attention(out, &with_functions, 1);
}

static bool find_traits(const char *target, bsp_traits *out) {
    static const reported_gpu h100 = {"sm_90", "H100", "cl_khr_fp64",      132,
                                      0,       224,    .max_threads = 1024};
    if (strcmp(target, h100.target) == 0) {
        *out = reported_traits(&h100);
        bsp_traits_set_nvidia(out, 90);
        return true;
    }
    for (size_t i = 0; i < BSP_COUNT(reported_gpus); i++) {
        if (strcmp(target, reported_gpus[i].target) == 0) {
            *out = reported_traits(&reported_gpus[i]);
            return true;
        }
    }
    return false;
}

int main(int argc, char **argv) {
    writer out = {0};
    if (argc == 3 && find_traits(argv[1], &out.traits)) {
        out.folder = argv[2];
        printf("%zu\t%d\n", out.traits.local_bytes, out.traits.max_threads);
        write_scatter(&out, "columns", BLKSP_I64, ADD_FLOATS, 1, false);
        write_scatter(&out, "", BLKSP_I64, KEEP_LAST, 2, false);
        write_scatter(&out, "backward", BLKSP_I32, KEEP_LAST, 2, true);
        write_scatter(&out, "deterministic", BLKSP_I32, ADD_FIXED_POINT, 2, false);
        write_select_kernels(&out);
        write_small_kernels(&out);
        write_tiered_kernels(&out);
        return 0;
    }
    fputs("Usage: write_kernels TARGET FOLDER, with sm_90 or a target of reported_gpus.h\n",
          stderr);
    return 2;
}
