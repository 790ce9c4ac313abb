// The kernels' generator gives its published answers on every device.
#include "jit/program.h"
#include "runtime/buffer.h"
#include "runtime_testing.h"
#include "tests/reference/philox_answers.h"

static void gives_the_known_answers(void **state) {
    blksp_context *context = *state;
    const bsp_kernel_spec spec = {
        .file = "draw.cl",
        .entry = "draw",
        .text = "#include \"kernels/common/philox.h\"\n"
                "KERNEL(1) draw(GLOBAL uint4 *words, u64 key) { *words = philox(*words, key); }\n"};
    const bsp_kernel *kernel;
    assert_ok(bsp_kernel_get(context, &spec, &kernel));
    uint32_t words[4];
    blksp_buffer *buffer = filled_buffer(context, sizeof words, 0);
    for (size_t i = 0; i < BSP_COUNT(philox_answers); i++) {
        uint64_t key = (uint64_t)philox_answers[i].key[1] << 32 | philox_answers[i].key[0];
        const bsp_argument arguments[] = {BSP_ARGUMENT(buffer->memory), BSP_ARGUMENT(key)};
        assert_ok(blksp_buffer_write(context, buffer, 0, philox_answers[i].counter, sizeof words));
        assert_ok(bsp_kernel_launch(context, kernel, &(bsp_launch){1, 1, arguments, 2}));
        assert_ok(blksp_buffer_read(context, buffer, 0, words, sizeof words));
        assert_memory_equal(words, philox_answers[i].result, sizeof words);
    }
    blksp_buffer_release(buffer);
}

int main(void) {
    const struct CMUnitTest tests[] = {DEVICE_TEST(gives_the_known_answers)};
    return run_on_devices(0, tests, BSP_COUNT(tests));
}
