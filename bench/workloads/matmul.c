// Products, in each form, storage and tile that was asked for, and then by the peers.
#include "workloads/matmul.h"

#include "base/outcome.h"
#include "measure/product.h"
#include "measure/subject.h"
#include "peers/peer.h"

enum {
    A,
    B,
    C,
    GRADIENT // Of A or B. In those forms C holds the gradient of the result.
};

// Well within the launches that a driver queues without blocking.
#define HOST_LOOP_LENGTH 100

// A workload with its layouts.
typedef struct problem {
    session *session;
    const workload *workload;
    bool with_host_cost, without_dense_peers;
    blksp_layout_shape shapes[3];
    blksp_layout *layouts[3]; // NULL where an operand is not sparse.
    measurement blank;
    measurement best_plain; // What the peers are compared with.
} problem;

// A problem in one form and storage, with its data.
typedef struct variant {
    problem *problem;
    form form;
    operand operands[4];
    planned_product planned;
} variant;

static bool is_gradient(form f) {
    return f == FORM_GRAD_A || f == FORM_GRAD_B;
}

static bool is_transposed(form f, int which) {
    return (which == A && (f == FORM_TA || f == FORM_TAB)) ||
           (which == B && (f == FORM_TB || f == FORM_TAB));
}

static bool create_operand(const problem *p, int which, bool transposed, storage stored,
                           operand *out) {
    blksp_layout_shape shape = p->shapes[which];
    if (transposed) {
        shape.rows = p->shapes[which].columns;
        shape.columns = p->shapes[which].rows;
    }
    blksp_layout *layout = NULL;
    blksp_status status = BLKSP_OK;
    if (p->layouts[which] && transposed)
        status = blksp_layout_transpose(p->layouts[which], &layout);
    else if (p->layouts[which])
        layout = blksp_layout_retain(p->layouts[which]);
    else if (stored == STORAGE_BLOCKS)
        status = blksp_layout_full(shape, &layout);
    bool ok =
        succeeded(status) && operand_create(p->session, p->workload->dtype, shape, layout, out);
    blksp_layout_release(layout);
    return ok;
}

static bool create_operands(const problem *p, storage stored, variant *v) {
    static const char *const purposes[] = {"values of A", "values of B", "values of C"};
    for (int which = A; which <= C; which++)
        if (!create_operand(p, which, is_transposed(v->form, which), stored, &v->operands[which]))
            return false;
    if (is_gradient(v->form) &&
        !create_operand(p, v->form == FORM_GRAD_A ? A : B, false, stored, &v->operands[GRADIENT]))
        return false;
    for (int which = A; which <= (is_gradient(v->form) ? C : B); which++)
        if (!operand_fill_random(p->session, &v->operands[which],
                                 workload_seed(p->session, purposes[which])))
            return false;
    return true;
}

// A gradient is a product too, which gives it a reference, a kernel's name and a count of FLOPs.
static product product_of(const variant *v) {
    const operand *x = v->operands;
    if (v->form == FORM_GRAD_A)
        return (product){&x[C], &x[B], &x[GRADIENT], .transpose_b = true};
    if (v->form == FORM_GRAD_B)
        return (product){&x[A], &x[C], &x[GRADIENT], .transpose_a = true};
    return (product){&x[A], &x[B], &x[C], .transpose_a = is_transposed(v->form, A),
                     .transpose_b = is_transposed(v->form, B)};
}

static bool run_backward(const void *user) {
    const variant *v = user;
    const operand *x = v->operands;
    blksp_matmul_options forward = v->planned.options;
    forward.transpose_a = forward.transpose_b = false;
    return succeeded(
        blksp_matmul_backward(v->planned.session->context, 1, &x[A].tensor, &x[B].tensor,
                              &x[C].tensor, 0, v->form == FORM_GRAD_A ? &x[GRADIENT].tensor : NULL,
                              v->form == FORM_GRAD_B ? &x[GRADIENT].tensor : NULL, &forward));
}

