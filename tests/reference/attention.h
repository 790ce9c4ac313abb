// Attention and its gradients in double precision, one query at a time.
#ifndef REFERENCE_ATTENTION_H
#define REFERENCE_ATTENTION_H

#include "blksp/attention.h"
#include "reference/matmul.h"

// Has `indices` or `mask`. Their rows and columns are the query blocks and the key blocks.
typedef struct ref_selection {
    int query_block, key_block; // 0 if there is no selection.
    int64_t batch, heads;       // Its matrices in all, and for each of its sequences.
    int64_t entries;            // Of a row of `indices`.
    const int64_t *indices;     // (batch, rows, entries).
    const double *mask;         // (batch, rows, columns).
    const int64_t *counts;      // Optional, (batch, rows).
    const int64_t *key_counts;  // Optional, (columns).
} ref_selection;

typedef struct ref_attention ref_attention;

// What the mask and score functions are given.
typedef struct ref_pair_place {
    int64_t batch, head, query, key;
} ref_pair_place;

// Either may be NULL. The second gives the new score, and sets its derivative.
typedef struct ref_functions {
    bool (*mask)(const ref_attention *attention, ref_pair_place at);
    double (*score)(const ref_attention *attention, ref_pair_place at, double score, double *slope);
    ref_matrix tensors[2];
} ref_functions;

// Arrays are row-major at the logical size, with zeros for absent blocks. What a problem lacks has
// no values.
struct ref_attention {
    int64_t batch, heads, key_heads, queries, keys, features, value_features;
    const double *q, *k, *v;
    ref_pattern layout; // A block of 0 stands for every pair.
    ref_matrix mask, bias, embeddings;
    int64_t layout_heads, mask_heads, bias_heads; // For each of their sequences.
    ref_matrix sinks, query_lengths, key_lengths; // One row, or see `first_tokens`.
    ref_matrix query_documents, key_documents;    // A batch of 1.
    const int64_t *query_relations, *key_relations;
    const double *query_validity, *key_validity;
    blksp_attention_options options;
    uint64_t seed, offset;
    bool first_tokens; // The lengths have a row of (first valid token, end) for each entry.
    ref_selection selection;
    // Unless 0, k and v are (pages, key heads, page_size, features), and there is no backward.
    int64_t page_size;
    const int64_t *page_table; // (sequences, keys / page_size). Its used entries must be pages.
    ref_functions functions;
    ref_matrix full_blocks; // In the blocks of the layout or selection.
    int64_t full_heads;
};

// The outputs start at 0 and are added to. `bias` has a matrix for each slice. `grad_lse` and
// `bias` may be NULL.
typedef struct ref_attention_gradients {
    const double *o, *lse, *grad_o, *grad_lse;
    double *q, *k, *v, *sinks, *embeddings, *bias;
} ref_attention_gradients;

typedef struct ref_attention_pair {
    int64_t key, key_row; // In its sequence, and in k and v.
    double capped, score; // Before and after the score function, the bias and the relative terms.
    double slope;         // Of the cap and the score function.
    double kept;          // Dropout's factor.
    double probability;   // Before dropout.
    double surplus;       // The backward's: the score's gradient over the probability.
} ref_attention_pair;

// A query and its pairs, less those whose score is -infinity.
typedef struct ref_attention_row {
    int64_t slice, query, count;
    int64_t sequence;          // Its row of the page table.
    ref_attention_pair *pairs; // Room for one for each key.
    double lse, delta;         // The backward's delta is o·grad_o - grad_lse.
    double sink_probability;
} ref_attention_row;

double ref_attention_scale(const ref_attention *attention);

// Which of `count` entries a slice takes of the layout, the mask or the bias.
int64_t ref_attention_matrix_of(const ref_attention *attention, int64_t count, int64_t heads,
                                int64_t slice);

ref_pair_place ref_attention_place(const ref_attention *attention, const ref_attention_row *row,
                                   int64_t key);

// The row of k and v that a slice has for `key`, if there are no pages.
int64_t ref_attention_key_row(const ref_attention *attention, int64_t slice, int64_t key);

// The tokens before the padding. The keys of packed queries with pages have no such number.
int64_t ref_attention_valid_queries(const ref_attention *attention, int64_t slice);
int64_t ref_attention_valid_keys(const ref_attention *attention, int64_t slice);

int64_t ref_attention_first_token(const ref_attention *attention, bool of_keys, int64_t slice);
bool ref_attention_is_padding(const ref_attention *attention, int64_t slice, int64_t query);

// False if the selection's `key_counts` make it padding.
bool ref_attention_key_is_real(const ref_attention *attention, int64_t key);

// The row of the embeddings, counted over their batch, or -1 if the term does not count.
int64_t ref_attention_embedding(const ref_attention *attention, const ref_attention_row *row,
                                int term, int64_t key);

// Finds and scores the pairs of the query whose row of q is `index`.
void ref_attention_open_row(const ref_attention *attention, int64_t index, ref_attention_row *row);

// Only its pairs with the keys from `first_key` up to `end_key`. That is enough for those keys'
// gradients, unless the row is extreme.
void ref_attention_open_keys(const ref_attention *attention, int64_t index, int64_t first_key,
                             int64_t end_key, ref_attention_row *row);

// Sets the probabilities and `lse` of an open row, and adds to its row of `o`.
void ref_attention_forward(const ref_attention *attention, ref_attention_row *row, double *o);

// Whether f32 holds a log-sum-exp too coarsely for any dtype's backward to use it.
bool ref_attention_is_extreme(double lse);

// Adds what an open row contributes, given `o` and `lse` as the library is. An extreme row uses
// neither.
void ref_attention_backward(const ref_attention *attention, ref_attention_row *row,
                            const ref_attention_gradients *gradients);

#endif
