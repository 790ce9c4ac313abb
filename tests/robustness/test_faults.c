// Every host allocation and every driver call of the tour fails in turn.
#include "backends/opencl/device.h"
#include "base/error.h"
#include "blksp/opencl.h"
#include "runtime/context.h"
#include "support.h"

static const char *const fault_names[] = {"host memory", "driver memory", "driver"};

typedef struct trial {
    const char *device;
    const step *step;
    fault_kind kind;
    int calls;
    bool lasts;
} trial;

static bool suits(const trial *t, blksp_status status) {
    if (status == BLKSP_OK)
        return t->step->may_recover;
    if (blksp_last_error()[0] == '\0')
        return false;
    if (t->kind == HOST_MEMORY_FAULT)
        return status == BLKSP_ERROR_HOST_MEMORY && strstr(blksp_last_error(), "host memory");
    // NVRTC's memory is the host's.
    if (t->kind == DRIVER_MEMORY_FAULT)
        return status == BLKSP_ERROR_DEVICE_MEMORY || status == BLKSP_ERROR_HOST_MEMORY;
    return status == BLKSP_ERROR_DRIVER || status == BLKSP_ERROR_COMPILE;
}

// Releasing a context waits for its queue, and has nobody to tell if that fails.
static bool is_unreportable(const trial *t, const char *call) {
    return strcmp(t->step->name, "new_context") == 0 &&
           (strcmp(call, "StreamSynchronize") == 0 || strcmp(call, "Flush") == 0);
}

// False if the step made too few calls to meet the fault.
static bool survives(const trial *t) {
    usage before = usage_at_rest(t->device);
    layout_set layouts = create_layouts();
    scene s = open_scene(t->device, &layouts);
    bsp_set_error("%s", "");
    start_fault(t->kind, t->calls, t->lasts);
    blksp_status status = run_step(&s, t->step);
    const char *call = end_fault();

    char what[256];
    bsp_format(what, sizeof what, "%s, with a %s%s fault in call %d (%s),", t->step->name,
               t->lasts ? "lasting " : "", fault_names[t->kind], t->calls, call ? call : "none");
    if (call ? !suits(t, status) && !is_unreportable(t, call) : status != BLKSP_OK)
        fail_msg("%s gives %s \"%s\"", what, blksp_status_name(status), blksp_last_error());
    // A lasting fault stands for a lost device, after which there is only releasing to do.
    if (t->lasts)
        start_fault(t->kind, 0, true);
    else if (run_step(&s, t->step) != BLKSP_OK)
        fail_msg("%s fails again: %s", what, blksp_last_error());
    close_scene(&s);
    release_layouts(&layouts);
    end_fault();
    assert_no_leak(before, usage_at_rest(t->device), what);
    return call != NULL;
}

// Gives the number of calls that failed.
static int fail_each_call(const char *device, const step *which, fault_kind kind, bool lasts) {
    trial t = {device, which, kind, 0, lasts};
    while (survives(&t))
        t.calls++;
    return t.calls;
}

static int inject_everywhere(const char *device, const step *which) {
    int faults = 0;
    for (fault_kind kind = 0; kind < FAULT_KINDS; kind++) {
        faults += fail_each_call(device, which, kind, false);
        faults += fail_each_call(device, which, kind, true);
    }
    return faults;
}

static void each_call_fails_in_turn(void **state) {
    int faults_injected = 0;
    for (const step *which = tour; which->name; which++)
        faults_injected += inject_everywhere(*state, which);
    print_message("%d faults\n", faults_injected);
    assert_true(faults_injected > 1000);
}

static blksp_status long_copies(scene *s) {
    static char host[17 << 20];
    BSP_TRY(blksp_buffer_write(s->context, s->buffer, 0, host, sizeof host));
    return blksp_buffer_read(s->context, s->buffer, 0, host, sizeof host);
}

static void staging_fails_in_turn(void **state) {
    setenv("BLKSP_STAGING", "1", 1);
    const step staging = {"staging", long_copies, true};
    assert_true(fail_each_call(*state, &staging, HOST_MEMORY_FAULT, false) > 0);
    assert_true(fail_each_call(*state, &staging, DRIVER_FAULT, false) > 0);
    isolate(NULL);
}

