#include "harness/device_tensor.h"

#include <inttypes.h>
#include <string.h>

static void release_layout(void *layout) {
    blksp_layout_release(layout);
}

static void release_buffer(void *buffer) {
    blksp_buffer_release(buffer);
}

void trial_adopt_layout(test_trial *trial, blksp_layout *layout) {
    arena_adopt(&trial->arena, layout, release_layout);
}

blksp_layout *trial_layout(test_trial *trial, const ref_pattern *pattern) {
    blksp_layout_shape shape = {pattern->batch, pattern->rows, pattern->columns, pattern->block};
    blksp_layout *layout = NULL;
    EXPECT_OK(trial, blksp_layout_from_mask(shape, pattern->mask, &layout));
    trial_adopt_layout(trial, layout);
    return layout;
}

static void describe(test_trial *trial, const host_tensor *host) {
    const ref_pattern *pattern = &host->pattern;
    const char *dtype = blksp_dtype_name(host->dtype);
#define SHAPE "%s: %s %" PRId64 " x %" PRId64 " x %" PRId64 " at byte %zu, "
    if (pattern->block)
        trial_note(trial, SHAPE "%" PRId64 " of %" PRId64 " blocks of %d x %d%s", host->name, dtype,
                   pattern->batch, pattern->rows, pattern->columns, host->offset, host->block_count,
                   ref_mask_size(pattern), ref_block_height(pattern), ref_block_width(pattern),
                   pattern->block & BLKSP_COLUMN_MAJOR ? ", column-major" : "");
    else
        trial_note(trial, SHAPE "strides %" PRId64 ", %" PRId64 ", %" PRId64, host->name, dtype,
                   pattern->batch, pattern->rows, pattern->columns, host->offset, host->strides[0],
                   host->strides[1], host->strides[2]);
#undef SHAPE
}

// The distance that takes a tensor far enough.
static int64_t far_bytes(const host_tensor *host) {
    return (INT64_C(1) << 31) * (ref_size(host->dtype) > 2 ? (int64_t)ref_size(host->dtype) : 2);
}

static int64_t bytes_per_row(const host_tensor *host) {
    int block = host->pattern.block;
    int64_t elements =
        block ? round_up(host->pattern.columns, BLKSP_BLOCK_WIDTH(block)) : host->strides[1];
    return elements * (int64_t)ref_size(host->dtype);
}

int64_t far_row_count(const host_tensor *host, int block) {
    return round_up(far_bytes(host) / bytes_per_row(host) + 1, block);
}

static void stretch_outer_stride(device_tensor *tensor) {
    blksp_tensor *view = &tensor->view;
    int outer = -1;
    for (int axis = 0; axis < view->rank; axis++)
        if (view->shape[axis] > 1 && (outer < 0 || view->strides[axis] > view->strides[outer]))
            outer = axis;
    size_t element_size = ref_size(view->dtype);
    int64_t cuts = view->shape[outer] - 1;
    tensor->cuts = (size_t)cuts;
    tensor->period = (size_t)view->strides[outer] * element_size;
    tensor->first_cut += tensor->period;
    tensor->gap = (size_t)round_up(far_bytes(tensor->host) / cuts + 1, ALIGNMENT);
    view->strides[outer] += (int64_t)(tensor->gap / element_size);
}

static void cut_batch_into_heads(blksp_tensor *view, const host_tensor *host) {
    view->rank = 4;
    memmove(view->shape + 1, view->shape, 3 * sizeof view->shape[0]);
    memmove(view->strides + 1, view->strides, 3 * sizeof view->strides[0]);
    view->shape[0] /= host->placement.heads;
    view->shape[1] = host->placement.heads;
    view->strides[0] = host->group_stride;
}

static ref_pattern after_rows(arena *owner, ref_pattern pattern, int64_t rows, bool present) {
    ref_pattern longer = pattern;
    longer.rows += rows;
    longer = blank_pattern(owner, longer);
    if (longer.block) {
        size_t own = (size_t)ref_mask_size(&pattern);
        size_t added = (size_t)ref_mask_size(&longer) - own;
        memset(longer.mask, present, added);
        memcpy(longer.mask + added, pattern.mask, own);
    }
    return longer;
}

