// Copies rows of the inputs into panels of local memory. Rows of padding become zeros, since a
// weight of 0 would not cancel a NaN in them.
#ifndef ATTENTION_MATRIX_COPY_H
#define ATTENTION_MATRIX_COPY_H

#include "kernels/attention/matrix/shape.h"

#define GATHERS_OWN (GATHERS || PACKED)

// One slice of an input, as this thread reads it.
typedef struct source {
    GLOBAL const u8 *start;
    i64 token_bytes, feature_bytes;
    i64 outer_bytes; // From one page to the next, or from one head of a pack to the next.
    i64 features;
} source;

// Where a row lies in its source, and how many rows from there on are no padding.
typedef struct row_place {
    int outer, token, left;
} row_place;

// The threads that copy one row's span, 16 bytes each.
FUNCTION u32 row_threads(int features) {
    return (u32)row_panel(16, features).span / 8;
}

// `slice` is of the queries.
FUNCTION source open_source(const job *work, bool is_own, bool first, int slice) {
    attention_arguments shape = work->shape;
    bool of_keys = is_own == OWNS_KEYS, is_gathered = is_own ? GATHERS_OWN : SCATTERED;
    attention_view view = of_keys ? first ? shape.k : shape.v : first ? shape.q : shape.grad_o;
    GLOBAL const u8 *memory = of_keys ? first ? work->k : work->v : first ? work->q : work->grad_o;
    u32 threads = row_threads(features_of(first));
    i64 start = of_keys ? keys_offset(shape, view, slice)
                        : packed_offset(view, shape.heads, slice, pack_of(shape));
    if (ALIGNED)
        start += (is_gathered ? 0 : own_id() / threads * view.token) + own_id() % threads * 8;
    source from = {opaque_pointer(memory + start * 2),
                   ALIGNED ? opaque((u32)view.token * 2) : view.token * 2, view.feature * 2,
                   (of_keys ? view.batch : view.head) * 2, features_of(first)};
    return from;
}

FUNCTION row_place own_row(const job *work, int end, int row) {
    u32 token = (u32)token_of_row(work, row), pack = pack_of(work->shape);
    row_place place = {(int)(token % pack), (int)(token / pack), end - (int)token};
    return place;
}

FUNCTION row_place other_row(const job *work, step_data now, int other_count, u32 column) {
    int token = column_token(now, column);
    row_place place = {0, token, other_count - token};
    if (HAS_DETAILS && !OWNS_KEYS)
        place.left = now.details[column / GRANULE].end - token;
    if (HAS_PAGES) {
        place.outer = now.details[column / GRANULE].page;
        place.token &= (1 << work->shape.page_shift) - 1;
    }
    return place;
}

FUNCTION GLOBAL const u8 *row_start(source from, row_place place) {
    i64 within = ALIGNED ? (i64)((u64)(u32)place.token * (u32)from.token_bytes)
                         : place.token * from.token_bytes;
    return from.start + place.outer * from.outer_bytes + within;
}

// With ALIGNED. On NVIDIA this is one instruction, and no chain of 64-bit additions. Intel's
// compiler would spill with that form.
FUNCTION GLOBAL const u8 *later_row_start(source from, row_place place, int rows) {
#if NVIDIA_SM
    place.token = (int)opaque((u32)(place.token + rows));
    return opaque_pointer(row_start(from, place));
#else
    return row_start(from, place) + (u64)rows * (u32)from.token_bytes;
#endif
}

FUNCTION void copy_element(source from, row_place place, int feature, LOCAL u8 *target) {
    bool exists = place.left > 0 && feature < from.features;
    *(LOCAL u16 *)target =
        exists ? *(GLOBAL const u16 *)(row_start(from, place) + feature * from.feature_bytes) : 0;
}

