// blksp-bench devices: what this machine has, and why it lacks the rest.
#include "base/outcome.h"
#include "commands/commands.h"
#include "measure/numa.h"
#include "peers/peer.h"

#include <stdio.h>
#include <stdlib.h>

static void print_tuning(const blksp_tuning_info *tuning) {
    printf("  tuning     ");
    if (tuning->path)
        printf("%d rule%s in %s, ", tuning->rules, tuning->rules == 1 ? "" : "s", tuning->path);
    printf("%d built in\n", tuning->builtin_rules);
    if (tuning->other_driver_rules)
        printf("             %d more for other drivers: tune again, or remove their driver line\n",
               tuning->other_driver_rules);
    if (tuning->problem)
        printf("             %s\n", tuning->problem);
}

// What only a context can tell.
static void print_opened(const blksp_device_info *device) {
    blksp_context *context;
    if (blksp_context_create(device->selector, NULL, &context) != BLKSP_OK) {
        printf("  unusable   %s\n", blksp_last_error());
        return;
    }
    for (blksp_tier tier = BLKSP_TIER_MATRIX; tier <= device->best_tier; tier++) {
        fflush(stdout); // If the test brings the driver down, the device has been named.
        if (blksp_context_self_test(context, tier) == BLKSP_OK)
            printf("  self-test  the %s tier passed\n", blksp_tier_name(tier));
        else
            printf("  self-test  %s\n", blksp_last_error());
    }
    print_tuning(blksp_context_tuning(context));
    blksp_context_release(context);
}

static void print_device(const blksp_device_info *device) {
    printf("%s  %s\n", device->selector, device->name);
    if (device->problem[0])
        printf("  unusable   %s\n", device->problem);
    printf("  kind       %s%s%s, %d compute units, %s\n", device->is_gpu ? "GPU" : "CPU",
           device->architecture[0] ? " " : "", device->architecture, device->compute_units,
           device->vendor);
    printf("  driver     %s\n", device->driver);
    printf("  memory     %.1f GiB, buffers up to %.1f GiB, cache %.1f MiB\n",
           (double)device->memory_bytes / 0x1p30, (double)device->max_buffer_bytes / 0x1p30,
           (double)device->cache_bytes / 0x1p20);
    printf("  dtypes     f16 bf16 f32%s\n", device->has_f64 ? " f64" : "");
    printf("  tiers     ");
    for (int tier = BLKSP_TIER_PORTABLE; tier <= (int)device->best_tier; tier++)
        printf(" %s", blksp_tier_name((blksp_tier)tier));
    putchar('\n');
    if (!device->problem[0])
        print_opened(device);
    if (device->pci_address[0])
        printf("  PCI        %s\n", device->pci_address);
    char node[64];
    numa_describe(device, node, sizeof node);
    printf("  NUMA node  %s\n\n", node);
}

int command_devices(void) {
    for (int i = 0; i < blksp_device_count(); i++)
        print_device(blksp_device_get(i));
    static const blksp_backend backends[] = {BLKSP_BACKEND_CUDA, BLKSP_BACKEND_OPENCL};
    for (size_t i = 0; i < COUNT_OF(backends); i++) {
        const char *problem = blksp_backend_problem(backends[i]);
        printf("backend %-8s %s%s\n", blksp_backend_name(backends[i]),
               problem ? "absent: " : "present", problem ? problem : "");
    }
    peers_print();
    return EXIT_SUCCESS;
}
