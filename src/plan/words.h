// Building schedules: a growing array of words, and a sort.
#ifndef BSP_PLAN_WORDS_H
#define BSP_PLAN_WORDS_H

#include "blksp/status.h"

// Kernels index the schedule with 32 bits.
#define BSP_MOST_WORDS ((size_t)1 << 30)

// A zeroed array is empty. Release `data` with free().
typedef struct bsp_words {
    int32_t *data;
    size_t count, capacity;
    blksp_status status; // The first failure, after which nothing more is added.
} bsp_words;

// Room for `count` more words, or NULL after a failure.
int32_t *bsp_words_extend(bsp_words *words, size_t count);
void bsp_words_append(bsp_words *words, const int32_t *source, size_t count);

// A stable counting sort of `count` records of `bytes` each, by keys below `key_count`. `starts`,
// if not NULL, receives where each key begins, and then `count`.
blksp_status bsp_sort_records(void *records, size_t count, size_t bytes, const int32_t *keys,
                              size_t key_count, int32_t *starts);

#endif
