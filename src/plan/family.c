#include "plan/family.h"

#include "base/error.h"
#include "base/host.h"
#include "plan/operation.h"

#include <float.h>
#include <math.h>
#include <string.h>

static bool can_run(const bsp_traits *traits, const bsp_family *family) {
    unsigned features =
        (bsp_takes_gpu_kernels(traits) ? BSP_FEATURE_GPU : BSP_FEATURE_CPU) |
        (traits->info.backend == BLKSP_BACKEND_OPENCL ? BSP_FEATURE_OPENCL : 0) |
        (traits->matrix_unit != BSP_MATRIX_UNIT_NONE ? BSP_FEATURE_MATRIX_UNIT : 0) |
        (traits->nvidia_sm == 90 ? BSP_FEATURE_WGMMA : 0) | (traits->has_tma ? BSP_FEATURE_TMA : 0);
    return (family->needs & ~features) == 0;
}

blksp_status bsp_require_tier(const bsp_traits *traits, blksp_tier tier) {
    if (traits->tier_faults[tier])
        return BSP_UNSUPPORTED("%s", traits->tier_faults[tier]);
    for (const bsp_operation *const *operation = bsp_operations; *operation; operation++)
        for (const bsp_family *const *family = (*operation)->families; *family; family++)
            if ((*family)->tier == tier && can_run(traits, *family))
                return BLKSP_OK;
    return BSP_UNSUPPORTED("%s (%s) does not have it", traits->info.selector, traits->info.name);
}

static blksp_status declined(blksp_tier tier, blksp_status status) {
    if (status == BLKSP_ERROR_UNSUPPORTED)
        bsp_set_error("the %s tier declines: %s", blksp_tier_name(tier), blksp_last_error());
    return status;
}

static int *value_in(bsp_any_tile *tile, const bsp_parameter *parameter) {
    return (int *)(tile->bytes + parameter->offset);
}

static bool rules_out_a_specialist(const bsp_operation *operation, const bsp_setting *setting) {
    for (const bsp_family *const *family = operation->families; *family; family++)
        if ((*family)->selector && strcmp((*family)->selector, setting->name) == 0)
            return setting->value == 0;
    return false;
}

static blksp_status refuse_parameter(const bsp_family *family, const char *name) {
    char known[256] = "";
    for (const bsp_parameter *parameter = family->parameters; parameter->name; parameter++)
        bsp_append(known, sizeof known, " %s", parameter->name);
    return BSP_UNSUPPORTED("its %s kernel has no tile parameter %s, only:%s", family->name, name,
                           known);
}

// Defaults the tile from the settings that are for exactly that pass.
static blksp_status apply_settings(const bsp_request *request, int pass, bsp_choice *choice) {
    for (int i = 0; i < request->settings->count; i++) {
        const bsp_setting *setting = &request->settings->items[i];
        if (setting->pass != pass)
            continue;
        const bsp_parameter *parameter =
            bsp_parameter_find(choice->family->parameters, setting->name);
        if (parameter)
            bsp_default(value_in(&choice->tile, parameter), setting->value);
        else if (!rules_out_a_specialist(request->operation, setting))
            return refuse_parameter(choice->family, setting->name);
    }
    return BLKSP_OK;
}

static bsp_choice blank_choice(const bsp_family *family) {
    bsp_choice choice = {.family = family};
    for (const bsp_parameter *parameter = family->parameters; parameter->name; parameter++)
        *value_in(&choice.tile, parameter) = BSP_UNSET;
    return choice;
}

static blksp_status complete(const bsp_query *query, bsp_choice *choice) {
    const bsp_traits *traits = query->traits;
    BSP_TRY(choice->family->complete(query, choice));
    if (choice->threads > traits->max_threads)
        return BSP_UNSUPPORTED("the tile needs %d threads in a group, but the device allows %d",
                               choice->threads, traits->max_threads);
    if (choice->spec.pool_bytes > traits->chip_local_bytes)
        return BSP_UNSUPPORTED("the tile needs %zu bytes of local memory, but the device has %zu",
                               choice->spec.pool_bytes, traits->chip_local_bytes);
    return BLKSP_OK;
}

// A candidate that cannot use the parameters that `choice` comes with drops out. Of equals, the
// earlier wins, and the default tile is the first.
static blksp_status complete_cheapest(const bsp_query *query, bsp_choice *choice) {
    const bsp_family *family = choice->family;
    bsp_any_tile tiles[1 + BSP_MOST_CANDIDATES] = {choice->tile};
    int count = 1 + (family->candidates ? family->candidates(query, &tiles[0], &tiles[1]) : 0);
    double least = INFINITY;
    for (int i = 0; count > 1 && i < count; i++) {
        bsp_choice candidate = {.family = family, .tile = tiles[i]};
        if (complete(query, &candidate) != BLKSP_OK)
            continue;
        double cycles;
        BSP_TRY(family->tile_cost(query, &candidate.tile, least, &cycles));
        if (cycles < least) {
            least = cycles;
            *choice = candidate;
        }
    }
    return least < INFINITY ? BLKSP_OK : complete(query, choice);
}

