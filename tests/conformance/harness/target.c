#include "harness/target.h"

#include <stdio.h>
#include <string.h>

typedef struct target_list {
    arena *owner;
    const run_options *options;
    test_target *first, *last;
    int on_devices;
} target_list;

static void release_context(void *context) {
    blksp_context_release(context);
}

static test_target *append(target_list *list, test_target target) {
    if (list->options->one_tier && list->options->tier != target.tier)
        return NULL;
    test_target *added = arena_copy(list->owner, &target, sizeof target);
    *(list->last ? &list->last->next : &list->first) = added;
    list->last = added;
    return added;
}

static blksp_context *open_context(arena *owner, const char *selector, const char *emulate) {
    blksp_context_options options = {.struct_size = sizeof options, .emulate = emulate};
    blksp_context *context = NULL;
    if (blksp_context_create(selector, &options, &context) != BLKSP_OK)
        fprintf(stderr, "blksp-conformance: %s\n", blksp_last_error());
    arena_adopt(owner, context, release_context);
    return context;
}

static void add_tiers(target_list *list, test_target target) {
    target.device = blksp_context_device(target.context);
    target.tile = list->options->tile;
    target.once = list->options->once;
    for (; target.tier <= target.device->best_tier; target.tier++) {
        snprintf(target.label, sizeof target.label, "%s%s%s %s", target.device->selector,
                 target.unit ? " as " : "", target.unit ? target.unit : "",
                 blksp_tier_name(target.tier));
        list->on_devices += append(list, target) != NULL;
    }
}

// The units differ in the matrix tier alone, so only the first runs the others.
static bool add_emulators(target_list *list, const char *selector) {
    test_target target = {.place = ON_EMULATOR};
    for (const char *const *unit = emulated_units; *unit; unit++) {
        if (list->options->unit && strcmp(list->options->unit, *unit) != 0)
            continue;
        target.unit = *unit;
        target.context = open_context(list->owner, selector, *unit);
        if (!target.context)
            return false;
        add_tiers(list, target);
        target.tier = BLKSP_TIER_MATRIX;
        target.sampled = !list->options->full;
    }
    return true;
}

// Those versions miscompile barriers, so the library refuses. Any other refusal is a failure.
static bool can_emulate(const blksp_device_info *device) {
    bool is_faulty = strstr(device->driver, "Portable Computing Language 5.") ||
                     strstr(device->driver, "Portable Computing Language 6.");
    if (is_faulty)
        printf("Leaving out emulation: %s runs on PoCL 5 or 6\n", device->selector);
    return !is_faulty;
}

static bool add_device(target_list *list, const char *selector) {
    blksp_context *context = open_context(list->owner, selector, NULL);
    if (!context)
        return false;
    const blksp_device_info *device = blksp_context_device(context);
    if (list->options->native)
        add_tiers(list,
                  (test_target){.place = device->is_gpu ? ON_GPU : ON_CPU, .context = context});
    // A GPU emulates only if asked to. Oclgrind, which finds the emulated kernels' races, is one.
    bool emulates = list->options->emulated &&
                    (list->options->unit || (!device->is_gpu && can_emulate(device)));
    return !emulates || add_emulators(list, device->selector);
}

static bool add_usable_devices(target_list *list) {
    bool any = false;
    for (int i = 0; i < blksp_device_count(); i++) {
        const blksp_device_info *device = blksp_device_get(i);
        if (device->problem[0])
            printf("Leaving out %s: %s\n", device->selector, device->problem);
        else if (add_device(list, device->selector))
            any = true;
        else
            return false;
    }
    // With no usable device, this prints what each backend lacks.
    return any || add_device(list, "auto");
}

test_target *targets_open(arena *owner, const run_options *options) {
    target_list list = {.owner = owner, .options = options};
    if (options->native)
        append(&list, (test_target){.label = "host", .place = ON_HOST});
    if (!(options->device ? add_device(&list, options->device) : add_usable_devices(&list)))
        return NULL;
    if (list.on_devices == 0) {
        fprintf(stderr, "blksp-conformance: no device offers what --tier and --emulate ask for\n");
        return NULL;
    }
    return list.first;
}

bool target_in_scope(const test_target *target, unsigned scope) {
    if (target->sampled && !(scope & ON_EVERY_UNIT))
        return false;
    if (scope & ON_EMULATED_MATRIX && target->place == ON_EMULATOR &&
        target->tier == BLKSP_TIER_MATRIX)
        return true;
    return (scope & target->place) && (scope & ON_EVERY_TIER || target->tier == BLKSP_TIER_AUTO);
}
