// Causal attention with ALiBi, written as functions. With q and k at 0 and each value at its key's
// position, a slope of ln 2 makes a late query's result 1 less than its own position.
#include <blksp/blksp.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    TOKENS = 512,
    BLOCK = 64,
    BLOCKS = TOKENS / BLOCK
};

static blksp_context *gpu;

static void check(blksp_status status) {
    if (status != BLKSP_OK) {
        fprintf(stderr, "alibi: %s\n", blksp_last_error());
        exit(EXIT_FAILURE);
    }
}

// `host` may be NULL, for an output.
static blksp_tensor place(blksp_tensor x, const void *host, size_t bytes) {
    check(blksp_tensor_allocate(gpu, &x));
    if (host)
        check(blksp_buffer_write(gpu, x.buffer, 0, host, bytes));
    return x;
}

int main(void) {
    check(blksp_context_create(NULL, NULL, &gpu));
    static float host[TOKENS];
    const blksp_tensor tokens = blksp_tensor_dense(NULL, BLKSP_F32, 1, TOKENS, 1);
    blksp_tensor q = place(tokens, host, sizeof host), o = place(tokens, NULL, 0);
    for (int token = 0; token < TOKENS; token++)
        host[token] = (float)token;
    blksp_tensor v = place(tokens, host, sizeof host);
    const float slope = logf(2);
    const blksp_tensor vector = {.dtype = BLKSP_F32, .rank = 1, .shape = {1}, .strides = {1}};
    const blksp_tensor grid = {.dtype = BLKSP_BOOL,
                               .rank = 4,
                               .shape = {1, 1, BLOCKS, BLOCKS},
                               .strides = {0, 0, BLOCKS, 1}};
    blksp_tensor slopes = place(vector, &slope, sizeof slope);
    blksp_tensor blocks = place(grid, NULL, 0), full = place(grid, NULL, 0);

    blksp_attention_functions functions = {.mask = "return query >= key;",
                                           .score = "return score + tensor0(head) * (key - query);",
                                           .tensors = {&slopes}};
    check(blksp_mask_blocks(gpu, &functions, TOKENS, TOKENS, BLOCK, BLOCK, &blocks, &full));
    blksp_selection selection = {.query_block = BLOCK, .key_block = BLOCK, .mask = &blocks};
    blksp_attention_tensors tensors = {.q = &q, .k = &q, .v = &v, .o = &o};
    tensors.selection = &selection;
    tensors.functions = &functions;
    tensors.full_blocks = &full;
    check(blksp_attention(gpu, &tensors, NULL));

    check(blksp_buffer_read(gpu, o.buffer, 0, host, sizeof host));
    printf("query 300 gives %.1f\n", host[300]); // 299.0

    const blksp_tensor *all[] = {&q, &v, &o, &slopes, &blocks, &full};
    for (size_t i = 0; i < sizeof all / sizeof all[0]; i++)
        blksp_buffer_release(all[i]->buffer);
    blksp_context_release(gpu);
    return EXIT_SUCCESS;
}
