// Working with the caller's OpenCL queues and buffer objects.
#include "backends/opencl/device.h"
#include "base/os.h"
#include "blksp/opencl.h"
#include "layout/tensor.h"
#include "probe_kernel.h"

#include <unistd.h>

// What a caller uses and the library does not.
static struct {
    cl_mem (*create_sub_buffer)(cl_mem, uint64_t, uint32_t, const void *, int32_t *);
    cl_event (*create_user_event)(cl_context, int32_t *);
    int32_t (*set_user_event_status)(cl_event, int32_t);
} cl;

#define BUFFER_CREATE_TYPE_REGION 0x1220
#define COMPLETE 0

// A multiple of every device's alignment for sub-buffers.
#define PAGE ((size_t)4096)

// A caller's own cl_context and queue, and a context around them.
typedef struct caller {
    cl_device_id id;
    cl_context cl_context;
    cl_command_queue queue;
    blksp_context *context;
} caller;

static cl_command_queue create_queue(const caller *self, uint64_t properties) {
    return bsp_cl.CreateCommandQueue(self->cl_context, self->id, properties, NULL);
}

static cl_mem create_memory(const caller *self, size_t bytes) {
    return bsp_cl.CreateBuffer(self->cl_context, BSP_CL_MEM_READ_WRITE, bytes, NULL, NULL);
}

static caller open_caller(const blksp_context *on_device) {
    const bsp_symbol symbols[] = {{"clCreateSubBuffer", &cl.create_sub_buffer},
                                  {"clCreateUserEvent", &cl.create_user_event},
                                  {"clSetUserEventStatus", &cl.set_user_event_status}};
    if (bsp_library_bind(bsp_library_open(NULL), symbols, BSP_COUNT(symbols)) != NULL)
        assert_null(
            bsp_library_bind(bsp_library_open("libOpenCL.so.1"), symbols, BSP_COUNT(symbols)));
    caller self = {.id = ((const bsp_opencl_device *)on_device->device->native)->id};
    self.cl_context = bsp_cl.CreateContext(NULL, 1, &self.id, NULL, NULL, NULL);
    self.queue = create_queue(&self, 0);
    assert_ok(blksp_opencl_context_create(self.queue, &self.context));
    return self;
}

// The caller's references go first, since the library must hold its own.
static void close_caller(caller *self) {
    bsp_cl.ReleaseCommandQueue(self->queue);
    bsp_cl.ReleaseContext(self->cl_context);
    assert_ok(blksp_context_synchronize(self->context));
    blksp_context_release(self->context);
}

// Hands the caller's reference over.
static blksp_buffer *wrap(const caller *self, cl_mem memory) {
    blksp_buffer *buffer;
    assert_ok(blksp_opencl_buffer_wrap(self->context, memory, &buffer));
    bsp_cl.ReleaseMemObject(memory);
    return buffer;
}

static void a_kernel_runs_on_the_callers_queue_and_memory(void **state) {
    caller self = open_caller(*state);
    assert_string_equal(blksp_context_device(self.context)->selector, (*tested_device())->selector);
    cl_mem memory = create_memory(&self, PROBE_WORDS * sizeof(int32_t));
    blksp_buffer *out = wrap(&self, memory);
    cl_mem lent_memory;
    cl_command_queue lent_queue;
    assert_ok(blksp_opencl_buffer_memory(out, &lent_memory));
    assert_ok(blksp_opencl_get_queue(self.context, &lent_queue));
    assert_true(lent_memory == memory && lent_queue == self.queue);

    bsp_kernel_spec spec = probe_spec(1024);
    const bsp_kernel *kernel;
    assert_ok(bsp_kernel_get(self.context, &spec, &kernel));
    assert_ok(probe_launch(self.context, kernel, out, 5, NULL));
    assert_true(probe_is_right(self.context, out, 5, NULL));
    close_caller(&self);
    blksp_buffer_release(out);
}

static void contexts_share_a_device_only_within_one_cl_context(void **state) {
    caller self = open_caller(*state);
    caller stranger = open_caller(*state);
    blksp_context *sibling;
    assert_ok(blksp_opencl_context_create(self.queue, &sibling));
    assert_ptr_equal(sibling->device, self.context->device);
    assert_ptr_not_equal(sibling->device, stranger.context->device);
    close_caller(&self);

    assert_invalid(blksp_opencl_set_queue(sibling, stranger.queue), "another cl_context");
    cl_mem memory = create_memory(&stranger, 16);
    blksp_buffer *buffer;
    assert_invalid(blksp_opencl_buffer_wrap(sibling, memory, &buffer), "another cl_context");
    assert_invalid(blksp_opencl_buffer_wrap(sibling, NULL, &buffer), "memory is NULL");
    buffer = filled_buffer(sibling, 16, 3);
    assert_int_equal(byte_at(sibling, buffer, 15), 3);
    blksp_buffer_release(buffer);
    bsp_cl.ReleaseMemObject(memory);
    blksp_context_release(sibling);
    close_caller(&stranger);
}

