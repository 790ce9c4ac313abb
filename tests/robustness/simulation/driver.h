// What the simulated drivers share. None of it orders threads, which would hide the library's races
// from ThreadSanitizer.
#ifndef SIMULATION_DRIVER_H
#define SIMULATION_DRIVER_H

#include "base/os.h"
#include "simulation/simulation.h"

#include <stdatomic.h>

#define RULE(condition) ((condition) ? (void)0 : break_rule(__func__, #condition))
_Noreturn void break_rule(const char *function, const char *rule);

bool fault_strikes(fault_kind kind, const char *call);

// Starts a driver's function that can fail.
#define MAY_FAIL_WITH(no_memory, unknown)                 \
    do {                                                  \
        if (fault_strikes(DRIVER_MEMORY_FAULT, __func__)) \
            return no_memory;                             \
        if (fault_strikes(DRIVER_FAULT, __func__))        \
            return unknown;                               \
    } while (0)

typedef enum object_kind {
    CONTEXT,
    QUEUE,
    MEMORY,
    POOL,
    PROGRAM,
    KERNEL,
    EVENT,
    PINNED
} object_kind;

typedef struct object {
    object_kind kind;
    atomic_llong references;
    size_t bytes;          // Of memory, or of a kernel's local pool.
    size_t argument_bytes; // Set since the kernel's last launch.
    void *parent;          // A queue's or memory's OpenCL context.
} object;

extern atomic_llong live_objects, device_bytes;

// Gives the value before.
static inline long long add_relaxed(atomic_llong *counter, long long amount) {
    return atomic_fetch_add_explicit(counter, amount, memory_order_relaxed);
}

// A handle has room after it, so that it serves as a device's address too. NULL if memory does not
// fit on the device.
void *create_object(object_kind kind, size_t bytes, void *parent);
object *find_object(const void *handle, object_kind kind);
void retain_object(const void *handle, object_kind kind);
void release_object(const void *handle, object_kind kind);

void check_range(const void *memory, size_t offset, size_t bytes);
void count_command(const void *queue);

// Reads every page, for the sanitizers to see.
void read_host(const void *source, size_t bytes);

// Returns `function`, which must have the declared type, if `name` is its symbol.
#define OFFER(result, symbol, function, ...) \
    if (strcmp(name, symbol) == 0)           \
        return (simulated_function *)_Generic(function, result(*)(__VA_ARGS__) : (function));

// Each gives the function of that name, or NULL.
typedef void simulated_function(void);
simulated_function *find_in_cuda(const char *name);
simulated_function *find_in_nvrtc_12(const char *name);
simulated_function *find_in_nvrtc_13(const char *name);
simulated_function *find_in_opencl(const char *name);
simulated_function *find_in_clblast(const char *name);

#endif
