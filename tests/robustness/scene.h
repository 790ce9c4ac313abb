// A context with the arguments for any call. It counts the arguments that a call draws, and can
// spoil one of them.
#ifndef SCENE_H
#define SCENE_H

#include "blksp/blksp.h"

enum {
    BATCH = 2,
    SIDE = 256,
    BLOCK = 64,
    MOST_TENSORS = 32
};

// All but SQUARE are named for how they differ from it.
typedef enum layout_name {
    SQUARE,
    OTHER_BLOCKS,
    ONE_BATCH,
    SMALL_BLOCKS,
    TWICE_THE_BATCH,
    SPLIT_ROWS,
    VERY_WIDE,
    ODD_SHAPE,
    BLOCKS_OF_SIX,
    LAYOUT_COUNT
} layout_name;

typedef struct layout_set {
    blksp_layout *layouts[LAYOUT_COUNT];
} layout_set;

layout_set create_layouts(void);
void release_layouts(layout_set *set);

typedef enum flaw {
    NO_FLAW,
    IS_NULL,
    NO_BUFFER,
    FOREIGN_BUFFER,
    SHORT_BUFFER,
    MISALIGNED,
    NO_DTYPE,
    OFFSET_OVERFLOWS,
    SHAPE_OVERFLOWS,
    NEGATIVE_EXTENT,
    // Some calls may accept the rest.
    OTHER_DTYPE,
    OTHER_SHAPE,
    OTHER_FORM,
    FLAW_COUNT
} flaw;

typedef struct scene {
    blksp_context *context;
    blksp_buffer *buffer, *foreign_buffer;
    const layout_set *layouts;
    blksp_tensor tensors[MOST_TENSORS];
    int tensor_count, argument_count;
    blksp_layout *made;
    flaw flaw;
    int flawed_argument;
    const blksp_tensor *withheld; // What NULL stood in for.
    bool is_spoilt;               // The flaw suited that argument.
} scene;

// The simulated kernels would fail the self-test, so the context leaves it out.
scene open_scene(const char *device, const layout_set *layouts);
void close_scene(scene *s);

// Makes the device as it was when it was opened. No plan may be left.
void forget_kernels(const char *device);

typedef struct step {
    const char *name;
    blksp_status (*run)(scene *s);
    bool may_recover; // It can do without something that fails.
} step;

// A call of each kind that the API has. Ends with a NULL name.
extern const step tour[];

blksp_status run_step(scene *s, const step *which);

// Arguments. Each tensor has memory of its own.
void *required(scene *s, const void *pointer);
const blksp_tensor *sparse(scene *s, blksp_dtype dtype, layout_name name);
const blksp_tensor *dense(scene *s, blksp_dtype dtype, int64_t batch, int64_t rows,
                          int64_t columns);
const blksp_tensor *vector(scene *s, blksp_dtype dtype, int64_t length);

// Wraps the drawing of a tensor that may be NULL.
const blksp_tensor *optional(scene *s, const blksp_tensor *tensor);

#endif
