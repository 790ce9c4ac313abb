#include "reference/attention.h"

#include "reference/dropout.h"

#include <math.h>

// Four sums, since one would wait for each addition in turn.
static double dot(const double *a, const double *b, int64_t count) {
    double sums[4] = {0};
    int64_t i = 0;
    for (; i + 4 <= count; i += 4)
        for (int j = 0; j < 4; j++)
            sums[j] += a[i + j] * b[i + j];
    for (; i < count; i++)
        sums[0] += a[i] * b[i];
    return sums[0] + sums[1] + sums[2] + sums[3];
}

static void add_multiple(double *sums, double factor, const double *values, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        sums[i] += factor * values[i];
}

double ref_attention_scale(const ref_attention *attention) {
    if (attention->options.has_scale)
        return attention->options.scale;
    return attention->features ? 1 / sqrt((double)attention->features) : 1;
}

// Of one entry, one for each batch, or one for each slice.
static int64_t entry_by_batch(const ref_attention *attention, int64_t count, int64_t slice) {
    return slice * count / (attention->batch * attention->heads);
}

int64_t ref_attention_matrix_of(const ref_attention *attention, int64_t count, int64_t heads,
                                int64_t slice) {
    int64_t sequence = count == heads ? 0 : slice / attention->heads;
    return sequence * heads + slice % attention->heads * heads / attention->heads;
}

int64_t ref_attention_key_row(const ref_attention *attention, int64_t slice, int64_t key) {
    return slice / (attention->heads / attention->key_heads) * attention->keys + key;
}

static int64_t key_row_of(const ref_attention *attention, const ref_attention_row *row,
                          int64_t key) {
    int64_t size = attention->page_size;
    if (!size)
        return ref_attention_key_row(attention, row->slice, key);
    int64_t page = attention->page_table[(row->sequence * attention->keys + key) / size];
    int64_t key_head = row->slice % attention->heads / (attention->heads / attention->key_heads);
    return (page * attention->key_heads + key_head) * size + key % size;
}

static int64_t document_count(const ref_attention *attention) {
    return attention->query_documents.values ? attention->query_documents.pattern.columns - 1 : 1;
}

static int64_t length_count(const ref_attention *attention, const ref_matrix *lengths) {
    return attention->first_tokens ? lengths->pattern.rows : lengths->pattern.columns;
}

// The first valid token, or the end.
static double edge_of(const ref_attention *attention, const ref_matrix *lengths, int64_t entry,
                      bool is_end) {
    if (attention->first_tokens)
        return lengths->values[2 * entry + is_end];
    return is_end ? lengths->values[entry] : 0;
}

// Where a document starts, or the last one ends. A sequence without documents is a single one.
static int64_t boundary(const ref_attention *attention, bool of_keys, int64_t slice,
                        int64_t document) {
    const ref_matrix *lengths = of_keys ? &attention->key_lengths : &attention->query_lengths;
    const ref_matrix *starts = of_keys && attention->key_documents.values
                                   ? &attention->key_documents
                                   : &attention->query_documents;
    double tokens = (double)(of_keys ? attention->keys : attention->queries), found = tokens;
    if (starts->values) {
        int64_t row = entry_by_batch(attention, starts->pattern.rows, slice);
        found = starts->values[row * starts->pattern.columns + document];
    } else if (lengths->values) {
        found =
            edge_of(attention, lengths,
                    entry_by_batch(attention, length_count(attention, lengths), slice), document);
    } else if (document == 0) {
        found = 0;
    }
    return (int64_t)fmin(fmax(found, 0), tokens);
}

int64_t ref_attention_valid_queries(const ref_attention *attention, int64_t slice) {
    return boundary(attention, false, slice, document_count(attention));
}

int64_t ref_attention_valid_keys(const ref_attention *attention, int64_t slice) {
    return boundary(attention, true, slice, document_count(attention));
}

int64_t ref_attention_first_token(const ref_attention *attention, bool of_keys, int64_t slice) {
    return boundary(attention, of_keys, slice, 0);
}

// The first valid key or the end of one of the sequences whose queries are packed.
static int64_t cached_keys(const ref_attention *attention, int64_t sequence, bool is_end) {
    const ref_matrix *lengths = &attention->key_lengths;
    double keys = (double)attention->keys;
    if (!lengths->values)
        return is_end ? attention->keys : 0;
    return (int64_t)fmin(
        edge_of(attention, lengths, sequence % length_count(attention, lengths), is_end), keys);
}

bool ref_attention_is_padding(const ref_attention *attention, int64_t slice, int64_t query) {
    return query < ref_attention_first_token(attention, false, slice) ||
           query >= ref_attention_valid_queries(attention, slice);
}

