#include "plan/tuning/tuning.h"

#include "base/error.h"
#include "base/os.h"
#include "jit/embedded.h"
#include "plan/cache.h"
#include "plan/tuning/reader.h"
#include "runtime/context.h"

#include <stdlib.h>
#include <string.h>

#define TABLES "src/plan/tuning/tables/"

typedef struct placed_rule {
    bsp_rule rule;
    const char *file;
    int line;
} placed_rule;

struct bsp_tuning {
    blksp_tuning_info info;
    placed_rule *rules;
    int count, capacity;
    char path[BSP_PATH_SIZE], problem[BSP_PATH_SIZE + 512];
};

static blksp_status add_rule(bsp_tuning *self, const char *file, const bsp_tuning_reader *reader) {
    if (self->count == self->capacity) {
        int capacity = 2 * self->capacity + 32;
        placed_rule *rules = bsp_reallocate(self->rules, (size_t)capacity, sizeof *rules);
        if (!rules)
            return BLKSP_ERROR_HOST_MEMORY;
        self->rules = rules;
        self->capacity = capacity;
    }
    self->rules[self->count++] = (placed_rule){reader->rule, file, reader->number};
    return BLKSP_OK;
}

static blksp_status add_rules(bsp_tuning *self, const blksp_device_info *device, const char *file,
                              const char *text) {
    int faults = 0;
    bsp_tuning_reader reader = {.rest = text};
    while (bsp_tuning_next_line(&reader)) {
        if (reader.kind == BSP_LINE_FAULTY && faults++ == 0)
            bsp_format(self->problem, sizeof self->problem, "%s:%d: %s", file, reader.number,
                       blksp_last_error());
        if (reader.kind != BSP_LINE_RULE || !bsp_section_has_device(&reader.section, device))
            continue;
        if (bsp_section_has_driver(&reader.section, device))
            BSP_TRY(add_rule(self, file, &reader));
        else if (file == self->path)
            self->info.other_driver_rules++;
    }
    if (faults > 1)
        bsp_append(self->problem, sizeof self->problem,
                   " (the first of %d lines that are passed over)", faults);
    return reader.status;
}

static blksp_status add_file(bsp_tuning *self, const blksp_device_info *device, bool must_exist) {
    bsp_text text = {0};
    bool exists;
    blksp_status status = bsp_tuning_read_file(self->path, &text, &exists);
    if (status == BLKSP_OK && !exists && must_exist)
        status = BSP_INVALID("%s: there is no such file", self->path);
    if (status == BLKSP_ERROR_INVALID_ARGUMENT) {
        bsp_format(self->problem, sizeof self->problem, "%s", blksp_last_error());
        status = BLKSP_OK;
    } else if (status == BLKSP_OK) {
        status = add_rules(self, device, self->path, text.data);
    }
    free(text.data);
    self->info.path = self->path;
    self->info.rules = self->count - self->info.builtin_rules;
    return status;
}

static bool find_usual_path(char path[BSP_PATH_SIZE]) {
    const char *folder = bsp_environment_xdg("XDG_CONFIG_HOME"), *home = bsp_environment("HOME");
    return (folder || home) && bsp_format(path, BSP_PATH_SIZE, "%s%s/blksp/tuning.txt",
                                          folder ? folder : home, folder ? "" : "/.config");
}

static blksp_status fill(bsp_tuning *self, const blksp_device_info *device, const char *source) {
    if (source && strcmp(source, "none") == 0)
        return BLKSP_OK;
    // The built-in tables name an architecture, with or without the size of its L2 cache.
    blksp_device_info kinds[] = {*device, *device};
    bsp_format(kinds[0].name, sizeof kinds[0].name, "%s", device->architecture);
    bsp_format(kinds[1].name, sizeof kinds[1].name, "%s with %d MiB", device->architecture,
               (int)(device->cache_bytes >> 20));
    for (const bsp_embedded_file *file = bsp_embedded_files; file->path; file++)
        for (size_t i = 0; i < BSP_COUNT(kinds); i++)
            if (strncmp(file->path, TABLES, strlen(TABLES)) == 0)
                BSP_TRY(add_rules(self, &kinds[i], file->path, file->text));
    self->info.builtin_rules = self->count;
    if (!source)
        return find_usual_path(self->path) ? add_file(self, device, false) : BLKSP_OK;
    if (strcmp(source, "builtin") == 0)
        return BLKSP_OK;
    bsp_format(self->path, sizeof self->path, "%s", source);
    return add_file(self, device, true);
}

