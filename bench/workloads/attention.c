// Attention and its backward. A workload's batch, m, n and k are its query heads over all
// sequences, its queries, its keys and its head size.
#include "check/attention.h"
#include "base/numbers.h"
#include "base/outcome.h"
#include "workloads/stage.h"

enum {
    BIGBIRD_RANDOM_BLOCKS = 3,
    PLANNING_REPEATS = 21
};

typedef enum layout_source {
    FROM_OPTIONS, // No layout, unless the user names a block.
    FROM_PATTERN,
    FROM_BIGBIRD
} layout_source;

typedef enum pass {
    FORWARD,
    BACKWARD,
    DETERMINISTIC_BACKWARD
} pass;

typedef struct variety {
    pass pass;
    layout_source source;
    bool causal;
    int64_t window;
    int64_t group; // The query heads that share a head of k and v, if more than one.
    bool is_memory_bound, with_planning_cost;
} variety;

typedef struct job {
    session *session;
    const workload *workload;
    variety variety;
    bool backward;
    attention_problem problem;
    blksp_attention_tensors tensors;
    blksp_attention_gradients gradients;
    blksp_attention_options options;
    blksp_attention_plan *plan;
} job;

static bool create_layout(job *j) {
    const workload *w = j->workload;
    blksp_layout_shape shape = {w->batch, w->m, w->n, w->block};
    blksp_layout **out = &j->problem.layout;
    uint64_t seed = workload_seed(j->session, "layout");
    blksp_pattern_options reach = {sizeof reach, j->variety.causal, j->variety.window, 0};
    if (j->variety.source == FROM_PATTERN)
        return pattern_layout(w->pattern, shape, seed, out);
    if (j->variety.source == FROM_OPTIONS)
        return !w->block || hold_layout(blksp_layout_window(shape, &reach, out), out);
    // Three blocks wide, with the first and the last block global.
    reach.window = w->block + 1;
    const int32_t global_keys[] = {0, (int32_t)(w->n - 1)};
    return hold_layout(blksp_layout_bigbird(shape, smaller(2, w->n), global_keys,
                                            BIGBIRD_RANDOM_BLOCKS, seed, &reach, out),
                       out);
}

static bool create_output(const job *j, blksp_layout_shape shape, operand *out) {
    return operand_create(j->session, j->workload->dtype, shape, NULL, out);
}

static bool create_input(const job *j, blksp_layout_shape shape, const char *name, operand *out) {
    return create_output(j, shape, out) &&
           operand_fill_random(j->session, out, workload_seed(j->session, name));
}

static bool create_operands(job *j) {
    const workload *w = j->workload;
    attention_problem *p = &j->problem;
    int64_t group = larger(1, j->variety.group);
    while (w->batch % group)
        group--;
    blksp_layout_shape queries = {w->batch, w->m, w->k, 0}, statistics = {w->batch, w->m, 1, 0};
    blksp_layout_shape keys = {w->batch / group, w->n, w->k, 0};
    if (!create_input(j, queries, "q", &p->q) || !create_input(j, keys, "k", &p->k) ||
        !create_input(j, keys, "v", &p->v) || !create_output(j, queries, &p->o))
        return false;
    j->tensors = (blksp_attention_tensors){.struct_size = sizeof j->tensors,
                                           .q = &p->q.tensor,
                                           .k = &p->k.tensor,
                                           .v = &p->v.tensor,
                                           .o = &p->o.tensor,
                                           .layout = p->layout};
    if (!j->backward)
        return true;
    if (!operand_create(j->session, BLKSP_F32, statistics, NULL, &p->lse))
        return false;
    p->lse.tensor.rank = 2;
    j->tensors.lse = &p->lse.tensor;
    j->gradients = (blksp_attention_gradients){.struct_size = sizeof j->gradients,
                                               .o = &p->grad_o.tensor,
                                               .q = &p->grad_q.tensor,
                                               .k = &p->grad_k.tensor,
                                               .v = &p->grad_v.tensor};
    return create_input(j, queries, "gradient of o", &p->grad_o) &&
           create_output(j, queries, &p->grad_q) && create_output(j, keys, &p->grad_k) &&
           create_output(j, keys, &p->grad_v);
}

