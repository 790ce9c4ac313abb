// Kernel families, and the choice among them: a pure function of the traits and the problem.
//
// A family is one kernel file with its tile parameters. An operation lists its families, and a
// problem gets the first that the device can run and that accepts it, unless the cost model finds
// a later one cheaper. The model then ranks that family's candidate tiles.
#ifndef BSP_PLAN_FAMILY_H
#define BSP_PLAN_FAMILY_H

#include "jit/program.h"
#include "plan/parameters.h"

// What a family may need of a device.
enum {
    BSP_FEATURE_GPU = 1 << 0, // Or an emulated one.
    BSP_FEATURE_CPU = 1 << 1,
    BSP_FEATURE_OPENCL = 1 << 2,
    BSP_FEATURE_MATRIX_UNIT = 1 << 3,
    BSP_FEATURE_WGMMA = 1 << 4,
    BSP_FEATURE_TMA = 1 << 5,
};

enum {
    BSP_MOST_CANDIDATES = 4
};

// One pass of a problem on a device. Each pass has a kernel of its own, and a product has one pass.
typedef struct bsp_query {
    const bsp_traits *traits;
    const void *problem; // In the operation's own type.
    int pass;
} bsp_query;

// Room for any family's tile. What the family does not declare as a parameter starts as 0.
typedef struct bsp_any_tile {
    _Alignas(int) unsigned char bytes[80];
} bsp_any_tile;

#define BSP_ASSERT_TILE_FITS(type) \
    _Static_assert(sizeof(type) <= sizeof(bsp_any_tile), "a choice must hold the tile")

typedef struct bsp_family bsp_family;

// The kernel of one pass.
typedef struct bsp_choice {
    const bsp_family *family;
    bsp_any_tile tile;
    bsp_kernel_spec spec;
    int threads; // Of a work-group.
    int workers; // Work-groups that run at once.
} bsp_choice;

struct bsp_planner;
struct bsp_command;

// A family declines with BLKSP_ERROR_UNSUPPORTED and the reason. Only `complete` must be given.
struct bsp_family {
    const char *name;
    blksp_tier tier; // The group of families that a user can force.
    unsigned needs;  // BSP_FEATURE_ bits.
    const bsp_parameter *parameters;
    // Marks a specialist, which gives way to later families unless this parameter is above 0. A
    // value of 0 rules it out.
    const char *selector;
    bool has_small_blocks; // Smaller than a fragment, so that it has a self-test of its own.

    blksp_status (*accept)(const bsp_query *query);
    // Marks a family that gives way to later ones where this is false, or where it cannot use the
    // settings, unless its tier is forced. For operations of one pass.
    bool (*pays)(const bsp_query *query);
    // Cycles for a fixed amount of work, whatever the tile. Without this, a family is chosen only
    // where none before it accepts the problem.
    double (*cost)(const bsp_query *query);
    // Defaults the parameters that are unset, checks them all, and fills in the rest of the choice.
    blksp_status (*complete)(const bsp_query *query, bsp_choice *choice);
    // Lists rivals of the default tile, as copies of `given` with more parameters set.
    int (*candidates)(const bsp_query *query, const void *given,
                      bsp_any_tile out[BSP_MOST_CANDIDATES]);
    // Cycles for the whole problem on a complete tile. Once they are sure to reach `limit`, any
    // number that does will do.
    blksp_status (*tile_cost)(const bsp_query *query, const void *tile, double limit, double *out);
    // Adds the command that launches its kernel to the plan, with whatever else that needs.
    blksp_status (*emit)(struct bsp_planner *planner, const bsp_query *query,
                         const bsp_choice *choice, const struct bsp_command *command);
};

// A problem with the wishes of the caller or of a tuning rule.
typedef struct bsp_request {
    const struct bsp_operation *operation;
    const void *problem;
    unsigned passes; // A bit for each. One family serves them all.
    // The passes that drop the settings without a prefix if they cannot use them.
    unsigned lenient_passes;
    blksp_tier tier;
    const bsp_settings *settings;
} bsp_request;

// Fails unless the device can run a family of the tier, and that has not failed its self-test.
blksp_status bsp_require_tier(const bsp_traits *traits, blksp_tier tier);

// These may change the error message even if they succeed.
blksp_status bsp_choose_family(const bsp_traits *traits, const bsp_request *request,
                               const bsp_family **out);
blksp_status bsp_choose_tile(const bsp_traits *traits, const bsp_request *request,
                             const bsp_family *family, int pass, bsp_choice *out);
// The one and then the other.
blksp_status bsp_choose(const bsp_traits *traits, const bsp_request *request, int pass,
                        bsp_choice *out);

#endif
