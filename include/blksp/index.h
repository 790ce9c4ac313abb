// Gather and scatter.
//
// `index` is a compressed tensor of i32 or i64. Its element at (b, i, j) points to that position
// of the indexed tensor with one coordinate, that of `axis`, replaced by the element's value. The
// axes are 0 (batch), 1 (rows) and 2 (columns), or -3 to -1 for the same.
//
// All tensors are compressed, with one block size. On the other two axes `index` may be smaller
// than the indexed tensor, but not larger. Its overhang is no index, whatever it holds. An index
// that is negative or past the end is bad: it counts as pointing into an absent block, and goes to
// the report if there is one. Every element of an output is written; an output that overlaps an
// input is refused.
#ifndef BLKSP_INDEX_H
#define BLKSP_INDEX_H

#include "blksp/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

// A few bytes on the device, where operations note a bad index, or attention a malformed length or
// document, without making the host wait. It serves the context that made it, for any number of
// calls.
typedef struct blksp_index_report blksp_index_report;

typedef struct blksp_bad_index {
    bool found; // If false, the rest is 0.
    int axis;   // From 0 to 2.
    int64_t value;
    int64_t extent;             // Of the indexed tensor along the axis.
    int64_t batch, row, column; // Its position in `operand`.
    // "index", "ends", or a field of blksp_attention_tensors, for which `axis` and `extent` are 0.
    const char *operand;
} blksp_bad_index;

// Starts empty. Waits for the device, so keep a report rather than make one for each call.
BLKSP_API blksp_status blksp_index_report_create(blksp_context *context, blksp_index_report **out);
BLKSP_API void blksp_index_report_release(blksp_index_report *report);

#define BLKSP_REPORT_BYTES 64

// The same in the first BLKSP_REPORT_BYTES of `buffer`, which must outlive it. Their first 32-bit
// word is 0 while the report is empty, so in mapped host memory that can be seen without waiting.
BLKSP_API blksp_status blksp_index_report_wrap(blksp_context *context, blksp_buffer *buffer,
                                               blksp_index_report **out);

// Waits for the work already enqueued, and empties the report. Gives one of the bad indices, not
// always the same, of the first call that met any since the report was last empty.
BLKSP_API blksp_status blksp_index_report_take(blksp_context *context, blksp_index_report *report,
                                               blksp_bad_index *out);

typedef struct blksp_index_options {
    size_t struct_size;
    // Makes blksp_scatter_sum() repeat bit for bit, as the other operations always do.
    bool deterministic;
    blksp_index_report *report; // May be NULL.
} blksp_index_options;

// Each element of y, which has the layout of `index`, becomes the element of x that
// its index points to, bit for bit, or 0 if that block is absent. Any dtype, the same for both.
// Its gradient is blksp_scatter_sum() onto the layout of x.
BLKSP_API blksp_status blksp_gather(blksp_context *context, const blksp_tensor *x, int axis,
                                    const blksp_tensor *index, const blksp_tensor *y,
                                    const blksp_index_options *options);

// Each element of x, which has the layout of `index`, goes bit for bit to where its index
// points in y, unless that block is absent. Of several with one target, the last along the
// axis wins. The rest of y becomes 0. Any dtype, the same for both.
//
// May take 4 bytes of scratch for each stored element of y.
BLKSP_API blksp_status blksp_scatter(blksp_context *context, const blksp_tensor *x, int axis,
                                     const blksp_tensor *index, const blksp_tensor *y,
                                     const blksp_index_options *options);

// The gradient of blksp_scatter(): blksp_gather() of grad_y for the elements that won, and
// 0 for the others. May take 4 bytes of scratch for each stored element of grad_y.
BLKSP_API blksp_status blksp_scatter_backward(blksp_context *context, const blksp_tensor *grad_y,
                                              int axis, const blksp_tensor *index,
                                              const blksp_tensor *grad_x,
                                              const blksp_index_options *options);

// Like blksp_scatter(), but elements with one target are added. For f16, bf16, f32, f64, i32 and
// i64; integers wrap. Its gradient is blksp_gather().
//
// f16, bf16 and f32 are summed in f32, in an order that varies, and a device may flush subnormal
// f32 to 0. With `deterministic`, and always for f64, each term is cut to a multiple of at most
// 2^-31 (f64: 2^-63) of its sum's largest term, and those are added exactly.
//
// May take scratch for each stored element of y: 4 bytes for f16 and bf16, 12 for a
// deterministic floating sum, 16 for f64.
BLKSP_API blksp_status blksp_scatter_sum(blksp_context *context, const blksp_tensor *x, int axis,
                                         const blksp_tensor *index, const blksp_tensor *y,
                                         const blksp_index_options *options);

// The distribution layout: the blocks of `shape` that an index points into, which are all that a
// scatter needs. Here `index` may also be u8, i8 or i16. Waits for the device, and takes a byte of
// scratch for each block of the grid.
BLKSP_API blksp_status blksp_layout_from_index(blksp_context *context, blksp_layout_shape shape,
                                               int axis, const blksp_tensor *index,
                                               const blksp_index_options *options,
                                               blksp_layout **out);

#ifdef __cplusplus
}
#endif

#endif
