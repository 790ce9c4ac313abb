// What the host knows of each kind of matrix unit. Each has a header in kernels/tile.
#ifndef BSP_MATRIX_UNIT_H
#define BSP_MATRIX_UNIT_H

#include "blksp/dtype.h"
#include "runtime/backend.h"

enum {
    BSP_FRAGMENT = 16,        // The side of the squares that every unit multiplies.
    BSP_MATRIX_THREADS = 256, // The most in a group.
    BSP_MOST_OCCUPANCY = 16,
};

typedef struct bsp_matrix_unit_info {
    const char *name; // As blksp_context_options.emulate spells it.
    int wave;         // Lanes that multiply together.
    bool has_tf32, has_f64;
    bool copies_async;  // To local memory, so that more than two stages are of use.
    bool is_measured;   // Its tiles were timed, and not only compiled.
    int lane_registers; // The most 32-bit words that one lane can have.
    int unit_registers; // Those of a compute unit.
    int pool_bytes;     // The local memory of a group on the least of these chips.
    int reserved_bytes; // What each resident group takes beyond its own.
    // The largest rectangle of a matmul's sums that one wave can keep in registers.
    int wave_height, wave_width;
    int loop_registers;  // What attention takes of a lane's words besides its sums and factors.
    int held_copies;     // How many times over a wave holds a left factor.
    int step_elements;   // Tokens times features beyond which early loads spill, or 0.
    int group_waves;     // Of attention, where the tile is tall enough.
    int reported_units;  // What the driver counts for each compute unit. Intel's counts engines.
    const char *options; // What makes the compiler use all `lane_registers`, or NULL.
} bsp_matrix_unit_info;

// All zeros for BSP_MATRIX_UNIT_NONE.
const bsp_matrix_unit_info *bsp_matrix_unit_get(bsp_matrix_unit unit);

// Fails, and names the known ones, unless a unit has this name.
blksp_status bsp_matrix_unit_find(const char *argument, const char *name, bsp_matrix_unit *out);

// Whether the device's matrix unit multiplies that floating dtype, with TF32 for f32.
bool bsp_matrix_unit_takes(const bsp_traits *traits, blksp_dtype dtype);

// Whether it is of use in f64. Most of NVIDIA's chips have the instruction, but only a few f64
// lanes behind it, which plain arithmetic already keeps busy.
bool bsp_matrix_unit_has_fast_f64(const bsp_traits *traits);

// The device's compute units, each with its own local memory.
int bsp_matrix_compute_units(const bsp_traits *traits);

// How many groups fit one of the device's compute units, from 1 to BSP_MOST_OCCUPANCY.
int bsp_matrix_occupancy(const bsp_traits *traits, int threads, int64_t lane_registers,
                         int64_t pool_bytes);

#endif
