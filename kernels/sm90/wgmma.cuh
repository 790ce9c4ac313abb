// Warpgroup matrix products of 64 x n x 16, from shared memory into f32 registers.
//
// Warp w of the four holds rows 16 w to 16 w + 15. In it, sum i of lane l belongs to row
// l / 4 + 8 (i / 2 % 2) and column 8 (i / 4) + 2 (l % 4) + i % 2.
#ifndef SM90_WGMMA_CUH
#define SM90_WGMMA_CUH

#include "kernels/common/dialect.h"

// An operand in shared memory, as TMA leaves it: chunks of `span` contiguous 16-bit elements, one
// after the other, each holding all of the other axis.
struct panel {
    int lines, depth, span;
    bool depth_major;
};

FUNCTION int chunk_bytes(panel p) {
    return (p.depth_major ? p.lines : p.depth) * p.span * 2;
}

FUNCTION int panel_offset(panel p, int line, int k) {
    int inner = p.depth_major ? k : line, outer = p.depth_major ? line : k;
    return inner / p.span * chunk_bytes(p) + (outer * p.span + inner % p.span) * 2;
}

// The matrix descriptor of the lines from shared address `first`. Adding n / 16 moves it by n
// bytes.
FUNCTION u64 smem_descriptor(panel p, u32 first) {
    u64 swizzle = p.span == 64 ? 1 : p.span == 32 ? 2 : 3;
    u64 next_eight = 8 * p.span * 2;
    u32 next_chunk = p.depth_major ? 16 : chunk_bytes(p);
    return swizzle << 62 | next_eight >> 4 << 32 | (next_chunk >> 4 << 16 | first >> 4);
}

FUNCTION void wgmma_fence() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

FUNCTION void wgmma_commit() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

#define WGMMA_WAIT(pending) \
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory")

// Keeps the compiler from moving uses of an accumulator across a fence or a wait.
FUNCTION void pin(float &sum) {
    asm volatile("" : "+f"(sum)::"memory");
}

template <int count> FUNCTION void pin(float (&sums)[count]) {
    UNROLL
    for (int i = 0; i < count; i++)
        pin(sums[i]);
}

// clang-format off
#define WGMMA_REGISTERS_16 "%2, %3, %4, %5, %6, %7, %8, %9"
#define WGMMA_REGISTERS_32 WGMMA_REGISTERS_16 \
    ", %10, %11, %12, %13, %14, %15, %16, %17"
#define WGMMA_REGISTERS_64 WGMMA_REGISTERS_32 \
    ", %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33"
#define WGMMA_REGISTERS_128 WGMMA_REGISTERS_64 \
    ", %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49" \
    ", %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65"
#define WGMMA_REGISTERS_192 WGMMA_REGISTERS_128 \
    ", %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81" \
    ", %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97"
#define WGMMA_REGISTERS_256 WGMMA_REGISTERS_192 \
    ", %98, %99, %100, %101, %102, %103, %104, %105" \
    ", %106, %107, %108, %109, %110, %111, %112, %113" \
    ", %114, %115, %116, %117, %118, %119, %120, %121" \
    ", %122, %123, %124, %125, %126, %127, %128, %129"
// clang-format on

#define WGMMA_FOUR(d, i) "+f"(d[i]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3])
#define WGMMA_SUMS_16(d, i) WGMMA_FOUR(d, i), WGMMA_FOUR(d, (i) + 4)
#define WGMMA_SUMS_32(d, i) WGMMA_SUMS_16(d, i), WGMMA_SUMS_16(d, (i) + 8)
#define WGMMA_SUMS_64(d, i) WGMMA_SUMS_32(d, i), WGMMA_SUMS_32(d, (i) + 16)
#define WGMMA_SUMS_128(d, i) WGMMA_SUMS_64(d, i), WGMMA_SUMS_64(d, (i) + 32)
#define WGMMA_SUMS_192(d, i) WGMMA_SUMS_128(d, i), WGMMA_SUMS_64(d, (i) + 64)
#define WGMMA_SUMS_256(d, i) WGMMA_SUMS_128(d, i), WGMMA_SUMS_128(d, (i) + 64)

// The descriptors come first, as outputs, so that the sums have the same numbers at every n.
#define WGMMA(n, type, operands, ...)                                            \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type \
                 " {" WGMMA_REGISTERS_##n "}, " operands ";"                     \
                 : "+l"(a), "+l"(b), WGMMA_SUMS_##n(sums, 0)                     \
                 : __VA_ARGS__)

#define WGMMA_EITHER_TYPE(n, ...)     \
    if (is_f16)                       \
        WGMMA(n, "f16", __VA_ARGS__); \
    else                              \
        WGMMA(n, "bf16", __VA_ARGS__)

// The other six parameters are the numbers of the operands that follow the sums. The functions are
// templates, since the flags must be immediates.
#define WGMMA_FUNCTIONS(n, first, second, third, fourth, fifth, sixth)                            \
    template <bool is_f16, bool a_depth_major, bool b_depth_major, bool adds = true>              \
    FUNCTION void wgmma(float(&sums)[(n) / 2], u64 a, u64 b) {                                    \
        WGMMA_EITHER_TYPE(n, "%0, %1, %" #first ", 1, 1, %" #second ", %" #third, "n"((int)adds), \
                          "n"((int)!a_depth_major), "n"((int)!b_depth_major));                    \
    }                                                                                             \
    template <bool is_f16, bool b_depth_major = false, bool adds = true>                          \
    FUNCTION void wgmma_from_registers(float(&sums)[(n) / 2], const u32 *pairs, u64 b) {          \
        u64 a = 0;                                                                                \
        WGMMA_EITHER_TYPE(n,                                                                      \
                          "{%" #first ", %" #second ", %" #third ", %" #fourth "}, %1, %" #fifth  \
                          ", 1, 1, %" #sixth,                                                     \
                          "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3]),             \
                          "n"((int)adds), "n"((int)!b_depth_major));                              \
    }

// wgmma: sums = a·b, plus the old sums if `adds`, with n taken from the array.
// wgmma_from_registers: the same, where a is four pairs of elements, in the order of the sums.
WGMMA_FUNCTIONS(16, 10, 11, 12, 13, 14, 15)
WGMMA_FUNCTIONS(32, 18, 19, 20, 21, 22, 23)
WGMMA_FUNCTIONS(64, 34, 35, 36, 37, 38, 39)
WGMMA_FUNCTIONS(128, 66, 67, 68, 69, 70, 71)
WGMMA_FUNCTIONS(192, 98, 99, 100, 101, 102, 103)
WGMMA_FUNCTIONS(256, 130, 131, 132, 133, 134, 135)

// Four 8 x 8 matrices of 16-bit elements, in wgmma's order of sums. Lane l names row l % 8 of
// matrix l / 8 in memory, which is a column in the registers if `transposed`.
FUNCTION void stmatrix(u32 row, bool transposed, const u32 (&pairs)[4]) {
    if (transposed)
        asm volatile(
            "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
            "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
            : "memory");
    else
        asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
                     "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
                     : "memory");
}

#endif
