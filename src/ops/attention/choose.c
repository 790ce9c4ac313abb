#include "ops/attention/choose.h"

#include "base/error.h"
#include "base/host.h"

#include <string.h>

enum {
    EVERY_PASS = 3, // In place of a pass, for the items without a prefix.
    LONGEST_TEXT = 1024,
    MOST_SPLITS = 1024
};

static const char *const prefixes[] = {"forward.", "grad_q.", "grad_kv."};

const bsp_attention_tier *bsp_attention_tier_of(blksp_tier tier) {
    return tier == BLKSP_TIER_HOPPER   ? &bsp_hopper_attention
           : tier == BLKSP_TIER_MATRIX ? &bsp_matrix_attention
                                       : &bsp_portable_attention;
}

static blksp_status declined(blksp_tier tier, blksp_status status) {
    if (status == BLKSP_ERROR_UNSUPPORTED)
        bsp_set_error("the %s tier declines: %s", blksp_tier_name(tier), blksp_last_error());
    return status;
}

static blksp_status accept(const bsp_traits *traits, const bsp_attention_problem *problem,
                           unsigned passes, blksp_tier tier) {
    BSP_TRY(bsp_require_tier(traits, tier));
    for (int pass = 0; pass < EVERY_PASS; pass++)
        if (passes >> pass & 1)
            BSP_TRY(bsp_attention_tier_of(tier)->accept(traits, problem, pass));
    return BLKSP_OK;
}

static bool suits(const bsp_traits *traits, const bsp_attention_problem *problem, unsigned passes,
                  blksp_tier tier, const char *tile) {
    bool suited = accept(traits, problem, passes, tier) == BLKSP_OK;
    bsp_attention_choice choice;
    for (int pass = 0; pass < EVERY_PASS && suited; pass++)
        if (passes >> pass & 1)
            suited = bsp_attention_choose(traits, problem, tier, pass, tile, &choice) == BLKSP_OK;
    return suited;
}

// A small block fills only part of wgmma's 64 rows. Decoding is bound by memory instead, which
// Hopper reads faster. A parameter that only Hopper has keeps that tier.
static bool is_hopper_outrun(const bsp_attention_problem *problem, unsigned passes,
                             const char *tile) {
    const attention_arguments *forward = &problem->passes[PASS_FORWARD];
    bool is_decoding = passes >> PASS_FORWARD & 1 && (forward->packed || forward->queries <= 16);
    bool names_hopper =
        tile && (strstr(tile, "persistent") || strstr(tile, "turns") || strstr(tile, "fused"));
    return problem->block <= 32 && !is_decoding && !names_hopper;
}

blksp_status bsp_attention_choose_tier(const bsp_traits *traits,
                                       const bsp_attention_problem *problem,
                                       const blksp_attention_options *options, unsigned passes,
                                       blksp_tier *out) {
    *out = options->tier;
    if (*out == BLKSP_TIER_AUTO) {
        // A tier that declines while another accepts is no failure of the call.
        bsp_message earlier;
        bsp_save_error(&earlier);
        *out = traits->info.best_tier;
        while (*out > BLKSP_TIER_PORTABLE && !suits(traits, problem, passes, *out, NULL))
            (*out)--;
        if (*out == BLKSP_TIER_HOPPER && is_hopper_outrun(problem, passes, options->tile) &&
            suits(traits, problem, passes, BLKSP_TIER_MATRIX, options->tile))
            *out = BLKSP_TIER_MATRIX;
        bsp_restore_error(&earlier);
    }
    return declined(*out, accept(traits, problem, passes, *out));
}

static int pass_of_item(const char *item) {
    int pass = 0;
    while (pass < EVERY_PASS && strncmp(item, prefixes[pass], strlen(prefixes[pass])) != 0)
        pass++;
    return pass;
}

// Sets the parameters that are unset from the items of `text` that are for `pass`.
static blksp_status default_from_items(const char *text, int pass, bsp_tile *tile) {
    char items[LONGEST_TEXT];
    if (!bsp_format(items, sizeof items, "%s", text ? text : ""))
        return BSP_INVALID("options.tile has %zu characters, but must have fewer than %d",
                           text ? strlen(text) : 0, LONGEST_TEXT);
    for (char *item = items; *(item += strspn(item, ", "));) {
        size_t length = strcspn(item, ", ");
        size_t prefix = pass == EVERY_PASS ? 0 : strlen(prefixes[pass]);
        memset(item, ' ', pass_of_item(item) == pass ? prefix : length);
        item += length;
    }
    return bsp_tile_default_from(items, tile);
}

void bsp_attention_append_tile(int pass, const bsp_tile *tile, char *text, size_t size) {
    char items[LONGEST_TEXT] = "";
    bsp_tile_format(tile, items, sizeof items);
    for (const char *item = items; *item;) {
        size_t used = strlen(text), length = strcspn(item, ",");
        bsp_format(text + used, size - used, "%s%s%.*s", used ? "," : "",
                   pass == PASS_FORWARD ? "" : prefixes[pass], (int)length, item);
        item += length + (item[length] == ',');
    }
}

blksp_status bsp_attention_check_tile(const char *text) {
    bsp_tile tile;
    BSP_TRY(bsp_tile_parse(NULL, &tile));
    for (int pass = 0; pass <= EVERY_PASS; pass++)
        BSP_TRY(default_from_items(text, pass, &tile));
    return BLKSP_OK;
}

static blksp_status configure(const bsp_traits *traits, const bsp_attention_problem *problem,
                              blksp_tier tier, int pass, bsp_attention_choice *choice) {
    bsp_tile *tile = &choice->tile;
    int panel = tile->panel, split = pass == PASS_FORWARD ? tile->split : BSP_UNSET;
    if (panel != BSP_UNSET)
        BSP_TRY(bsp_tile_require_range("panel", panel, 1, INT32_MAX));
    if (split != BSP_UNSET)
        BSP_TRY(bsp_tile_require_range("split", split, 0, MOST_SPLITS));
    tile->panel = tile->split = BSP_UNSET;
    BSP_TRY(bsp_attention_tier_of(tier)->configure(traits, problem, pass, choice));
    tile->panel = panel;
    tile->split = split;
    return bsp_tile_require_room(traits, choice->threads, choice->spec.pool_bytes);
}

blksp_status bsp_attention_choose(const bsp_traits *traits, const bsp_attention_problem *problem,
                                  blksp_tier tier, int pass, const char *text,
                                  bsp_attention_choice *out) {
    bsp_attention_choice own = {.parts = 1};
    BSP_TRY(bsp_tile_parse(NULL, &own.tile));
    BSP_TRY(default_from_items(text, pass, &own.tile));
    *out = own;
    BSP_TRY(default_from_items(text, EVERY_PASS, &out->tile));
    blksp_status status = configure(traits, problem, tier, pass, out);
    if (status == BLKSP_ERROR_UNSUPPORTED && pass != PASS_FORWARD) {
        // The backward has the forward's options, whose tile need not suit it.
        *out = own;
        status = configure(traits, problem, tier, pass, out);
    }
    return declined(tier, status);
}
