// An element's place in a batch of matrices. The host includes this too, after defining i32.
#ifndef COMMON_PLACE_H
#define COMMON_PLACE_H

typedef struct element_place {
    i32 batch, row, column;
} element_place;

#endif