static bool run_in_one_call(const void *user) {
    const planned_product *planned = user;
    const product *p = &planned->product;
    return succeeded(blksp_matmul(planned->session->context, 1, &p->a->tensor, &p->b->tensor, 0,
                                  &p->c->tensor, &planned->options));
}

static bool measure_host_cost(const planned_product *planned, measurement *m) {
    const session *s = planned->session;
    double planned_ms, one_call_ms;
    if (!time_on_host(s, product_planned_call(planned), HOST_LOOP_LENGTH, &planned_ms) ||
        !time_on_host(s, (call){run_in_one_call, planned}, HOST_LOOP_LENGTH, &one_call_ms))
        return false;
    add_figure(m, "host_us", planned_ms * 1e3);
    add_figure(m, "one_call_host_us", one_call_ms * 1e3);
    return product_verify(s, &planned->product, m);
}

static bool plan_variant(void *self, blksp_tier tier, const char *tile, measurement *m) {
    variant *v = self;
    const session *s = v->problem->session;
    product wanted = product_of(v);
    wanted.allow_tf32 = s->options->tf32;
    blksp_matmul_plan_destroy(v->planned.plan);
    return product_plan(s, wanted, tier, tile, m, &v->planned);
}

static bool measure_plan(void *self, measurement *m) {
    variant *v = self;
    problem *p = v->problem;
    call timed = is_gradient(v->form) ? (call){run_backward, v} : product_planned_call(&v->planned);
    if (!product_measure(p->session, &v->planned.product, timed, m) ||
        (p->with_host_cost && !measure_host_cost(&v->planned, m)))
        return false;
    const device_time *best = &p->best_plain.time;
    if (v->form == FORM_PLAIN && (!best->repeats || m->time.median_ms < best->median_ms))
        p->best_plain = *m;
    return true;
}

static void measure_variant(problem *p, form f, storage stored) {
    variant v = {.problem = p, .form = f};
    measurement m = p->blank;
    m.form = form_names[f];
    m.storage = storage_names[stored];
    const subject what = {&v, plan_variant, measure_plan, product_planned_call(&v.planned),
                          &v.planned.product};
    if (create_operands(p, stored, &v))
        examine(p->session, &what, &m);
    else
        report(p->session, &m, false);
    blksp_matmul_plan_destroy(v.planned.plan);
    for (size_t i = 0; i < COUNT_OF(v.operands); i++)
        operand_destroy(p->session, &v.operands[i]);
}

static double expected_flops(const workload *w) {
    double flops = 2 * (double)w->batch * (double)w->m * (double)w->n * (double)w->k;
    for (int which = A; which <= C; which++)
        flops *= w->sparse & 1U << which ? w->pattern.density : 1;
    return flops;
}

static bool create_layouts(problem *p, bool alike) {
    static const char *const purposes[] = {"layout of A", "layout of B", "layout of C"};
    const workload *w = p->workload;
    p->shapes[A] = (blksp_layout_shape){w->batch, w->m, w->k, w->block};
    p->shapes[B] = (blksp_layout_shape){w->batch, w->k, w->n, w->block};
    p->shapes[C] = (blksp_layout_shape){w->batch, w->m, w->n, w->block};
    double density_sum = 0;
    int count = 0;
    for (int which = A; which <= C; which++) {
        if (!(w->sparse & 1U << which))
            continue;
        uint64_t seed = workload_seed(p->session, purposes[alike ? A : which]);
        if (!pattern_layout(w->pattern, p->shapes[which], seed, &p->layouts[which]))
            return false;
        density_sum += block_density(p->layouts[which]);
        count++;
    }
    p->blank.density = count ? density_sum / count : 1;
    return true;
}

