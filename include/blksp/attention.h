// Flash attention, o = softmax(scores)·v, and its gradients. The scores are never stored.
#ifndef BLKSP_ATTENTION_H
#define BLKSP_ATTENTION_H

#include "blksp/attention_functions.h"
#include "blksp/index.h"
#include "blksp/selection.h"

#ifdef __cplusplus
extern "C" {
#endif

#define BLKSP_MAX_RELATIVE_TERMS 8

// The score of query i and key j is scale·q_i·k_j, then capped, then passed through the score
// function, then plus the bias and the relative terms. A pair counts only if the layout or
// selection, the options, the lengths or documents, the mask and the mask function all allow it,
// and its bias is not -infinity. One that does not count has no effect, even if its tokens hold
// infinity or NaN. A query without pairs gives 0, an `lse` of -infinity (or its sink), and no
// gradient. Sums are kept in f32.
//
// A "slice" is one query head of one batch, numbered batch · heads + head. Unset tensors are NULL.
// Outputs must not overlap each other or an input, but the gradients of q, k and v may interleave,
// as in one (tokens, 3, heads, features) array.
typedef struct blksp_attention_tensors {
    size_t struct_size;
    // One dtype of f16, bf16 and f32. Each is dense with the shape (batch, heads, tokens, features)
    // and any strides, so heads and tokens may lie in either order. Of rank 3, or compressed, it is
    // (slices, tokens, features), with absent blocks as zeros; if all are so, the batch is 1.
    // k and v may have fewer heads than q: query head h uses head h / (q's heads / k's heads).
    // Of rank 4, they may also have a batch of 1, which all sequences share.
    // v and o may have another number of features than q and k.
    const blksp_tensor *q, *k, *v, *o;
    // f32, dense, (batch, heads, queries) or (slices, queries): the natural logarithm of each
    // softmax's denominator. Optional, but the backward needs it.
    const blksp_tensor *lse;

    // The layout, the mask and the bias are each (batch or 1, heads or key heads or 1, queries,
    // keys). A layout says so by its `heads`. Without that, or at rank 3, there is one matrix, one
    // for each head (but see `per_batch`) or one for each slice. One for each head is refused if
    // the batch is as large, since either could be meant.
    const blksp_layout *layout; // The blocks that may attend. NULL stands for all of them.
    // Compressed in the layout's block size, or dense, and then their queries or keys may be 1. A
    // true element of the bool `mask` hides its pair. `bias` is f16, bf16 or f32. Absent blocks
    // change nothing.
    const blksp_tensor *mask, *bias;
    // f32, (heads) or (slices): a logit that joins each softmax's denominator and has no value.
    const blksp_tensor *sinks;

    // i32 on the device, read at run time, and clamped to the tokens that exist. Their first extent
    // is 1, the batch or the slices. Tokens beyond them are padding: whatever those hold has no
    // effect, and their outputs and gradients are 0. Give lengths or documents, not both.
    // A negative length, or starts that do not begin at 0 or that decrease, are malformed: all
    // outputs that the sequence has a share in become NaN, and the fault goes to `report`.
    //
    // Lengths have rank 1, and either may be left out. For padding at the front they have rank 2,
    // with contiguous rows of (first valid token, end). `sink_tokens` then count from that token.
    // A first token that is negative or beyond its end is malformed.
    const blksp_tensor *query_lengths, *key_lengths;
    // Rank 2, contiguous rows: where each packed document starts, ascending from 0, and then where
    // the last one ends. Document d of the queries attends to document d of the keys alone, as if
    // the two were a whole sequence. Without `key_documents`, the keys have the queries'.
    const blksp_tensor *query_documents, *key_documents;

    // Term t adds q_i·embeddings[start_t + clamp(query_relations[t, i] - key_relations[t, j],
    // lowest_t, highest_t) - lowest_t], unscaled, where start_t is the width of the earlier terms.
    const blksp_tensor *embeddings; // Dense, in q's dtype: (1, heads or slices, widths, features).
    const blksp_tensor *query_relations, *key_relations; // i32 or i64: (terms, slices, tokens).
    // bool, in those shapes; both or neither. A term counts only where both ends are true.
    const blksp_tensor *query_validity, *key_validity;

    // Dropout's mask depends on these and on (slice, query, key) alone, on every device and tier.
    // A CUDA graph replays the values that it captured.
    uint64_t seed, offset;

    blksp_index_report *report; // May be NULL.

    // In the place of `layout`. A compressed mask or bias must have blocks at least as large as
    // both of its sides.
    const blksp_selection *selection;

    // i32, (batch, pages of a sequence), contiguous rows, read at run time. For the forward alone.
    // k and v are then dense pools of (pages, key heads, page size, features), with a power of two
    // for the page size, and key j of sequence b is slot j % size of page page_table[b, j / size].
    // Everything else counts the keys of a sequence, of which there are as many as a row's pages
    // hold. An entry is used if a query may meet one of its keys by the lengths, the options and
    // the layout or the selected blocks. Other entries, and slots past the length, may hold
    // anything. A used entry that is no page is malformed, as a negative length is.
    //
    // With `query_documents`, q has a batch of 1 that packs the queries of all sequences. Document
    // d is sequence d of `page_table` and of `key_lengths`, which may then be given too. A
    // selection's rows count the packed queries. Such a call takes no layout, mask, bias, dropout,
    // relative terms, functions or `key_counts`.
    const blksp_tensor *page_table;

    const blksp_attention_functions *functions; // May be NULL.
    // Dense and bool, (batch or 1, heads or key heads or 1, rows, columns), in the blocks of the
    // layout or selection. Where it is true, neither `mask` nor the mask function is consulted.
    const blksp_tensor *full_blocks;
} blksp_attention_tensors;

typedef struct blksp_attention_options {
    size_t struct_size;
    bool has_scale; // Otherwise the scale is 1 / sqrt(features), or 1 without features.
    double scale;

    // These align the last valid query with the last valid key, and call that key's distance 0.
    bool causal;         // Hides the keys after a query's own.
    int64_t window;      // Unless 0, hides the keys at this distance or more, on either side.
    int64_t sink_tokens; // The first keys, which the window does not hide from later queries.

    double soft_cap; // Unless 0, a score s becomes soft_cap·tanh(s / soft_cap).
    double dropout;  // The share of probabilities that become 0, below 1. The rest are scaled up.
    int relative_terms;
    struct {
        int32_t lowest, highest;
    } relative_bounds[BLKSP_MAX_RELATIVE_TERMS];

    // A layout, mask or bias that has no axis for the heads has a matrix for each sequence.
    bool per_batch;
    // The backward repeats bit for bit, as the forward always does. It may be slower.
    bool deterministic;
    // Forces a tier. BLKSP_ERROR_UNSUPPORTED, with the reason, if it declines the problem.
    blksp_tier tier;
    // Overrides tile parameters, as in "width=64,stages=3". See docs/tuning.md.
    const char *tile;

    bool mask_allows; // A false element of `mask`, which must be dense, hides its pair.
} blksp_attention_options;

// Each has the shape and dtype of the tensor it belongs to. Those of q, k, v and o are dense or on
// any layout. `o` is required; an output that is NULL is not computed.
typedef struct blksp_attention_gradients {
    size_t struct_size;
    const blksp_tensor *o, *lse; // Inputs.
    // Outputs, summed where they are shared. But those of k and v have the whole batch.
    const blksp_tensor *q, *k, *v, *sinks, *embeddings;
    // An output, compressed or dense, with all queries and keys of each slice even if the bias is
    // shared.
    const blksp_tensor *bias;
    // Outputs for the functions' tensors, in f16, bf16 or f32. They are summed in f32 in no fixed
    // order, so `deterministic` refuses them. Malformed lengths do not make them NaN.
    const blksp_tensor *tensors[BLKSP_MAX_FUNCTION_TENSORS];
} blksp_attention_gradients;

// Plans and runs. The context remembers its latest plans, so repeating a call is cheap.
BLKSP_API blksp_status blksp_attention(blksp_context *context,
                                       const blksp_attention_tensors *tensors,
                                       const blksp_attention_options *options);

// `tensors` and `options` are those of the forward call, whose `o` and `lse` are now inputs.
BLKSP_API blksp_status blksp_attention_backward(blksp_context *context,
                                                const blksp_attention_tensors *tensors,
                                                const blksp_attention_gradients *gradients,
                                                const blksp_attention_options *options);

// A forward or a backward that is scheduled and compiled. It keeps its context and layouts alive,
// and must not run on two streams at once.
typedef struct blksp_attention_plan blksp_attention_plan;

// Plans the backward if there are `gradients`, else the forward. Reads no data. A tensor's buffer
// may be NULL, and then counts as aligned to 16 bytes.
BLKSP_API blksp_status blksp_attention_plan_create(blksp_context *context,
                                                   const blksp_attention_tensors *tensors,
                                                   const blksp_attention_gradients *gradients,
                                                   const blksp_attention_options *options,
                                                   blksp_attention_plan **out);
BLKSP_API void blksp_attention_plan_destroy(blksp_attention_plan *plan);

// Only enqueues, so it can be captured in a CUDA graph, which stays valid while the plan lives.
// Buffers, offsets, `seed`, `offset` and `report` alone may differ from what was planned, and a
// tensor that was aligned to 16 bytes must still be.
BLKSP_API blksp_status blksp_attention_plan_run(blksp_attention_plan *plan,
                                                const blksp_attention_tensors *tensors,
                                                const blksp_attention_gradients *gradients);

// Owned by the plan.
typedef struct blksp_attention_plan_info {
    blksp_tier tier;
    const char *kernel; // The tier and tiles, such as "hopper-128x128".
    const char *tile;   // Every tile parameter of each pass, in the form of the option.
    // Held from the context's allocator while the plan lives. It grows with the tokens, with the
    // size of a selection's `indices` or `mask`, and with the queries times the relative terms'
    // widths. Lists for each token may add partial results: see docs/attention.md. Compressed q, k,
    // v, o and their gradients pass through it in dense form, as do the functions' tensors.
    size_t scratch_bytes;
    const char *problem_class; // The conditions of a tuning rule for problems like this one.
    const char *rule;          // "FILE:LINE" of the rule that chose the tier and tile, or "".
} blksp_attention_plan_info;

// NULL if `plan` is.
BLKSP_API const blksp_attention_plan_info *
blksp_attention_plan_get_info(const blksp_attention_plan *plan);

#ifdef __cplusplus
}
#endif

#endif
