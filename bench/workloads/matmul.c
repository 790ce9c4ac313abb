// Products, in each form, storage and tile that was asked for, and then by the peers.
#include "base/outcome.h"
#include "measure/product.h"
#include "peers/peer.h"

enum {
    A,
    B,
    C,
    GRADIENT // Of A or B. In those forms C holds the gradient of the result.
};

// Well within the launches that a driver queues without blocking.
#define HOST_LOOP_LENGTH 100

// A workload with its layouts, and then with the data of one form and storage.
typedef struct problem {
    session *session;
    const workload *workload;
    blksp_layout_shape shapes[3];
    blksp_layout *layouts[3]; // NULL where an operand is not sparse.
    form form;
    operand operands[4];
    planned_product *planned;
} problem;

static bool is_gradient(form f) {
    return f == FORM_GRAD_A || f == FORM_GRAD_B;
}

static bool is_transposed(const problem *p, int which) {
    form f = p->form;
    return (which == A && (f == FORM_TA || f == FORM_TAB)) ||
           (which == B && (f == FORM_TB || f == FORM_TAB) != p->workload->is_layer);
}

static bool create_operand(const problem *p, int which, bool transposed, storage stored,
                           operand *out) {
    blksp_layout_shape shape = p->shapes[which];
    if (transposed) {
        shape.rows = p->shapes[which].columns;
        shape.columns = p->shapes[which].rows;
        shape.block = blksp_block(BLKSP_BLOCK_WIDTH(shape.block), BLKSP_BLOCK_HEIGHT(shape.block));
    }
    blksp_layout *layout = p->layouts[which];
    bool ok = true;
    if (layout && transposed)
        ok = hold_layout(blksp_layout_transpose(p->layouts[which], &layout), &layout);
    else if (!layout && stored == STORAGE_BLOCKS)
        ok = hold_layout(blksp_layout_full(shape, &layout), &layout);
    return ok && operand_create(p->session, p->workload->dtype, shape, layout, out);
}

static bool create_operands(problem *p, storage stored) {
    static const char *const purposes[] = {"values of A", "values of B", "values of C"};
    for (int which = A; which <= C; which++)
        if (!create_operand(p, which, is_transposed(p, which), stored, &p->operands[which]))
            return false;
    int of = p->form == FORM_GRAD_A ? A : B;
    if (is_gradient(p->form) &&
        !create_operand(p, of, is_transposed(p, of), stored, &p->operands[GRADIENT]))
        return false;
    for (int which = A; which <= (is_gradient(p->form) ? C : B); which++)
        if (!operand_fill_random(p->session, &p->operands[which],
                                 workload_seed(p->session, purposes[which])))
            return false;
    return true;
}

// A gradient is a product too, which gives it a reference, a kernel's name and a count of FLOPs.
static product product_of(const problem *p) {
    const operand *x = p->operands;
    if (p->form == FORM_GRAD_A)
        return (product){&x[C], &x[B], &x[GRADIENT], .transpose_b = !is_transposed(p, B)};
    if (p->form == FORM_GRAD_B && is_transposed(p, B))
        return (product){&x[C], &x[A], &x[GRADIENT], .transpose_a = true};
    if (p->form == FORM_GRAD_B)
        return (product){&x[A], &x[C], &x[GRADIENT], .transpose_a = true};
    return (product){&x[A], &x[B], &x[C], .transpose_a = is_transposed(p, A),
                     .transpose_b = is_transposed(p, B)};
}

static bool run_backward(const void *user) {
    const problem *p = user;
    const operand *x = p->operands;
    blksp_matmul_options forward = p->planned->options;
    forward.transpose_a = false;
    forward.transpose_b = is_transposed(p, B);
    return succeeded(
        blksp_matmul_backward(p->planned->session->context, 1, &x[A].tensor, &x[B].tensor,
                              &x[C].tensor, 0, p->form == FORM_GRAD_A ? &x[GRADIENT].tensor : NULL,
                              p->form == FORM_GRAD_B ? &x[GRADIENT].tensor : NULL, &forward));
}

static bool run_in_one_call(const void *user) {
    const planned_product *planned = user;
    const product *p = &planned->product;
    return succeeded(blksp_matmul(planned->session->context, 1, &p->a->tensor, &p->b->tensor, 0,
                                  &p->c->tensor, &planned->options));
}

static bool measure_host_cost(const problem *p, measurement *m) {
    double planned_ms, one_call_ms;
    if (!time_on_host(p->session, (call){product_run, p->planned}, HOST_LOOP_LENGTH, &planned_ms) ||
        !time_on_host(p->session, (call){run_in_one_call, p->planned}, HOST_LOOP_LENGTH,
                      &one_call_ms))
        return false;
    add_figure(m, "host_us", planned_ms * 1e3);
    add_figure(m, "one_call_host_us", one_call_ms * 1e3);
    return product_verify(p->session, &p->planned->product, m);
}

static bool plan_variant(void *self, blksp_tier tier, const char *tile, measurement *m) {
    return product_plan(((problem *)self)->planned, tier, tile, m);
}

static bool measure_plan(void *self, measurement *m) {
    const problem *p = self;
    call timed = is_gradient(p->form) ? (call){run_backward, p} : (call){product_run, p->planned};
    return product_measure(p->session, &p->planned->product, timed, m) &&
           (!p->workload->with_host_cost || measure_host_cost(p, m));
}

static bool prepare_variant(problem *p, form f, storage stored, subject *out) {
    p->form = f;
    out->blank.form = form_names[f];
    out->blank.storage = storage_names[stored];
    p->planned = product_hold(p->session, product_of(p));
    *out = (subject){
        p, plan_variant, measure_plan, {product_run, p->planned}, &p->planned->product, out->blank};
    return create_operands(p, stored);
}

