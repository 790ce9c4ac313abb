// The language of kernels/: what OpenCL C 1.2 and NVRTC's CUDA C++ have in common, plus these
// names. Vectors are built with make_* and read through .x to .w; they have no operators.
//
// Comments use OpenCL's words: a work-group is CUDA's thread block, and local memory its shared
// memory. A "block" is always one of a sparse matrix, and a "wave" is a warp or a sub-group.
//
// Each kernel file lists its compile options. Every kernel may also test these, where an absent one
// counts as 0:
//   HAS_F64       The device computes in f64.
//   NVIDIA_SM     The compute capability, such as 90, or 0 for other vendors.
//   HAS_16_LANES  An Intel GPU whose sub-groups have 16 lanes.
//   ON_CPU        The device is a CPU.
//   SERIAL        One work-item stands for a whole work-group: see below.
//   EMULATED      A GPU's kernel runs on a CPU for tests, with its matrix unit in software.
#ifndef COMMON_DIALECT_H
#define COMMON_DIALECT_H

// A CPU runtime copies a kernel's code around each barrier, which takes minutes once unrolled.
#if EMULATED
#define UNROLL _Pragma("unroll 1")
#else
#define UNROLL _Pragma("unroll")
#endif
#define NO_UNROLL _Pragma("unroll 1")

// PoCL 5 and 6 miscompile barriers between work-items, so a CPU gets none. There a kernel that is
// specified as `serial_on_cpu` is SERIAL: one work-item stands for all the threads of a work-group,
// and takes them in turn between two barriers.
//   WORK_ITEMS(threads)             What a work-group of that many threads is launched with.
//   EACH_THREAD(threads) {...}      Runs for each `thread` that the work-item stands for.
//   PER_THREAD(type, name, threads) Declares what a thread keeps across a barrier, as OWN(name).
#if SERIAL
#define WORK_ITEMS(threads) 1
#define EACH_THREAD(threads) for (int thread = 0; thread < (threads); thread++)
#define PER_THREAD(type, name, threads) type name[threads]
#define OWN(name) name[thread]
#else
#define WORK_ITEMS(threads) (threads)
#define EACH_THREAD(threads) for (int thread = local_id(), once = 1; once; once = 0)
#define PER_THREAD(type, name, threads) type name
#define OWN(name) name
#endif

#ifdef __OPENCL_VERSION__

#if HAS_F64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

typedef char i8;
typedef long i64;
typedef ulong u64;

// Left to itself, the compiler of Intel's chips with 16 lanes takes 32 even if that spills.
#if HAS_16_LANES
#define ENTRY_POINT __kernel __attribute__((intel_reqd_sub_group_size(16)))
#else
#define ENTRY_POINT __kernel
#endif

#define KERNEL(threads) \
    ENTRY_POINT __attribute__((reqd_work_group_size(WORK_ITEMS(threads), 1, 1))) void
#define OCCUPANCY_KERNEL(threads, groups) KERNEL(threads)
#if SERIAL
#define FLEXIBLE_KERNEL(threads, groups) KERNEL(threads)
#else
#define FLEXIBLE_KERNEL(threads, groups) ENTRY_POINT void
#endif
#if defined(cl_intel_subgroups) && defined(__SPIR__)
// Intel's compiler drops UNROLL from a function that comes before one that it calls, and the arrays
// of those loops then live in memory. Static functions come after their callers.
#define FUNCTION __attribute__((always_inline))
// Nor does it unroll a loop that has a second exit.
#define SKIP_THE_REST continue
// It keeps a register for each address in local memory that an unrolled loop reads.
#define UNROLL_READS _Pragma("unroll 4")
#else
#define FUNCTION static inline __attribute__((always_inline))
#endif
#define GLOBAL __global
#define LOCAL __local
#define RESTRICT restrict
#define LOCAL_ARRAY(type, name, count) __local type name[count] __attribute__((aligned(16)))
#define LOCAL_POOL(name, bytes)                                               \
    __local uint4 name##_storage[(bytes) / 16] __attribute__((aligned(128))); \
    __local uchar *name = (__local uchar *)name##_storage

