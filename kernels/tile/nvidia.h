// NVIDIA's mma.sync, for kernels/tile/tile.h: m16n8k16 on 16-bit inputs, m16n8k8 on TF32, and
// for f64 that of nvidia_f64.h.
//
// A fragment is four matrices of 8 lines by 16 bytes, and lane l has word l % 4 of line l / 4 in
// each. A left factor's are ordered lines first, a right factor's depth first.
#ifndef TILE_NVIDIA_H
#define TILE_NVIDIA_H

#include "kernels/tile/panel.h"

#define WAVE 32
#define WAVE_ATTRIBUTE
#define LANE_SUMS 8
#define LANE_ROWS 2
#define ROW_LANE_BITS 3

typedef uint4 fragment;

FUNCTION int slot_row(int lane, int slot) {
    return lane / 4 + slot * 8;
}

FUNCTION int sum_slot(int i) {
    return i / 2 % 2;
}

FUNCTION int sum_column(int lane, int i) {
    return i / 4 * 8 + lane % 4 * 2 + i % 2;
}

FUNCTION int fragment_depth(panel p) {
    return 32 / element_bytes(p);
}

// Row `row` of a fragment's matrix, in a panel that starts at `start`, a multiple of 128. Adding
// that first leaves a lane only four addresses for all of its fragments.
FUNCTION int matrix_row(int start, panel p, bool left, fragment_place at, int matrix, int row) {
    int line = at.first_line + (left ? matrix % 2 : matrix / 2) * 8;
    int k = (left ? matrix / 2 : matrix % 2) * fragment_depth(p) / 2;
    int first = p.depth_major ? panel_offset(p, line + row, k) : panel_offset(p, line, k + row);
    return panel_beyond(p, start + first, at.line, at.k);
}

#if EMULATED

FUNCTION u32 round_to_tf32(u32 bits) {
    return (bits & 0x7fffffffu) > 0x7f800000u ? 0x7fffe000u : (bits + 0x1000u) & 0xffffe000u;
}

FUNCTION u32 load_matrix_word(LOCAL const u8 *memory, panel p, bool left, fragment_place at,
                              int matrix) {
    int high = local_id() % WAVE / 4, low = local_id() % 4;
    if (p.depth_major)
        return *(LOCAL const u32 *)(memory + matrix_row(0, p, left, at, matrix, high) + 4 * low);
    memory += 2 * high;
    return *(LOCAL const u16 *)(memory + matrix_row(0, p, left, at, matrix, 2 * low)) |
           (u32) * (LOCAL const u16 *)(memory + matrix_row(0, p, left, at, matrix, 2 * low + 1))
               << 16;
}

FUNCTION fragment load_four(LOCAL const u8 *memory, panel p, bool left, fragment_place at) {
    return make_uint4(
        load_matrix_word(memory, p, left, at, 0), load_matrix_word(memory, p, left, at, 1),
        load_matrix_word(memory, p, left, at, 2), load_matrix_word(memory, p, left, at, 3));
}

#if !F64_SUMS
FUNCTION float wave_element(int dtype, LOCAL const fragment *wave, bool left, int line, int k) {
    int word = dtype == DTYPE_F32 ? k : k / 2;
    int matrix = left ? line / 8 + word / 4 * 2 : line / 8 * 2 + word / 4;
    u32 bits = ((LOCAL const u32 *)(wave + line % 8 * 4 + word % 4))[matrix];
    return dtype == DTYPE_F32 ? as_float(bits) : widen(dtype, (u16)(bits >> k % 2 * 16));
}

// Sums 0 to 3 are those of the first instruction, which takes eight lines of the right factor.
FUNCTION float software_sum(int dtype, LOCAL const fragment *left, LOCAL const fragment *right,
                            int lane, int i) {
    int m = (lane >> 2) + (i & 2) * 4, n = (i & 4) * 2 + (lane & 3) * 2 + (i & 1);
    float sum = 0;
    NO_UNROLL
    for (int k = 0; k < (dtype == DTYPE_F32 ? 8 : 16); k++)
        sum += wave_element(dtype, left, true, m, k) * wave_element(dtype, right, false, n, k);
    return sum;
}
#endif

#else

#include "kernels/tile/ldmatrix.h"

FUNCTION u32 shared_address(LOCAL const u8 *pointer) {
#ifdef __OPENCL_VERSION__
    return (u32)(size_t)pointer;
#else
    return (u32)__cvta_generic_to_shared(pointer);
#endif
}

