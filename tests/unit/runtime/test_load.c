// Threads, a long run and exhausted memory, on real devices. tests/robustness has the wider tests
// on simulated ones. The arguments are a pattern for the tests' names, and cuda or opencl.
#include "backends/cuda/device.h"
#include "base/os.h"
#include "runtime/context.h"
#include "runtime_testing.h"

#include <malloc.h>

enum {
    BLOCK = 32,
    GRID = 4,
    SIDE = GRID * BLOCK,
    COLUMNS = 8,
    THREADS = 8
};

static bool is_named;

// Ones times ones, so each row of the result counts its layout's blocks.
typedef struct product {
    blksp_context *context;
    blksp_tensor b, c; // A shares the buffer of B.
} product;

static product create_product(blksp_context *context) {
    float ones[SIDE * SIDE];
    for (int i = 0; i < SIDE * SIDE; i++)
        ones[i] = 1;
    product p = {context, .b = blksp_tensor_dense(NULL, BLKSP_F32, 1, SIDE, COLUMNS)};
    p.c = p.b;
    assert_ok(blksp_buffer_create(context, sizeof ones, &p.b.buffer));
    assert_ok(blksp_buffer_write(context, p.b.buffer, 0, ones, sizeof ones));
    assert_ok(blksp_tensor_allocate(context, &p.c));
    return p;
}

static void release_product(product *p) {
    blksp_buffer_release(p->b.buffer);
    blksp_buffer_release(p->c.buffer);
}

static blksp_layout *random_layout(uint64_t *random) {
    uint8_t mask[GRID * GRID];
    for (int i = 0; i < GRID * GRID; i++)
        mask[i] = i == 0 || (i > 1 && random_below(random, 2));
    blksp_layout *layout;
    assert_ok(blksp_layout_from_mask((blksp_layout_shape){1, SIDE, SIDE, BLOCK}, mask, &layout));
    return layout;
}

static blksp_status multiply(const product *p, const blksp_layout *layout) {
    const blksp_tensor a = blksp_tensor_compressed(p->b.buffer, BLKSP_F32, layout);
    return blksp_matmul(p->context, 1, &a, &p->b, 0, &p->c, NULL);
}

static bool is_right(const product *p, const blksp_layout *layout) {
    float c[SIDE * COLUMNS];
    bool right = blksp_buffer_read(p->context, p->c.buffer, 0, c, sizeof c) == BLKSP_OK;
    for (int i = 0; right && i < SIDE * COLUMNS; i++) {
        const int32_t *row = blksp_layout_get_info(layout)->row_offsets + i / COLUMNS / BLOCK;
        right = c[i] == (float)((row[1] - row[0]) * BLOCK);
    }
    return right;
}

static blksp_layout *shared[16];

static void *multiply_on_each_layout(void *user) {
    bool right = true;
    for (size_t i = 0; i < 4 * BSP_COUNT(shared); i++) {
        const blksp_layout *layout = shared[i % BSP_COUNT(shared)];
        right = right && multiply(user, layout) == BLKSP_OK && is_right(user, layout);
    }
    return right ? user : NULL;
}

static void threads_share_layouts(void **state) {
    (void)state;
    uint64_t random = 1;
    for (size_t i = 0; i < BSP_COUNT(shared); i++)
        shared[i] = random_layout(&random);
    product products[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        products[i] = create_product(open_context());
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, multiply_on_each_layout, &products[i]),
                         0);
    int right = 0;
    for (int i = 0; i < THREADS; i++) {
        void *result;
        pthread_join(threads[i], &result);
        right += result != NULL;
        release_product(&products[i]);
        blksp_context_release(products[i].context);
    }
    for (size_t i = 0; i < BSP_COUNT(shared); i++)
        blksp_layout_release(shared[i]);
    assert_int_equal(right, THREADS);
}

// 0 where the driver cannot tell.
static int64_t device_bytes_in_use(const blksp_context *context) {
    if (context->traits.info.backend != BLKSP_BACKEND_CUDA)
        return 0;
    unsigned (*get_info)(size_t *, size_t *);
    assert_null(bsp_library_bind(bsp_library_open("libcuda.so.1"),
                                 &(bsp_symbol){"cuMemGetInfo_v2", &get_info}, 1));
    size_t unused = 0, total = 0;
    bsp_cuda_scope scope = bsp_cuda_enter(context->device->native);
    assert_int_equal(get_info(&unused, &total), 0);
    bsp_cuda_leave(&scope);
    return (int64_t)(total - unused);
}

