// The named problems. Each family has a file, with its table and the code that measures it.
#ifndef BENCH_WORKLOAD_H
#define BENCH_WORKLOAD_H

#include "measure/subject.h"

enum {
    SPARSE_A = 1,
    SPARSE_B = 2,
    SPARSE_C = 4,
    SPARSE_ALL = SPARSE_A | SPARSE_B | SPARSE_C
};

// What a smaller preset leaves as it is.
enum {
    KEEP_N = 1,
    KEEP_K = 2,
    KEEP_ALL = 4,
    KEEP_M = 8,
    KEEP_ALL_BY_DEFAULT = 16 // A CPU's own workload: only --size shrinks it.
};

#define MESH_NODES INT64_C(110592) // 48 x 48 x 48.

typedef struct workload workload;
struct stage;

// A product is m x k times k x n. An operation on one matrix uses m x n, and has k = 0.
struct workload {
    const char *name;
    // Reports each of its measurements, starting from `blank`, which describes the workload.
    void (*run)(session *s, const workload *w, const measurement *blank);
    int64_t batch, m, n, k;
    int block;
    blksp_dtype dtype;
    pattern pattern;
    unsigned sparse, keep;
    bool with_host_cost;               // Of a product, whose operands then share one pattern.
    bool (*measure)(struct stage *on); // For stage_run().
    const void *details;               // The family's own.
    bool is_layer; // Of a product: B is stored transposed in the plain form, like a layer's weight.
};

typedef struct family {
    const char *name;
    const workload *workloads;
    size_t count;
} family;

extern const family matmul_family, convert_family, rearrange_family, rows_family, index_family,
    broadcast_family, elementwise_family, linear_family, experts_family, attention_family,
    flex_family, select_family, paged_family, select_blocks_family, peak_family, density_family,
    mesh_family;

// What the flags describe when no workload is named.
extern const workload custom_workload;

// Every family, then NULL.
extern const family *const families[];

// Applies the preset and the user's changes, and runs it.
void workload_run(session *s, const workload *listed);

// The `run` of the two kinds that have plans, and its first part, which sets up the subject.
void run_product(session *s, const workload *w, const measurement *blank);
void run_attention(session *s, const workload *w, const measurement *blank);
bool prepare_product(session *s, const workload *w, subject *out);
bool prepare_attention(session *s, const workload *w, subject *out);

// Sets up one of those under other options, which name one form and one storage.
bool workload_prepare(const session *s, const workload *listed, const options *chosen,
                      subject *out);

// By how much a preset shrinks each extent.
int preset_divisor(preset size);

// A seed for one purpose, so that no two operands or layouts are alike.
uint64_t workload_seed(const session *s, const char *purpose);

#endif
