// One slice of q, k, v, o or one of their gradients, as rows of floats.
#ifndef ATTENTION_TOKEN_ROWS_H
#define ATTENTION_TOKEN_ROWS_H

#include "kernels/attention/elements.h"
#include "kernels/attention/reach.h"

// Tokens from `tokens` on are padding, and read as zeros.
typedef struct token_rows {
    GLOBAL const u8 *memory;
    GLOBAL const int *pages; // NULL without any.
    attention_view view;     // Its origin is the slice's.
    int tokens, features, dtype;
    int pack, page_shift, page_count;
} token_rows;

FUNCTION token_rows open_query_rows(attention_arguments shape, int dtype, GLOBAL const u8 *memory,
                                    attention_view view, int slice, int queries, int features) {
    view.origin = packed_offset(view, shape.heads, slice, pack_of(shape));
    token_rows rows = {memory, 0, view, queries, features, dtype, (int)pack_of(shape), 0, 0};
    return rows;
}

// `slice` is of the queries.
FUNCTION token_rows open_key_rows(attention_arguments shape, int dtype, GLOBAL const u8 *memory,
                                  attention_view view, sequence tokens, int slice, int features) {
    view.origin = keys_offset(shape, view, slice);
    token_rows rows = {memory,
                       is_paged(shape) ? tokens.pages : 0,
                       view,
                       tokens.owns_keys ? tokens.own_rows : tokens.other_count,
                       features,
                       dtype,
                       1,
                       shape.page_shift,
                       shape.page_count};
    return rows;
}

FUNCTION i64 element_offset(token_rows rows, int token, int feature) {
    i64 offset = rows.view.origin + feature * rows.view.feature;
    if (!HAS_PAGES || !rows.pages)
        return offset + row_offset(rows.view, token, rows.pack);
    u32 page = (u32)rows.pages[token >> rows.page_shift];
    return offset + (page < (u32)rows.page_count ? page : 0) * rows.view.batch +
           (token & ((1 << rows.page_shift) - 1)) * rows.view.token;
}

FUNCTION float element_or_zero(token_rows rows, int token, int feature) {
    if (token >= rows.tokens || feature >= rows.features)
        return 0;
    return load_float(rows.dtype, rows.memory, element_offset(rows, token, feature));
}

#define DOT_LOADS 4 // Of 16 bytes from each row, in flight at once.

FUNCTION float add_word_product(int dtype, u32 a, u32 b, float sum) {
    if (dtype == DTYPE_F32)
        return fma(as_float(a), as_float(b), sum);
    return fma(low_float(dtype, a), low_float(dtype, b),
               fma(high_float(dtype, a), high_float(dtype, b), sum));
}

FUNCTION float add_unit_products(int dtype, const uint4 *a, const uint4 *b, float sum) {
    UNROLL
    for (int i = 0; i < DOT_LOADS; i++) {
        sum = add_word_product(dtype, a[i].x, b[i].x, sum);
        sum = add_word_product(dtype, a[i].y, b[i].y, sum);
        sum = add_word_product(dtype, a[i].z, b[i].z, sum);
        sum = add_word_product(dtype, a[i].w, b[i].w, sum);
    }
    return sum;
}

// One of `lanes` shares of the dot product of two rows that exist. It has the same bits in every
// kernel, and with the rows in either order.
FUNCTION float dot_share(token_rows a, int a_token, token_rows b, int b_token, int lane,
                         int lanes) {
    int dtype = a.dtype, byte_shift = dtype == DTYPE_F32 ? 2 : 1, unit_shift = 4 - byte_shift;
    int units = a.view.aligned && b.view.aligned ? a.features >> unit_shift : 0;
    GLOBAL const u8 *a_row = a.memory + (element_offset(a, a_token, 0) << byte_shift);
    GLOBAL const u8 *b_row = b.memory + (element_offset(b, b_token, 0) << byte_shift);
    float sum = 0;
    NO_UNROLL
    for (int first = lane; first < units; first += DOT_LOADS * lanes) {
        uint4 x[DOT_LOADS], y[DOT_LOADS];
        UNROLL
        for (int i = 0; i < DOT_LOADS; i++) {
            int unit = first + i * lanes;
            x[i] = unit < units ? ((GLOBAL const uint4 *)a_row)[unit] : make_uint4(0, 0, 0, 0);
            y[i] = unit < units ? ((GLOBAL const uint4 *)b_row)[unit] : make_uint4(0, 0, 0, 0);
        }
        sum = dtype == DTYPE_BF16  ? add_unit_products(DTYPE_BF16, x, y, sum)
              : dtype == DTYPE_F16 ? add_unit_products(DTYPE_F16, x, y, sum)
                                   : add_unit_products(DTYPE_F32, x, y, sum);
    }
    NO_UNROLL
    for (int i = (units << unit_shift) + lane; i < a.features; i += lanes)
        sum = fma(load_float(dtype, a_row, i * a.view.feature),
                  load_float(dtype, b_row, i * b.view.feature), sum);
    return sum;
}

#endif