// One global row gives tiles that start early or are split. The tour's layouts are too even.
static blksp_status plan_skewed(scene *s, int64_t columns, const char *tile) {
    const int64_t side = 16384;
    const blksp_pattern_options band = {.window = BLOCK};
    blksp_layout *layout;
    BSP_TRY(blksp_layout_longformer((blksp_layout_shape){1, side, side, BLOCK}, 1,
                                    (const int32_t[]){5}, &band, &layout));
    const blksp_tensor a = blksp_tensor_compressed(NULL, BLKSP_BF16, layout);
    const blksp_tensor b = blksp_tensor_dense(NULL, BLKSP_BF16, 1, side, columns);
    const blksp_matmul_options options = {sizeof options, .tile = tile};
    blksp_matmul_plan *plan;
    blksp_status status = blksp_matmul_plan_create(s->context, &a, &b, &b, &options, &plan);
    blksp_matmul_plan_destroy(plan);
    blksp_layout_release(layout);
    return status;
}

static blksp_status long_tiles_in_panels(scene *s) {
    return plan_skewed(s, 512, "split=0,panel=256");
}

static blksp_status split_groups(scene *s) {
    bool has_groups = s->context->traits.info.best_tier == BLKSP_TIER_HOPPER;
    return plan_skewed(s, 128, has_groups ? "split=1,group=2" : "split=1");
}

static blksp_status one_row_times_sparse(scene *s) {
    return blksp_matmul(s->context, 1, dense(s, BLKSP_BF16, BATCH, 1, SIDE),
                        sparse(s, BLKSP_BF16, SQUARE), 0, dense(s, BLKSP_BF16, BATCH, 1, SIDE),
                        NULL);
}

static void rarer_schedules_fail_in_turn(void **state) {
    static const step steps[] = {{"long_tiles_in_panels", long_tiles_in_panels, false},
                                 {"split_groups", split_groups, false},
                                 {"one_row_times_sparse", one_row_times_sparse, false}};
    for (size_t i = 0; i < BSP_COUNT(steps); i++)
        assert_true(inject_everywhere(*state, &steps[i]) > 20);
}

static const blksp_matmul_options with_clblast = {sizeof with_clblast, .tile = "clblast=1"};

static blksp_status planned_clblast(scene *s) {
    const blksp_tensor *a = dense(s, BLKSP_F32, BATCH, SIDE, BLOCK);
    const blksp_tensor *b = dense(s, BLKSP_F32, BATCH, BLOCK, SIDE);
    const blksp_tensor *c = dense(s, BLKSP_F32, BATCH, SIDE, SIDE);
    blksp_matmul_plan *plan;
    BSP_TRY(blksp_matmul_plan_create(s->context, a, b, c, &with_clblast, &plan));
    int64_t before = clblast_products();
    blksp_status status = blksp_matmul_plan_run(plan, 1, a, b, 0, c);
    blksp_matmul_plan_destroy(plan);
    assert_true(status != BLKSP_OK || clblast_products() == before + BATCH);
    return status;
}

static blksp_status one_call_clblast(scene *s) {
    int64_t before = clblast_products();
    BSP_TRY(blksp_matmul(s->context, 1, dense(s, BLKSP_F32, BATCH, SIDE, BLOCK),
                         dense(s, BLKSP_F32, 1, BLOCK, SIDE), 1,
                         dense(s, BLKSP_F32, BATCH, SIDE, SIDE), &with_clblast));
    assert_true(clblast_products() >= before + BATCH);
    return BLKSP_OK;
}

static blksp_status plan_clblast_on(cl_command_queue queue) {
    const blksp_tensor x = blksp_tensor_dense(NULL, BLKSP_F32, 1, SIDE, SIDE);
    blksp_context *context;
    BSP_TRY(blksp_opencl_context_create(queue, &context));
    blksp_matmul_plan *plan;
    blksp_status status = blksp_matmul_plan_create(context, &x, &x, &x, &with_clblast, &plan);
    blksp_matmul_plan_destroy(plan);
    blksp_context_release(context);
    return status;
}

