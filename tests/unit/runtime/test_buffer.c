// Device memory: buffers, tables and scratch.
#include "runtime/buffer.h"
#include "runtime/context.h"
#include "runtime_testing.h"

static void writes_fills_and_copies_touch_only_their_ranges(void **state) {
    blksp_context *context = *state;
    blksp_buffer *first = filled_buffer(context, 17, '.');
    blksp_buffer *second = filled_buffer(context, 8, '-');
    assert_int_equal(blksp_buffer_size(first), 17);
    assert_ok(blksp_buffer_write(context, first, 1, "abc", 3));
    assert_ok(blksp_buffer_fill(context, first, 5, 'x', 2));
    assert_ok(blksp_buffer_fill(context, first, 12, 'y', 4));
    assert_ok(blksp_buffer_copy(context, first, 8, first, 2, 2));
    assert_ok(blksp_buffer_copy(context, second, 3, first, 1, 5));
    char text[18] = "";
    assert_ok(blksp_buffer_read(context, second, 1, text, 7));
    assert_string_equal(text, "--abc.x");
    assert_ok(blksp_buffer_read(context, first, 0, text, 17));
    assert_string_equal(text, ".abc.xx.bc..yyyy.");
    blksp_buffer_release(first);
    blksp_buffer_release(second);
}

static void a_fill_reaches_past_two_gigabytes(void **state) {
    blksp_context *context = *state;
    const size_t first = ((size_t)1 << 31) - 24;
    char text[] = "................................................";
    blksp_buffer *buffer;
    if (blksp_buffer_create(context, first + sizeof text, &buffer) == BLKSP_ERROR_DEVICE_MEMORY)
        skip();
    assert_ok(blksp_buffer_write(context, buffer, first, text, sizeof text));
    assert_ok(blksp_buffer_fill(context, buffer, first + 5, 'x', 38));
    assert_ok(blksp_buffer_fill(context, buffer, first + 45, 'y', 2));
    assert_ok(blksp_buffer_read(context, buffer, first, text, sizeof text));
    assert_string_equal(text, ".....xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx..yy.");
    blksp_buffer_release(buffer);
}

static void an_empty_buffer_allows_empty_ranges(void **state) {
    blksp_context *context = *state;
    blksp_buffer *empty = filled_buffer(context, 0, 1);
    assert_ok(blksp_buffer_write(context, empty, 0, NULL, 0));
    assert_ok(blksp_buffer_read(context, empty, 0, NULL, 0));
    assert_ok(blksp_buffer_copy(context, empty, 0, empty, 0, 0));
    assert_invalid(blksp_buffer_fill(context, empty, 1, 0, 0), "offset is 1");
    blksp_buffer_release(empty);
}

static void wrong_ranges_are_refused_and_write_nothing(void **state) {
    blksp_context *context = *state;
    blksp_buffer *buffer = filled_buffer(context, 8, 7);
    char text[9] = "12345678";
    assert_invalid(blksp_buffer_write(context, buffer, 1, text, 8), "offset is 1 and bytes is 8");
    assert_invalid(blksp_buffer_write(context, buffer, 0, NULL, 1), "source is NULL");
    assert_invalid(blksp_buffer_read(context, buffer, 2, text, SIZE_MAX), "the 8 bytes of buffer");
    assert_invalid(blksp_buffer_read(context, NULL, 0, text, 1), "buffer is NULL");
    assert_invalid(blksp_buffer_fill(NULL, buffer, 0, 0, 1), "context is NULL");
    assert_invalid(blksp_buffer_copy(context, buffer, 0, buffer, 7, 2), "source_offset is 7");
    assert_invalid(blksp_buffer_copy(context, buffer, 3, buffer, 0, 4), "must not overlap");
    assert_invalid(blksp_buffer_copy(context, buffer, 0, buffer, 3, 4), "must not overlap");
    assert_ok(blksp_buffer_copy(context, buffer, 4, buffer, 0, 4));
    assert_ok(blksp_buffer_read(context, buffer, 0, text, 8));
    assert_string_equal(text, "\7\7\7\7\7\7\7\7");
    blksp_buffer_release(buffer);
    assert_fails(blksp_buffer_create(context, SIZE_MAX, &buffer), BLKSP_ERROR_DEVICE_MEMORY,
                 "at most");
    assert_null(buffer);
}

static void a_buffer_outlives_its_context_but_serves_no_other(void **state) {
    blksp_context *other = open_context();
    blksp_buffer *buffer = filled_buffer(other, 64, 1);
    blksp_context_release(other);
    assert_invalid(blksp_buffer_fill(*state, buffer, 0, 0, 1), "another context");
    blksp_buffer_release(buffer);
}

static void memory_is_not_reused_while_queued_work_reads_it(void **state) {
    blksp_context *context = *state;
    blksp_context *other = open_context();
    const size_t bytes = 4096;
    const blksp_device_info *info = blksp_context_device(context);
    const size_t busy_bytes = info->is_gpu ? info->max_buffer_bytes / 256 : 1 << 20;
    blksp_buffer *busy = filled_buffer(context, busy_bytes, 0);
    blksp_buffer *target = filled_buffer(context, bytes, 0);
    blksp_buffer *source = filled_buffer(context, bytes, 5);
    assert_ok(blksp_context_synchronize(context));
    for (int i = 0; i < 50; i++)
        assert_ok(blksp_buffer_fill(context, busy, 0, 1, busy_bytes));
    assert_ok(blksp_buffer_copy(context, target, 0, source, 0, bytes));
    blksp_buffer_release(source);
    blksp_buffer *successor = filled_buffer(other, bytes, 6);
    assert_int_equal(byte_at(context, target, bytes - 1), 5);
    blksp_buffer_release(successor);
    blksp_buffer_release(target);
    blksp_buffer_release(busy);
    blksp_context_release(other);
}