FUNCTION u32 round_to_tf32(u32 bits) {
    __asm__("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(as_float(bits)));
    return bits;
}

FUNCTION fragment load_four(LOCAL const u8 *memory, panel p, bool left, fragment_place at) {
    u32 lane = (u32)local_id() % WAVE;
    return ldmatrix((u32)matrix_row((int)shared_address(memory), p, left, at, lane / 8, lane % 8),
                    !p.depth_major);
}

#if !F64_SUMS
#define MMA(shape, type)                                                               \
    __asm__ volatile("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 "   \
                     "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                     : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])      \
                     : "r"(left.x), "r"(left.y), "r"(left.z), "r"(left.w), "r"(near), "r"(far))

FUNCTION void multiply_add_eight(int dtype, fragment left, u32 near, u32 far, float *sums) {
    if (dtype == DTYPE_F16)
        MMA("m16n8k16", "f16");
    else if (dtype == DTYPE_BF16)
        MMA("m16n8k16", "bf16");
    else
        MMA("m16n8k8", "tf32");
}

FUNCTION void multiply_add(int dtype, fragment left, fragment right, float *sums) {
    multiply_add_eight(dtype, left, right.x, right.y, sums);
    multiply_add_eight(dtype, left, right.z, right.w, sums + 4);
}
#endif

FUNCTION float swap_lanes(float value, int bit, LOCAL fragment *exchange) {
    float other;
    __asm__ volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, 0xffffffff;"
                     : "=f"(other)
                     : "f"(value), "r"(bit));
    return other;
}

FUNCTION bool maybe_in_wave(bool condition) {
    u32 any;
    __asm__ volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.any.pred p, p, 0xffffffff; "
                     "selp.u32 %0, 1, 0, p; }"
                     : "=r"(any)
                     : "r"((u32)condition));
    return any;
}

#define ASYNC_COPY

FUNCTION void start_copy(LOCAL u8 *target, GLOBAL const u8 *source, int bytes) {
    __asm__ volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(target)),
                     "l"(source), "r"(bytes)
                     : "memory");
}

FUNCTION void start_copy_if(LOCAL u8 *target, GLOBAL const u8 *source, bool present) {
    __asm__ volatile(
        "{ .reg .pred absent; setp.eq.u32 absent, %2, 0; "
        "cp.async.cg.shared.global [%0], [%1], 16, absent; }" ::"r"(shared_address(target)),
        "l"(source), "r"((u32)present)
        : "memory");
}

FUNCTION void start_streaming_copy(LOCAL u8 *target, GLOBAL const u8 *source, int bytes,
                                   int streams) {
    // ptxas 13.0 to 13.3 emits an illegal instruction if it can split this copy's target into a
    // register and a uniform register. So the address ends in an operation with an unknown 0.
    u32 address = shared_address(target) ^ (u32)streams >> 1;
    u64 first_out, usual;
    __asm__("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(first_out));
    __asm__("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(usual));
    __asm__ volatile(
        "cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(address),
        "l"(source), "r"(bytes), "l"(streams ? first_out : usual)
        : "memory");
}

FUNCTION void commit_copies(void) {
    __asm__ volatile("cp.async.commit_group;" ::: "memory");
}

#define WAIT_FOR_COPIES(pending) \
    __asm__ volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory")

#endif

#if F64_SUMS
#include "kernels/tile/nvidia_f64.h"
#else

// ldmatrix cannot transpose 32-bit elements.
FUNCTION u32 load_transposed_word(LOCAL const u8 *memory, panel p, bool left, fragment_place at,
                                  int matrix) {
    u32 lane = (u32)local_id() % WAVE;
    at.first_line += (int)(lane / 4);
    return *(LOCAL const u32 *)(memory + matrix_row(0, p, left, at, matrix, lane % 4));
}

FUNCTION fragment load_fragment(LOCAL const u8 *memory, panel p, bool left, fragment_place at) {
    if (p.dtype != DTYPE_F32)
        return load_four(memory, p, left, at);
    fragment words = p.depth_major ? load_four(memory, p, left, at)
                                   : make_uint4(load_transposed_word(memory, p, left, at, 0),
                                                load_transposed_word(memory, p, left, at, 1),
                                                load_transposed_word(memory, p, left, at, 2),
                                                load_transposed_word(memory, p, left, at, 3));
    return make_uint4(round_to_tf32(words.x), round_to_tf32(words.y), round_to_tf32(words.z),
                      round_to_tf32(words.w));
}

#endif

FUNCTION fragment load_left(LOCAL const u8 *memory, panel p, fragment_place at) {
    return load_fragment(memory, p, true, at);
}

FUNCTION fragment load_right(LOCAL const u8 *memory, panel p, fragment_place at) {
    return load_fragment(memory, p, false, at);
}

// The reverse of load_left(), for a panel of 16-bit elements whose depth is contiguous.
FUNCTION void store_left(LOCAL u8 *memory, panel p, fragment_place at, fragment words) {
    u32 lane = (u32)local_id() % WAVE;
#if NVIDIA_SM >= 90 && !EMULATED
    __asm__ volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                         matrix_row((int)shared_address(memory), p, true, at, lane / 8, lane % 8)),
                     "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w)
                     : "memory");
#else
    const u32 each[4] = {words.x, words.y, words.z, words.w};
    UNROLL
    for (int matrix = 0; matrix < 4; matrix++)
        *(LOCAL u32 *)(memory + matrix_row(0, p, true, at, matrix, lane / 4) + lane % 4 * 4) =
            each[matrix];
#endif
}

FUNCTION fragment sums_as_left(int dtype, const float *sums, LOCAL fragment *exchange) {
    return make_uint4(narrow_pair(dtype, sums[0], sums[1]), narrow_pair(dtype, sums[2], sums[3]),
                      narrow_pair(dtype, sums[4], sums[5]), narrow_pair(dtype, sums[6], sums[7]));
}

#endif