// This thread's units of the row at `first`. Its first unit of row 0 lies at `offset` in the pool.
FUNCTION void copy_units(const job *work, source from, GLOBAL const u8 *first, bool exists, panel p,
                         int offset, int row) {
    int feature = (int)(own_id() % row_threads((int)from.features) * 8);
    UNROLL
    for (int f = 0; f < p.depth; f += p.span)
        start_copy_if(work->pool + panel_beyond(p, offset, row, f), first + f * 2,
                      exists && (f + p.span <= from.features || feature < from.features - f));
}

// Starts to copy `rows` neighbouring tokens to the rows from `first_row` of the panel at `at`.
FUNCTION void copy_rows(const job *work, source from, row_place place, int rows, int at, panel p,
                        int first_row) {
    if (!ALIGNED) {
        NO_UNROLL
        for (u32 index = own_id(); index < rows * p.depth; index += THREADS) {
            int row = (int)(index / p.depth), feature = (int)(index % p.depth);
            row_place own = {place.outer, place.token + row, place.left - row};
            copy_element(from, own, feature,
                         work->pool + at + panel_offset(p, first_row + row, feature));
        }
        return;
    }
    const int threads = (int)row_threads((int)from.features), sweep = THREADS / threads;
    int row = (int)(own_id() / threads), feature = (int)(own_id() % threads * 8);
    if (sweep > rows && row >= rows)
        return;
    int offset = (int)opaque((u32)(at + panel_offset(p, row, feature))), left = place.left - row;
    UNROLL_READS
    for (int r = 0; r < rows; r += sweep)
        copy_units(work, from, later_row_start(from, place, r), r < left, p, offset, first_row + r);
}

// The same for a whole panel whose rows lie anywhere: those of a step, or without one the tile's.
// Their padding begins at `end`.
FUNCTION void gather_rows(const job *work, source from, const step_data *now, int end, int at,
                          panel p) {
    if (!ALIGNED) {
        NO_UNROLL
        for (u32 index = own_id(); index < p.lines * p.depth; index += THREADS) {
            int row = (int)(index / p.depth), feature = (int)(index % p.depth);
            copy_element(from, now ? other_row(work, *now, end, row) : own_row(work, end, row),
                         feature, work->pool + at + panel_offset(p, row, feature));
        }
        return;
    }
    const int threads = (int)row_threads((int)from.features), sweep = THREADS / threads;
    int row = (int)(own_id() / threads), feature = (int)(own_id() % threads * 8);
    if (sweep > p.lines && row >= p.lines)
        return;
    int offset = (int)opaque((u32)(at + panel_offset(p, row, feature)));
    UNROLL_ROWS
    for (int r = 0; r < p.lines; r += sweep) {
        row_place place = now ? other_row(work, *now, end, row + r) : own_row(work, end, row + r);
        copy_units(work, from, row_start(from, place), place.left > 0, p, offset, r);
    }
}

FUNCTION int first_slice(const job *work) {
    return work->item.slice * (OWNS_KEYS ? work->shape.group : 1);
}

// The keys that are not padding for some query head that shares them.
FUNCTION int used_keys(const job *work) {
    int most = 0;
    NO_UNROLL
    for (int head = 0; head < work->shape.group; head++)
        most = max(most, sequence_of(work, first_slice(work) + head).own_rows);
    return most;
}

// With FUSED, the rows of k are summed over, so its padding must be zeros too.
FUNCTION void copy_own_tensor(const job *work, bool first) {
    source from = open_source(work, true, first, first_slice(work));
    int at = (first ? OWN_FIRST_AT : OWN_AT) + own_buffer(work);
    if (GATHERS_OWN)
        gather_rows(work, from, 0, end_row_of(work), at, row_panel(HEIGHT, features_of(first)));
    else
        copy_rows(work, from, own_row(work, FUSED && first ? used_keys(work) : own_extent(work), 0),
                  HEIGHT, at, row_panel(HEIGHT, features_of(first)), 0);
}

// As one batch.
FUNCTION void copy_own(const job *work) {
    copy_own_tensor(work, true);
    if (work->gives_first)
        copy_own_tensor(work, false);
    commit_copies();
}

#endif
