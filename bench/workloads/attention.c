// Attention and its backward. A workload's batch, m, n and k are its query heads over all
// sequences, its queries, its keys and its head size. Packed queries count as one sequence.
#include "check/attention.h"
#include "base/numbers.h"
#include "base/outcome.h"
#include "workloads/stage.h"

enum {
    BIGBIRD_RANDOM_BLOCKS = 3,
    PACKED_QUERIES_A_DECODE = 65,
    PLANNING_REPEATS = 21
};

typedef enum layout_source {
    FROM_OPTIONS, // No layout, unless the user names a block.
    FROM_PATTERN,
    FROM_BIGBIRD,
    FROM_LISTS,        // This and the rest draw lists, with the workload's block and density.
    SELECTED_BY_BLOCK, // No layout: the lists are given as a selection.
    SELECTED_BY_TOKEN  // The same, with a list for each query and head of k.
} layout_source;

typedef enum pass {
    FORWARD,
    BACKWARD,
    DETERMINISTIC_BACKWARD
} pass;

typedef struct variety {
    pass pass;
    layout_source source;
    const function_pair *functions; // In the place of the source.
    bool causal;
    int64_t window;
    int64_t group; // The query heads that share a head of k and v, if more than one.
    int64_t heads; // Of a sequence. With 0, all are of one, and the tensors have rank 3.
    bool with_sink, tokens_first;
    bool is_paged;  // The workload's block is the size of a page.
    bool is_packed; // One query in PACKED_QUERIES_A_DECODE decodes, and the rest are one prefill.
    bool is_memory_bound, with_planning_cost;
} variety;

typedef struct job {
    session *session;
    const workload *workload;
    variety variety;
    bool backward;
    int64_t sequences, heads, key_heads; // Those of q: packed queries are one sequence.
    attention_problem problem;
    operand key_lengths, query_documents;
    blksp_selection selection;
    blksp_attention_tensors tensors;
    blksp_attention_gradients gradients;
    blksp_attention_options options;
    blksp_attention_plan *plan;
} job;

// The most that is no more than `wanted`, and divides `whole`.
static int64_t divisor_near(int64_t whole, int64_t wanted) {
    int64_t divisor = larger(1, wanted);
    while (whole % divisor)
        divisor--;
    return divisor;
}

static void settle_shapes(job *j) {
    const workload *w = j->workload;
    const variety *kind = &j->variety;
    attention_problem *p = &j->problem;
    j->heads = kind->heads && !kind->is_packed ? divisor_near(w->batch, kind->heads) : w->batch;
    j->sequences = w->batch / j->heads;
    j->key_heads = j->heads / divisor_near(j->heads, kind->group);
    if (kind->is_packed)
        p->packed_decodes = smaller(larger(1, w->m / PACKED_QUERIES_A_DECODE), w->m - 1);
    if (kind->is_paged) {
        p->page_size = w->block;
        p->unused_slots = blocks_over(w->n, w->block) * w->block - w->n;
    }
    p->q.shape = (blksp_layout_shape){w->batch, w->m, w->k, 0};
    p->k.shape = (blksp_layout_shape){(j->sequences + p->packed_decodes) * j->key_heads,
                                      w->n + p->unused_slots, w->k, 0};
}

// A view of slices x tokens x features with an axis for the sequences.
static void split_slices(const job *j, int64_t heads, bool tokens_first, operand *x) {
    if (!j->variety.heads)
        return;
    int64_t tokens = x->shape.rows, features = x->shape.columns;
    x->tensor =
        (blksp_tensor){.buffer = x->tensor.buffer,
                       .dtype = x->tensor.dtype,
                       .rank = 4,
                       .shape = {j->sequences, heads, tokens, features},
                       .strides = {heads * tokens * features, tokens * features, features, 1}};
    if (tokens_first) {
        // A lone sequence gets the stride that a framework would give it.
        x->tensor.strides[0] = j->sequences > 1 ? heads * features : x->count;
        x->tensor.strides[1] = features;
        x->tensor.strides[2] = x->shape.batch * features;
    }
}

static bool create_lists(job *j) {
    const workload *w = j->workload;
    const variety *kind = &j->variety;
    block_lists *lists = &j->problem.lists;
    bool by_token = kind->source == SELECTED_BY_TOKEN;
    int64_t heads = by_token ? j->key_heads : j->heads;
    *lists = (block_lists){w->m,     w->n,         by_token ? 1 : w->block,
                           w->block, kind->causal, .with_sink = kind->with_sink};
    if (!lists_draw(j->session, lists, j->sequences * heads, w->pattern.density,
                    workload_seed(j->session, "layout")))
        return false;
    split_slices(j, heads, false, &lists->indices);
    j->selection = (blksp_selection){sizeof j->selection, lists->query_block, lists->key_block,
                                     .indices = &lists->indices.tensor};
    if (kind->source != FROM_LISTS) {
        j->tensors.selection = &j->selection;
        return true;
    }
    blksp_layout *layout;
    if (!lists_as_layout(lists, &layout))
        return false;
    j->tensors.layout = layout;
    return true;
}

