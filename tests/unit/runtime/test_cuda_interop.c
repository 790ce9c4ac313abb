// Working with the caller's CUDA contexts, streams, graphs and pointers.
#include "backends/cuda/device.h"
#include "base/os.h"
#include "blksp/cuda.h"
#include "blksp/matmul.h"
#include "probe_kernel.h"

// What a caller uses and the library does not.
static struct {
    unsigned (*create_context)(CUcontext *, unsigned, CUdevice);
    unsigned (*destroy_context)(CUcontext);
    unsigned (*begin_capture)(CUstream, unsigned);
    unsigned (*end_capture)(CUstream, void **);
    unsigned (*instantiate_graph)(void **, void *, unsigned long long);
    unsigned (*launch_graph)(void *, CUstream);
    unsigned (*destroy_instance)(void *);
    unsigned (*destroy_graph)(void *);
} cu;

#define CAPTURE_MODE_GLOBAL 0

#define ASSERT_CU(call) assert_int_equal((call), BSP_CUDA_SUCCESS)

// A caller with the primary context current and a stream of its own, and a context around that.
typedef struct caller {
    const bsp_cuda_device *device;
    CUstream stream;
    blksp_context *context;
} caller;

static CUcontext current_context(void) {
    CUcontext current;
    ASSERT_CU(bsp_cu.CtxGetCurrent(&current));
    return current;
}

static int set_up_caller(void **state) {
    const bsp_symbol symbols[] = {{"cuCtxCreate_v2", &cu.create_context},
                                  {"cuCtxDestroy_v2", &cu.destroy_context},
                                  {"cuStreamBeginCapture_v2", &cu.begin_capture},
                                  {"cuStreamEndCapture", &cu.end_capture},
                                  {"cuGraphInstantiateWithFlags", &cu.instantiate_graph},
                                  {"cuGraphLaunch", &cu.launch_graph},
                                  {"cuGraphExecDestroy", &cu.destroy_instance},
                                  {"cuGraphDestroy", &cu.destroy_graph}};
    assert_null(bsp_library_bind(bsp_library_open("libcuda.so.1"), symbols, BSP_COUNT(symbols)));
    static caller self;
    blksp_context *opener = open_context();
    self.device = opener->device->native;
    ASSERT_CU(bsp_cu.CtxPushCurrent(self.device->context));
    ASSERT_CU(bsp_cu.StreamCreate(&self.stream, BSP_CU_STREAM_NON_BLOCKING));
    assert_ok(blksp_cuda_context_create(self.device->ordinal, self.stream, &self.context));
    blksp_context_release(opener);
    *state = &self;
    return 0;
}

static int tear_down_caller(void **state) {
    caller *self = *state;
    blksp_context_release(self->context);
    ASSERT_CU(bsp_cu.StreamSynchronize(self->stream));
    ASSERT_CU(bsp_cu.StreamDestroy(self->stream));
    CUcontext popped;
    ASSERT_CU(bsp_cu.CtxPopCurrent(&popped));
    assert_ptr_equal(popped, self->device->context);
    assert_null(current_context());
    return 0;
}

// `pool_bytes` tells the tests' kernels apart, so that each test loads its own.
static void run_probe(blksp_context *context, size_t pool_bytes, const blksp_buffer *out,
                      bsp_memory extra) {
    bsp_kernel_spec spec = probe_spec(pool_bytes);
    const bsp_kernel *kernel;
    assert_ok(bsp_kernel_get(context, &spec, &kernel));
    assert_ok(probe_launch(context, kernel, out, 11, extra));
}

static void work_and_assert_current(CUcontext expected, size_t pool_bytes) {
    blksp_context *context = open_context();
    blksp_buffer *out = probe_buffer(context);
    run_probe(context, pool_bytes, out, NULL);
    assert_ptr_equal(current_context(), expected);
    blksp_event *event;
    assert_ok(blksp_event_record(context, &event));
    assert_true(probe_is_right(context, out, 11, NULL));
    blksp_event_release(event);
    blksp_buffer_release(out);
    // The whole memory is never free, so this fails within the driver.
    assert_fails(blksp_buffer_create(context, context->traits.info.max_buffer_bytes, &out),
                 BLKSP_ERROR_DEVICE_MEMORY, "cuMemAlloc");
    blksp_context_release(context);
    assert_ptr_equal(current_context(), expected);
}

