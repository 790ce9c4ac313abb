// A host tensor's bytes, fences and all, in a device buffer that lives as long as the trial.
// No result may depend on the overhang, so every tensor goes there with garbage in it.
#ifndef CONFORMANCE_DEVICE_TENSOR_H
#define CONFORMANCE_DEVICE_TENSOR_H

#include "harness/host_tensor.h"
#include "harness/trial.h"

// Ways to put a small tensor's last elements beyond 2^31 elements and 2^32 bytes. The memory that
// is passed over is neither filled nor checked, so these cost little.
typedef enum tensor_reach {
    NEAR,
    FAR_OFFSET,
    FAR_STRIDE,      // The outermost stride of a dense tensor grows.
    FAR_ROWS,        // far_row_count() present rows come first. The batch must be 1.
    AFTER_EMPTY_ROWS // As many absent rows come first, to match another tensor's FAR_ROWS.
} tensor_reach;

// Far cases share a shard, so that their buffers never exist at the same time.
#define FAR_GROUP "far"

typedef struct device_tensor {
    blksp_tensor view;
    const host_tensor *host; // What was uploaded.
    // The host's bytes are cut `cuts` times, every `period` from `first_cut`, and on the device
    // each cut is `gap` bytes wide.
    size_t cuts, first_cut, period, gap;
} device_tensor;

device_tensor device_tensor_upload(test_trial *trial, const host_tensor *host);

// Skips the trial if the device has too little memory. `rows` is for the last two reaches.
device_tensor device_tensor_upload_far(test_trial *trial, const host_tensor *host,
                                       tensor_reach reach, int64_t rows);

// How many rows take `host` far enough: a multiple of `block`.
int64_t far_row_count(const host_tensor *host, int block);

// Fills the rows that FAR_ROWS passes over, for a call that depends on what they hold.
void device_tensor_fill_far_rows(test_trial *trial, const device_tensor *tensor, uint8_t byte);

// Puts the uploaded bytes back.
void device_tensor_restore(test_trial *trial, const device_tensor *tensor);

// The device's present bytes, in the host tensor's arrangement.
host_tensor *device_tensor_download(test_trial *trial, const device_tensor *tensor);

// The library's layout for a mask, released with the trial.
blksp_layout *trial_layout(test_trial *trial, const ref_pattern *pattern);

// Takes over a reference, and releases it with the trial.
void trial_adopt_layout(test_trial *trial, blksp_layout *layout);

// An empty report, released with the trial.
blksp_index_report *trial_report(test_trial *trial);

#endif
