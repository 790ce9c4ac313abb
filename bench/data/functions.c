#include "data/functions.h"

#include "base/numbers.h"
#include "base/outcome.h"

#include <math.h>
#include <stdlib.h>

#define SIDE 128
#define REACH 16
#define SPELLED(number) #number
#define TEXT(number) SPELLED(number)

static bool is_causal(const ref_attention *attention, ref_pair_place at) {
    (void)attention;
    return at.query >= at.key;
}

static double add_alibi(const ref_attention *attention, ref_pair_place at, double score,
                        double *slope) {
    *slope = 1;
    return score + attention->functions.tensors[0].values[0] * (double)(at.key - at.query);
}

static int64_t count_earlier_keys(int64_t query, int64_t keys) {
    return smaller(query + 1, keys);
}

const function_pair causal_alibi = {{.mask = "return query >= key;",
                                     .score = "return score + tensor0(head) * (key - query);",
                                     .derivative = "return 1;"},
                                    {.mask = is_causal, .score = add_alibi},
                                    count_earlier_keys};

static bool is_neighbour(const ref_attention *attention, ref_pair_place at) {
    (void)attention;
    return llabs(at.query / SIDE - at.key / SIDE) <= REACH &&
           llabs(at.query % SIDE - at.key % SIDE) <= REACH;
}

static int64_t count_neighbours(int64_t query, int64_t keys) {
    int64_t count = 0, left = larger(query % SIDE - REACH, 0);
    int64_t right = smaller(query % SIDE + REACH + 1, SIDE);
    for (int64_t row = larger(query / SIDE - REACH, 0); row <= query / SIDE + REACH; row++)
        count += larger(smaller(row * SIDE + right, keys) - (row * SIDE + left), 0);
    return count;
}

// clang-format off
const function_pair image_neighbourhood = {
    {.mask = "u32 i = query, j = key, side = " TEXT(SIDE) ", reach = " TEXT(REACH) ";\n"
             "return (i / side - j / side + reach <= 2 * reach) &\n"
             "       (i % side - j % side + reach <= 2 * reach);"},
    {.mask = is_neighbour},
    count_neighbours};
// clang-format on

static bool create_slopes(session *s, int64_t heads, operand *out) {
    if (!operand_create(s, BLKSP_F32, (blksp_layout_shape){1, 1, heads, 0}, NULL, out) ||
        !operand_allocate_values(out))
        return false;
    for (int64_t head = 0; head < heads; head++)
        ((float *)out->values)[head] = exp2f(-8.0f * (float)(head + 1) / (float)heads);
    out->tensor = operand_as_vector(out, 1);
    return s->has_no_data || operand_upload(s, out);
}

static bool create_flags(session *s, blksp_layout_shape shape, operand *out) {
    int64_t rows = blocks_over(shape.rows, shape.block);
    int64_t columns = blocks_over(shape.columns, shape.block);
    if (!operand_create(s, BLKSP_BOOL, (blksp_layout_shape){1, rows, columns, 0}, NULL, out))
        return false;
    out->tensor = (blksp_tensor){.buffer = out->tensor.buffer,
                                 .dtype = BLKSP_BOOL,
                                 .rank = 4,
                                 .shape = {1, 1, rows, columns},
                                 .strides = {0, 0, columns, 1}};
    return true;
}

bool functions_create(session *s, const function_pair *pair, blksp_layout_shape shape,
                      function_operands *out) {
    out->functions = pair->text;
    if (!create_slopes(s, shape.batch, &out->slopes) || !create_flags(s, shape, &out->blocks) ||
        !create_flags(s, shape, &out->full_blocks))
        return false;
    out->functions.tensors[0] = pair->text.score ? &out->slopes.tensor : NULL;
    return s->has_no_data ||
           succeeded(blksp_mask_blocks(s->context, &out->functions, shape.rows, shape.columns,
                                       shape.block, shape.block, &out->blocks.tensor,
                                       &out->full_blocks.tensor));
}
