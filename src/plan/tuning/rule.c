#include "plan/tuning/rule.h"

#include "base/error.h"
#include "base/host.h"

#include <stdlib.h>
#include <string.h>

#define SEPARATORS " ,"

enum {
    MOST_DIGITS = 18,
    MOST_CHOICES = BSP_MOST_PROPERTIES + 1
};

// Folds the case, and closes up "width = 64" and "4 .. 14", but not an open range and its
// neighbour.
static void tighten(const char *line, bsp_text *out) {
    for (const char *at = line; *at; at++) {
        bool follows_dots = at - line >= 2 && strncmp(at - 2, "..", 2) == 0;
        bool is_inner = *at == ' ' && at > line &&
                        (at[-1] == '=' || at[1] == '=' || strncmp(at + 1, "..", 2) == 0 ||
                         (follows_dots && at[1] >= '0' && at[1] <= '9'));
        char folded = bsp_fold(*at);
        if (!is_inner)
            bsp_text_append(out, &folded, 1);
    }
}

// Ends the next word in place. It is "" if there is none.
static char *next_word(char **rest) {
    char *word = *rest + strspn(*rest, SEPARATORS);
    *rest = word + strcspn(word, SEPARATORS);
    if (**rest)
        *(*rest)++ = '\0';
    return word;
}

static blksp_status find_word(const char *what, const char *word, const char *const *choices,
                              int *out) {
    char known[BSP_CLASS_TEXT] = "";
    for (*out = 0; choices[*out]; ++*out) {
        if (strcmp(word, choices[*out]) == 0)
            return BLKSP_OK;
        bsp_append(known, sizeof known, "%s%s", known[0] ? ", " : "", choices[*out]);
    }
    return BSP_INVALID("%s is \"%.64s\", but must be one of %s", what, word, known);
}

// Leaves `out` as it is if there are no digits.
static const char *read_digits(const char *text, int64_t *out) {
    size_t count = (size_t)bsp_min((int64_t)strspn(text, "0123456789"), MOST_DIGITS);
    for (size_t i = 0; i < count; i++)
        *out = (i ? *out * 10 : 0) + (text[i] - '0');
    return text + count;
}

static blksp_status parse_range(const char *name, const char *text, bsp_range *out) {
    *out = (bsp_range){0, INT64_MAX};
    const char *end = read_digits(text, &out->least);
    if (strncmp(end, "..", 2) == 0)
        end = read_digits(end + 2, &out->most);
    else
        out->most = out->least;
    if (end == text || *end || out->least > out->most)
        return BSP_INVALID("%s is \"%.64s\", but must be a whole number or a rising range, as in "
                           "64, 65..256 or 257..",
                           name, text);
    return BLKSP_OK;
}

static blksp_status parse_condition(char *word, unsigned *named, bsp_rule *rule) {
    const bsp_operation *operation = rule->operation;
    char *value = strchr(word, '=');
    if (!value)
        return BSP_INVALID("the condition \"%.64s\" has no value, as in block=64", word);
    *value++ = '\0';
    const char *names[MOST_CHOICES] = {NULL};
    for (int i = 0; i < operation->property_count; i++)
        names[i] = operation->properties[i].name;
    int index, choice;
    BSP_TRY(find_word("a property", word, names, &index));
    if (*named >> index & 1)
        return BSP_INVALID("%s has two conditions, but may have only one", word);
    *named |= 1U << index;
    if (!operation->properties[index].words)
        return parse_range(word, value, &rule->ranges[index]);
    BSP_TRY(find_word(word, value, operation->properties[index].words, &choice));
    rule->ranges[index] = (bsp_range){choice, choice};
    return BLKSP_OK;
}

static blksp_status parse_conditions(char *text, bsp_rule *rule) {
    const char *names[MOST_CHOICES] = {NULL};
    for (size_t i = 0; bsp_operations[i]; i++)
        names[i] = bsp_operations[i]->name;
    int index;
    BSP_TRY(find_word("the operation", next_word(&text), names, &index));
    rule->operation = bsp_operations[index];
    for (int i = 0; i < BSP_MOST_PROPERTIES; i++)
        rule->ranges[i] = (bsp_range){0, INT64_MAX};
    unsigned named = 0;
    for (char *word = next_word(&text); *word; word = next_word(&text))
        BSP_TRY(parse_condition(word, &named, rule));
    return BLKSP_OK;
}

static blksp_status parse_choice(char *text, bsp_rule *rule) {
    const char *names[MOST_CHOICES] = {NULL};
    for (int tier = BLKSP_TIER_AUTO; tier < BSP_TIER_COUNT; tier++)
        names[tier] = blksp_tier_name((blksp_tier)tier);
    int tier;
    BSP_TRY(find_word("the tier", next_word(&text), names, &tier));
    rule->tier = (blksp_tier)tier;
    return bsp_settings_parse(rule->operation, text, &rule->settings);
}

static blksp_status parse_sides(char *text, bsp_rule *out) {
    char *arrow = text ? strstr(text, BSP_RULE_ARROW) : NULL;
    if (!arrow)
        return BSP_INVALID("a rule needs \"" BSP_RULE_ARROW "\" between its conditions and tier");
    *arrow = '\0';
    BSP_TRY(parse_conditions(text, out));
    return parse_choice(arrow + strlen(BSP_RULE_ARROW), out);
}

blksp_status bsp_rule_parse(const char *line, bsp_rule *out) {
    bsp_text text = {0};
    tighten(line, &text);
    blksp_status status = text.status == BLKSP_OK ? parse_sides(text.data, out) : text.status;
    free(text.data);
    return status;
}

bool bsp_rule_covers(const bsp_rule *rule, const bsp_problem_class *problem) {
    bool covers = rule->operation == problem->operation;
    for (int i = 0; covers && i < rule->operation->property_count; i++)
        covers = problem->values[i] >= rule->ranges[i].least &&
                 problem->values[i] <= rule->ranges[i].most;
    return covers;
}

bool bsp_rule_same_conditions(const bsp_rule *a, const bsp_rule *b) {
    return a->operation == b->operation && memcmp(a->ranges, b->ranges, sizeof a->ranges) == 0;
}
