// Every map has the dimensions (inner, outer, outer block, inner block or chunk, batch or block).
#include "ops/matmul/families/sm90/tensor_maps.h"

#include "base/error.h"
#include "base/host.h"

#include <string.h>

enum {
    WIDEST_SPAN_BYTES = 128,
    WHOLE_AXIS = 31, // A shift that leaves all of a position in the axis' first dimension.
};

static int widest_span(const bsp_operand *operand) {
    return WIDEST_SPAN_BYTES / (int)blksp_dtype_size(operand->dtype);
}

static bsp_box box_of(const bsp_operand *operand, int block, int lines, int depth) {
    int inner = operand->access.depth_major ? depth : lines;
    int span = (int)bsp_min(bsp_min(inner, widest_span(operand)), operand->layout ? block : inner);
    return (bsp_box){span, operand->access.depth_major ? lines : depth, inner / span};
}

bsp_boxes bsp_matmul_boxes(const bsp_matmul_problem *problem, const bsp_sm90_tile *own) {
    const bsp_tile *tile = &own->tile;
    int block = problem->block, segment = bsp_tile_segment(problem, tile);
    bool x_on_m = tile->height >= BSP_WGMMA_M;
    bsp_boxes boxes = {
        .x = box_of(&problem->x, block, bsp_x_piece(problem, tile),
                    tile->depth / bsp_tile_blocks_deep(problem, tile)),
        .y = box_of(&problem->y, block, segment, tile->depth),
        .epilogue_side = (int)bsp_min(x_on_m ? tile->width / own->across : tile->height,
                                      widest_span(&problem->c)),
    };
    // Shared memory interleaves the chunks of its segments, which one box cannot.
    if (problem->y.access.depth_major && segment < tile->width)
        boxes.y.chunks = 1;
    if (problem->x.access.depth_major && bsp_x_piece(problem, tile) < tile->height)
        boxes.x.chunks = 1;
    int piece = problem->c.layout ? block : BSP_WGMMA_M;
    int rows = (int)bsp_min(x_on_m ? BSP_WGMMA_M : boxes.epilogue_side, piece);
    int columns = (int)bsp_min(x_on_m ? boxes.epilogue_side : BSP_WGMMA_M, piece);
    boxes.c = box_of(&problem->c, block, rows, columns);
    boxes.c.chunks = 1;
    return boxes;
}

static void set_dimension(bsp_tensor_view *view, int index, int64_t extent, int64_t stride,
                          int box) {
    view->extents[index] = (uint64_t)extent;
    view->strides[index] = extent > 1 ? (uint64_t)stride * (uint64_t)view->element_bytes : 16;
    view->box[index] = (uint32_t)box;
}

static void describe_dense(const bsp_operand *operand, bsp_box box, bsp_tensor_view *view,
                           matmul_map_axes *axes) {
    const matmul_operand *access = &operand->access;
    int64_t inner = access->depth_major ? operand->depth : operand->lines;
    // Chunks as a dimension would read past a row that ends within one.
    bool chunked = box.chunks > 1 && inner % box.span == 0;
    axes->inner_shift = chunked ? bsp_log2(box.span) : WHOLE_AXIS;
    axes->outer_shift = WHOLE_AXIS;
    axes->box_chunks = chunked ? box.chunks : 1;
    set_dimension(view, 0, chunked ? box.span : inner, 1, box.span);
    set_dimension(view, 1, access->depth_major ? operand->lines : operand->depth,
                  access->depth_major ? access->line_inner : access->depth_inner, box.outer);
    set_dimension(view, 2, 1, 0, 1);
    set_dimension(view, 3, chunked ? inner / box.span : 1, box.span, axes->box_chunks);
    set_dimension(view, 4, operand->batch, access->batch, 1);
}

static void describe_compressed(const bsp_operand *operand, bsp_box box, bsp_tensor_view *view,
                                matmul_map_axes *axes) {
    const blksp_layout_info *info = &operand->layout->info;
    int side = info->shape.block, outer = (int)bsp_min(box.outer, side);
    int64_t area = (int64_t)side * side;
    axes->inner_shift = axes->outer_shift = bsp_log2(side);
    axes->box_chunks = box.span == side ? box.chunks : 1;
    set_dimension(view, 0, side, 1, box.span);
    set_dimension(view, 1, side, side, outer);
    set_dimension(view, 2, operand->sparse ? 1 : info->block_rows, area * info->block_columns,
                  box.outer / outer);
    set_dimension(view, 3, operand->sparse ? 1 : info->block_columns, area, axes->box_chunks);
    set_dimension(view, 4, operand->sparse ? info->block_count : operand->batch,
                  operand->sparse ? area : operand->access.batch, 1);
}

int bsp_edge_depth(const bsp_matmul_problem *problem, const bsp_tile *tile,
                   const bsp_operand *input) {
    int depth = (int)bsp_min(tile->depth, problem->block);
    return input->layout && problem->depth % depth != 0 ? depth : 0;
}