static int64_t host_bytes_in_use(void) {
    struct mallinfo2 heap = mallinfo2();
    return (int64_t)(heap.uordblks + heap.hblkhd);
}

static void run_on_fresh_layouts(const product *p, int calls) {
    uint64_t random = 1;
    for (int i = 1; i <= calls; i++) {
        blksp_layout *layout = random_layout(&random);
        assert_ok(multiply(p, layout));
        assert_true(i % 100 != 0 || is_right(p, layout));
        blksp_layout_release(layout);
    }
}

// Other processes on the same GPU disturb this.
static void fresh_layouts_keep_memory_flat(void **state) {
    product p = create_product(*state);
    int calls = p.context->traits.info.is_gpu ? 100000 : 10000;
    run_on_fresh_layouts(&p, 1000);
    int64_t host = host_bytes_in_use(), device = device_bytes_in_use(p.context);
    run_on_fresh_layouts(&p, calls);
    host = host_bytes_in_use() - host;
    device = device_bytes_in_use(p.context) - device;
    print_message("%d calls: the heap grew by %lld bytes, and CUDA's memory by %lld\n", calls,
                  (long long)host, (long long)device);
    // Less than the smallest allocation for each call.
    assert_true(host < 16 * calls && device < 256 * calls);
    release_product(&p);
}

// OpenCL may put an allocation off until its first use, and may then fail at any step.
static blksp_status take_memory(blksp_context *context, size_t bytes, blksp_buffer **out) {
    blksp_status status = blksp_buffer_create(context, bytes, out);
    if (status == BLKSP_OK)
        status = blksp_buffer_fill(context, *out, 0, 1, 4);
    if (status == BLKSP_OK)
        status = blksp_context_synchronize(context);
    if (status != BLKSP_OK)
        blksp_buffer_release(*out);
    return status;
}

// It takes all of a GPU's memory, so it runs only if it is named.
static void exhausted_memory_is_an_error_that_passes(void **state) {
    const blksp_device_info *device = blksp_context_device(*state);
    if (!device->is_gpu || !is_named)
        skip();
    product p = create_product(*state);
    run_on_fresh_layouts(&p, 1);
    static blksp_buffer *ballast[4096];
    size_t count = 0, taken = 0;
    for (size_t bytes = (size_t)1 << 30; bytes >= 512; bytes /= 8) {
        blksp_status status = BLKSP_OK;
        while (count < BSP_COUNT(ballast) && taken <= device->memory_bytes &&
               (status = take_memory(p.context, bytes, &ballast[count])) == BLKSP_OK)
            count++, taken += bytes;
        if (status != BLKSP_OK)
            assert_fails(status, BLKSP_ERROR_DEVICE_MEMORY, "failed with");
    }
    uint64_t random = 2;
    blksp_layout *layout = random_layout(&random);
    blksp_status status = multiply(&p, layout);
    print_message("%zu MB taken; a product then gives: %s\n", taken >> 20,
                  status ? blksp_last_error() : "success");
    assert_true(status == BLKSP_OK ? is_right(&p, layout) : status == BLKSP_ERROR_DEVICE_MEMORY);
    while (count > 0)
        blksp_buffer_release(ballast[--count]);
    assert_ok(multiply(&p, layout));
    assert_true(is_right(&p, layout));
    blksp_layout_release(layout);
    release_product(&p);
    if (taken > device->memory_bytes)
        skip(); // The driver pages buffers out to the host, and never refused one.
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(threads_share_layouts),
        DEVICE_TEST(fresh_layouts_keep_memory_flat),
        DEVICE_TEST(exhausted_memory_is_an_error_that_passes),
    };
    is_named = argc > 1;
    if (is_named)
        cmocka_set_test_filter(argv[1]);
    blksp_backend backend = 0;
    if (argc > 2)
        backend = strcmp(argv[2], "cuda") == 0 ? BLKSP_BACKEND_CUDA : BLKSP_BACKEND_OPENCL;
    return run_on_devices(backend, tests, BSP_COUNT(tests));
}
