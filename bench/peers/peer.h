// Other libraries' products, on the same queue and by the same method as ours.
#ifndef BENCH_PEERS_PEER_H
#define BENCH_PEERS_PEER_H

#include "measure/product.h"
#include "peers/library.h"
#include "workloads/workload.h"

// What a peer multiplies: random values, like the workload's.
typedef struct peer_problem {
    session *session;
    operand a, b, c;
    product product;
} peer_problem;

typedef struct peer_calls {
    const char *files[3]; // As for library_load(), like the next.
    const symbol *symbols;
    // Names its kernel, and hands its call to product_measure().
    bool (*measure)(const peer_problem *p, measurement *m);
} peer_calls;

// Each exists only if the build found its library's headers.
extern const peer_calls cublas_calls, cusparse_calls, cusparse_bsr_calls, clblast_calls;

// A line for each peer, which says whether it is present.
void peers_print(void);

// Times the backend's first peer for the workload, and reports nothing. That is its dense one,
// except for a mesh. Where there is none, that is a skip.
bool measure_first_peer(session *s, const workload *w, measurement *m);

// Reports each peer that suits the device and workload, in proportion to `ours` if that was timed.
void peers_run(session *s, const workload *w, const measurement *blank, const measurement *ours,
               bool with_dense);

#endif