static bool create_page_table(job *j) {
    session *s = j->session;
    attention_problem *p = &j->problem;
    int64_t sequences = p->k.shape.batch / j->key_heads, keys = j->workload->n;
    if (!page_table_draw(s, sequences, p->k.shape.rows / p->page_size, workload_seed(s, "pages"),
                         &p->page_table) ||
        !ramp_create(s, sequences, keys, 0, keys, &j->key_lengths) ||
        !ramp_create(s, sequences + 1, 0, 1, j->workload->m, &j->query_documents))
        return false;
    p->page_table.tensor = operand_as_vector(&p->page_table, 2);
    j->key_lengths.tensor = operand_as_vector(&j->key_lengths, 1);
    j->query_documents.tensor = operand_as_vector(&j->query_documents, 2);
    j->tensors.page_table = &p->page_table.tensor;
    j->tensors.key_lengths = &j->key_lengths.tensor;
    j->tensors.query_documents = j->variety.is_packed ? &j->query_documents.tensor : NULL;
    return true;
}

static bool create_functions(job *j, blksp_layout_shape shape) {
    function_operands *made = &j->problem.of_functions;
    j->selection = (blksp_selection){sizeof j->selection, shape.block, shape.block,
                                     .mask = &made->blocks.tensor};
    j->tensors.selection = &j->selection;
    j->tensors.functions = &made->functions;
    j->tensors.full_blocks = &made->full_blocks.tensor;
    return functions_create(j->session, j->variety.functions, shape, made);
}

static bool create_pattern(job *j) {
    const workload *w = j->workload;
    blksp_layout_shape shape = {w->batch, w->m, w->n, w->block};
    blksp_layout **out = &j->problem.layout;
    uint64_t seed = workload_seed(j->session, "layout");
    blksp_pattern_options reach = {sizeof reach, j->variety.causal, j->variety.window, 0};
    if (j->variety.functions)
        return create_functions(j, shape);
    if (j->variety.source >= FROM_LISTS)
        return create_lists(j);
    if (j->variety.is_paged)
        return create_page_table(j);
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
    if (!operand_create(j->session, j->workload->dtype, shape, NULL, out))
        return false;
    split_slices(j, shape.batch / j->sequences, j->problem.tokens_first, out);
    return true;
}

// Pages x slots x key heads x features.
static void view_as_pool(const job *j, operand *x) {
    int64_t slots = j->problem.page_size, features = x->shape.columns,
            slot = j->key_heads * features;
    x->tensor =
        (blksp_tensor){.buffer = x->tensor.buffer,
                       .dtype = x->tensor.dtype,
                       .rank = 4,
                       .shape = {j->problem.page_table.count, j->key_heads, slots, features},
                       .strides = {slots * slot, features, slot, 1}};
}

static bool create_input(const job *j, blksp_layout_shape shape, const char *name, operand *out) {
    return create_output(j, shape, out) &&
           operand_fill_random(j->session, out, workload_seed(j->session, name));
}