static int32_t word_at(blksp_context *context, bsp_memory memory, size_t index) {
    const bsp_device *device = context->device;
    int32_t word = 0;
    assert_ok(device->backend->read(device->native, context->queue, memory, index * sizeof word,
                                    &word, sizeof word));
    return word;
}

static void a_table_serves_every_context_of_its_device(void **state) {
    blksp_context *other = open_context();
    bsp_table table;
    assert_ok(bsp_table_upload(other, NULL, 0, &table));
    assert_null(table.memory);
    bsp_table_release(&table);
    assert_ok(bsp_table_upload(other, (const int32_t[]){3, 1, -4}, 3, &table));
    blksp_context_release(other);
    assert_int_equal(word_at(*state, table.memory, 2), -4);
    bsp_table_release(&table);
    assert_null(table.memory);
}

static void default_scratch_holds_what_is_written(void **state) {
    blksp_context *context = *state;
    const bsp_device *device = context->device;
    for (int lasting = 0; lasting < 2; lasting++) {
        bsp_scratch scratch;
        assert_ok(bsp_scratch_acquire(context, 400, lasting, &scratch));
        assert_ok(device->backend->fill(device->native, context->queue, scratch.memory, 0, 1, 400));
        assert_int_equal(word_at(context, scratch.memory, 99), 0x01010101);
        bsp_scratch_release(context, &scratch);
        assert_null(scratch.memory);
        size_t too_many = (size_t)device->traits->info.max_buffer_bytes + 1;
        assert_fails(bsp_scratch_acquire(context, too_many, lasting, &scratch),
                     BLKSP_ERROR_DEVICE_MEMORY, "scratch is");
    }
    assert_ok(blksp_context_synchronize(context));
}

// An allocator that gives what the test tells it to.
typedef struct lender {
    blksp_status status;
    blksp_buffer *buffer;
    int lent;
} lender;

static blksp_status lend(void *user, blksp_context *context, size_t bytes, blksp_buffer **out) {
    (void)context;
    (void)bytes;
    lender *self = user;
    *out = self->buffer;
    self->lent += self->buffer != NULL;
    return self->status;
}

static void take_back(void *user, blksp_buffer *buffer) {
    lender *self = user;
    assert_ptr_equal(buffer, self->buffer);
    self->lent--;
}

static void scratch_returns_to_the_allocator_it_came_from(void **state) {
    blksp_context *context = *state;
    lender source = {BLKSP_OK, filled_buffer(context, 64, 0), 0};
    assert_ok(blksp_context_set_allocator(context, &(blksp_allocator){&source, lend, take_back}));
    bsp_scratch borrowed, own;
    assert_ok(bsp_scratch_acquire(context, 64, false, &borrowed));
    assert_ptr_equal(borrowed.memory, source.buffer->memory);
    assert_ok(blksp_context_set_allocator(context, NULL));
    assert_ok(bsp_scratch_acquire(context, 64, false, &own));
    bsp_scratch_release(context, &own);
    assert_int_equal(source.lent, 1);
    bsp_scratch_release(context, &borrowed);
    assert_int_equal(source.lent, 0);
    blksp_buffer_release(source.buffer);
}

static void a_faulty_allocator_is_reported(void **state) {
    blksp_context *context = *state;
    blksp_context *other = open_context();
    lender source = {BLKSP_ERROR_DEVICE_MEMORY, NULL, 0};
    assert_invalid(blksp_context_set_allocator(context, &(blksp_allocator){&source, lend, NULL}),
                   "release is NULL");
    assert_ok(blksp_context_set_allocator(context, &(blksp_allocator){&source, lend, take_back}));
    bsp_scratch scratch;
    assert_fails(bsp_scratch_acquire(context, 64, true, &scratch), source.status, "64 bytes");
    source.status = BLKSP_OK;
    assert_invalid(bsp_scratch_acquire(context, 64, true, &scratch), "gave NULL");
    source.buffer = filled_buffer(other, 64, 0);
    assert_invalid(bsp_scratch_acquire(context, 64, true, &scratch), "another context");
    blksp_buffer_release(source.buffer);
    source.buffer = filled_buffer(context, 63, 0);
    assert_invalid(bsp_scratch_acquire(context, 64, true, &scratch), "gave 63 bytes");
    source.buffer->start += 4;
    assert_invalid(bsp_scratch_acquire(context, 32, true, &scratch), "must be aligned");
    assert_int_equal(source.lent, 0);
    blksp_buffer_release(source.buffer);
    blksp_context_release(other);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(writes_fills_and_copies_touch_only_their_ranges),
        DEVICE_TEST(a_fill_reaches_past_two_gigabytes),
        DEVICE_TEST(an_empty_buffer_allows_empty_ranges),
        DEVICE_TEST(wrong_ranges_are_refused_and_write_nothing),
        DEVICE_TEST(a_buffer_outlives_its_context_but_serves_no_other),
        DEVICE_TEST(memory_is_not_reused_while_queued_work_reads_it),
        DEVICE_TEST(a_table_serves_every_context_of_its_device),
        DEVICE_TEST(default_scratch_holds_what_is_written),
        DEVICE_TEST(scratch_returns_to_the_allocator_it_came_from),
        DEVICE_TEST(a_faulty_allocator_is_reported),
    };
    return run_on_devices(0, tests, BSP_COUNT(tests));
}