bool ref_attention_key_is_real(const ref_attention *attention, int64_t key) {
    const ref_selection *selection = &attention->selection;
    return !selection->key_block || !selection->key_counts ||
           key % selection->key_block < selection->key_counts[key / selection->key_block];
}

// The row's first selected column that is at least `from`. `columns` if there is none.
static int64_t next_column(const ref_selection *selection, int64_t list, int64_t from,
                           int64_t columns) {
    if (selection->mask) {
        while (from < columns && selection->mask[list * columns + from] == 0)
            from++;
        return from;
    }
    int64_t least = columns;
    for (int64_t i = 0;
         i < selection->entries && (!selection->counts || i < selection->counts[list]); i++) {
        int64_t column = selection->indices[list * selection->entries + i];
        if (column >= from && column < least)
            least = column;
    }
    return least;
}

// The first key from `key` on whose block is selected, or one past the keys.
static int64_t next_selected_key(const ref_attention *attention, const ref_attention_row *row,
                                 int64_t key) {
    const ref_selection *selection = &attention->selection;
    int64_t height = selection->query_block, width = selection->key_block;
    int64_t matrix =
        ref_attention_matrix_of(attention, selection->batch, selection->heads, row->slice);
    int64_t list = matrix * ((attention->queries + height - 1) / height) + row->query / height;
    int64_t column =
        next_column(selection, list, key / width, (attention->keys + width - 1) / width);
    return column == key / width ? key : column * width;
}

// `distance` is positive for the keys before a query's own.
static bool options_allow(const blksp_attention_options *options, int64_t distance,
                          int64_t place_in_document) {
    if (distance < 0)
        return !options->causal && (options->window == 0 || -distance < options->window);
    return options->window == 0 || distance < options->window ||
           place_in_document < options->sink_tokens;
}

static bool layout_allows(const ref_attention *attention, const ref_attention_row *row,
                          int64_t key) {
    const ref_pattern *layout = &attention->layout;
    return !layout->block ||
           ref_is_present(layout,
                          ref_attention_matrix_of(attention, layout->batch, attention->layout_heads,
                                                  row->slice),
                          row->query, key);
}

// Of the mask or the bias.
static double element_of(const ref_attention *attention, const ref_matrix *matrix, int64_t heads,
                         const ref_attention_row *row, int64_t key) {
    if (!matrix->values)
        return 0;
    int64_t entry = ref_attention_matrix_of(attention, matrix->pattern.batch, heads, row->slice);
    return matrix->values[(entry * attention->queries + row->query) * attention->keys + key];
}

ref_pair_place ref_attention_place(const ref_attention *attention, const ref_attention_row *row,
                                   int64_t key) {
    return (ref_pair_place){row->slice / attention->heads, row->slice % attention->heads,
                            row->query, key};
}

static bool is_in_full_block(const ref_attention *attention, const ref_attention_row *row,
                             int64_t key) {
    const ref_pattern *grid = &attention->full_blocks.pattern;
    const ref_selection *selection = &attention->selection;
    int height = selection->key_block ? selection->query_block : attention->layout.block;
    int width = selection->key_block ? selection->key_block : attention->layout.block;
    if (!attention->full_blocks.values || !height || !width)
        return false;
    int64_t matrix =
        ref_attention_matrix_of(attention, grid->batch, attention->full_heads, row->slice);
    int64_t line = matrix * grid->rows + row->query / height;
    return attention->full_blocks.values[line * grid->columns + key / width] != 0;
}

static bool masks_allow(const ref_attention *attention, const ref_attention_row *row, int64_t key) {
    if (is_in_full_block(attention, row, key))
        return true;
    bool is_set = element_of(attention, &attention->mask, attention->mask_heads, row, key) != 0;
    if (attention->mask.values && is_set != attention->options.mask_allows)
        return false;
    return !attention->functions.mask ||
           attention->functions.mask(attention, ref_attention_place(attention, row, key));
}

static int64_t clamped_difference(int64_t a, int64_t b, int64_t lowest, int64_t highest) {
    if (b < 0 && a > INT64_MAX + b)
        return highest;
    if (b > 0 && a < INT64_MIN + b)
        return lowest;
    return a - b < lowest ? lowest : a - b > highest ? highest : a - b;
}