#define local_id() ((int)get_local_id(0))
#if NVIDIA_SM
#define group_id() ((int)get_group_id(0))
#else
// A long launch comes in parts, each with the number of its first work-group in this offset.
#define group_id() ((int)(get_group_id(0) + get_global_offset(1)))
#endif
#if SERIAL
#define group_barrier() ((void)0)
#elif ON_CPU && !EMULATED
#define group_barrier() a_cpu_gets_no_barrier // Undeclared, so that the kernel fails to compile.
#else
#define group_barrier() barrier(CLK_LOCAL_MEM_FENCE)
#endif
#define leading_zeros(value) clz(value)

#define make_uint2(x, y) ((uint2)(x, y))
#define make_uint4(x, y, z, w) ((uint4)(x, y, z, w))
#define make_int4(x, y, z, w) ((int4)(x, y, z, w))
#define make_float2(x, y) ((float2)(x, y))
#define make_float4(x, y, z, w) ((float4)(x, y, z, w))

#else

typedef signed char i8;
typedef long long i64;
typedef unsigned long long u64;

#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)
// Limits registers for an occupancy of `groups` work-groups on each multiprocessor.
#define OCCUPANCY_KERNEL(threads, groups) \
    extern "C" __global__ void __launch_bounds__(threads, groups)
// The same, for work-groups of any size up to `threads`.
#define FLEXIBLE_KERNEL(threads, groups) OCCUPANCY_KERNEL(threads, groups)
#define FUNCTION static __device__ __forceinline__
#define GLOBAL
// Qualifies a pointer into a LOCAL_ARRAY or LOCAL_POOL.
#define LOCAL
#define RESTRICT __restrict__
#define LOCAL_ARRAY(type, name, count) __shared__ __align__(16) type name[count]
// Dynamic shared memory, which may exceed the static limit of 48 KB. A kernel has at most one pool,
// whose size is `pool_bytes` in its specification.
#define LOCAL_POOL(name, bytes) extern __shared__ __align__(1024) unsigned char name[]

#define local_id() ((int)threadIdx.x)
#define group_id() ((int)blockIdx.x)
#define group_barrier() __syncthreads()
#define leading_zeros(value) __clz(value)
#define popcount(value) __popc(value)

// OpenCL C has only the first spelling, and NVRTC only the second.
#define __asm__ asm

// OpenCL C 1.2 has these for 32-bit integers only.
#define atomic_add atomicAdd
#define atomic_max atomicMax
#define atomic_min atomicMin
#define atomic_or atomicOr
#define atomic_xchg atomicExch

#define as_uint(value) __float_as_uint(value)
#define as_float(bits) __uint_as_float(bits)

#endif

// Leaves an unrolled loop, on a condition that would also hold in all later rounds.
#ifndef SKIP_THE_REST
#define SKIP_THE_REST break
#endif

// For a loop whose counter indexes only local memory, and so need not be unrolled in full.
#ifndef UNROLL_READS
#define UNROLL_READS UNROLL
#endif

typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned int u32;

// Hides from the optimiser where a value came from, so that it stays in a register. NVIDIA's
// compiler would otherwise compute it again in every round of a loop.
FUNCTION u32 opaque(u32 value) {
#if NVIDIA_SM
    __asm__ volatile("" : "+r"(value));
#endif
    return value;
}

FUNCTION u64 opaque_wide(u64 value) {
#if NVIDIA_SM
    __asm__ volatile("" : "+l"(value));
#endif
    return value;
}

FUNCTION GLOBAL const u8 *opaque_pointer(GLOBAL const u8 *pointer) {
#if NVIDIA_SM
    __asm__ volatile("" : "+l"(pointer));
#endif
    return pointer;
}

#endif