// This cl_context leaks unless CLBlast's cache is emptied, even after a call that failed.
static blksp_status clblast_in_callers_context(scene *s) {
    cl_device_id id = ((const bsp_opencl_device *)s->context->device->native)->id;
    const intptr_t properties[] = {BSP_CL_CONTEXT_PLATFORM, 0, 0};
    int32_t result;
    cl_context context = bsp_cl.CreateContext(properties, 1, &id, NULL, NULL, &result);
    BSP_TRY(bsp_cl_check(result, "CreateContext"));
    cl_command_queue queue =
        bsp_cl.CreateCommandQueue(context, id, BSP_CL_QUEUE_PROFILING_ENABLE, &result);
    blksp_status status = bsp_cl_check(result, "CreateCommandQueue");
    if (status == BLKSP_OK) {
        status = plan_clblast_on(queue);
        bsp_cl.ReleaseCommandQueue(queue);
    }
    bsp_cl.ReleaseContext(context);
    return status;
}

static void clblast_fails_in_turn(void **state) {
    (void)state;
    static const step steps[] = {{"planned_clblast", planned_clblast, false},
                                 {"one_call_clblast", one_call_clblast, false},
                                 {"clblast_in_callers_context", clblast_in_callers_context, false}};
    for (size_t i = 0; i < BSP_COUNT(steps); i++) {
        int faults = inject_everywhere("opencl:0", &steps[i]);
        print_message("%s: %d faults\n", steps[i].name, faults);
        assert_true(faults > 50);
    }
}

static test_path tuning_file;

static blksp_status save_and_use_a_rule(scene *s) {
    const blksp_device_info *device = blksp_context_device(s->context);
    BSP_TRY(blksp_tuning_save(tuning_file.text, device, "matmul -> portable"));
    BSP_TRY(blksp_context_set_tuning(s->context, tuning_file.text));
    assert_null(blksp_context_tuning(s->context)->problem);
    assert_int_equal(blksp_context_tuning(s->context)->rules, 1);
    return blksp_matmul(s->context, 1, sparse(s, BLKSP_F32, SQUARE), sparse(s, BLKSP_F32, SQUARE),
                        0, sparse(s, BLKSP_F32, SQUARE), NULL);
}

static void work_with_files_fails_in_turn(void **state) {
    test_path folder = make_temporary_folder();
    tuning_file = path_within(folder.text, "tuning.txt");
    simulated.reads_sources = true;
    setenv("BLKSP_DISK_CACHE", "1", 1);
    setenv("BLKSP_CACHE_DIR", folder.text, 1);
    const step files = {"files", save_and_use_a_rule, true};
    assert_true(fail_each_call(*state, &files, HOST_MEMORY_FAULT, false) > 0);
    isolate(NULL);
    simulated.reads_sources = false;
    remove_tree(folder.text);
}

static void a_full_device_recovers_once_memory_is_freed(void **state) {
    for (const step *which = tour; which->name; which++) {
        layout_set layouts = create_layouts();
        scene s = open_scene(*state, &layouts);
        blksp_buffer *ballast, *more;
        size_t room = (size_t)(simulated.memory_bytes - present_usage().device_bytes);
        assert_ok(blksp_buffer_create(s.context, room, &ballast));
        assert_fails(blksp_buffer_create(s.context, 1, &more), BLKSP_ERROR_DEVICE_MEMORY,
                     "allocating 1 bytes");
        blksp_status status = run_step(&s, which);
        assert_true(status == BLKSP_OK || status == BLKSP_ERROR_DEVICE_MEMORY);
        blksp_buffer_release(ballast);
        assert_ok(run_step(&s, which));
        close_scene(&s);
        release_layouts(&layouts);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_BOTH_BACKENDS(each_call_fails_in_turn),
        ON_BOTH_BACKENDS(rarer_schedules_fail_in_turn),
        ON_BOTH_BACKENDS(staging_fails_in_turn),
        cmocka_unit_test(clblast_fails_in_turn),
        ON_BOTH_BACKENDS(work_with_files_fails_in_turn),
        ON_BOTH_BACKENDS(a_full_device_recovers_once_memory_is_freed),
    };
    return cmocka_run_group_tests(tests, isolate, NULL);
}