static void measure_variants(problem *p) {
    const options *chosen = p->session->options;
    unsigned storages = chosen->storages;
    // With no dense operand the two storages are one.
    if (p->workload->sparse == SPARSE_ALL)
        storages = storages & 1U << STORAGE_DENSE ? 1U << STORAGE_DENSE : storages;
    for (int stored = 0; stored < STORAGE_COUNT; stored++)
        for (int f = 0; f < FORM_COUNT; f++)
            if ((storages & 1U << stored) && (chosen->forms & 1U << f))
                measure_variant(p, (form)f, (storage)stored);
}

static void run_problem(problem *p) {
    session *s = p->session;
    const workload *w = p->workload;
    // The workload for the host's cost gives all three operands one pattern.
    if (session_has_time_for(s, expected_flops(w)) && create_layouts(p, p->with_host_cost)) {
        measure_variants(p);
        if (s->options->peers && !p->with_host_cost)
            peers_run(s, w, &p->blank, &p->best_plain, !p->without_dense_peers);
    } else {
        report(s, &p->blank, false);
    }
    for (int which = A; which <= C; which++)
        blksp_layout_release(p->layouts[which]);
}

void run_product(session *s, const workload *w, const measurement *blank) {
    run_problem(&(problem){.session = s, .workload = w, .blank = *blank});
}

void run_product_beside_sparse_peers(session *s, const workload *w, const measurement *blank) {
    run_problem(
        &(problem){.session = s, .workload = w, .blank = *blank, .without_dense_peers = true});
}

static void run_host_cost(session *s, const workload *w, const measurement *blank) {
    run_problem(&(problem){.session = s, .workload = w, .blank = *blank, .with_host_cost = true});
}

#define RANDOM(share) .pattern = {.kind = PATTERN_RANDOM, .density = (share)}
#define WEIGHTS(name, block, share, dtype) \
    { name, run_product, 1, 8192, 4096, 8192, block, dtype, RANDOM(share), .sparse = SPARSE_A }

// Name, function, batch, m, n, k, block, dtype.
static const workload workloads[] = {
    WEIGHTS("weights-b16-d10", 16, 0.1, BLKSP_BF16),
    WEIGHTS("weights-b32-d10", 32, 0.1, BLKSP_BF16),
    WEIGHTS("weights-b64-d10", 64, 0.1, BLKSP_BF16),
    WEIGHTS("weights-b128-d10", 128, 0.1, BLKSP_BF16),
    WEIGHTS("weights-b64-d50", 64, 0.5, BLKSP_BF16),
    WEIGHTS("weights-b128-d50", 128, 0.5, BLKSP_BF16),
    WEIGHTS("weights-b32-d10-f32", 32, 0.1, BLKSP_F32),
    {"scores", run_product, 32, 8192, 8192, 128, 64, BLKSP_BF16, RANDOM(0.1), .sparse = SPARSE_C,
     .keep = KEEP_K},
    {"values", run_product, 32, 8192, 128, 8192, 64, BLKSP_BF16, RANDOM(0.1), .sparse = SPARSE_A,
     .keep = KEEP_N},
    {"experts", run_product, 1, 16384, 32768, 2048, 128, BLKSP_BF16,
     .pattern = {.kind = PATTERN_GROUPS, .density = 1.0 / 8}, .sparse = SPARSE_C},
    {"both-sparse", run_product, 1, 16384, 16384, 16384, 64, BLKSP_BF16, RANDOM(0.2),
     .sparse = SPARSE_ALL},
    {"small", run_host_cost, 8, 256, 256, 256, 32, BLKSP_BF16, RANDOM(0.5), .sparse = SPARSE_ALL,
     .keep = KEEP_ALL},
    {"cpu-sgemm", run_product, 1, 2048, 2048, 2048, 64, BLKSP_F32, RANDOM(0.25), .sparse = SPARSE_A,
     .keep = KEEP_ALL_BY_DEFAULT},
};

const family matmul_family = {"matmul", workloads, COUNT_OF(workloads)};
const workload custom_workload = WEIGHTS("custom", 64, 0.1, BLKSP_BF16);
