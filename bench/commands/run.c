// blksp-bench run: the chosen workloads on the chosen devices.
#include "base/outcome.h"
#include "commands/commands.h"
#include "workloads/selection.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int run_on_device(const options *chosen, const selection *list, const char *device) {
    scope own = scope_begin();
    session *s = session_open(chosen, device);
    for (int i = 0; s && i < list->count; i++) {
        fprintf(stderr, "[%d/%d] %s on %s\n", i + 1, list->count, list->workloads[i]->name,
                s->device->selector);
        workload_run(s, list->workloads[i]);
    }
    int status = !s ? print_failure() : s->has_failure ? EXIT_FAILURE : EXIT_SUCCESS;
    scope_end(own);
    return status;
}

static int run_on_all_devices(const options *chosen, const selection *list) {
    int status = EXIT_SUCCESS, usable = 0;
    for (int i = 0; i < blksp_device_count(); i++) {
        const blksp_device_info *device = blksp_device_get(i);
        if (device->problem[0]) {
            fprintf(stderr, "%s is left out: %s\n", device->selector, device->problem);
            continue;
        }
        usable++;
        if (run_on_device(chosen, list, device->selector) != EXIT_SUCCESS)
            status = EXIT_FAILURE;
    }
    // With no device, "auto" fails and says what each backend lacks.
    return usable ? status : run_on_device(chosen, list, "auto");
}

int command_run(const options *chosen) {
    selection list = {.count = 0};
    if (!select_workloads(chosen, &list))
        return print_usage_failure();
    if (chosen->list) {
        for (int i = 0; i < list.count; i++)
            puts(list.workloads[i]->name);
        return EXIT_SUCCESS;
    }
    if (chosen->device && strcmp(chosen->device, "all") == 0)
        return run_on_all_devices(chosen, &list);
    return run_on_device(chosen, &list, chosen->device);
}
