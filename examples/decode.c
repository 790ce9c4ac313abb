// Decodes from a paged cache that grows by one key a step. Each step attends to the newest page and
// to those whose mean keys best match the queries. One plan serves all steps, and under CUDA one
// graph does. The heads share one head of k and v.
#include <blksp/blksp.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#ifdef WITH_CUDA
#include <blksp/cuda.h>
#include <cuda_runtime_api.h>
#endif

enum {
    BATCH = 2,
    HEADS = 4,
    FEATURES = 32,
    SLOTS = 16, // Of a page.
    PAGES = 8,  // Of a sequence, at most.
    TOP = 3,
    STEPS = 20
};

// The device's buffer has the same form.
typedef struct state {
    float q[BATCH][HEADS][FEATURES], o[BATCH][HEADS][FEATURES];
    float k[BATCH * PAGES][SLOTS][FEATURES], v[BATCH * PAGES][SLOTS][FEATURES];
    float means[BATCH][PAGES][FEATURES]; // Of each page's keys.
    int32_t table[BATCH][PAGES], chosen[BATCH][TOP], keys[BATCH], pages[BATCH];
} state;

static state host;
static blksp_context *gpu;
static blksp_buffer *memory;

static void require(bool ok, const char *cause) {
    if (!ok) {
        fprintf(stderr, "decode: %s\n", cause);
        exit(EXIT_FAILURE);
    }
}

static void check(blksp_status status) {
    require(status == BLKSP_OK, blksp_last_error());
}

// Where the device keeps a part of `host`.
static size_t offset_of(const void *part) {
    return (size_t)((const char *)part - (const char *)&host);
}

#define UPLOAD(part) \
    check(blksp_buffer_write(gpu, memory, offset_of(&(part)), &(part), sizeof(part)))

static blksp_tensor view(const void *part, blksp_dtype dtype, int rank, const int64_t *shape) {
    blksp_tensor x = {.buffer = memory, .offset = offset_of(part), .dtype = dtype, .rank = rank};
    for (int64_t axis = rank - 1, stride = 1; axis >= 0; stride *= shape[axis--]) {
        x.shape[axis] = shape[axis];
        x.strides[axis] = stride;
    }
    return x;
}

static float noise(void) {
    static uint32_t bits = 1;
    bits = bits * 1664525 + 1013904223;
    return (float)(bits >> 8) / (1 << 22) - 2;
}

static void append_key(int b) {
    static int32_t free_page = BATCH * PAGES;
    int page = host.keys[b] / SLOTS, slot = host.keys[b]++ % SLOTS;
    if (slot == 0)
        host.table[b][host.pages[b]++] = --free_page;
    int32_t at = host.table[b][page];
    for (int i = 0; i < FEATURES; i++) {
        host.k[at][slot][i] = noise();
        host.v[at][slot][i] = noise();
        host.means[b][page][i] +=
            (host.k[at][slot][i] - host.means[b][page][i]) / (float)(slot + 1);
    }
    UPLOAD(host.k[at][slot]);
    UPLOAD(host.v[at][slot]);
    UPLOAD(host.means[b][page]);
    UPLOAD(host.table[b][page]);
    UPLOAD(host.keys[b]);
    UPLOAD(host.pages[b]);
}

// Chooses the pages and attends to them. It plans on its first call, and after that only enqueues.
static void enqueue_step(blksp_attention_plan **plan) {
    const int64_t queries[] = {BATCH, HEADS, 1, FEATURES};
    const int64_t pool[] = {BATCH * PAGES, 1, SLOTS, FEATURES};
    blksp_tensor q = view(host.q, BLKSP_F32, 4, queries), o = view(host.o, BLKSP_F32, 4, queries);
    blksp_tensor k = view(host.k, BLKSP_F32, 4, pool), v = view(host.v, BLKSP_F32, 4, pool);
    blksp_tensor means = view(host.means, BLKSP_F32, 4, (int64_t[]){BATCH, 1, PAGES, FEATURES});
    blksp_tensor chosen = view(host.chosen, BLKSP_I32, 4, (int64_t[]){BATCH, 1, 1, TOP});
    blksp_tensor table = view(host.table, BLKSP_I32, 2, (int64_t[]){BATCH, PAGES});
    blksp_tensor keys = view(host.keys, BLKSP_I32, 1, (int64_t[]){BATCH});
    blksp_tensor pages = view(host.pages, BLKSP_I32, 1, (int64_t[]){BATCH});

    // A page's mean stands for it, as a block of one key.
    blksp_select_options best = {.query_block = 1,
                                 .key_block = 1,
                                 .top = TOP,
                                 .local = 1,
                                 .causal = true,
                                 .per_group = true,
                                 .key_lengths = &pages};
    check(blksp_select_blocks(gpu, &q, &means, &chosen, NULL, &best));

    blksp_selection selection = {.query_block = 1, .key_block = SLOTS, .indices = &chosen};
    blksp_attention_tensors tensors = {.q = &q,
                                       .k = &k,
                                       .v = &v,
                                       .o = &o,
                                       .key_lengths = &keys,
                                       .selection = &selection,
                                       .page_table = &table};
    if (!*plan)
        check(blksp_attention_plan_create(gpu, &tensors, NULL, NULL, plan));
    check(blksp_attention_plan_run(*plan, &tensors, NULL));
}