static double expected_flops(const workload *w) {
    double flops = 2 * (double)w->batch * (double)w->m * (double)w->n * (double)w->k;
    for (int which = A; which <= C; which++)
        flops *= w->sparse & 1U << which ? w->pattern.density : 1;
    return flops;
}

static bool create_layouts(problem *p, measurement *blank) {
    static const char *const purposes[] = {"layout of A", "layout of B", "layout of C"};
    const workload *w = p->workload;
    if (!session_has_time_for(p->session, expected_flops(w)))
        return false;
    p->shapes[A] = (blksp_layout_shape){w->batch, w->m, w->k, w->block};
    p->shapes[B] = (blksp_layout_shape){w->batch, w->k, w->n, w->block};
    p->shapes[C] = (blksp_layout_shape){w->batch, w->m, w->n, w->block};
    double density_sum = 0;
    int count = 0;
    for (int which = A; which <= C; which++) {
        if (!(w->sparse & 1U << which))
            continue;
        uint64_t seed = workload_seed(p->session, purposes[w->with_host_cost ? A : which]);
        if (!pattern_layout(w->pattern, p->shapes[which], seed, &p->layouts[which]))
            return false;
        density_sum += block_density(p->layouts[which]);
        count++;
    }
    blank->density = count ? density_sum / count : 1;
    return true;
}

bool prepare_product(session *s, const workload *w, subject *out) {
    problem *p = hold(sizeof *p, NULL);
    *p = (problem){.session = s, .workload = w};
    return create_layouts(p, &out->blank) &&
           prepare_variant(p, (form)__builtin_ctz(s->options->forms),
                           (storage)__builtin_ctz(s->options->storages), out);
}

static void measure_variant(problem *p, form f, storage stored, subject what, measurement *best) {
    scope own = scope_begin();
    if (prepare_variant(p, f, stored, &what))
        subject_report(p->session, &what, f == FORM_PLAIN ? best : NULL);
    else
        report(p->session, &what.blank, false);
    scope_end(own);
}

void run_product(session *s, const workload *w, const measurement *blank) {
    problem p = {.session = s, .workload = w};
    subject what = {.blank = *blank};
    measurement best_plain = {0}; // What the peers are compared with.
    if (!create_layouts(&p, &what.blank)) {
        report(s, &what.blank, false);
        return;
    }
    unsigned storages = s->options->storages;
    // With no dense operand the two storages are one.
    if (w->sparse == SPARSE_ALL && storages & 1U << STORAGE_DENSE)
        storages = 1U << STORAGE_DENSE;
    for (int stored = 0; stored < STORAGE_COUNT; stored++)
        for (int f = 0; f < FORM_COUNT; f++)
            if ((storages & 1U << stored) && (s->options->forms & 1U << f))
                measure_variant(&p, (form)f, (storage)stored, what, &best_plain);
    // A dense peer's time does not depend on the density, so a sweep takes it once.
    if (s->options->peers && !w->with_host_cost)
        peers_run(s, w, &what.blank, &best_plain, !blank->is_swept || w->pattern.density == 1);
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
    WEIGHTS("weights-b8-d3", 8, 0.03, BLKSP_BF16),
    {"weights-b64-d20-f64", run_product, 1, 4096, 4096, 4096, 64, BLKSP_F64, RANDOM(0.2),
     .sparse = SPARSE_A},
    {"scores", run_product, 32, 8192, 8192, 128, 64, BLKSP_BF16, RANDOM(0.1), .sparse = SPARSE_C,
     .keep = KEEP_K},
    {"values", run_product, 32, 8192, 128, 8192, 64, BLKSP_BF16, RANDOM(0.1), .sparse = SPARSE_A,
     .keep = KEEP_N},
    {"experts", run_product, 1, 16384, 32768, 2048, 128, BLKSP_BF16,
     .pattern = {.kind = PATTERN_GROUPS, .density = 1.0 / 8}, .sparse = SPARSE_C},
    {"both-sparse", run_product, 1, 16384, 16384, 16384, 64, BLKSP_BF16, RANDOM(0.2),
     .sparse = SPARSE_ALL},
    {"small", run_product, 8, 256, 256, 256, 32, BLKSP_BF16, RANDOM(0.5), .sparse = SPARSE_ALL,
     .keep = KEEP_ALL, .with_host_cost = true},
    {"cpu-sgemm", run_product, 1, 2048, 2048, 2048, 64, BLKSP_F32, RANDOM(0.25), .sparse = SPARSE_A,
     .keep = KEEP_ALL_BY_DEFAULT},
};

// A matrix of a 48 x 48 x 48 mesh, times vectors that are each contiguous.
#define MESH(block, vectors)                                                         \
    {                                                                                \
        "mesh-b" #block "-n" #vectors, run_product, 1, vectors, MESH_NODES *(block), \
            MESH_NODES *(block), block, BLKSP_F64, {.kind = PATTERN_STENCIL},        \
            .sparse = SPARSE_B, .keep = KEEP_M, .is_layer = true                     \
    }

static const workload meshes[] = {MESH(3, 1),  MESH(4, 1),  MESH(6, 1),  MESH(8, 1),
                                  MESH(3, 16), MESH(4, 16), MESH(6, 16), MESH(8, 16)};

const family mesh_family = {"mesh", meshes, COUNT_OF(meshes)};
const family matmul_family = {"matmul", workloads, COUNT_OF(workloads)};
const workload custom_workload = WEIGHTS("custom", 64, 0.1, BLKSP_BF16);
