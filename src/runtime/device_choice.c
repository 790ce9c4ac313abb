// Choosing a device from a selector.
#include "runtime/device.h"

#include "base/error.h"
#include "base/host.h"
#include "base/os.h"

#include <stdlib.h>
#include <string.h>

#define ANY_BACKEND ((blksp_backend)0)
#define ANY_INDEX (-1)

typedef struct request {
    blksp_backend backend;
    int index;
} request;

static bool parse_index(const char *text, int *out) {
    size_t digits = strspn(text, "0123456789");
    if (digits == 0 || digits > 9 || text[digits] != '\0')
        return false;
    *out = (int)strtol(text, NULL, 10);
    return true;
}

static bool parse_selector(const char *text, request *out) {
    *out = (request){ANY_BACKEND, ANY_INDEX};
    for (blksp_backend kind = BLKSP_BACKEND_CUDA; kind <= BLKSP_BACKEND_OPENCL; kind++) {
        const char *name = blksp_backend_name(kind);
        size_t length = strlen(name);
        if (strncmp(text, name, length) == 0) {
            out->backend = kind;
            const char *rest = text + length;
            return rest[0] == '\0' || (rest[0] == ':' && parse_index(rest + 1, &out->index));
        }
    }
    return strcmp(text, "auto") == 0;
}

static void add_reason(bsp_notice *notice, const char *prefix, const char *reason) {
    bsp_append(notice->text, sizeof notice->text, "%s%s%s", notice->text[0] ? "; " : "", prefix,
               reason);
}

// What an automatic choice has met so far.
typedef struct search {
    bsp_notice passed_over; // GPUs alone.
    bsp_notice failures;    // Everything that did not work.
    bool out_of_memory;
} search;

static bsp_device *open_first(blksp_backend kind, bool gpu, search *state) {
    const bsp_device_list *list = bsp_list_devices(kind);
    for (int i = 0; i < list->count; i++) {
        if (list->devices[i].info.is_gpu != gpu)
            continue;
        bsp_device *device;
        blksp_status status = bsp_device_open(kind, i, NULL, &device);
        if (status == BLKSP_OK)
            return device;
        state->out_of_memory |= status == BLKSP_ERROR_HOST_MEMORY;
        add_reason(&state->failures, "", blksp_last_error());
        if (gpu)
            add_reason(&state->passed_over, "", blksp_last_error());
    }
    return NULL;
}

static bsp_device *open_best_of(blksp_backend kind, search *state) {
    const bsp_device_list *list = bsp_list_devices(kind);
    if (list->count == 0)
        add_reason(&state->failures,
                   kind == BLKSP_BACKEND_CUDA ? "cuda: " : "opencl: ", list->problem);
    bsp_device *device = open_first(kind, true, state);
    return device != NULL ? device : open_first(kind, false, state);
}

// Loads OpenCL only if CUDA has nothing to offer.
static bsp_device *open_best(search *state) {
    bsp_device *device = open_best_of(BLKSP_BACKEND_CUDA, state);
    if (device != NULL)
        return device;
    device = open_best_of(BLKSP_BACKEND_OPENCL, state);
    // CUDA's absence is worth a word only where something points to an NVIDIA card.
    const bsp_device_list *cuda = bsp_list_devices(BLKSP_BACKEND_CUDA);
    if (device != NULL && cuda->count == 0 &&
        (cuda->driver_failed || device->traits->nvidia_sm != 0))
        add_reason(&state->passed_over, "cuda cannot be used: ", cuda->problem);
    return device;
}

blksp_status bsp_select_device(const char *selector, bsp_device **out, bsp_notice *notice) {
    const char *origin = "device";
    if (selector == NULL || selector[0] == '\0') {
        origin = "BLKSP_DEVICE";
        selector = bsp_environment(origin);
    }
    if (selector == NULL)
        selector = "auto";
    request wanted;
    if (!parse_selector(selector, &wanted))
        return BSP_INVALID("%s is \"%.64s\", but must be \"auto\", \"cuda\", \"opencl\" or a "
                           "selector such as \"cuda:0\" or \"opencl:1\"",
                           origin, selector);
    notice->text[0] = '\0';
    if (wanted.index != ANY_INDEX)
        return bsp_device_open(wanted.backend, wanted.index, NULL, out);

    bsp_message saved;
    bsp_save_error(&saved);
    search state = {0};
    *out = wanted.backend == ANY_BACKEND ? open_best(&state) : open_best_of(wanted.backend, &state);
    if (*out == NULL)
        return BSP_FAIL(state.out_of_memory ? BLKSP_ERROR_HOST_MEMORY : BLKSP_ERROR_NO_DEVICE,
                        "no usable device for \"%s\": %s", selector, state.failures.text);
    bsp_restore_error(&saved);
    *notice = state.passed_over;
    return BLKSP_OK;
}
