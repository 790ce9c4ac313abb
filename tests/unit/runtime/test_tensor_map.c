// Encoding a tensor map and handing it to a kernel.
#include "jit/program.h"
#include "runtime/buffer.h"
#include "runtime_testing.h"

#define ROWS 5
#define ROW_WORDS 24
#define BOX_ROWS 8
#define BOX_WORDS 32 // 128 bytes, the width of the swizzle.
#define BOX_BYTES ((size_t)BOX_ROWS * BOX_WORDS * 4)

// The map comes after a smaller argument, so it reaches the kernel only if it is aligned.
static const bsp_kernel_spec load_box = {
    .file = "load_box.cu",
    .entry = "load_box",
    .pool_bytes = BOX_BYTES + 16,
    .text = "#include \"kernels/common/dialect.h\"\n"
            "struct __align__(64) tensor_map { u8 opaque[128]; };\n"
            "KERNEL(1) load_box(u32 *out, const __grid_constant__ tensor_map map) {\n"
            "    LOCAL_POOL(pool, 1040);\n"
            "    u32 box = (u32)__cvta_generic_to_shared(pool), full = box + 1024, done = 0;\n"
            "    asm volatile(\"mbarrier.init.shared.b64 [%0], 1;\"\n"
            "        \"fence.proxy.async;\"\n"
            "        \"mbarrier.arrive.expect_tx.shared.b64 _, [%0], 1024;\"\n"
            "        \"cp.async.bulk.tensor.5d.shared::cluster.global.tile\"\n"
            "        \".mbarrier::complete_tx::bytes [%1], [%2, {%3, %3, %3, %3, %3}], [%0];\"\n"
            "        :: \"r\"(full), \"r\"(box), \"l\"(&map), \"r\"(0) : \"memory\");\n"
            "    for (int tries = 0; tries < 1000 && !done; tries++)\n"
            "        asm volatile(\"{ .reg .pred p;\"\n"
            "            \"mbarrier.try_wait.parity.shared.b64 p, [%1], 0;\"\n"
            "            \"selp.u32 %0, 1, 0, p; }\" : \"=r\"(done) : \"r\"(full) : \"memory\");\n"
            "    for (int i = 0; i < 256; i++)\n"
            "        out[i] = ((u32 *)pool)[i];\n"
            "}\n"};

static bsp_tensor_view view_of(const blksp_buffer *buffer) {
    const uint64_t row_bytes = ROW_WORDS * sizeof(uint32_t);
    const uint64_t bytes = ROWS * row_bytes;
    return (bsp_tensor_view){.memory = buffer->memory,
                             .offset = 16,
                             .element_bytes = 4,
                             .swizzle_bytes = 128,
                             .extents = {ROW_WORDS, ROWS, 1, 1, 1},
                             .strides = {0, row_bytes, bytes, bytes, bytes},
                             .box = {BOX_WORDS, BOX_ROWS, 1, 1, 1}};
}

static void a_box_arrives_swizzled_with_zeros_out_of_bounds(void **state) {
    blksp_context *context = *state;
    if (context->traits.info.best_tier < BLKSP_TIER_HOPPER)
        skip();
    uint32_t matrix[ROWS * ROW_WORDS];
    for (uint32_t i = 0; i < BSP_COUNT(matrix); i++)
        matrix[i] = i + 1;
    blksp_buffer *source = filled_buffer(context, 2 * BOX_BYTES, 0xff);
    blksp_buffer *out = filled_buffer(context, BOX_BYTES, 0xff);
    bsp_tensor_view view = view_of(source);
    assert_ok(blksp_buffer_write(context, source, view.offset, matrix, sizeof matrix));
    const bsp_device *device = context->device;
    bsp_tensor_map map;
    assert_ok(device->backend->encode_tensor_map(device->native, &view, &map));
    const bsp_kernel *kernel;
    assert_ok(bsp_kernel_get(context, &load_box, &kernel));
    const bsp_argument arguments[] = {BSP_ARGUMENT(out->memory), BSP_ARGUMENT(map)};
    assert_ok(bsp_kernel_launch(context, kernel, &(bsp_launch){1, 1, arguments, 2}));

    uint32_t box[BOX_ROWS][BOX_WORDS];
    assert_ok(blksp_buffer_read(context, out, 0, box, sizeof box));
    // The swizzle exchanges a row's 16-byte pieces by the row's number.
    for (int row = 0; row < BOX_ROWS; row++)
        for (int word = 0; word < BOX_WORDS; word++)
            assert_int_equal(box[row][word ^ row << 2],
                             row < ROWS && word < ROW_WORDS ? matrix[row * ROW_WORDS + word] : 0);

    view.strides[1] = 100;
    assert_fails(device->backend->encode_tensor_map(device->native, &view, &map),
                 BLKSP_ERROR_DRIVER, "5/100/8");
    blksp_buffer_release(source);
    blksp_buffer_release(out);
}

int main(void) {
    setenv("BLKSP_DISK_CACHE", "0", 1);
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(a_box_arrives_swizzled_with_zeros_out_of_bounds)};
    return run_on_devices(BLKSP_BACKEND_CUDA, tests, BSP_COUNT(tests));
}
