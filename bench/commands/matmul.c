// blksp-bench matmul: the product of matrices from files.
#include "base/numbers.h"
#include "base/outcome.h"
#include "commands/commands.h"
#include "files/matrix.h"
#include "files/save.h"
#include "measure/product.h"
#include "reference/pattern.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#define DEFAULT_BLOCK 32

typedef struct input {
    const char *path;
    matrix matrix;
    blksp_layout *layout;
} input;

typedef struct job {
    const options *options;
    blksp_dtype dtype;
    int block;
    session *session;
    input inputs[2];
    input *a, *b; // The same one for A·Aᵀ.
    operand first, second;
    blksp_layout *c_layout;
    operand c;
} job;

static bool check_range(const input *in, blksp_dtype dtype) {
    size_t vanished = 0;
    for (size_t i = 0; i < in->matrix.count; i++) {
        const entry *e = &in->matrix.entries[i];
        double kept = ref_round(dtype, e->value);
        if (!isfinite(kept))
            return FAIL("%s: %g at row %d, column %d (from 1) overflows %s, which ends at %g; "
                        "choose a --dtype of wider range",
                        in->path, e->value, e->row + 1, e->column + 1, blksp_dtype_name(dtype),
                        dtype_limits(dtype).largest);
        vanished += kept == 0;
    }
    if (vanished)
        fprintf(stderr, "note: %s: %zu of %zu values are too small for %s and become 0\n", in->path,
                vanished, in->matrix.count, blksp_dtype_name(dtype));
    return true;
}

static bool find_blocks(input *in, int block) {
    const matrix *m = &in->matrix;
    scope of_lists = scope_begin();
    int32_t *rows = allocate(m->count, sizeof *rows);
    int32_t *columns = allocate(m->count, sizeof *columns);
    bool ok = rows && columns;
    int64_t count = 0;
    for (size_t i = 0; ok && i < m->count; i++) {
        rows[count] = m->entries[i].row / BLKSP_BLOCK_HEIGHT(block);
        columns[count] = m->entries[i].column / BLKSP_BLOCK_WIDTH(block);
        // Neighbours mostly share a block, and need not be listed again.
        count += !count || rows[count] != rows[count - 1] || columns[count] != columns[count - 1];
    }
    blksp_layout_shape shape = {1, m->rows, m->columns, block};
    blksp_status status =
        ok ? blksp_layout_from_coo(shape, count, NULL, rows, columns, &in->layout) : BLKSP_OK;
    scope_end(of_lists);
    return ok && hold_layout(status, &in->layout);
}

static bool read_inputs(job *j) {
    for (input *in = j->a; in <= j->b; in++) {
        in->path = j->options->words[in - j->a];
        if (!matrix_read(in->path, &in->matrix) || !check_range(in, j->dtype) ||
            !find_blocks(in, j->block))
            return false;
    }
    const matrix *a = &j->a->matrix, *b = &j->b->matrix;
    return a == b || a->columns == b->rows ||
           FAIL("%s is %" PRId64 " x %" PRId64 " and %s is %" PRId64 " x %" PRId64
                ", but A needs as many columns as B has rows",
                j->a->path, a->rows, a->columns, j->b->path, b->rows, b->columns);
}

static bool is_full(const blksp_layout *layout) {
    return block_density(layout) == 1;
}

// A dense file without empty blocks stays dense, which spares a narrow matrix the padding.
static blksp_layout *storage_of(const input *in) {
    return in->matrix.is_dense && is_full(in->layout) ? NULL : in->layout;
}

static bool upload(job *j, const input *in, blksp_layout *layout, operand *x) {
    if (!operand_create(j->session, j->dtype, blksp_layout_get_info(in->layout)->shape, layout, x))
        return FAIL("%s %s", in->path, last_message());
    if (!operand_allocate_values(x))
        return false;
    for (size_t i = 0; i < in->matrix.count; i++) {
        const entry *e = &in->matrix.entries[i];
        store_element(j->dtype, x->values, operand_index(x, (position){0, e->row, e->column}),
                      e->value);
    }
    return operand_upload(j->session, x);
}

// With blocks that are not standard, only one operand can be compressed.
static bool upload_inputs(job *j) {
    blksp_layout *a = storage_of(j->a),
                 *b = a && !ref_is_standard_block(j->block) ? NULL : storage_of(j->b);
    if (!upload(j, j->a, a, &j->first))
        return false;
    j->second = j->first;
    return (j->a == j->b && a == b) || upload(j, j->b, b, &j->second);
}