static void a_thread_without_a_context_keeps_none(void **state) {
    (void)state;
    work_and_assert_current(NULL, 1024);
}

static void another_context_stays_current_and_its_streams_are_refused(void **state) {
    const caller *self = *state;
    CUcontext other;
    ASSERT_CU(cu.create_context(&other, 0, self->device->id));
    work_and_assert_current(other, 2048);
    CUstream stream;
    ASSERT_CU(bsp_cu.StreamCreate(&stream, 0));
    assert_invalid(blksp_cuda_set_stream(self->context, stream), "another CUDA context");
    blksp_context *context;
    assert_invalid(blksp_cuda_context_create(self->device->ordinal, stream, &context), "stream");
    assert_ptr_equal(current_context(), other);
    ASSERT_CU(cu.destroy_context(other));
}

static void a_kernel_runs_on_the_callers_streams_and_memory(void **state) {
    const caller *self = *state;
    const size_t bytes = PROBE_WORDS * sizeof(int32_t);
    CUdeviceptr address;
    ASSERT_CU(bsp_cu.MemAlloc(&address, 2 * bytes));
    blksp_buffer *out;
    assert_ok(blksp_cuda_buffer_wrap(self->context, bsp_cuda_memory(address + 4), bytes, &out));
    void *pointer;
    assert_ok(blksp_cuda_buffer_pointer(out, &pointer));
    assert_int_equal(bsp_cuda_address(pointer, 0), address + 4);
    const CUstream streams[] = {NULL, self->stream};
    for (size_t i = 0; i < BSP_COUNT(streams); i++) {
        CUstream lent;
        assert_ok(blksp_cuda_set_stream(self->context, streams[i]));
        assert_ok(blksp_cuda_get_stream(self->context, &lent));
        assert_ptr_equal(lent, streams[i]);
        ASSERT_CU(bsp_cu.MemsetD8Async(address, 0, 2 * bytes, streams[i]));
        run_probe(self->context, 1024, out, NULL);
        assert_true(probe_is_right(self->context, out, 11, NULL));
    }
    blksp_buffer_release(out);
    ASSERT_CU(bsp_cu.MemFree(address)); // Fails if the library has freed it.
}

static void wrong_pointers_and_ordinals_are_refused(void **state) {
    const caller *self = *state;
    blksp_buffer *owner = filled_buffer(self->context, 256, 0);
    blksp_buffer *buffer;
    assert_invalid(blksp_cuda_buffer_wrap(self->context, NULL, 4, &buffer), "pointer is NULL");
    assert_invalid(blksp_cuda_buffer_wrap(self->context, &buffer, 4, &buffer), "device memory");
    assert_invalid(blksp_cuda_buffer_wrap(self->context, owner->memory, 1 << 30, &buffer),
                   "the allocation ends");
    assert_ok(blksp_cuda_buffer_wrap(self->context, owner->memory, 256, &buffer));
    assert_invalid(blksp_buffer_copy(self->context, buffer, 0, owner, 4, 8), "overlap");
    blksp_buffer_release(buffer);
    blksp_buffer_release(owner);
    assert_ok(blksp_cuda_buffer_wrap(self->context, NULL, 0, &buffer));
    blksp_buffer_release(buffer);
    blksp_context *context;
    assert_invalid(blksp_cuda_context_create(-1, NULL, &context), "ordinal is -1");
    assert_fails(blksp_cuda_context_create(999, NULL, &context), BLKSP_ERROR_NO_DEVICE, "cuda:999");
}