int64_t ref_attention_embedding(const ref_attention *attention, const ref_attention_row *row,
                                int term, int64_t key) {
    int64_t line = term * attention->batch * attention->heads + row->slice;
    int64_t query_at = line * attention->queries + row->query;
    int64_t key_at = line * attention->keys + key;
    if (attention->query_validity &&
        (attention->query_validity[query_at] == 0 || attention->key_validity[key_at] == 0))
        return -1;
    const blksp_attention_options *options = &attention->options;
    const ref_pattern *table = &attention->embeddings.pattern;
    int64_t start = row->slice % table->batch * table->rows;
    for (int earlier = 0; earlier < term; earlier++)
        start += (int64_t)options->relative_bounds[earlier].highest -
                 options->relative_bounds[earlier].lowest + 1;
    int64_t lowest = options->relative_bounds[term].lowest;
    return start - lowest +
           clamped_difference(attention->query_relations[query_at],
                              attention->key_relations[key_at], lowest,
                              options->relative_bounds[term].highest);
}

// The mask that kernels/attention/dropout.h specifies.
static double dropout_factor(const ref_attention *attention, const ref_attention_row *row,
                             int64_t key) {
    double share = attention->options.dropout;
    if (share == 0)
        return 1;
    int64_t odd_key = key % 2, key_half = key / 8 % 2, query_half = row->query / 8 % 2;
    uint32_t words[] = {(uint32_t)(key - 8 * key_half - odd_key),
                        (uint32_t)(row->query - 8 * query_half), (uint32_t)row->slice,
                        (uint32_t)attention->offset};
    uint64_t seed = attention->seed + (attention->offset >> 32) * UINT64_C(0x9E3779B97F4A7C15);
    ref_philox(words, (const uint32_t[]){(uint32_t)seed, (uint32_t)(seed >> 32)});
    uint32_t word = words[2 * key_half + query_half];
    uint32_t draw = odd_key ? word / 65536 : word % 65536;
    return draw >= round(share * 65536) ? 1 / (1 - share) : 0;
}

static ref_attention_pair score_pair(const ref_attention *attention, const ref_attention_row *row,
                                     int64_t key) {
    int64_t features = attention->features;
    const double *q = attention->q + (row->slice * attention->queries + row->query) * features;
    int64_t key_row = key_row_of(attention, row, key);
    const double *k = attention->k + key_row * features;
    ref_attention_pair pair = {.key = key,
                               .key_row = key_row,
                               .capped = ref_attention_scale(attention) * dot(q, k, features),
                               .slope = 1,
                               .kept = dropout_factor(attention, row, key)};
    double cap = attention->options.soft_cap;
    if (cap != 0) {
        pair.slope = pow(cosh(pair.capped / cap), -2);
        pair.capped = cap * tanh(pair.capped / cap);
    }
    pair.score = pair.capped;
    if (attention->functions.score) {
        double slope;
        pair.score = attention->functions.score(attention, ref_attention_place(attention, row, key),
                                                pair.capped, &slope);
        pair.slope *= slope;
        if (pair.score == -INFINITY) // It is hidden, whatever would be added.
            return pair;
    }
    pair.score += element_of(attention, &attention->bias, attention->bias_heads, row, key);
    for (int term = 0; term < attention->options.relative_terms; term++) {
        int64_t embedding = ref_attention_embedding(attention, row, term, key);
        if (embedding >= 0)
            pair.score += dot(q, attention->embeddings.values + embedding * features, features);
    }
    return pair;
}

void ref_attention_open_keys(const ref_attention *attention, int64_t index, int64_t first_key,
                             int64_t end_key, ref_attention_row *row) {
    int64_t slice = index / attention->queries, query = index % attention->queries, document = 0;
    *row = (ref_attention_row){.slice = slice, .query = query, .pairs = row->pairs};
    if (ref_attention_is_padding(attention, slice, query))
        return;
    while (query >= boundary(attention, false, slice, document + 1))
        document++;
    bool is_varlen = attention->page_size && attention->query_documents.values;
    row->sequence = is_varlen ? document : slice / attention->heads;
    int64_t first = is_varlen ? cached_keys(attention, document, false)
                              : boundary(attention, true, slice, document);
    int64_t end = is_varlen ? cached_keys(attention, document, true)
                            : boundary(attention, true, slice, document + 1);
    int64_t own_key = end - (boundary(attention, false, slice, document + 1) - query);
    int64_t start = first > first_key ? first : first_key, width = attention->selection.key_block;
    end = end < end_key ? end : end_key;
    for (int64_t key = start; key < end; key++) {
        if (width && (key == start || key % width == 0))
            key = next_selected_key(attention, row, key);
        if (key >= end || !ref_attention_key_is_real(attention, key) ||
            !options_allow(&attention->options, own_key - key, key - first) ||
            !layout_allows(attention, row, key) || !masks_allow(attention, row, key))
            continue;
        row->pairs[row->count] = score_pair(attention, row, key);
        row->count += row->pairs[row->count].score != -INFINITY;
    }
}

