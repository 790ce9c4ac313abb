// Host memory, option structs and integer arithmetic.
#ifndef BSP_HOST_H
#define BSP_HOST_H

#include "blksp/status.h"

// Every host allocation of the library passes through these two, and is released with free().
// On overflow or exhaustion they set the error message and return NULL. `count` may be 0.
void *bsp_allocate(size_t count, size_t size); // Zeroed.
void *bsp_reallocate(void *old, size_t count, size_t size);

// Copies a caller's struct that begins with `struct_size`, or zeros if `given` is NULL.
blksp_status bsp_read_struct(const char *name, const void *given, void *out, size_t size);

// Text that grows. A zeroed one is empty; release `data` with free(). Once memory has run out,
// appending does nothing, so `status` need only be read at the end.
typedef struct bsp_text {
    char *data;
    size_t length, capacity;
    blksp_status status;
} bsp_text;

void bsp_text_append(bsp_text *text, const void *data, size_t bytes);
__attribute__((format(printf, 2, 3))) void bsp_text_format(bsp_text *text, const char *format, ...);

// Like snprintf, for text that may be cut short. False if it was.
__attribute__((format(printf, 3, 4))) bool bsp_format(char *target, size_t size, const char *format,
                                                      ...);

// The same, after the text that `target` holds already.
__attribute__((format(printf, 3, 4))) void bsp_append(char *target, size_t size, const char *format,
                                                      ...);

static inline const char *bsp_or_empty(const char *text) {
    return text ? text : "";
}

// Continues `hash`, which may start as 0. Tells accidents apart; it does not resist forgery.
uint64_t bsp_hash(uint64_t hash, const void *data, size_t bytes);

#define BSP_COUNT(array) (sizeof(array) / sizeof((array)[0]))

static inline int64_t bsp_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t bsp_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t bsp_ceil_div(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

static inline bool bsp_is_power_of_two(int64_t value) {
    return value > 0 && (value & (value - 1)) == 0;
}

// The first index from `low` up to `high` whose value is at least `wanted`, or else `high`. The
// values ascend.
static inline int64_t bsp_lower_bound(const int32_t *values, int64_t low, int64_t high,
                                      int64_t wanted) {
    while (low < high) {
        int64_t middle = (low + high) / 2;
        if (values[middle] < wanted)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

// Of a power of two.
static inline int bsp_log2(int64_t value) {
    return __builtin_ctzll((unsigned long long)value);
}

#endif
