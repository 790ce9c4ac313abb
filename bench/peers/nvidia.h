// What cuBLAS and cuSPARSE both need.
#ifndef BENCH_PEERS_NVIDIA_H
#define BENCH_PEERS_NVIDIA_H

#include "blksp/cuda.h"
#include "peers/peer.h"

#include <library_types.h>

// A problem in CUDA's terms.
typedef struct nvidia_problem {
    const peer_problem *problem;
    struct CUstream_st *stream;
    void *a, *b, *c;
    cudaDataType type;
    const void *one, *zero; // Of the type that sums are kept in.
} nvidia_problem;

// Calls `measure` with the device's primary context current. The libraries work in whichever is
// current, and blksp leaves none so.
bool nvidia_measure(const peer_problem *p, measurement *m,
                    bool (*measure)(const nvidia_problem *, measurement *));

#endif
