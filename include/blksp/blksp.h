// Block-sparse operations on CUDA and OpenCL devices.
//
// Rules for the whole library:
// - A function that can fail returns a blksp_status and leaves a message for blksp_last_error().
//   When validation fails nothing is written, except that an `out` handle is set to NULL.
// - Operations only enqueue work on the context's in-order queue, unless they say that they wait.
// - A context, and the plans made from it, serve one thread at a time. Layouts serve any number.
// - Handles may be released in any order, also while work that uses them is still queued.
//   Releasing NULL does nothing.
// - Options are structs whose zero value is the default; NULL stands for that value. Their
//   `struct_size` is 0 or their sizeof. Any other size, as from another release, is refused.
// - A release with a new soname may add fields at the end of any struct. Their zero value keeps the
//   old meaning, so initialise whole structs, as `= {...}` does.
//
// blksp/cuda.h and blksp/opencl.h, for sharing streams and memory, are included separately.
#ifndef BLKSP_H
#define BLKSP_H

#include "blksp/attention.h"
#include "blksp/broadcast.h"
#include "blksp/buffer.h"
#include "blksp/context.h"
#include "blksp/convert.h"
#include "blksp/device.h"
#include "blksp/dtype.h"
#include "blksp/elementwise.h"
#include "blksp/event.h"
#include "blksp/experts.h"
#include "blksp/index.h"
#include "blksp/layout.h"
#include "blksp/layout_algebra.h"
#include "blksp/linear.h"
#include "blksp/matmul.h"
#include "blksp/norm.h"
#include "blksp/patterns.h"
#include "blksp/rearrange.h"
#include "blksp/rows.h"
#include "blksp/selection.h"
#include "blksp/softmax.h"
#include "blksp/status.h"
#include "blksp/tensor.h"
#include "blksp/tuning.h"

#endif
