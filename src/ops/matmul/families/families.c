#include "ops/matmul/families/families.h"

#include "ops/matmul/families/bsr/bsr.h"

// A specialist comes before the families that it stands in for.
const bsp_family *const bsp_matmul_families[] = {
    &bsp_matmul_bsr, // Other blocks get it through bsp_choose_for_blocks().
    &bsp_matmul_matrix_narrow,
    &bsp_matmul_sm90,
    &bsp_matmul_matrix_small,
    &bsp_matmul_matrix_f64,
    &bsp_matmul_matrix,
    &bsp_matmul_clblast_gpu,
    &bsp_matmul_clblast_cpu,
    &bsp_matmul_portable_narrow,
    &bsp_matmul_portable,
    &bsp_matmul_cpu,
    NULL,
};

const bsp_family *const bsp_grouped_families[] = {&bsp_matmul_sm90,   &bsp_matmul_matrix_f64,
                                                  &bsp_matmul_matrix, &bsp_matmul_portable,
                                                  &bsp_matmul_cpu,    NULL};

bsp_kernel_spec bsp_matmul_spec(const char *file, const char *entry,
                                const bsp_matmul_problem *problem) {
    bsp_kernel_spec spec = {.file = file, .entry = entry};
    bsp_define(&spec, "X_DTYPE", problem->x.dtype);
    bsp_define(&spec, "Y_DTYPE", problem->y.dtype);
    bsp_define(&spec, "C_DTYPE", problem->c.dtype);
    return spec;
}

void bsp_matmul_define_epilogue(const bsp_matmul_problem *problem, bsp_kernel_spec *spec) {
    bsp_define(spec, "BIAS_AXIS", bsp_bias_axis(problem));
    bsp_define(spec, "ACTIVATION", problem->activation);
    bsp_define(spec, "KEEPS_COPY", problem->keeps_copy);
    bsp_define(spec, "GATED", problem->is_gated);
    bsp_define(spec, "GROUPING", problem->grouping);
    bsp_define(spec, "GATHERS", problem->gathers);
}

void bsp_matmul_define_shape(const bsp_traits *traits, const bsp_matmul_problem *problem,
                             int occupancy, bsp_choice *choice) {
    const bsp_tile *tile = bsp_tile_of(choice);
    bsp_kernel_spec *spec = &choice->spec;
    bsp_define(spec, "EMULATED", traits->emulated);
    bsp_define(spec, "HEIGHT", tile->height);
    bsp_define(spec, "WIDTH", tile->width);
    bsp_define(spec, "DEPTH", tile->depth);
    bsp_define(spec, "SEGMENT", bsp_tile_segment(problem, tile));
    bsp_define(spec, "OCCUPANCY", occupancy);
    bsp_define(spec, "X_DEPTH_MAJOR", problem->x.access.depth_major);
    bsp_define(spec, "Y_DEPTH_MAJOR", problem->y.access.depth_major);
    bsp_matmul_define_epilogue(problem, spec);
}
