#include <blksp/blksp.h>
#include <stdio.h>
#include <stdlib.h>

static void check(blksp_status status) {
    if (status != BLKSP_OK) {
        fprintf(stderr, "matmul: %s\n", blksp_last_error());
        exit(EXIT_FAILURE);
    }
}

int main(void) {
    blksp_context *gpu;
    check(blksp_context_create(NULL, NULL, &gpu));

    // A is one 64 x 64 matrix in blocks of 32, and lacks the two on its diagonal.
    const uint8_t mask[] = {0, 1, 1, 0};
    blksp_layout *layout;
    check(blksp_layout_from_mask((blksp_layout_shape){1, 64, 64, 32}, mask, &layout));

    static float a[2][32][32]; // Only the present blocks.
    static float b[64][8];
    static float c[64][8];
    for (int i = 0; i < 32; i++) {
        a[0][i][i] = 2;
        a[1][i][i] = 3;
        b[i][0] = 1;
        b[32 + i][0] = 10;
    }

    blksp_tensor A = blksp_tensor_compressed(NULL, BLKSP_F32, layout);
    blksp_tensor B = blksp_tensor_dense(NULL, BLKSP_F32, 1, 64, 8);
    blksp_tensor C = blksp_tensor_dense(NULL, BLKSP_F32, 1, 64, 8);
    check(blksp_tensor_allocate(gpu, &A));
    check(blksp_tensor_allocate(gpu, &B));
    check(blksp_tensor_allocate(gpu, &C));
    check(blksp_buffer_write(gpu, A.buffer, 0, a, sizeof a));
    check(blksp_buffer_write(gpu, B.buffer, 0, b, sizeof b));

    check(blksp_matmul(gpu, 1, &A, &B, 0, &C, NULL)); // C = 1·A·B + 0·C
    check(blksp_buffer_read(gpu, C.buffer, 0, c, sizeof c));
    printf("%s: %g %g\n", blksp_context_device(gpu)->name, c[0][0], c[32][0]); // 20 3

    blksp_buffer_release(A.buffer);
    blksp_buffer_release(B.buffer);
    blksp_buffer_release(C.buffer);
    blksp_layout_release(layout);
    blksp_context_release(gpu);
    return EXIT_SUCCESS;
}