static const blksp_attention_gradients *gradients_of(const job *j) {
    return j->backward ? &j->gradients : NULL;
}

static bool create_plan(void *self, blksp_tier tier, const char *tile, measurement *m) {
    job *j = self;
    j->options.tier = tier;
    j->options.tile = m->requested_tile = tile;
    blksp_attention_plan_destroy(j->plan);
    j->plan = NULL;
    // Otherwise the plan's uploads would wait for the operands, on the plan's clock.
    if (!succeeded(blksp_context_synchronize(j->session->context)))
        return false;
    double start = host_clock_ms();
    blksp_status status = blksp_attention_plan_create(j->session->context, &j->tensors,
                                                      gradients_of(j), &j->options, &j->plan);
    if (status != BLKSP_OK)
        return j->options.tile && status == BLKSP_ERROR_INVALID_ARGUMENT
                   ? SKIP("%s", blksp_last_error())
                   : succeeded(status);
    m->plan_ms = host_clock_ms() - start;
    const blksp_attention_plan_info *info = blksp_attention_plan_get_info(j->plan);
    NOTE_PLAN(m, info);
    return true;
}

static bool run_plan(const void *user) {
    const job *j = user;
    return succeeded(blksp_attention_plan_run(j->plan, &j->tensors, gradients_of(j)));
}

// From a mask in host memory to a plan, with the kernels already compiled.
static bool measure_planning(const job *j, measurement *m) {
    const blksp_layout_info *info = blksp_layout_get_info(j->problem.layout);
    size_t bytes = (size_t)(info->shape.batch * info->block_rows * info->block_columns);
    uint8_t *mask = allocate(bytes, 1);
    bool ok = mask && succeeded(blksp_layout_to_mask(j->problem.layout, mask, bytes));
    double layout_ms[PLANNING_REPEATS], total_ms[PLANNING_REPEATS];
    for (int i = 0; ok && i < PLANNING_REPEATS; i++) {
        blksp_attention_tensors tensors = j->tensors;
        blksp_layout *layout = NULL;
        blksp_attention_plan *plan = NULL;
        double start = host_clock_ms();
        ok = succeeded(blksp_layout_from_mask(info->shape, mask, &layout));
        layout_ms[i] = host_clock_ms() - start;
        tensors.layout = layout;
        ok = ok && succeeded(blksp_attention_plan_create(j->session->context, &tensors,
                                                         gradients_of(j), &j->options, &plan));
        total_ms[i] = host_clock_ms() - start;
        blksp_attention_plan_destroy(plan);
        blksp_layout_release(layout);
    }
    if (ok) {
        add_figure(m, "layout_ms", sort_for_median(layout_ms, PLANNING_REPEATS));
        add_figure(m, "layout_and_plan_ms", sort_for_median(total_ms, PLANNING_REPEATS));
    }
    return ok;
}

static bool time_and_verify(const job *j, measurement *m) {
    const session *s = j->session;
    const attention_problem *p = &j->problem;
    call timed = {run_plan, j};
    if (!j->backward)
        return time_on_device(s, timed, p->o.tensor.buffer, &m->time) &&
               attention_verify_forward(s, p, &m->accuracy);
    return poison(s, p->grad_k.tensor.buffer) && poison(s, p->grad_v.tensor.buffer) &&
           time_on_device(s, timed, p->grad_q.tensor.buffer, &m->time) &&
           attention_verify_backward(s, p, &m->accuracy);
}

static bool measure_plan(void *self, measurement *m) {
    const job *j = self;
    return time_and_verify(j, m) && (!j->variety.is_memory_bound || measure_copy(j->session, m)) &&
           (!j->variety.with_planning_cost || measure_planning(j, m));
}

// Judged before any memory is filled, so from the shapes alone.
static double count_flops(job *j) {
    const workload *w = j->workload;
    j->problem.q.shape = (blksp_layout_shape){w->batch, w->m, w->k, 0};
    j->problem.k.shape.rows = w->n;
    // Two products in the forward and five in the backward, however many a kernel repeats.
    return (j->backward ? 10 : 4) * (double)w->k * attention_pairs(&j->problem);
}