static void allocate(test_trial *trial, device_tensor *tensor) {
    const blksp_device_info *device = trial->target->device;
    size_t bytes = tensor->host->size + tensor->cuts * tensor->gap;
    if (tensor->gap && (bytes > device->max_buffer_bytes || bytes > device->memory_bytes / 4))
        trial_skip(trial, "the device cannot spare a buffer of %zu bytes", bytes);
    blksp_status status = blksp_buffer_create(trial->context, bytes, &tensor->view.buffer);
    if (tensor->gap && status == BLKSP_ERROR_DEVICE_MEMORY)
        trial_skip(trial, "%s", blksp_last_error());
    expect_ok(trial, status, "blksp_buffer_create");
    arena_adopt(&trial->arena, tensor->view.buffer, release_buffer);
}

static void transfer(test_trial *trial, const device_tensor *tensor, uint8_t *bytes, bool upload) {
    blksp_buffer *buffer = tensor->view.buffer;
    size_t start = 0;
    for (size_t piece = 0; buffer && piece <= tensor->cuts; piece++) {
        size_t end =
            piece < tensor->cuts ? tensor->first_cut + piece * tensor->period : tensor->host->size;
        size_t offset = start + piece * tensor->gap;
        if (upload)
            EXPECT_OK(trial, blksp_buffer_write(trial->context, buffer, offset, bytes + start,
                                                end - start));
        else
            EXPECT_OK(trial, blksp_buffer_read(trial->context, buffer, offset, bytes + start,
                                               end - start));
        start = end;
    }
}

device_tensor device_tensor_upload_far(test_trial *trial, const host_tensor *host,
                                       tensor_reach reach, int64_t rows) {
    describe(trial, host);
    host = with_soiled_overhang(&trial->arena, host);
    ref_pattern pattern = host->pattern;
    if (reach == FAR_ROWS || reach == AFTER_EMPTY_ROWS)
        pattern = after_rows(&trial->arena, pattern, rows, reach == FAR_ROWS);
    device_tensor tensor = {.host = host, .first_cut = host->offset};
    blksp_tensor *view = &tensor.view;
    *view = (blksp_tensor){.offset = host->offset,
                           .dtype = host->dtype,
                           .rank = 3,
                           .layout = pattern.block ? trial_layout(trial, &pattern) : NULL,
                           .shape = {pattern.batch, pattern.rows, pattern.columns},
                           .strides = {host->strides[0], host->strides[1], host->strides[2]}};
    if (host->placement.heads)
        cut_batch_into_heads(view, host);
    if (reach == FAR_STRIDE) {
        stretch_outer_stride(&tensor);
    } else if (reach == FAR_OFFSET || reach == FAR_ROWS) {
        tensor.cuts = 1;
        tensor.gap = (size_t)(reach == FAR_ROWS ? rows * bytes_per_row(host) : far_bytes(host));
        view->offset += reach == FAR_OFFSET ? tensor.gap : 0;
    }
    if (host->placement.drop_unit_batch && view->rank == 3 && pattern.batch == 1) {
        view->rank = 2;
        memmove(view->shape, view->shape + 1, 3 * sizeof view->shape[0]);
        memmove(view->strides, view->strides + 1, 3 * sizeof view->strides[0]);
    }
    if (host->stored_count == 0 && host->placement.null_if_empty && reach == NEAR)
        view->offset = 0;
    else
        allocate(trial, &tensor);
    device_tensor_restore(trial, &tensor);
    return tensor;
}

device_tensor device_tensor_upload(test_trial *trial, const host_tensor *host) {
    return device_tensor_upload_far(trial, host, NEAR, 0);
}

void device_tensor_fill_far_rows(test_trial *trial, const device_tensor *tensor, uint8_t byte) {
    EXPECT_OK(trial, blksp_buffer_fill(trial->context, tensor->view.buffer, tensor->first_cut, byte,
                                       tensor->gap));
}

void device_tensor_restore(test_trial *trial, const device_tensor *tensor) {
    transfer(trial, tensor, tensor->host->bytes, true);
}

host_tensor *device_tensor_download(test_trial *trial, const device_tensor *tensor) {
    host_tensor *copy = host_tensor_copy(&trial->arena, tensor->host);
    transfer(trial, tensor, copy->bytes, false);
    return copy;
}

static void release_report(void *report) {
    blksp_index_report_release(report);
}

blksp_index_report *trial_report(test_trial *trial) {
    blksp_index_report *report;
    EXPECT_OK(trial, blksp_index_report_create(trial->context, &report));
    arena_adopt(&trial->arena, report, release_report);
    return report;
}
