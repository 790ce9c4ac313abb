// An attention problem on a device, and the steps of checking it.
#ifndef CONFORMANCE_ATTENTION_CALL_H
#define CONFORMANCE_ATTENTION_CALL_H

#include "attention/problem.h"

typedef struct attention_call {
    const attention_problem *problem;
    device_tensor tensors[ATTENTION_OPERANDS]; // Without a `host` where the call has none.
    const blksp_layout *layout;
    blksp_selection selection; // Without its tensors. There is none if `struct_size` is 0.
    blksp_attention_functions functions; // Without its tensors.
    blksp_attention_options options;
    blksp_index_report *report;
} attention_call;

attention_call attention_upload(test_trial *trial, const attention_problem *problem);

// Makes `call` use the handles of `model`, whose patterns are the same.
void attention_share_layouts(attention_call *call, const attention_call *model);

typedef struct attention_parts {
    blksp_selection selection;
    blksp_attention_functions functions;
} attention_parts;

// These point into the call, and to `parts`, which are filled.
blksp_attention_tensors attention_tensors(const attention_call *call, attention_parts *parts);
blksp_attention_gradients attention_gradients(const attention_call *call);

// Plans the call, or ends the trial. The plan is destroyed with the trial.
blksp_attention_plan *attention_plan(test_trial *trial, const attention_call *call);

blksp_status attention_run_plan(const attention_call *call, blksp_attention_plan *plan);
blksp_status attention_run_directly(test_trial *trial, const attention_call *call);

// Skips the trial if a forced tier declined what it may, and fails it after any other error.
void attention_expect_accepted(test_trial *trial, const attention_call *call, blksp_status status);

// The outputs are right, and the inputs are unchanged.
void attention_expect_result(test_trial *trial, const attention_call *call);

void attention_restore_outputs(test_trial *trial, const attention_call *call);

// The outputs as they are now, and NULL for the other operands.
typedef struct attention_outputs {
    const host_tensor *tensors[ATTENTION_OPERANDS];
} attention_outputs;

attention_outputs attention_download(test_trial *trial, const attention_call *call);
void attention_expect_bits(test_trial *trial, const attention_call *call,
                           const attention_outputs *expected);

// The usual check of an attention_problem: through a plan, then through the one-call form, which
// must give the same bits where the library promises that.
void check_attention(test_trial *trial, const void *problem);

#endif
