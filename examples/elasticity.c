// A cube of masses and springs, held by its bottom layer and pushed sideways. Its stiffness matrix
// has a 3 x 3 block for each pair of joined nodes, and conjugate gradients find the displacements.
#include <blksp/blksp.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    SIDE = 8,
    NODES = SIDE * SIDE * SIDE,
    UNKNOWNS = 3 * NODES,
    NEIGHBOURS = 27, // With the node itself.
    MOST_ITERATIONS = 1000
};

// The usual arrays of a BSR matrix.
static int32_t offsets[NODES + 1], columns[NODES * NEIGHBOURS];
static double values[NODES * NEIGHBOURS][3][3];

static blksp_context *gpu;

static void check(blksp_status status) {
    if (status != BLKSP_OK) {
        fprintf(stderr, "elasticity: %s\n", blksp_last_error());
        exit(EXIT_FAILURE);
    }
}

// A spring along d resists only a displacement along d.
static void add_spring(double block[3][3], const int d[3], double sign) {
    for (int i = 0; i < 3; i++)
        for (int j = 0; j < 3; j++)
            block[i][j] += sign * d[i] * d[j] / (d[0] * d[0] + d[1] * d[1] + d[2] * d[2]);
}

static void assemble_row(int node) {
    int count = offsets[node], diagonal = 0;
    double own[3][3] = {{0}};
    for (int n = 0; n < NEIGHBOURS; n++) {
        const int d[3] = {n % 3 - 1, n / 3 % 3 - 1, n / 9 - 1};
        int x = node % SIDE + d[0], y = node / SIDE % SIDE + d[1], z = node / SIDE / SIDE + d[2];
        if (x < 0 || x == SIDE || y < 0 || y == SIDE || z == SIDE)
            continue;
        if (n == NEIGHBOURS / 2) {
            diagonal = count;
        } else {
            add_spring(own, d, 1);
            if (z < 0) // The ground does not move.
                continue;
            add_spring(values[count], d, -1);
        }
        columns[count++] = (z * SIDE + y) * SIDE + x;
    }
    for (int i = 0; i < 9; i++)
        values[diagonal][i / 3][i % 3] = own[i / 3][i % 3];
    offsets[node + 1] = count;
}

static blksp_tensor upload(blksp_tensor tensor, const void *data) {
    size_t bytes;
    check(blksp_tensor_bytes(&tensor, &bytes));
    check(blksp_tensor_allocate(gpu, &tensor));
    check(blksp_buffer_write(gpu, tensor.buffer, 0, data, bytes));
    return tensor;
}

static double dot(const blksp_tensor *a, const blksp_tensor *b, const blksp_tensor *scalar) {
    double result;
    check(blksp_matmul(gpu, 1, a, b, 0, scalar, &(blksp_matmul_options){.transpose_a = true}));
    check(blksp_buffer_read(gpu, scalar->buffer, 0, &result, sizeof result));
    return result;
}

int main(void) {
    check(blksp_context_create(NULL, NULL, &gpu));
    static double force[UNKNOWNS], displacement[UNKNOWNS];
    for (int node = 0; node < NODES; node++) {
        assemble_row(node);
        force[3 * (size_t)node] = 0.001;
    }
    blksp_layout *layout;
    check(blksp_layout_from_bsr((blksp_layout_shape){1, UNKNOWNS, UNKNOWNS, 3}, offsets[NODES],
                                offsets, columns, &layout));
    const blksp_tensor vector = blksp_tensor_dense(NULL, BLKSP_F64, 1, UNKNOWNS, 1);
    blksp_tensor stiffness = upload(blksp_tensor_compressed(NULL, BLKSP_F64, layout), values);
    blksp_tensor u = upload(vector, displacement), residual = upload(vector, force);
    blksp_tensor direction = upload(vector, force), image = upload(vector, force);
    blksp_tensor scalar = upload(blksp_tensor_dense(NULL, BLKSP_F64, 1, 1, 1), force);

    const double start = dot(&residual, &residual, &scalar);
    int iterations = 0;
    for (double square = start; square > 1e-20 * start && iterations < MOST_ITERATIONS;
         iterations++) {
        check(blksp_matmul(gpu, 1, &stiffness, &direction, 0, &image, NULL));
        double step = square / dot(&direction, &image, &scalar), previous = square;
        check(blksp_add_scaled(gpu, 1, &u, step, &direction, &u));
        check(blksp_add_scaled(gpu, 1, &residual, -step, &image, &residual));
        square = dot(&residual, &residual, &scalar);
        check(blksp_add_scaled(gpu, 1, &residual, square / previous, &direction, &direction));
    }

    // The host checks the balance of forces.
    check(blksp_buffer_read(gpu, u.buffer, 0, displacement, sizeof displacement));
    double square = 0;
    for (int row = 0; row < UNKNOWNS; row++) {
        double rest = force[row];
        for (int block = offsets[row / 3]; block < offsets[row / 3 + 1]; block++)
            for (int j = 0; j < 3; j++)
                rest -= values[block][row % 3][j] * displacement[3 * columns[block] + j];
        square += rest * rest;
    }
    printf("%d iterations leave %.1e of the force; the top corner moves by %.4f\n", iterations,
           sqrt(square / start), displacement[UNKNOWNS - 3]);

    blksp_buffer *buffers[] = {stiffness.buffer, u.buffer,     residual.buffer,
                               direction.buffer, image.buffer, scalar.buffer};
    for (size_t i = 0; i < sizeof buffers / sizeof buffers[0]; i++)
        blksp_buffer_release(buffers[i]);
    blksp_layout_release(layout);
    blksp_context_release(gpu);
    return square < 1e-18 * start ? EXIT_SUCCESS : EXIT_FAILURE;
}