void ref_attention_open_row(const ref_attention *attention, int64_t index, ref_attention_row *row) {
    ref_attention_open_keys(attention, index, 0, attention->keys, row);
}

static double sink_of(const ref_attention *attention, int64_t slice) {
    const ref_matrix *sinks = &attention->sinks;
    return sinks->values ? sinks->values[slice % sinks->pattern.columns] : -INFINITY;
}

static void normalise(const ref_attention *attention, ref_attention_row *row) {
    double sink = sink_of(attention, row->slice), most = sink;
    for (int64_t i = 0; i < row->count; i++)
        most = fmax(most, row->pairs[i].score);
    double total = exp(sink - most);
    for (int64_t i = 0; i < row->count; i++)
        total += exp(row->pairs[i].score - most);
    row->lse = row->count ? most + log(total) : sink;
    row->sink_probability = exp(sink - most) / total;
    for (int64_t i = 0; i < row->count; i++)
        row->pairs[i].probability = exp(row->pairs[i].score - most) / total;
}

void ref_attention_forward(const ref_attention *attention, ref_attention_row *row, double *o) {
    normalise(attention, row);
    int64_t width = attention->value_features;
    o += (row->slice * attention->queries + row->query) * width;
    for (ref_attention_pair *pair = row->pairs; pair < row->pairs + row->count; pair++)
        add_multiple(o, pair->probability * pair->kept, attention->v + pair->key_row * width,
                     width);
}

static void add_pair_gradients(const ref_attention *attention, const ref_attention_row *row,
                               ref_attention_pair *pair, const ref_attention_gradients *gradients) {
    int64_t features = attention->features, width = attention->value_features;
    int64_t index = row->slice * attention->queries + row->query;
    int64_t key_row = pair->key_row;
    const double *q = attention->q + index * features, *grad_o = gradients->grad_o + index * width;
    double *grad_q = gradients->q + index * features;

    pair->surplus = pair->kept * dot(grad_o, attention->v + key_row * width, width) - row->delta;
    double of_score = pair->probability * pair->surplus;
    double of_product = of_score * pair->slope * ref_attention_scale(attention);
    add_multiple(grad_q, of_product, attention->k + key_row * features, features);
    add_multiple(gradients->k + key_row * features, of_product, q, features);
    add_multiple(gradients->v + key_row * width, pair->probability * pair->kept, grad_o, width);
    if (gradients->bias)
        gradients->bias[index * attention->keys + pair->key] += of_score;
    for (int term = 0; term < attention->options.relative_terms; term++) {
        int64_t embedding = ref_attention_embedding(attention, row, term, pair->key);
        if (embedding < 0)
            continue;
        add_multiple(grad_q, of_score, attention->embeddings.values + embedding * features,
                     features);
        add_multiple(gradients->embeddings + embedding * features, of_score, q, features);
    }
}

bool ref_attention_is_extreme(double lse) {
    return isfinite(lse) && fabs(lse) > 0x1p16;
}

// Sets the probabilities, and returns o·grad_o.
static double reopen_row(const ref_attention *attention, ref_attention_row *row, const double *o,
                         const double *grad_o) {
    int64_t width = attention->value_features;
    if (!ref_attention_is_extreme(row->lse)) {
        row->sink_probability = exp(sink_of(attention, row->slice) - row->lse);
        for (int64_t i = 0; i < row->count; i++)
            row->pairs[i].probability = exp(row->pairs[i].score - row->lse);
        return dot(o, grad_o, width);
    }
    normalise(attention, row);
    double sum = 0;
    for (const ref_attention_pair *pair = row->pairs; pair < row->pairs + row->count; pair++)
        sum += pair->probability * pair->kept *
               dot(attention->v + pair->key_row * width, grad_o, width);
    return sum;
}

void ref_attention_backward(const ref_attention *attention, ref_attention_row *row,
                            const ref_attention_gradients *gradients) {
    if (ref_attention_is_padding(attention, row->slice, row->query))
        return;
    int64_t index = row->slice * attention->queries + row->query, width = attention->value_features;
    row->lse = gradients->lse[index];
    row->delta = reopen_row(attention, row, gradients->o + index * width,
                            gradients->grad_o + index * width) -
                 (gradients->grad_lse ? gradients->grad_lse[index] : 0);
    for (int64_t i = 0; i < row->count; i++)
        add_pair_gradients(attention, row, &row->pairs[i], gradients);
    if (sink_of(attention, row->slice) != -INFINITY)
        gradients->sinks[row->slice % attention->sinks.pattern.columns] -=
            row->sink_probability * row->delta;
}
