// Other libraries' products, on the same queue and by the same method as ours.
#ifndef BENCH_PEERS_PEER_H
#define BENCH_PEERS_PEER_H

#include "measure/product.h"
#include "workloads/workload.h"

// What a peer multiplies: random values, like the workload's.
typedef struct peer_problem {
    session *session;
    operand a, b, c;
    product product;
} peer_problem;

typedef struct peer {
    const char *library;
    blksp_backend backend;
    // A block-sparse peer gets an A with equally long rows, a dense one three dense operands.
    bool is_sparse;
    bool (*load)(void);
    // The name under which it takes on a workload, or NULL if it does not.
    const char *(*name_for)(const workload *w);
    // Names its kernel, and hands its call to product_measure().
    bool (*measure)(const peer_problem *p, measurement *m);
} peer;

extern const peer cublas_peer, cusparse_peer, clblast_peer;

// Every peer, then NULL.
extern const peer *const peers[];

// Whether the workload is really a batch of small dense products, as a dense peer would run it.
bool is_grouped(const workload *w);

// Times the backend's dense peer, and reports nothing. Where there is none, that is a skip.
bool measure_dense_peer(session *s, const workload *w, measurement *m);

// Reports each peer that suits the device and workload, in proportion to `ours` if that was timed.
void peers_run(session *s, const workload *w, const measurement *blank, const measurement *ours,
               bool with_dense);

#endif
