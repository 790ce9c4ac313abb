// What AMD's units have in common on the hardware. Needs WAVE and `fragment`.
#ifndef TILE_AMD_H
#define TILE_AMD_H

#pragma OPENCL EXTENSION cl_khr_fp16 : enable

FUNCTION float swap_lanes(float value, int bit, LOCAL fragment *exchange) {
    return as_float(__builtin_amdgcn_ds_bpermute((local_id() % WAVE ^ bit) * 4, as_int(value)));
}

FUNCTION bool maybe_in_wave(bool condition) {
#if WAVE == 64
    return __builtin_amdgcn_ballot_w64(condition) != 0;
#else
    return __builtin_amdgcn_ballot_w32(condition) != 0;
#endif
}

#endif