// A box of these is one chunk, within one block along the depth. The second map's blocks end where
// the matrix ends in its last, and TMA fills what lies beyond a map with zeros.
static void describe_edges(const bsp_matmul_problem *problem, const bsp_operand *input, int depth,
                           bsp_tensor_view view, bsp_tensor_view edges[2]) {
    bool depth_major = input->access.depth_major;
    view.box[3] = 1;
    if (!depth_major) {
        view.box[1] = (uint32_t)depth;
        view.box[2] = 1;
    }
    edges[0] = edges[1] = view;
    edges[1].extents[depth_major ? 0 : 1] = (uint64_t)(problem->depth % problem->block);
}

// Row r of the window at position p is row r + p - WINDOW_ROWS of the matrix. The kernel asks only
// for rows that exist. Gives the map's lead.
static size_t add_window(bsp_tensor_view *view) {
    view->extents[2] = view->extents[1] + 1;
    view->extents[1] = WINDOW_ROWS;
    view->strides[2] = view->strides[1];
    return WINDOW_ROWS * view->strides[1];
}

static void describe_groups(const bsp_matmul_problem *problem, bsp_matmul_maps *out) {
    bsp_tensor_view *views = out->views;
    if (problem->grouping == GROUPED_DEPTH) {
        out->leads[BSP_OPERAND_X] = add_window(&views[BSP_OPERAND_X]);
        out->leads[BSP_OPERAND_Y] = add_window(&views[BSP_OPERAND_Y]);
    } else {
        out->leads[BSP_OPERAND_C] = add_window(&views[BSP_OPERAND_C]);
    }
    if (problem->is_gated)
        set_dimension(&views[BSP_OPERAND_Y], 2, 2, problem->y.access.up, 1);
    if (problem->gathers)
        views[BSP_OPERAND_X] = (bsp_tensor_view){0};
}

void bsp_matmul_maps_describe(const bsp_matmul_problem *problem, const bsp_sm90_tile *own,
                              bsp_matmul_maps *out) {
    bsp_boxes all = bsp_matmul_boxes(problem, own);
    const bsp_box boxes[] = {all.x, all.y, all.c};
    const bsp_operand *operands[] = {&problem->x, &problem->y, &problem->c};
    memset(out, 0, sizeof *out);
    for (size_t i = 0; i < BSP_COUNT(operands); i++) {
        bsp_tensor_view *view = &out->views[i];
        view->element_bytes = (int)blksp_dtype_size(operands[i]->dtype);
        view->swizzle_bytes = boxes[i].span * view->element_bytes;
        out->axes[i].batched = operands[i]->batch > 1;
        if (operands[i]->layout)
            describe_compressed(operands[i], boxes[i], view, &out->axes[i]);
        else
            describe_dense(operands[i], boxes[i], view, &out->axes[i]);
        // No step names an empty operand, and it cannot be encoded.
        if (operands[i]->bytes == 0)
            *view = (bsp_tensor_view){0};
    }
    if (problem->grouping)
        describe_groups(problem, out);
    if (problem->keeps_copy) {
        out->views[BSP_OPERAND_COPY] = out->views[BSP_OPERAND_C];
        out->leads[BSP_OPERAND_COPY] = out->leads[BSP_OPERAND_C];
        if (problem->is_gated)
            set_dimension(&out->views[BSP_OPERAND_COPY], 4, 2, problem->c.access.up, 1);
    }
    for (size_t i = 0; i < BSP_EDGE_MAPS / 2; i++) {
        int depth = bsp_edge_depth(problem, &own->tile, operands[i]);
        if (depth > 0 && operands[i]->bytes > 0)
            describe_edges(problem, operands[i], depth, out->views[i],
                           &out->views[BSP_MAIN_MAPS + 2 * i]);
    }
}

blksp_status bsp_matmul_maps_aim(const bsp_run *run, bsp_matmul_maps *maps, bsp_operand_maps *out) {
    const bsp_device *device = run->context->device;
    memcpy(out->axes, maps->axes, sizeof out->axes);
    for (int i = 0; i < BSP_MAPS; i++) {
        int edge = i - BSP_MAIN_MAPS;
        int operand = edge < 0 ? i : edge / 2;
        bsp_tensor_map *map = edge < 0 ? &out->maps[i] : &out->edges[edge];
        const bsp_tensor_view *aimed = &maps->views[i];
        size_t offset =
            (size_t)(run->origin[operand] * aimed->element_bytes) - maps->leads[operand];
        if (aimed->element_bytes == 0 ||
            (aimed->memory == run->memory[operand] && aimed->offset == offset)) {
            memcpy(map, maps->encoded[i], sizeof *map);
            continue;
        }
        bsp_tensor_view view = *aimed;
        view.memory = run->memory[operand];
        view.offset = offset;
        BSP_TRY(device->backend->encode_tensor_map(device->native, &view, map));
        memcpy(maps->encoded[i], map, sizeof *map);
        maps->views[i] = view;
    }
    return BLKSP_OK;
}
