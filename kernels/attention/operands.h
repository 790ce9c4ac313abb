// The operands of every attention pass, in every family. Both sides include this file.
#ifndef ATTENTION_OPERANDS_H
#define ATTENTION_OPERANDS_H

#include "kernels/attention/score_arguments.h"

// Each macro gets a type and a name. FIRST and VALUE are for structs, which are passed by value, IN
// for memory that is only read, and OUT for other memory. Memory that a problem lacks is NULL. Each
// `_blocks` is the BSP_TABLE_ROWS of a compressed tensor's layout.
//
// OpenCL promises room for only 1024 bytes of parameters, and these nearly fill it. More can go
// into a table on the device, as `terms` does, or into scratch.
// clang-format off
#define ATTENTION_OPERANDS(FIRST, VALUE, IN, OUT)                                                  \
    FIRST(attention_arguments, shape) IN(int, schedule)                                            \
    IN(int, query_bounds) IN(int, key_bounds) IN(int, page_table) IN(float, sinks)                 \
    OUT(u8, scratch) OUT(u8, out) OUT(u8, second_out)                                              \
    IN(u8, q) IN(u8, k) IN(u8, v) IN(u8, grad_o)                                                   \
    VALUE(score_arguments, features)                                                               \
    IN(u8, mask) IN(int, mask_blocks) IN(u8, bias) IN(int, bias_blocks)                            \
    OUT(u8, grad_bias) IN(int, grad_bias_blocks)                                                   \
    IN(relative_terms, terms) IN(u8, query_relations) IN(u8, key_relations)                        \
    IN(u8, query_validity) IN(u8, key_validity)
// clang-format on

#define FIRST_PARAMETER(type, name) const type name
#define VALUE_PARAMETER(type, name) , const type name
#define IN_PARAMETER(type, name) , GLOBAL const type *RESTRICT name
#define OUT_PARAMETER(type, name) , GLOBAL type *RESTRICT name

// A kernel's parameters.
#define ATTENTION_PARAMETERS \
    ATTENTION_OPERANDS(FIRST_PARAMETER, VALUE_PARAMETER, IN_PARAMETER, OUT_PARAMETER)

#endif
