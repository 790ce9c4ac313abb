// Layouts as sets of blocks.
#include "base/error.h"
#include "base/host.h"
#include "blksp/layout_algebra.h"
#include "layout/builder.h"

// Which blocks a combination keeps.
enum {
    ONLY_IN_A = 1,
    ONLY_IN_B = 2,
    IN_BOTH = 4
};

typedef struct column_range {
    const int32_t *next, *end;
} column_range;

// A batch of 1 is broadcast.
static column_range columns_of(const blksp_layout_info *info, int64_t row_over_batches) {
    int64_t row = info->shape.batch == 1 ? row_over_batches % info->block_rows : row_over_batches;
    return (column_range){info->column_indices + info->row_offsets[row],
                          info->column_indices + info->row_offsets[row + 1]};
}

// Takes the smallest column off the two ranges, and tells which of them had it. 0 if both are
// spent.
static unsigned take_column(column_range *a, column_range *b, int32_t *column) {
    int32_t from_a = a->next < a->end ? *a->next : INT32_MAX;
    int32_t from_b = b->next < b->end ? *b->next : INT32_MAX;
    *column = from_a < from_b ? from_a : from_b;
    if (*column == INT32_MAX)
        return 0;
    a->next += from_a == *column;
    b->next += from_b == *column;
    return from_a == from_b ? IN_BOTH : from_a < from_b ? ONLY_IN_A : ONLY_IN_B;
}

// Broadcasting can make a small layout too large, which is refused before it is made.
static int64_t fewest_blocks(int64_t batch, const blksp_layout_info *a, const blksp_layout_info *b,
                             unsigned kept) {
    int64_t in_a = a->block_count * (a->shape.batch == 1 ? batch : 1);
    int64_t in_b = b->block_count * (b->shape.batch == 1 ? batch : 1);
    return kept & ONLY_IN_B ? bsp_max(in_a, in_b) : kept & ONLY_IN_A ? bsp_max(0, in_a - in_b) : 0;
}

static blksp_status add_combined(bsp_builder *builder, const blksp_layout *a, const blksp_layout *b,
                                 unsigned kept) {
    BSP_TRY(bsp_builder_expect_at_least(
        builder, fewest_blocks(builder->grid.shape.batch, &a->info, &b->info, kept)));
    for (int64_t row = 0; row < builder->total_rows; row++) {
        column_range left = columns_of(&a->info, row), right = columns_of(&b->info, row);
        BSP_TRY(bsp_builder_reserve(builder, (left.end - left.next) + (right.end - right.next)));
        int32_t column;
        for (unsigned where; (where = take_column(&left, &right, &column)) != 0;)
            if (where & kept)
                builder->columns[builder->count++] = column;
        BSP_TRY(bsp_builder_end_row(builder));
    }
    return BLKSP_OK;
}

static blksp_status combine(const blksp_layout *a, const blksp_layout *b, unsigned kept,
                            blksp_layout **out) {
    BSP_CLEAR_RESULT(out);
    BSP_REQUIRE(a);
    BSP_REQUIRE(b);
    blksp_layout_shape shape = a->info.shape, other = b->info.shape;
    if (shape.batch == 1)
        shape.batch = other.batch;
    if (other.batch == 1)
        other.batch = shape.batch;
    if (!bsp_same_shape(shape, other))
        return BSP_INVALID("a is " BSP_SHAPE " and b is " BSP_SHAPE ", but they must have the same "
                           "shape and block size, except for a batch of 1",
                           BSP_SHAPE_VALUES(a->info.shape), BSP_SHAPE_VALUES(b->info.shape));
    bsp_builder builder;
    BSP_TRY(bsp_builder_begin_from(shape, a, b, &builder));
    return bsp_builder_finish(&builder, add_combined(&builder, a, b, kept), out);
}

blksp_status blksp_layout_union(const blksp_layout *a, const blksp_layout *b, blksp_layout **out) {
    return combine(a, b, ONLY_IN_A | ONLY_IN_B | IN_BOTH, out);
}

blksp_status blksp_layout_intersection(const blksp_layout *a, const blksp_layout *b,
                                       blksp_layout **out) {
    return combine(a, b, IN_BOTH, out);
}

blksp_status blksp_layout_difference(const blksp_layout *a, const blksp_layout *b,
                                     blksp_layout **out) {
    return combine(a, b, ONLY_IN_A, out);
}

bool blksp_layout_is_equal(const blksp_layout *a, const blksp_layout *b) {
    return a && b && bsp_layout_equal(a, b);
}

bool blksp_layout_is_subset(const blksp_layout *a, const blksp_layout *b) {
    if (!a || !b || !bsp_same_shape(a->info.shape, b->info.shape))
        return false;
    for (int64_t row = 0; row < a->info.shape.batch * a->info.block_rows; row++) {
        column_range left = columns_of(&a->info, row), right = columns_of(&b->info, row);
        int32_t column;
        while (left.next < left.end)
            if (take_column(&left, &right, &column) == ONLY_IN_A)
                return false;
    }
    return true;
}