#ifdef WITH_CUDA
static cudaStream_t stream;
static cudaGraphExec_t graph;

static void check_cuda(cudaError_t error) {
    require(error == cudaSuccess, cudaGetErrorString(error));
}

static void capture_step(blksp_attention_plan **plan) {
    cudaGraph_t captured;
    const char *ordinal = blksp_context_device(gpu)->selector + sizeof "cuda:" - 1;
    check_cuda(cudaSetDevice((int)strtol(ordinal, NULL, 10)));
    check(blksp_cuda_get_stream(gpu, &stream));
    check_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    enqueue_step(plan);
    check_cuda(cudaStreamEndCapture(stream, &captured));
    check_cuda(cudaGraphInstantiateWithFlags(&graph, captured, 0));
    check_cuda(cudaGraphDestroy(captured));
}
#endif

// Returns whether it replayed a graph. The first step is plain, since it compiles and plans.
static bool run_step(blksp_attention_plan **plan) {
#ifdef WITH_CUDA
    if (*plan && blksp_context_device(gpu)->backend == BLKSP_BACKEND_CUDA) {
        if (!graph)
            capture_step(plan);
        check_cuda(cudaGraphLaunch(graph, stream));
        return true;
    }
#endif
    enqueue_step(plan);
    return false;
}

static double dot(const float *x, const float *y) {
    double sum = 0;
    for (int i = 0; i < FEATURES; i++)
        sum += (double)x[i] * y[i];
    return sum;
}

static bool is_chosen(int b, int page) {
    int newest = host.pages[b] - 1, better = 0;
    for (int other = 0; other < newest; other++) {
        double lead = 0;
        for (int h = 0; h < HEADS; h++)
            lead +=
                dot(host.q[b][h], host.means[b][other]) - dot(host.q[b][h], host.means[b][page]);
        better += lead > 0;
    }
    return page == newest || better < TOP - 1;
}

static void check_on_host(int b, int h) {
    double total = 0, sums[FEATURES] = {0};
    for (int key = 0; key < host.keys[b]; key++) {
        if (!is_chosen(b, key / SLOTS))
            continue;
        int32_t at = host.table[b][key / SLOTS];
        double weight = exp(dot(host.q[b][h], host.k[at][key % SLOTS]) / sqrt(FEATURES));
        total += weight;
        for (int i = 0; i < FEATURES; i++)
            sums[i] += weight * host.v[at][key % SLOTS][i];
    }
    for (int i = 0; i < FEATURES; i++)
        require(fabs(host.o[b][h][i] - sums[i] / total) < 1e-4, "the result is not the host's");
}

int main(void) {
    check(blksp_context_create(NULL, NULL, &gpu));
    check(blksp_buffer_create(gpu, sizeof host, &memory));
    check(blksp_buffer_fill(gpu, memory, 0, 0xff, sizeof host)); // What is unused may be NaN or -1.
    const int prompts[BATCH] = {90, 20};
    for (int b = 0; b < BATCH; b++)
        while (host.keys[b] < prompts[b])
            append_key(b);

    blksp_attention_plan *plan = NULL;
    int replays = 0;
    for (int step = 0; step < STEPS; step++) {
        for (int b = 0; b < BATCH; b++) {
            append_key(b);
            for (int i = 0; i < HEADS * FEATURES; i++)
                host.q[b][i / FEATURES][i % FEATURES] = noise();
        }
        UPLOAD(host.q);
        replays += run_step(&plan);
        check(blksp_buffer_read(gpu, memory, offset_of(host.o), host.o, sizeof host.o));
        for (int i = 0; i < BATCH * HEADS; i++)
            check_on_host(i / HEADS, i % HEADS);
    }
    printf("%d steps match the host, %d of them from a CUDA graph\n", STEPS, replays);

#ifdef WITH_CUDA
    if (graph)
        check_cuda(cudaGraphExecDestroy(graph));
#endif
    blksp_attention_plan_destroy(plan);
    blksp_buffer_release(memory);
    blksp_context_release(gpu);
    return EXIT_SUCCESS;
}
