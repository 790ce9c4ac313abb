#include "plan/plan.h"

#include "base/error.h"
#include "base/host.h"
#include "jit/fill.h"
#include "jit/pool_fallback.h"
#include "plan/self_test.h"

#include <stdlib.h>
#include <string.h>

enum {
    PIECE_ALIGNMENT = 256
};

#define MOST_SCRATCH_BYTES 0x1p56

static void empty(bsp_plan *plan) {
    for (int i = 0; i < plan->table_count; i++)
        bsp_table_release(&plan->tables[i]);
    for (int i = 0; i < plan->command_count; i++)
        free(plan->commands[i].data);
    *plan = (bsp_plan){.operation = plan->operation, .state = plan->state};
}

void bsp_plan_destroy(bsp_plan *plan) {
    if (!plan)
        return;
    empty(plan);
    free(plan->state);
    free(plan);
}

static blksp_status attempt(void *user, blksp_tier tier, const bsp_settings *settings,
                            bool is_rule) {
    bsp_planner planner = *(const bsp_planner *)user;
    const bsp_operation *operation = planner.request.operation;
    planner.request.tier = tier;
    planner.request.settings = settings;
    planner.is_rule = is_rule;
    empty(planner.plan);
    memset(planner.plan->state, 0, operation->state_bytes);
    return operation->emit(&planner);
}

static blksp_status fill(blksp_context *context, const bsp_call *call, void *problem,
                         bsp_plan *plan) {
    bsp_planner planner = {.context = context, .call = call->checked, .plan = plan};
    const bsp_description *described = &planner.description;
    bsp_settings settings;
    BSP_TRY(call->operation->describe(call->checked, problem, &planner.description));
    BSP_TRY(bsp_settings_parse(call->operation, call->tile, &settings));
    planner.request = (bsp_request){call->operation, problem, described->passes,
                                    .lenient_passes = described->lenient_passes};
    const bsp_tuned_request request = {
        described->problem_class, call->tier, &settings, attempt, &planner, described->dtype};
    // A rule or family that declines while another accepts is no failure of the call.
    bsp_message earlier;
    bsp_save_error(&earlier);
    BSP_TRY(bsp_plan_tuned(context, &request, &plan->tuning));
    bsp_restore_error(&earlier);
    return BLKSP_OK;
}

blksp_status bsp_plan_create(blksp_context *context, const bsp_call *call, bsp_plan **out) {
    bsp_plan *plan = bsp_allocate(1, sizeof *plan);
    if (!plan)
        return BLKSP_ERROR_HOST_MEMORY;
    plan->operation = call->operation;
    plan->state = bsp_allocate(1, call->operation->state_bytes);
    void *problem = bsp_allocate(1, call->operation->problem_bytes);
    blksp_status status =
        plan->state && problem ? fill(context, call, problem, plan) : BLKSP_ERROR_HOST_MEMORY;
    free(problem);
    if (status == BLKSP_OK)
        *out = plan;
    else
        bsp_plan_destroy(plan);
    return status;
}

blksp_status bsp_plan_run(blksp_context *context, const bsp_plan *plan, const bsp_call *call,
                          bsp_memory scratch) {
    bsp_run run; // Clearing the unused entries would be much of a small call's time.
    run.context = context;
    run.plan = plan;
    run.call = call->checked;
    run.scratch = scratch;
    run.is_finished = false;
    for (int i = 0; i < plan->operation->operand_count; i++) {
        const bsp_matrix *operand = call->operands[i];
        run.memory[i] = operand ? operand->memory : NULL;
        run.origin[i] = operand && operand->offset
                            ? (int64_t)(operand->offset / blksp_dtype_size(operand->dtype))
                            : 0;
        run.blocks[i] = NULL;
    }
    if (plan->operation->bind)
        BSP_TRY(plan->operation->bind(&run));
    for (int i = 0; i < plan->command_count && !run.is_finished; i++)
        BSP_TRY(plan->commands[i].enqueue(&run, &plan->commands[i]));
    return BLKSP_OK;
}

blksp_status bsp_command_launch(const bsp_run *run, const bsp_command *command,
                                const bsp_argument *arguments, size_t count) {
    const bsp_launch launch = {command->groups, command->threads, arguments, (int)count};
    int64_t each = command->groups_per_launch ? command->groups_per_launch : command->groups;
    return bsp_kernel_launch_in_parts(run->context, command->kernel, &launch, each);
}

typedef struct choosing {
    bsp_planner *planner;
    bsp_chooser *choose;
    int pass;
    bool needs_kernel;
    bsp_choice *choice;
} choosing;