static void a_sub_buffer_knows_its_place(void **state) {
    caller self = open_caller(*state);
    cl_mem memory = create_memory(&self, 3 * PAGE);
    const size_t region[] = {PAGE, PAGE};
    blksp_buffer *part =
        wrap(&self, cl.create_sub_buffer(memory, 0, BUFFER_CREATE_TYPE_REGION, region, NULL));
    blksp_buffer *whole = wrap(&self, memory);
    assert_int_equal(blksp_buffer_size(part), PAGE);
    assert_ok(blksp_buffer_fill(self.context, whole, 0, 1, 3 * PAGE));
    assert_ok(blksp_buffer_write(self.context, part, 0, "\2", 1));
    assert_int_equal(byte_at(self.context, whole, PAGE - 1), 1);
    assert_int_equal(byte_at(self.context, whole, PAGE), 2);
    assert_invalid(blksp_buffer_copy(self.context, part, 0, whole, PAGE - 4, 8), "overlap");
    assert_ok(blksp_buffer_copy(self.context, part, 0, whole, 0, 8));
    assert_int_equal(byte_at(self.context, part, 0), 1);
    blksp_buffer_release(whole);
    blksp_buffer_release(part);
    close_caller(&self);
}

static void kernels_get_only_the_access_that_memory_allows(void **state) {
    caller self = open_caller(*state);
    blksp_buffer *buffer;
    cl_mem memory = bsp_cl.CreateBuffer(self.cl_context, BSP_CL_MEM_WRITE_ONLY, PAGE, NULL, NULL);
    assert_invalid(blksp_opencl_buffer_wrap(self.context, memory, &buffer), "CL_MEM_WRITE_ONLY");
    bsp_cl.ReleaseMemObject(memory);

    buffer =
        wrap(&self, bsp_cl.CreateBuffer(self.cl_context, BSP_CL_MEM_READ_ONLY, PAGE, NULL, NULL));
    blksp_tensor x = blksp_tensor_dense(buffer, BLKSP_F32, 1, 4, 4);
    bsp_matrix checked;
    assert_ok(blksp_buffer_write(self.context, buffer, 0, "\2", 1));
    assert_ok(bsp_matrix_from_tensor(self.context, &x, "x", BSP_INPUT, &checked));
    assert_invalid(blksp_exp(self.context, &x, &x), "y.buffer is CL_MEM_READ_ONLY");
    assert_invalid(blksp_buffer_fill(self.context, buffer, 0, 1, 1), "CL_MEM_READ_ONLY");
    blksp_buffer_release(buffer);
    close_caller(&self);
}

static void events_need_a_queue_with_profiling(void **state) {
    caller self = open_caller(*state);
    blksp_event *event;
    assert_invalid(blksp_event_record(self.context, &event), "CL_QUEUE_PROFILING_ENABLE");
    cl_command_queue profiled = create_queue(&self, BSP_CL_QUEUE_PROFILING_ENABLE);
    assert_ok(blksp_opencl_set_queue(self.context, profiled));
    bsp_cl.ReleaseCommandQueue(profiled);
    assert_ok(blksp_opencl_set_queue(self.context, profiled));
    assert_ok(blksp_event_record(self.context, &event));
    close_caller(&self);
    blksp_event_release(event);
}

static void an_out_of_order_queue_is_refused(void **state) {
    caller self = open_caller(*state);
    cl_command_queue queue = create_queue(&self, BSP_CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    close_caller(&self);
    if (queue == NULL)
        skip();
    blksp_context *context;
    assert_invalid(blksp_opencl_context_create(queue, &context), "must be in-order");
    assert_null(context);
    bsp_cl.ReleaseCommandQueue(queue);
}

static void a_table_does_not_wait_for_a_blocked_queue(void **state) {
    caller self = open_caller(*state);
    cl_event gate = cl.create_user_event(self.cl_context, NULL);
    assert_ok(BSP_CL(EnqueueMarkerWithWaitList, self.queue, 1, &gate, NULL));
    bsp_table table;
    alarm(10); // A wait would never end.
    blksp_status status = bsp_table_upload(self.context, (const int32_t[]){1, 2}, 2, &table);
    alarm(0);
    cl.set_user_event_status(gate, COMPLETE);
    bsp_cl.ReleaseEvent(gate);
    assert_ok(status);
    close_caller(&self);
    bsp_table_release(&table);
}

int main(void) {
    setenv("BLKSP_DISK_CACHE", "0", 1);
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(a_kernel_runs_on_the_callers_queue_and_memory),
        DEVICE_TEST(contexts_share_a_device_only_within_one_cl_context),
        DEVICE_TEST(a_sub_buffer_knows_its_place),
        DEVICE_TEST(kernels_get_only_the_access_that_memory_allows),
        DEVICE_TEST(events_need_a_queue_with_profiling),
        DEVICE_TEST(an_out_of_order_queue_is_refused),
        DEVICE_TEST(a_table_does_not_wait_for_a_blocked_queue),
    };
    return run_on_devices(BLKSP_BACKEND_OPENCL, tests, BSP_COUNT(tests));
}