blksp_status bsp_tuning_load(const blksp_device_info *device, const char *source,
                             bsp_tuning **out) {
    bsp_tuning *self = bsp_allocate(1, sizeof *self);
    if (!self)
        return BLKSP_ERROR_HOST_MEMORY;
    bsp_message earlier;
    bsp_save_error(&earlier);
    blksp_status status =
        fill(self, device, source && *source ? source : bsp_environment("BLKSP_TUNING"));
    if (status != BLKSP_OK) {
        bsp_tuning_destroy(self);
        return status;
    }
    bsp_restore_error(&earlier);
    self->info.problem = self->problem[0] ? self->problem : NULL;
    *out = self;
    return BLKSP_OK;
}

void bsp_tuning_destroy(bsp_tuning *tuning) {
    if (tuning)
        free(tuning->rules);
    free(tuning);
}

const blksp_tuning_info *blksp_context_tuning(const blksp_context *context) {
    return context ? &context->tuning->info : NULL;
}

blksp_status blksp_context_set_tuning(blksp_context *context, const char *source) {
    BSP_REQUIRE(context);
    bsp_tuning *tuning;
    BSP_TRY(bsp_tuning_load(&context->traits.info, source, &tuning));
    bsp_tuning_destroy(context->tuning);
    context->tuning = tuning;
    context->tuning_problem = tuning->info.problem;
    bsp_plan_cache_drop_unheld(context);
    return BLKSP_OK;
}

static bool applies(const bsp_rule *rule, const bsp_tuned_request *request) {
    return bsp_rule_covers(rule, &request->problem) &&
           (request->tier == BLKSP_TIER_AUTO || rule->tier == BLKSP_TIER_AUTO ||
            rule->tier == request->tier);
}

// False if no rule gave a plan. Whatever the cause, the defaults get their chance.
static bool plan_by_rule(const bsp_tuning *tuning, const bsp_tuned_request *request,
                         bsp_tuning_note *out) {
    for (int i = tuning->count - 1; i >= 0; i--) {
        const placed_rule *placed = &tuning->rules[i];
        const bsp_rule *rule = &placed->rule;
        blksp_tier tier = rule->tier == BLKSP_TIER_AUTO ? request->tier : rule->tier;
        if (applies(rule, request) &&
            request->attempt(request->user, tier, &rule->settings, true) == BLKSP_OK) {
            // The end of a long path says the most.
            size_t length = strlen(placed->file), room = sizeof out->rule - 16;
            bsp_format(out->rule, sizeof out->rule, "%s:%d",
                       placed->file + (length > room ? length - room : 0), placed->line);
            return true;
        }
    }
    return false;
}

blksp_status bsp_plan_tuned(const blksp_context *context, const bsp_tuned_request *asked,
                            bsp_tuning_note *out) {
    bsp_tuned_request request = *asked;
    // Gradients in f16 are often subnormal. Those of bf16 are below 1e-38.
    if (request.tier == BLKSP_TIER_AUTO && request.dtype == BLKSP_F16 &&
        context->traits.unit_flushes_f16)
        request.tier = BLKSP_TIER_PORTABLE;
    // The device's rules were not measured on the GPU that an emulation stands for.
    bool has_rules = context->tuning && context->tuning->count > 0 && !context->traits.emulated &&
                     request.settings->count == 0;
    if (!has_rules || !plan_by_rule(context->tuning, &request, out)) {
        BSP_TRY(request.attempt(request.user, request.tier, request.settings, false));
        out->rule[0] = '\0';
    }
    bsp_class_format(&request.problem, out->problem_class);
    return BLKSP_OK;
}
