#include "ops/matmul/words.h"

#include "base/error.h"
#include "base/host.h"

#include <string.h>

int32_t *bsp_words_extend(bsp_words *words, size_t count) {
    if (words->status != BLKSP_OK)
        return NULL;
    if (count > BSP_MOST_WORDS - words->count) {
        words->status = BSP_UNSUPPORTED(
            "the product's schedule exceeds 2^30 words: use larger blocks or smaller batches");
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