static blksp_status choose_vetted(const bsp_traits *given, void *user,
                                  const bsp_kernel_spec **spec) {
    const choosing *self = user;
    bsp_planner *planner = self->planner;
    const bsp_traits *own = &planner->context->traits;
    for (bsp_traits traits = *given;;) {
        // A failed self-test is noted in the context, of whose traits `given` may be a copy.
        memcpy(traits.tier_faults, own->tier_faults, sizeof traits.tier_faults);
        BSP_TRY(self->choose(planner, &traits, self->pass, self->choice));
        const bsp_family *family = self->choice->family;
        if (family == planner->plan->family) // An earlier pass has settled it.
            break;
        const bsp_tested_kernel tested = {family->tier, planner->description.dtype,
                                          family->has_small_blocks};
        BSP_TRY(bsp_vet_tier(planner->context, tested));
        if (!own->tier_faults[family->tier]) {
            planner->plan->family = family;
            break;
        }
    }
    *spec = self->needs_kernel ? &self->choice->spec : NULL;
    return BLKSP_OK;
}

blksp_status bsp_plan_choose(bsp_planner *planner, bsp_chooser *choose, int pass, bool needs_kernel,
                             bsp_choice *out, const bsp_kernel **kernel) {
    choosing self = {planner, choose, pass, needs_kernel, out};
    return bsp_kernel_choose(planner->context, choose_vetted, &self, kernel);
}

blksp_status bsp_plan_add(bsp_planner *planner, const bsp_kernel_spec *spec, bsp_command command) {
    bsp_plan *plan = planner->plan;
    if (plan->command_count == BSP_MOST_COMMANDS)
        return BSP_UNSUPPORTED("the plan needs more than %d launches", BSP_MOST_COMMANDS);
    if (spec)
        BSP_TRY(bsp_kernel_get(planner->context, spec, &command.kernel));
    plan->commands[plan->command_count++] = command;
    return BLKSP_OK;
}

blksp_status bsp_plan_add_with_data(bsp_planner *planner, bsp_command command, const void *data,
                                    size_t bytes) {
    BSP_TRY(bsp_plan_add(planner, NULL, command));
    void *copy = bsp_allocate(1, bytes);
    if (!copy)
        return BLKSP_ERROR_HOST_MEMORY;
    planner->plan->commands[planner->plan->command_count - 1].data = memcpy(copy, data, bytes);
    return BLKSP_OK;
}

blksp_status bsp_plan_add_choice(bsp_planner *planner, const bsp_query *query,
                                 const bsp_choice *choice, bsp_command command) {
    if (choice->family->emit)
        return choice->family->emit(planner, query, choice, &command);
    BSP_TRY(bsp_plan_clearing(planner));
    return bsp_plan_add(planner, NULL, command);
}

blksp_status bsp_plan_upload(bsp_planner *planner, const int32_t *words, size_t count,
                             bsp_memory *out) {
    bsp_plan *plan = planner->plan;
    if (plan->table_count == BSP_PLAN_TABLES)
        return BSP_UNSUPPORTED("the plan needs more than %d tables", BSP_PLAN_TABLES);
    BSP_TRY(bsp_table_upload(planner->context, words, count, &plan->tables[plan->table_count]));
    *out = plan->tables[plan->table_count++].memory;
    plan->table_bytes += count * sizeof *words;
    return BLKSP_OK;
}

blksp_status bsp_reserve_scratch(bsp_planner *planner, int64_t matrices, int64_t rows,
                                 int64_t row_bytes, int64_t *at) {
    size_t *total = &planner->plan->scratch_bytes;
    *at = bsp_ceil_div((int64_t)*total, PIECE_ALIGNMENT) * PIECE_ALIGNMENT;
    double bytes = (double)matrices * (double)rows * (double)row_bytes;
    if ((double)*at + bytes > MOST_SCRATCH_BYTES)
        return BSP_UNSUPPORTED("the call needs %.3g bytes of scratch memory or more, which no "
                               "device has",
                               (double)*at + bytes);
    if (bytes > 0)
        *total = (size_t)(*at + matrices * rows * row_bytes);
    return BLKSP_OK;
}

static blksp_status enqueue_clearing(bsp_run *run, const bsp_command *command) {
    return bsp_fill(run->context, run->scratch, (size_t)command->at, 0, (size_t)command->bytes);
}

blksp_status bsp_reserve_zeros(bsp_planner *planner, int64_t matrices, int64_t rows,
                               int64_t row_bytes, int64_t *at) {
    BSP_TRY(bsp_reserve_scratch(planner, matrices, rows, row_bytes, at));
    if (planner->zeros_at >= planner->zeros_end)
        planner->zeros_at = *at;
    planner->zeros_end = (int64_t)planner->plan->scratch_bytes;
    return BLKSP_OK;
}

blksp_status bsp_plan_clearing(bsp_planner *planner) {
    int64_t at = planner->zeros_at, bytes = planner->zeros_end - at;
    planner->zeros_end = 0;
    if (bytes <= 0)
        return BLKSP_OK;
    BSP_TRY(bsp_fill_prepare(planner->context, (size_t)at, (size_t)bytes));
    return bsp_plan_add(planner, NULL, (bsp_command){enqueue_clearing, .at = at, .bytes = bytes});
}