static bool create_result(job *j) {
    if (!ref_is_standard_block(j->block)) {
        blksp_layout_shape shape = j->first.shape;
        shape.columns = j->a == j->b ? shape.rows : j->b->matrix.columns;
        return operand_create(j->session, j->dtype, shape, NULL, &j->c) ||
               FAIL("the product %s", last_message());
    }
    blksp_layout *b = j->b->layout;
    if ((j->a == j->b && !hold_layout(blksp_layout_transpose(j->a->layout, &b), &b)) ||
        !hold_layout(blksp_layout_product(j->a->layout, b, BLKSP_PRODUCT_EXACT, &j->c_layout),
                     &j->c_layout))
        return false;
    bool dense = is_full(j->c_layout) && !(j->first.layout && j->second.layout);
    return operand_create(j->session, j->dtype, blksp_layout_get_info(j->c_layout)->shape,
                          dense ? NULL : j->c_layout, &j->c) ||
           FAIL("the product %s", last_message());
}

static void print_matrix(const char *role, const char *name, const operand *x,
                         const blksp_layout *layout) {
    printf("%-7s %s: %" PRId64 " x %" PRId64 ", ", role, name, x->shape.rows, x->shape.columns);
    if (!x->layout && !ref_is_standard_block(x->shape.block)) {
        puts("dense");
        return;
    }
    const blksp_layout_info *info = blksp_layout_get_info(layout);
    printf("%" PRId64 " block%s of %d", info->block_count, info->block_count == 1 ? "" : "s",
           info->block_height);
    if (info->block_width != info->block_height)
        printf("x%d", info->block_width);
    printf(", block density %.3g%%\n", 100 * block_density(layout));
}

static void print_summary(const job *j, const measurement *m) {
    print_matrix("A", j->a->path, &j->first, j->a->layout);
    if (j->b != j->a)
        print_matrix("B", j->b->path, &j->second, j->b->layout);
    print_matrix("C", j->b == j->a ? "A * A^T" : "A * B", &j->c, j->c_layout);
    printf("device  %s  %s\n", j->session->device->selector, j->session->device->name);
    printf("kernel  %s, %s, planned in %.1f ms\n", m->kernel, blksp_dtype_name(j->dtype),
           m->plan_ms);
    printf("time    %.4f ms (median of %d), %.3g useful TFLOP/s\n", m->time.median_ms,
           m->time.repeats, m->flops > 0 ? m->flops / m->time.median_ms / 1e9 : 0);
    printf("error   %.1e against the reference, over %" PRId64 " of %" PRId64 " elements: ok\n",
           m->accuracy.error, m->accuracy.samples, j->c.count);
}

static bool multiply(job *j) {
    const options *chosen = j->options;
    product wanted = {.a = &j->first,
                      .b = &j->second,
                      .c = &j->c,
                      .transpose_b = j->a == j->b,
                      .has_user_values = true};
    measurement m = {.workload = j->a->path,
                     .peer = "blksp",
                     .size = "file",
                     .dtype = j->dtype,
                     .block = j->block,
                     .density = block_density(j->a->layout)};
    snprintf(m.shape, sizeof m.shape, "1x%" PRId64 "x%" PRId64 "x%" PRId64, j->c.shape.rows,
             j->c.shape.columns, j->a->matrix.columns);
    planned_product *planned = product_hold(j->session, wanted);
    bool ok = product_plan(planned, chosen->tier, chosen->tiles[0], &m) &&
              product_measure(j->session, &planned->product, (call){product_run, planned}, &m);
    if (chosen->json)
        report(j->session, &m, ok);
    else if (ok)
        print_summary(j, &m);
    if (!ok && last_outcome() == OUTCOME_WRONG)
        return FAIL("wrong result from %s: %s", m.kernel, last_message());
    return ok;
}

static bool save(job *j) {
    const char *path = j->options->save;
    if (!operand_allocate_values(&j->c) ||
        !succeeded(blksp_buffer_read(j->session->context, j->c.tensor.buffer, 0, j->c.values,
                                     operand_bytes(&j->c))) ||
        !save_npy(path, &j->c))
        return false;
    if (!j->options->json)
        printf("saved   %s\n", path);
    return true;
}

int command_matmul(const options *chosen) {
    job j = {.options = chosen,
             .dtype = chosen->overrides.dtype ? chosen->overrides.dtype : BLKSP_F32,
             .block = chosen->overrides.block ? chosen->overrides.block : DEFAULT_BLOCK};
    j.a = &j.inputs[0];
    j.b = &j.inputs[chosen->word_count - 1];
    bool ok = (!chosen->save ||
               save_check_path(chosen->save, &npy_file, chosen->words, chosen->word_count)) &&
              read_inputs(&j) && (j.session = session_open(chosen, chosen->device)) != NULL &&
              upload_inputs(&j) && create_result(&j) && multiply(&j) && (!chosen->save || save(&j));
    matrix_free(&j.inputs[0].matrix);
    matrix_free(&j.inputs[1].matrix);
    return ok ? EXIT_SUCCESS : print_failure();
}
