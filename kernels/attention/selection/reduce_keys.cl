// Adds up the gradients of k and v of the tiles that order.cl has cut into pieces, in the pieces'
// order. Each piece has a work-group, which takes its share of the tile's elements.
//
// It has no options.
#define HAS_SELECTION 1

#include "kernels/attention/epilogue.h"
#include "kernels/attention/helpers/arguments.h"

KERNEL(HELPER_THREADS)
attention_reduce_keys(const attention_arguments shape, GLOBAL const int *RESTRICT schedule,
                      GLOBAL u8 *scratch, GLOBAL u8 *RESTRICT out, GLOBAL u8 *RESTRICT second_out) {
    tables t = {schedule, 0, 0, 0, scratch};
    work_item item = find_item(shape, t, group_id() * shape.parts);
    if (!has_slot(item))
        return;
    int pitch = shape.features + shape.value_features;
    i64 elements = (i64)min(shape.height, shape.keys - item.first_token) * pitch;
    i64 slot_floats = (i64)shape.height * pitch;
    GLOBAL const float *RESTRICT partial = (GLOBAL const float *)(scratch + shape.partial_o_at) +
                                           (item.slot - item.split) * slot_floats;
    for (i64 i = item.split * HELPER_THREADS + local_id(); i < elements;
         i += item.splits * HELPER_THREADS) {
        int feature = (int)(i % pitch);
        bool of_values = feature >= shape.features;
        attention_view view = of_values ? shape.second_out : shape.out;
        if (!view.present)
            continue;
        float sum = 0;
#pragma unroll 8
        for (int split = 0; split < item.splits; split++)
            sum += partial[split * slot_floats + i];
        store_scaled(target_in(shape, shape.dtype, of_values ? second_out : out, view,
                               shape.heads / shape.group, item.slice, alarm_of(shape, scratch)),
                     item.first_token + (int)(i / pitch),
                     of_values ? feature - shape.features : feature, sum, 1);
    }
}
