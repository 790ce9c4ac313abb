#include "plan/words.h"

#include "base/error.h"
#include "base/host.h"

#include <stdlib.h>
#include <string.h>

int32_t *bsp_words_extend(bsp_words *words, size_t count) {
    if (words->status != BLKSP_OK)
        return NULL;
    if (count > BSP_MOST_WORDS - words->count) {
        words->status = BSP_UNSUPPORTED(
            "the schedule exceeds 2^30 words: use larger blocks or smaller batches");
        return NULL;
    }
    if (!words->data || words->count + count > words->capacity) {
        size_t capacity = 2 * words->capacity + count + 256;
        int32_t *data = bsp_reallocate(words->data, capacity, sizeof *data);
        if (!data) {
            words->status = BLKSP_ERROR_HOST_MEMORY;
            return NULL;
        }
        words->data = data;
        words->capacity = capacity;
    }
    words->count += count;
    return words->data + words->count - count;
}

void bsp_words_append(bsp_words *words, const int32_t *source, size_t count) {
    int32_t *target = bsp_words_extend(words, count);
    if (target && count)
        memcpy(target, source, count * sizeof *target);
}

blksp_status bsp_sort_records(void *records, size_t count, size_t bytes, const int32_t *keys,
                              size_t key_count, int32_t *starts) {
    int32_t *next = bsp_allocate(1, (key_count + 1) * sizeof *next + count * bytes);
    if (!next)
        return BLKSP_ERROR_HOST_MEMORY;
    char *sorted = (char *)(next + key_count + 1);
    for (size_t i = 0; i < count; i++)
        next[keys[i] + 1]++;
    for (size_t key = 0; key < key_count; key++)
        next[key + 1] += next[key];
    if (starts)
        memcpy(starts, next, (key_count + 1) * sizeof *starts);
    for (size_t i = 0; i < count; i++)
        memcpy(sorted + (size_t)next[keys[i]]++ * bytes, (const char *)records + i * bytes, bytes);
    memcpy(records, sorted, count * bytes);
    free(next);
    return BLKSP_OK;
}
