// A layout's tables are uploaded once per device, and live as long as the layout.
#include <pthread.h>
#include <stdio.h>

#include "assertions.h"
#include "base/host.h"
#include "layout/layout.h"

enum {
    THREADS = 4
};

static blksp_layout *small_layout(void) {
    static const uint8_t mask[] = {0, 1, 1, 0, 0, 0, 1, 0, 0, 0, 0, 1};
    blksp_layout *layout;
    assert_ok(blksp_layout_from_mask((blksp_layout_shape){2, 8, 12, 4}, mask, &layout));
    return layout;
}

static blksp_context *open_context(void) {
    blksp_context *context;
    assert_ok(blksp_context_create(NULL, NULL, &context));
    return context;
}

static void assert_table_holds(blksp_context *context, const blksp_layout *layout,
                               bsp_layout_table_kind kind, const int32_t *expected, size_t bytes) {
    bsp_memory memory;
    int32_t words[16];
    const bsp_device *device = context->device;
    assert_ok(bsp_layout_table(context, layout, kind, &memory));
    assert_ok(device->backend->read(device->native, context->queue, memory, 0, words, bytes));
    assert_memory_equal(words, expected, bytes);
}

static void tables_outlive_contexts_and_references(void **state) {
    (void)state;
    const int32_t rows[] = {0, 2, 2, 3, 4, 1, 2, 0, 2};
    const int32_t coordinates[] = {0, 0, 1, 0, 0, 0, 2, 0, 1, 0, 0, 0, 1, 1, 2, 0};
    blksp_layout *layout = small_layout();
    assert_ptr_equal(blksp_layout_retain(layout), layout);
    for (int references = 2; references > 0; references--) {
        blksp_context *context = open_context();
        assert_table_holds(context, layout, BSP_TABLE_ROWS, rows, sizeof rows);
        assert_table_holds(context, layout, BSP_TABLE_COORDINATES, coordinates, sizeof coordinates);
        blksp_context_release(context);
        blksp_layout_release(layout);
    }
}

typedef struct request {
    pthread_t thread;
    pthread_barrier_t *start;
    blksp_context *context;
    const blksp_layout *layout;
    bsp_memory memory;
    blksp_status status;
} request;

static void *ask_for_table(void *argument) {
    request *r = argument;
    pthread_barrier_wait(r->start);
    r->status = bsp_layout_table(r->context, r->layout, BSP_TABLE_ROWS, &r->memory);
    return NULL;
}

static void threads_share_one_upload(void **state) {
    (void)state;
    request requests[THREADS];
    pthread_barrier_t start;
    assert_int_equal(pthread_barrier_init(&start, NULL, THREADS), 0);
    blksp_layout *layout = small_layout();
    for (int i = 0; i < THREADS; i++)
        requests[i] = (request){.start = &start, .context = open_context(), .layout = layout};
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&requests[i].thread, NULL, ask_for_table, &requests[i]), 0);
    for (int i = 0; i < THREADS; i++) {
        pthread_join(requests[i].thread, NULL);
        assert_int_equal(requests[i].status, BLKSP_OK);
        assert_ptr_equal(requests[i].memory, requests[0].memory);
        blksp_context_release(requests[i].context);
    }
    blksp_layout_release(layout);
    pthread_barrier_destroy(&start);
}

static int listings;

static int32_t *list_one_word(const void *user, size_t *count) {
    (void)user;
    listings++;
    *count = 1;
    return bsp_allocate(1, sizeof(int32_t));
}

static void pairs_are_listed_once_for_each_order_and_key(void **state) {
    (void)state;
    blksp_context *context = open_context();
    blksp_layout *layouts[] = {small_layout(), small_layout(), small_layout()};
    // The first layout, the second and the key.
    static const int uses[][3] = {{0, 2, 7}, {2, 0, 7}, {1, 2, 7}, {0, 2, 8}};
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < BSP_COUNT(uses); i++) {
            bsp_table_recipe recipe = {list_one_word, NULL, &uses[i][2], sizeof(int)};
            bsp_memory memory;
            assert_ok(bsp_layout_pair_table(context, layouts[uses[i][0]], layouts[uses[i][1]],
                                            &recipe, &memory));
        }
        assert_int_equal(listings, BSP_COUNT(uses));
    }
    for (size_t i = 0; i < BSP_COUNT(layouts); i++)
        blksp_layout_release(layouts[i]);
    blksp_context_release(context);
}

int main(void) {
    blksp_context *context;
    if (blksp_context_create(NULL, NULL, &context) == BLKSP_ERROR_NO_DEVICE) {
        printf("Skipped: %s\n", blksp_last_error());
        return 77;
    }
    blksp_context_release(context);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tables_outlive_contexts_and_references),
        cmocka_unit_test(threads_share_one_upload),
        cmocka_unit_test(pairs_are_listed_once_for_each_order_and_key)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
