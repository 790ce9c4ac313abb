#include "base/scope.h"

#include "base/outcome.h"

#include <stddef.h>
#include <stdlib.h>

struct held {
    struct held *earlier;
    void (*release)(void *object);
    max_align_t object[];
};

static _Thread_local struct held *latest;

scope scope_begin(void) {
    return latest;
}

void scope_end(scope begun) {
    while (latest != begun) {
        struct held *last = latest;
        latest = last->earlier;
        if (last->release)
            last->release(last->object);
        free(last);
    }
}

void *allocate(size_t count, size_t size) {
    struct held *next = count <= PTRDIFF_MAX / size ? calloc(1, sizeof *next + count * size) : NULL;
    if (!next) {
        set_outcome(OUTCOME_SKIPPED, "no host memory for %zu items of %zu bytes", count, size);
        return NULL;
    }
    next->earlier = latest;
    latest = next;
    return next->object;
}

void *hold(size_t bytes, void (*release)(void *object)) {
    if (!allocate(bytes, 1))
        exit(print_failure());
    latest->release = release;
    return latest->object;
}

static void release_layout(void *layout) {
    blksp_layout_release(*(blksp_layout **)layout);
}

bool hold_layout(blksp_status status, blksp_layout **made) {
    if (status == BLKSP_OK)
        *(blksp_layout **)hold(sizeof(blksp_layout *), release_layout) = *made;
    return succeeded(status);
}