static bool prepare(job *j, measurement *m) {
    const attention_problem *p = &j->problem;
    if (j->workload->dtype == BLKSP_F64)
        return SKIP("attention takes f16, bf16 and f32");
    if (!create_layout(j))
        return false;
    m->density = p->layout ? block_density(p->layout) : 0;
    double flops = count_flops(j);
    if (!session_has_time_for(j->session, flops) || !create_operands(j))
        return false;
    if (j->variety.is_memory_bound)
        m->bytes = 2 * (double)(operand_bytes(&p->q) + operand_bytes(&p->k));
    else
        m->flops = flops;
    accuracy of_forward;
    return !j->backward || j->session->has_no_data ||
           (succeeded(blksp_attention(j->session->context, &j->tensors, &j->options)) &&
            attention_verify_forward(j->session, p, &of_forward));
}

static void release_plan(void *j) {
    blksp_attention_plan_destroy(((job *)j)->plan);
}

bool prepare_attention(session *s, const workload *w, subject *out) {
    variety kind = *(const variety *)w->details;
    job *j = hold(sizeof *j, release_plan);
    *j = (job){.session = s,
               .workload = w,
               .variety = kind,
               .backward = kind.pass != FORWARD,
               .problem = {.causal = kind.causal, .window = kind.window},
               .options = {.struct_size = sizeof j->options,
                           .causal = kind.causal,
                           .window = kind.window,
                           .deterministic = kind.pass == DETERMINISTIC_BACKWARD,
                           .tier = s->options->tier}};
    *out = (subject){j, create_plan, measure_plan, {run_plan, j}, NULL, out->blank};
    return prepare(j, &out->blank);
}

void run_attention(session *s, const workload *w, const measurement *blank) {
    subject what = {.blank = *blank};
    if (prepare_attention(s, w, &what))
        subject_report(s, &what, NULL);
    else
        report(s, &what.blank, false);
}

#define ROW(name, heads, queries, keys, features, block, ...)                                \
    {                                                                                        \
        "attention-" name, run_attention, heads, queries, keys, features, block, BLKSP_BF16, \
            .pattern = {.kind = PATTERN_RANDOM, .density = 0.1, .with_diagonal = true},      \
            .keep = KEEP_K, .details = &(const variety) {                                    \
            __VA_ARGS__                                                                      \
        }                                                                                    \
    }
#define SQUARE_ROW(name, ...) ROW(name, 32, 16384, 16384, __VA_ARGS__)
#define BOTH_ROWS(name, ...) \
    SQUARE_ROW(name, __VA_ARGS__), SQUARE_ROW(name "-bwd", __VA_ARGS__, .pass = BACKWARD)
#define ALL_ROWS(name, ...)       \
    BOTH_ROWS(name, __VA_ARGS__), \
        SQUARE_ROW(name "-bwd-det", __VA_ARGS__, .pass = DETERMINISTIC_BACKWARD)

// Name, head size, block.
static const workload workloads[] = {
    ALL_ROWS("b32-d10", 128, 32, .source = FROM_PATTERN),
    ALL_ROWS("b64-d10", 128, 64, .source = FROM_PATTERN),
    ALL_ROWS("b128-d10", 128, 128, .source = FROM_PATTERN),
    ALL_ROWS("causal", 128, 0, .causal = true),
    ALL_ROWS("window", 128, 0, .causal = true, .window = 1024),
    BOTH_ROWS("h64-b64-d10", 64, 64, .source = FROM_PATTERN),
    BOTH_ROWS("h64-causal", 64, 0, .causal = true),
    BOTH_ROWS("grouped", 128, 0, .causal = true, .group = 4),
    BOTH_ROWS("bigbird", 128, 64, .source = FROM_BIGBIRD),
    BOTH_ROWS("plan", 128, 64, .source = FROM_PATTERN, .with_planning_cost = true),
    ROW("decode", 256, 1, 32768, 128, 0, .causal = true, .group = 4, .is_memory_bound = true),
    ROW("decode-long", 32, 1, 131072, 128, 0, .causal = true, .group = 4, .is_memory_bound = true),
};

const family attention_family = {"attention", workloads, COUNT_OF(workloads)};
