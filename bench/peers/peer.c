#include "peers/peer.h"

#include "base/outcome.h"
#include "reference/pattern.h"

#include <math.h>
#include <stdio.h>

typedef enum peer_operands {
    ALL_DENSE,
    EVEN_ROWS, // An A with equally long rows.
    VECTORS    // A is the workload's sparse input, and the rows of B and C are its vectors.
} peer_operands;

typedef struct peer {
    const char *library;
    blksp_backend backend;
    peer_operands operands;
    // The name under which it takes on a workload, or NULL if it does not.
    const char *(*name_for)(const workload *w);
    const peer_calls *calls; // NULL if it was not built.
} peer;

// Whether the workload is really a batch of small dense products, as a dense peer would run it.
static bool is_grouped(const workload *w) {
    int64_t groups = llround(1 / w->pattern.density);
    return w->pattern.kind == PATTERN_GROUPS && w->sparse == SPARSE_C && w->m % groups == 0 &&
           w->n % groups == 0;
}

// No device holds its matrix in dense form.
static bool is_mesh(const workload *w) {
    return w->pattern.kind == PATTERN_STENCIL;
}

static const char *cublas_name(const workload *w) {
    return is_mesh(w) ? NULL : is_grouped(w) ? "cublas-batched" : "cublas-dense";
}

static const char *cusparse_name(const workload *w) {
    bool suits = !is_mesh(w) && ref_is_standard_block(w->block) && w->sparse == SPARSE_A &&
                 w->batch == 1 && w->m % w->block == 0 && w->k % w->block == 0;
    return suits ? "cusparse" : NULL;
}

static const char *cusparse_bsr_name(const workload *w) {
    int side = BLKSP_BLOCK_WIDTH(w->block);
    bool suits = (is_mesh(w) || !ref_is_standard_block(w->block)) && w->block == side && side > 1 &&
                 (w->dtype == BLKSP_F32 || w->dtype == BLKSP_F64) && w->batch == 1 &&
                 (w->sparse == SPARSE_A || w->sparse == SPARSE_B) && w->k % side == 0 &&
                 (w->sparse == SPARSE_A ? w->m : w->n) % side == 0;
    return suits ? "cusparse" : NULL;
}

// It has no bf16, and keeps f16 sums in f16.
static const char *clblast_name(const workload *w) {
    return !is_mesh(w) && (w->dtype == BLKSP_F32 || w->dtype == BLKSP_F64) ? "clblast" : NULL;
}

// The build defines each of these macros as the address of the calls, or as NULL.
static const peer peers[] = {
    {"cuBLAS", BLKSP_BACKEND_CUDA, ALL_DENSE, cublas_name, CUBLAS_CALLS},
    {"cuSPARSE", BLKSP_BACKEND_CUDA, EVEN_ROWS, cusparse_name, CUSPARSE_CALLS},
    {"cuSPARSE-BSR", BLKSP_BACKEND_CUDA, VECTORS, cusparse_bsr_name, CUSPARSE_BSR_CALLS},
    {"CLBlast", BLKSP_BACKEND_OPENCL, ALL_DENSE, clblast_name, CLBLAST_CALLS},
};

static bool load(const peer *who) {
    return who->calls ? library_load(who->calls->files, who->calls->symbols)
                      : SKIP("blksp-bench was built without %s's headers", who->library);
}

void peers_print(void) {
    for (const peer *who = peers; who < peers + COUNT_OF(peers); who++) {
        bool present = load(who);
        printf("peer    %-12s %s%s\n", who->library,
               present ? "present" : "absent: ", present ? "" : last_message());
    }
}

static bool create_operands(const peer *who, workload w, peer_problem *p, measurement *m) {
    session *s = p->session;
    if (is_grouped(&w)) {
        int64_t groups = llround(1 / w.pattern.density);
        w.batch *= groups;
        w.m /= groups;
        w.n /= groups;
    }
    if (who->operands == VECTORS && w.sparse == SPARSE_B) {
        int64_t vectors = w.m;
        w.m = w.n;
        w.n = vectors;
    }
    blksp_layout_shape a = {w.batch, w.m, w.k, w.block}, b = {w.batch, w.k, w.n, w.block},
                       c = {w.batch, w.m, w.n, w.block};
    blksp_layout *layout = NULL;
    if (who->operands == EVEN_ROWS)
        w.pattern = (pattern){.kind = PATTERN_EVEN, .density = w.pattern.density};
    if (who->operands == VECTORS) {
        b = (blksp_layout_shape){1, w.n, w.k, w.block};
        c = (blksp_layout_shape){1, w.n, w.m, w.block};
        p->product = (product){&p->b, &p->a, &p->c, .transpose_b = true};
    }
    if (who->operands != ALL_DENSE &&
        !pattern_layout(w.pattern, a, workload_seed(s, "peer's layout"), &layout))
        return false;
    m->density = layout ? block_density(layout) : 1;
    m->flops = 2 * (double)w.batch * (double)w.m * (double)w.n * (double)w.k * m->density;
    return session_has_time_for(s, m->flops) && operand_create(s, w.dtype, a, layout, &p->a) &&
           operand_create(s, w.dtype, b, NULL, &p->b) &&
           operand_create(s, w.dtype, c, NULL, &p->c) &&
           operand_fill_random(s, &p->a, workload_seed(s, "peer's A")) &&
           operand_fill_random(s, &p->b, workload_seed(s, "peer's B"));
}

static bool measure_peer(session *s, const peer *who, const workload *w, measurement *m) {
    peer_problem p = {.session = s};
    p.product = (product){&p.a, &p.b, &p.c, .allow_tf32 = s->options->tf32};
    if (!load(who))
        return false;
    snprintf(m->peer_version, sizeof m->peer_version, "%.127s", library_latest_file());
    scope own = scope_begin();
    bool ok = create_operands(who, *w, &p, m) && who->calls->measure(&p, m);
    scope_end(own);
    return ok;
}

static void run_peer(session *s, const peer *who, const workload *w, measurement m,
                     const measurement *ours) {
    bool ok = measure_peer(s, who, w, &m);
    if (ok && ours->time.repeats) {
        double speedup = m.time.median_ms / ours->time.median_ms;
        add_figure(&m, "blksp_speedup", speedup);
        add_figure(&m, "blksp_rate_ratio", speedup * ours->flops / m.flops);
    }
    report(s, &m, ok);
}

bool measure_first_peer(session *s, const workload *w, measurement *m) {
    for (const peer *who = peers; who < peers + COUNT_OF(peers); who++) {
        m->peer = who->name_for(w);
        if (m->peer && who->backend == s->device->backend)
            return measure_peer(s, who, w, m);
    }
    return SKIP("no vendor's library takes %s here", blksp_dtype_name(w->dtype));
}

void peers_run(session *s, const workload *w, const measurement *blank, const measurement *ours,
               bool with_dense) {
    for (const peer *who = peers; who < peers + COUNT_OF(peers); who++) {
        measurement m = *blank;
        m.peer = who->name_for(w);
        if (m.peer && who->backend == s->device->backend &&
            (with_dense || who->operands != ALL_DENSE))
            run_peer(s, who, w, m, ours);
    }
}