static blksp_status choose_tile(const bsp_query *query, const bsp_request *request,
                                const bsp_family *family, bsp_choice *out) {
    bsp_choice own = blank_choice(family);
    BSP_TRY(apply_settings(request, query->pass, &own));
    *out = own;
    blksp_status status = apply_settings(request, BSP_EVERY_PASS, out);
    if (status == BLKSP_OK)
        status = complete_cheapest(query, out);
    if (status != BLKSP_ERROR_UNSUPPORTED || !(request->lenient_passes >> query->pass & 1))
        return status;
    *out = own;
    return complete_cheapest(query, out);
}

blksp_status bsp_choose_tile(const bsp_traits *traits, const bsp_request *request,
                             const bsp_family *family, int pass, bsp_choice *out) {
    const bsp_query query = {traits, request->problem, pass};
    return declined(family->tier, choose_tile(&query, request, family, out));
}

// Moves `query` to the request's next pass. Start with a pass of -1.
static bool next_pass(const bsp_request *request, bsp_query *query) {
    unsigned later = request->passes >> ++query->pass;
    query->pass += later ? bsp_log2(later & -later) : 0;
    return later != 0;
}

static blksp_status accept(bsp_query query, const bsp_request *request, const bsp_family *family) {
    while (family->accept && next_pass(request, &query))
        BSP_TRY(family->accept(&query));
    return BLKSP_OK;
}

static bool can_use_settings(bsp_query query, const bsp_request *request,
                             const bsp_family *family) {
    bsp_choice choice;
    while (next_pass(request, &query))
        if (choose_tile(&query, request, family, &choice) != BLKSP_OK)
            return false;
    return true;
}

static bool is_specialist_chosen(bsp_query query, const bsp_request *request,
                                 const bsp_family *family) {
    int wish = bsp_settings_get(request->settings, family->selector, BSP_EVERY_PASS);
    return wish == BSP_UNSET ? can_use_settings(query, request, family) : wish > 0;
}

static bool gives_way(bsp_query query, const bsp_request *request, const bsp_family *family) {
    return family->pays && request->tier == BLKSP_TIER_AUTO &&
           !(family->pays(&query) && can_use_settings(query, request, family));
}

// DBL_MAX if the model does not know the family, and infinity if not even its default tile fits.
static double cost_of(bsp_query query, const bsp_request *request, const bsp_family *family) {
    double cycles = family->cost ? 0 : DBL_MAX;
    while (next_pass(request, &query)) {
        bsp_choice choice = blank_choice(family);
        if (complete(&query, &choice) != BLKSP_OK)
            return INFINITY;
        cycles += family->cost ? family->cost(&query) : 0;
    }
    return cycles;
}

// Settings that were meant for the leading family keep the problem there.
static bool may_take_over(bsp_query query, const bsp_request *request, const bsp_family *leader,
                          const bsp_family *family) {
    const bsp_settings *settings = request->settings;
    for (int i = 0; i < settings->count; i++)
        if (bsp_parameter_find(leader->parameters, settings->items[i].name) &&
            !bsp_parameter_find(family->parameters, settings->items[i].name))
            return false;
    return settings->count == 0 || can_use_settings(query, request, family);
}

blksp_status bsp_choose_family(const bsp_traits *traits, const bsp_request *request,
                               const bsp_family **out) {
    blksp_tier forced = request->tier;
    if (forced != BLKSP_TIER_AUTO)
        BSP_TRY(declined(forced, bsp_require_tier(traits, forced)));
    const bsp_query query = {traits, request->problem, -1};
    double least = INFINITY;
    *out = NULL;
    for (const bsp_family *const *row = request->operation->families; *row; row++) {
        const bsp_family *family = *row;
        if ((forced != BLKSP_TIER_AUTO && family->tier != forced) || !can_run(traits, family) ||
            traits->tier_faults[family->tier] || (least < INFINITY && !family->cost) ||
            accept(query, request, family) != BLKSP_OK || gives_way(query, request, family))
            continue;
        if (family->selector) {
            if (!is_specialist_chosen(query, request, family))
                continue;
            *out = family;
            break;
        }
        double cycles = cost_of(query, request, family);
        if (!*out || least == INFINITY ||
            (cycles < least && may_take_over(query, request, *out, family))) {
            least = cycles;
            *out = family;
        }
    }
    // The message is that of the last family that was asked, the most general one.
    return *out ? BLKSP_OK
                : declined(forced ? forced : BLKSP_TIER_PORTABLE, BLKSP_ERROR_UNSUPPORTED);
}

blksp_status bsp_choose(const bsp_traits *traits, const bsp_request *request, int pass,
                        bsp_choice *out) {
    const bsp_family *family;
    BSP_TRY(bsp_choose_family(traits, request, &family));
    return bsp_choose_tile(traits, request, family, pass, out);
}
