// NVIDIA's mma.sync on f64, for nvidia.h: m16n8k4 from sm_90, where m8n8k4 has half the rate, and
// m8n8k4 before.
//
// A fragment of either factor is 16 lines by 4 values of k. Lane l has k = l % 4 of line l / 4 in
// its first two words, and of the line eight below in the others. The sums lie as those in f32 do.
#ifndef TILE_NVIDIA_F64_H
#define TILE_NVIDIA_F64_H

FUNCTION fragment load_fragment(LOCAL const u8 *memory, panel p, bool left, fragment_place at) {
    u32 lane = (u32)local_id() % WAVE;
    int first = panel_offset(p, at.first_line + (int)(lane / 4), (int)(lane % 4));
    uint2 upper = *(LOCAL const uint2 *)(memory + panel_beyond(p, first, at.line, at.k));
    uint2 lower = *(LOCAL const uint2 *)(memory + panel_beyond(p, first, at.line + 8, at.k));
    return make_uint4(upper.x, upper.y, lower.x, lower.y);
}

#if EMULATED

// Both instructions give a lane one element from each eight lines of a factor.
FUNCTION double wave_element(LOCAL const fragment *wave, int line, int k) {
    return ((LOCAL const double *)(wave + line % 8 * 4 + k))[line / 8];
}

FUNCTION double software_sum(int dtype, LOCAL const fragment *left, LOCAL const fragment *right,
                             int lane, int i) {
    int m = (lane >> 2) + (i & 2) * 4, n = (i & 4) * 2 + (lane & 3) * 2 + (i & 1);
    double sum = 0;
    NO_UNROLL
    for (int k = 0; k < 4; k++)
        sum = fma(wave_element(left, m, k), wave_element(right, n, k), sum);
    return sum;
}

#else

FUNCTION double double_of(u32 low, u32 high) {
    double value;
    __asm__("mov.b64 %0, {%1, %2};" : "=d"(value) : "r"(low), "r"(high));
    return value;
}

FUNCTION void multiply_add_square(double left, double right, double *sums) {
    __asm__ volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 "
                     "{%0, %1}, {%2}, {%3}, {%0, %1};"
                     : "+d"(sums[0]), "+d"(sums[1])
                     : "d"(left), "d"(right));
}

FUNCTION void multiply_add_eight(double upper, double lower, double right, double *sums) {
#if NVIDIA_SM >= 90
    __asm__ volatile("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 "
                     "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                     : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
                     : "d"(upper), "d"(lower), "d"(right));
#else
    multiply_add_square(upper, right, sums);
    multiply_add_square(lower, right, sums + 2);
#endif
}

FUNCTION void multiply_add(int dtype, fragment left, fragment right, double *sums) {
    double upper = double_of(left.x, left.y), lower = double_of(left.z, left.w);
    multiply_add_eight(upper, lower, double_of(right.x, right.y), sums);
    multiply_add_eight(upper, lower, double_of(right.z, right.w), sums + 4);
}

#endif

#endif
