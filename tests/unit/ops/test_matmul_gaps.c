// The gaps between the rows of a dense input stay unread. No result would show such a read, so each
// row ends where a protected page begins, in host memory that a CPU device uses in place.
#include "backends/opencl/device.h"
#include "blksp/opencl.h"
#include "runtime/context.h"
#include "runtime_testing.h"

#include <sys/mman.h>
#include <unistd.h>

#define MEM_USE_HOST_PTR (1 << 3)

enum {
    SIDE = 101 // Odd, so that no row starts on 16 bytes.
};

static void multiply_by_guarded_rows(blksp_context *context) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), bytes = 2 * page * SIDE;
    uint16_t *host = aligned_alloc(page, bytes);
    assert_non_null(host);
    for (size_t i = 0; i < bytes / 2; i++)
        host[i] = blksp_bf16_from_double(1);
    const bsp_opencl_device *device = context->device->native;
    cl_mem memory = bsp_cl.CreateBuffer(device->context, MEM_USE_HOST_PTR, bytes, host, NULL);
    blksp_tensor ones = blksp_tensor_dense(NULL, BLKSP_BF16, 1, SIDE, SIDE);
    blksp_tensor c = blksp_tensor_dense(NULL, BLKSP_F32, 1, SIDE, SIDE);
    ones.strides[1] = (int64_t)page;
    ones.offset = page - SIDE * sizeof *host;
    assert_ok(blksp_opencl_buffer_wrap(context, memory, &ones.buffer));
    assert_ok(blksp_tensor_allocate(context, &c));
    for (size_t row = 0; row < SIDE; row++)
        assert_int_equal(mprotect((char *)host + (2 * row + 1) * page, page, PROT_NONE), 0);

    const blksp_matmul_options options = {.struct_size = sizeof options, .tier = BLKSP_TIER_MATRIX};
    static float sums[SIDE * SIDE];
    assert_ok(blksp_matmul(context, 1, &ones, &ones, 0, &c, &options));
    assert_ok(blksp_buffer_read(context, c.buffer, 0, sums, sizeof sums));
    for (size_t i = 0; i < BSP_COUNT(sums); i++)
        assert_true(sums[i] == SIDE);
    blksp_buffer_release(c.buffer);
    blksp_buffer_release(ones.buffer);
    bsp_cl.ReleaseMemObject(memory);
    assert_int_equal(mprotect(host, bytes, PROT_READ | PROT_WRITE), 0);
    free(host);
}

// A and B lie along different axes, so one product has both directions.
static void unaligned_rows_are_read_within_their_ends(void **state) {
    const blksp_device_info *device = blksp_context_device(*state);
    if (device->is_gpu || ((const blksp_context *)*state)->traits.miscompiles_barriers)
        skip();
    blksp_context *context;
    const blksp_context_options options = {.struct_size = sizeof options, .emulate = "nvidia"};
    assert_ok(blksp_context_create(device->selector, &options, &context));
    multiply_by_guarded_rows(context);
    blksp_context_release(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {DEVICE_TEST(unaligned_rows_are_read_within_their_ends)};
    return run_on_devices(BLKSP_BACKEND_OPENCL, tests, BSP_COUNT(tests));
}
