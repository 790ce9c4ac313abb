// A small kernel for the tests of the runtime.
#ifndef PROBE_KERNEL_H
#define PROBE_KERNEL_H

#include "jit/program.h"
#include "runtime/buffer.h"
#include "runtime_testing.h"

#define PROBE_THREADS 64
#define PROBE_GROUPS 3
#define PROBE_WORDS ((size_t)PROBE_GROUPS * PROBE_THREADS)

// Each group reverses its threads' numbers through the far end of its pool.
static inline bsp_kernel_spec probe_spec(size_t pool_bytes) {
    bsp_kernel_spec spec = {
        .file = "probe.cl",
        .entry = "probe",
        .pool_bytes = pool_bytes,
        .serial_on_cpu = true,
        .text = "#include \"kernels/common/dialect.h\"\n"
                "KERNEL(THREADS) probe(GLOBAL i32 *out, i32 base, GLOBAL const i32 *extra) {\n"
                "    LOCAL_POOL(pool, POOL_BYTES);\n"
                "    LOCAL i32 *words = (LOCAL i32 *)(pool + POOL_BYTES) - THREADS;\n"
                "    EACH_THREAD(THREADS)\n"
                "        words[thread] = base + NVIDIA_SM + HAS_F64 + thread;\n"
                "    group_barrier();\n"
                "    EACH_THREAD(THREADS)\n"
                "        out[group_id() * THREADS + thread] =\n"
                "            words[THREADS - 1 - thread] + (extra ? extra[group_id()] : 0);\n"
                "}\n"};
    bsp_define(&spec, "THREADS", PROBE_THREADS);
    bsp_define(&spec, "POOL_BYTES", (int64_t)pool_bytes);
    return spec;
}

// `extra` is NULL or holds a word for each group.
static inline blksp_status probe_launch(blksp_context *context, const bsp_kernel *kernel,
                                        const blksp_buffer *out, int32_t base, bsp_memory extra) {
    const bsp_argument arguments[] = {BSP_ARGUMENT(out->memory), BSP_ARGUMENT(base),
                                      BSP_ARGUMENT(extra)};
    return bsp_kernel_launch(context, kernel,
                             &(bsp_launch){PROBE_GROUPS, PROBE_THREADS, arguments, 3});
}

static inline bool probe_is_right(blksp_context *context, const blksp_buffer *out, int32_t base,
                                  const int32_t *extra) {
    int32_t words[PROBE_WORDS];
    if (blksp_buffer_read(context, out, 0, words, sizeof words) != BLKSP_OK)
        return false;
    int32_t last =
        base + context->traits.nvidia_sm + context->traits.info.has_f64 + PROBE_THREADS - 1;
    for (int i = 0; i < (int)PROBE_WORDS; i++)
        if (words[i] != last - i % PROBE_THREADS + (extra != NULL ? extra[i / PROBE_THREADS] : 0))
            return false;
    return true;
}

static inline blksp_buffer *probe_buffer(blksp_context *context) {
    return filled_buffer(context, PROBE_WORDS * sizeof(int32_t), 0xff);
}

#endif