static bool create_operands(job *j) {
    const workload *w = j->workload;
    attention_problem *p = &j->problem;
    blksp_layout_shape queries = p->q.shape, keys = p->k.shape, statistics = {w->batch, w->m, 1, 0};
    if (!create_input(j, queries, "q", &p->q) || !create_input(j, keys, "k", &p->k) ||
        !create_input(j, keys, "v", &p->v) || !create_output(j, queries, &p->o))
        return false;
    if (p->page_size) {
        view_as_pool(j, &p->k);
        view_as_pool(j, &p->v);
    }
    if (!j->backward)
        return true;
    if (!operand_create(j->session, BLKSP_F32, statistics, NULL, &p->lse))
        return false;
    split_slices(j, j->heads, false, &p->lse);
    p->lse.tensor.rank--; // It has no axis for its one feature.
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

static bool prepare(job *j, measurement *m) {
    const attention_problem *p = &j->problem;
    if (j->workload->dtype == BLKSP_F64)
        return SKIP("attention takes f16, bf16 and f32");
    settle_shapes(j);
    if (!create_pattern(j))
        return false;
    if (p->layout)
        j->tensors.layout = p->layout;
    m->density = p->layout            ? block_density(p->layout)
                 : p->lists.key_block ? lists_density(&p->lists)
                                      : 0;
    // Two products in the forward and five in the backward, however many a kernel repeats.
    double flops = (j->backward ? 10 : 4) * (double)j->workload->k * attention_pairs(p);
    if (!session_has_time_for(j->session, flops) || !create_operands(j))
        return false;
    double share_read = p->lists.key_block ? m->density : 1;
    if (j->variety.is_memory_bound)
        m->bytes = 2 * ((double)operand_bytes(&p->q) + share_read * (double)operand_bytes(&p->k));
    else
        m->flops = flops;
    if (!j->backward || j->session->has_no_data)
        return true;
    accuracy of_forward;
    scope of_check = scope_begin();
    bool ok = succeeded(blksp_attention(j->session->context, &j->tensors, &j->options)) &&
              attention_verify_forward(j->session, p, &of_forward);
    scope_end(of_check);
    return ok;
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
               .problem = {.functions = kind.functions,
                           .causal = kind.causal,
                           .window = kind.window,
                           .tokens_first = kind.tokens_first},
               .tensors = {sizeof j->tensors, .q = &j->problem.q.tensor, .k = &j->problem.k.tensor,
                           .v = &j->problem.v.tensor, .o = &j->problem.o.tensor},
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

#define ANY_ROW(name, heads, queries, keys, features, block, share, ...)                    \
    {                                                                                       \
        name, run_attention, heads, queries, keys, features, block, BLKSP_BF16,             \
            .pattern = {.kind = PATTERN_RANDOM, .density = (share), .with_diagonal = true}, \
            .keep = KEEP_K, .details = &(const variety) {                                   \
            __VA_ARGS__                                                                     \
        }                                                                                   \
    }
#define ROW(name, heads, queries, keys, features, block, ...) \
    ANY_ROW("attention-" name, heads, queries, keys, features, block, 0.1, __VA_ARGS__)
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

#define FLEX_ROW(name, ...) ANY_ROW("flex-" name, 32, 16384, 16384, 128, 128, 0, __VA_ARGS__)

static const workload programmed[] = {
    FLEX_ROW("alibi", .functions = &causal_alibi),
    FLEX_ROW("alibi-bwd", .functions = &causal_alibi, .pass = BACKWARD),
    FLEX_ROW("image", .functions = &image_neighbourhood),
    FLEX_ROW("image-bwd", .functions = &image_neighbourhood, .pass = BACKWARD),
};

const family flex_family = {"flex", programmed, COUNT_OF(programmed)};

#define SELECT_ROW(name, heads, queries, keys, block, count, ...)                                 \
    ANY_ROW("select-" name, heads, queries, keys, 128, block, (double)(count) * (block) / (keys), \
            __VA_ARGS__)
#define SELECT_ROWS(name, heads, tokens, ...)             \
    SELECT_ROW(name, heads, tokens, tokens, __VA_ARGS__), \
        SELECT_ROW(name "-bwd", heads, tokens, tokens, __VA_ARGS__, .pass = BACKWARD)
#define BLOCK_ROWS(name, ...)                                    \
    SELECT_ROWS(name, __VA_ARGS__, .source = SELECTED_BY_BLOCK), \
        SELECT_ROWS(name "-layout", __VA_ARGS__, .source = FROM_LISTS)
#define PREFILL_ROWS(name, ...)                                                                 \
    BLOCK_ROWS(name, 32, 32768, __VA_ARGS__),                                                   \
        SELECT_ROW(name "-bwd-det", 32, 32768, 32768, __VA_ARGS__, .source = SELECTED_BY_BLOCK, \
                   .pass = DETERMINISTIC_BACKWARD)
#define TOKEN_ROWS(name, its_heads, its_group)                                              \
    SELECT_ROWS(name, its_heads, 32768, 64, 16, .heads = (its_heads), .group = (its_group), \
                .causal = true, .tokens_first = true, .source = SELECTED_BY_TOKEN)
#define DECODING .heads = 32, .group = 4, .is_memory_bound = true

// Name, heads over all sequences, tokens, block, blocks in a list.
static const workload selected[] = {
    BLOCK_ROWS("video-b64", 12, 32768, 64, 64, .heads = 12),
    BLOCK_ROWS("video-b128", 12, 32768, 128, 32, .heads = 12),
    PREFILL_ROWS("prefill", 128, 16, .heads = 32, .group = 4, .causal = true),
    PREFILL_ROWS("sinks", 128, 16, .heads = 32, .group = 4, .causal = true, .with_sink = true),
    BLOCK_ROWS("long", 32, 65536, 64, 32, .heads = 32),
    BLOCK_ROWS("short", 128, 4096, 64, 8, .heads = 16),
    TOKEN_ROWS("tokens", 64, 16),
    TOKEN_ROWS("tokens-g4", 32, 4),
    TOKEN_ROWS("tokens-g1", 32, 1),
    SELECT_ROW("decode", 1024, 1, 32768, 64, 32, DECODING, .source = SELECTED_BY_TOKEN),
};

const family select_family = {"select", selected, COUNT_OF(selected)};

#define PAGED_ROW(name, heads, queries, page, ...) \
    ANY_ROW("paged-" name, heads, queries, 8192, 128, page, 0, __VA_ARGS__)

static const workload paged[] = {
    PAGED_ROW("16", 1024, 1, 16, DECODING, .is_paged = true),
    PAGED_ROW("128", 1024, 1, 128, DECODING, .is_paged = true),
    PAGED_ROW("none", 1024, 1, 0, DECODING),
    PAGED_ROW("mixed", 32, 32 + 2048, 16, .heads = 32, .group = 4, .causal = true,
              .tokens_first = true, .is_paged = true, .is_packed = true),
};

const family paged_family = {"paged", paged, COUNT_OF(paged)};
