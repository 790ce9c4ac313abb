// One rule: "matmul block=64 density=4..14 -> hopper width=256,group=2".
#ifndef BSP_TUNING_RULE_H
#define BSP_TUNING_RULE_H

#include "plan/operation.h"

#define BSP_RULE_ARROW "->"

typedef struct bsp_range {
    int64_t least, most;
} bsp_range;

typedef struct bsp_rule {
    const bsp_operation *operation;
    bsp_range ranges[BSP_MOST_PROPERTIES];
    blksp_tier tier;
    bsp_settings settings;
} bsp_rule;

// `line` has no comment, and no white space but single blanks.
blksp_status bsp_rule_parse(const char *line, bsp_rule *out);

bool bsp_rule_covers(const bsp_rule *rule, const bsp_problem_class *problem);
bool bsp_rule_same_conditions(const bsp_rule *a, const bsp_rule *b);

// Lower case by ASCII, whatever the locale.
static inline char bsp_fold(char c) {
    return (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
}

#endif
