// The producer's loads of a gathered X. TMA cannot gather, so its threads copy the rows to where
// TMA would have put them, in units of 16 bytes.
#ifndef MATMUL_SM90_GATHER_CUH
#define MATMUL_SM90_GATHER_CUH

#include "kernels/matmul/sm90/shape.cuh"

// The gathered rows are the outer axis of the panel, and their elements the inner one.
#define PANEL_ROWS (X_DEPTH_MAJOR ? HEIGHT : DEPTH)
#define PANEL_CHUNKS ((X_DEPTH_MAJOR ? DEPTH : HEIGHT) / X_SPAN)
#define ROW_LANES (X_SPAN / 8)
#define ROWS_AT_ONCE (PRODUCERS / ROW_LANES)

// Those of a panel that one lane copies from, or -1 past the group.
struct lane_rows {
    int at[PANEL_ROWS / ROWS_AT_ONCE];
};

FUNCTION int panel_row(int i) {
    return local_id() % PRODUCERS / ROW_LANES + i * ROWS_AT_ONCE;
}

// `list` has the panel's rows, of which `count` lie within the group.
FUNCTION lane_rows fetch_rows(const int *list, int count) {
    lane_rows rows;
    UNROLL
    for (int i = 0; i < PANEL_ROWS / ROWS_AT_ONCE; i++)
        rows.at[i] = panel_row(i) < count ? __ldg(list + panel_row(i)) : -1;
    return rows;
}

// Fills the panel at `target` from element `first` of each row, and arrives at `barrier`.
FUNCTION void gather_panel(const matmul_arguments &shape, const u8 *x, const lane_rows &rows,
                           int first, u32 target, u32 barrier) {
    int own = local_id() % ROW_LANES * 8;
    int left = (X_DEPTH_MAJOR ? shape.depth : shape.rows) - first - own;
    // Otherwise each row's 64-bit offset is kept from step to step, and 128 rows spill.
    u32 pitch = opaque(2 * (u32)(X_DEPTH_MAJOR ? shape.x.line_inner : shape.x.depth_inner));
    const u8 *start = x + 2 * (shape.x.origin + first + own);
    UNROLL
    for (int i = 0; i < PANEL_ROWS / ROWS_AT_ONCE; i++) {
        const u8 *source = start + (u64)(u32)max(rows.at[i], 0) * pitch;
        u32 place = target + swizzled(2 * (panel_row(i) * X_SPAN + own), 2 * X_SPAN);
        UNROLL
        for (int chunk = 0; chunk < PANEL_CHUNKS; chunk++)
            copy_or_clear(place + chunk * chunk_bytes(X_PANEL), source + 2 * chunk * X_SPAN,
                          rows.at[i] >= 0 && chunk * X_SPAN < left);
    }
    mbarrier_arrive_after_copies(barrier);
}

#endif