static void a_capture_survives_planning_and_replays_the_work(void **state) {
    const caller *self = *state;
    blksp_context *context = self->context;
    const int32_t extra[PROBE_GROUPS] = {10, 20, 30};
    blksp_buffer *out = probe_buffer(context);
    assert_ok(blksp_cuda_set_stream(context, NULL));

    ASSERT_CU(cu.begin_capture(self->stream, CAPTURE_MODE_GLOBAL));
    assert_ok(blksp_cuda_set_stream(context, self->stream));
    bsp_table table, evicted;
    assert_ok(bsp_table_upload(context, extra, PROBE_GROUPS, &table));
    assert_ok(bsp_table_upload(context, extra, PROBE_GROUPS, &evicted));
    bsp_table_release(&evicted);
    bsp_scratch scratch;
    assert_ok(bsp_scratch_acquire(context, out->bytes, false, &scratch));
    blksp_buffer *staging;
    assert_ok(blksp_cuda_buffer_wrap(context, scratch.memory, out->bytes, &staging));
    run_probe(context, 4096, staging, table.memory);
    assert_ok(blksp_buffer_copy(context, out, 0, staging, 0, out->bytes));
    blksp_buffer_release(staging);
    bsp_scratch_release(context, &scratch);
    void *graph, *instance;
    ASSERT_CU(cu.end_capture(self->stream, &graph));

    unsigned mode = CAPTURE_MODE_GLOBAL;
    ASSERT_CU(bsp_cu.ThreadExchangeStreamCaptureMode(&mode));
    assert_int_equal(mode, CAPTURE_MODE_GLOBAL);
    assert_int_equal(byte_at(context, out, 0), 0xff);
    ASSERT_CU(cu.instantiate_graph(&instance, graph, 0));
    ASSERT_CU(cu.launch_graph(instance, self->stream));
    assert_true(probe_is_right(context, out, 11, extra));
    ASSERT_CU(cu.destroy_instance(instance));
    ASSERT_CU(cu.destroy_graph(graph));
    bsp_table_release(&table);
    blksp_buffer_release(out);
}

// The sum is long enough to be split, so the graph holds two kernels and the plan's scratch.
static void a_captured_matmul_reads_its_inputs_at_each_replay(void **state) {
    enum {
        SIDE = 64,
        LENGTH = 8192
    };
    caller *self = *state;
    blksp_context *context = self->context;
    blksp_tensor a = blksp_tensor_dense(NULL, BLKSP_F16, 1, SIDE, LENGTH);
    blksp_tensor c = blksp_tensor_dense(NULL, BLKSP_F32, 1, SIDE, SIDE);
    assert_ok(blksp_tensor_allocate(context, &a));
    assert_ok(blksp_tensor_allocate(context, &c));
    blksp_matmul_plan *plan;
    assert_ok(blksp_matmul_plan_create(context, &a, &a, &c,
                                       &(blksp_matmul_options){.transpose_b = true}, &plan));
    assert_true(blksp_matmul_plan_get_info(plan)->scratch_bytes > 0);

    void *graph, *instance;
    ASSERT_CU(cu.begin_capture(self->stream, CAPTURE_MODE_GLOBAL));
    assert_ok(blksp_matmul_plan_run(plan, 1, &a, &a, 0, &c));
    ASSERT_CU(cu.end_capture(self->stream, &graph));
    ASSERT_CU(cu.instantiate_graph(&instance, graph, 0));
    for (uint8_t byte = 0x38; byte <= 0x40; byte += 8) {
        assert_ok(blksp_buffer_fill(context, a.buffer, 0, byte, blksp_buffer_size(a.buffer)));
        ASSERT_CU(cu.launch_graph(instance, self->stream));
        float last, element = blksp_f16_to_float((uint16_t)(byte * 0x101));
        assert_ok(blksp_buffer_read(context, c.buffer, blksp_buffer_size(c.buffer) - sizeof last,
                                    &last, sizeof last));
        assert_float_equal(last / (LENGTH * element * element), 1, 1e-3);
    }
    ASSERT_CU(cu.destroy_instance(instance));
    ASSERT_CU(cu.destroy_graph(graph));
    blksp_matmul_plan_destroy(plan);
    blksp_buffer_release(a.buffer);
    blksp_buffer_release(c.buffer);
}

#define CALLER_TEST(test) cmocka_unit_test_setup_teardown(test, set_up_caller, tear_down_caller)

int main(void) {
    setenv("BLKSP_DISK_CACHE", "0", 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_thread_without_a_context_keeps_none),
        CALLER_TEST(a_kernel_runs_on_the_callers_streams_and_memory),
        CALLER_TEST(wrong_pointers_and_ordinals_are_refused),
        CALLER_TEST(another_context_stays_current_and_its_streams_are_refused),
        CALLER_TEST(a_capture_survives_planning_and_replays_the_work),
        CALLER_TEST(a_captured_matmul_reads_its_inputs_at_each_replay),
    };
    return run_on_devices(BLKSP_BACKEND_CUDA, tests, BSP_COUNT(tests));
}
