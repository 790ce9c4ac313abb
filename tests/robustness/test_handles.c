// Every argument of the tour is spoilt in turn, and handles are released in every order.
#include "base/error.h"
#include "blksp/opencl.h"
#include "support.h"

static bool is_refusal(blksp_status status) {
    return status == BLKSP_ERROR_INVALID_ARGUMENT && blksp_last_error()[0] != '\0';
}

static void try_flaw(scene *s, const step *which) {
    int64_t commands = commands_enqueued();
    bsp_set_error("%s", "");
    blksp_status status = run_step(s, which);
    bool may_pass = !s->is_spoilt || s->flaw >= OTHER_DTYPE;
    // The report is made, and cleared, before its later arguments are drawn.
    bool wrote = commands_enqueued() != commands && strcmp(which->name, "take_report") != 0;
    if (status == BLKSP_OK ? !may_pass : !is_refusal(status) || wrote)
        fail_msg("%s, with flaw %d in argument %d,%s gives %s \"%s\"", which->name, (int)s->flaw,
                 s->flawed_argument, wrote ? " writes and" : "", blksp_status_name(status),
                 blksp_last_error());
}

static void each_argument_is_spoilt_in_turn(void **state) {
    int spoilt = 0;
    for (const step *which = tour; which->name; which++) {
        usage before = usage_at_rest(*state);
        layout_set layouts = create_layouts();
        scene s = open_scene(*state, &layouts);
        // This leaves a cached plan, which must not let a flaw through.
        assert_ok(run_step(&s, which));
        int arguments = s.argument_count;
        for (s.flawed_argument = 0; s.flawed_argument < arguments; s.flawed_argument++) {
            for (s.flaw = IS_NULL; s.flaw < FLAW_COUNT; s.flaw++) {
                try_flaw(&s, which);
                spoilt += s.is_spoilt;
            }
        }
        close_scene(&s);
        release_layouts(&layouts);
        assert_no_leak(before, usage_at_rest(*state), which->name);
    }
    print_message("%d spoilt calls\n", spoilt);
    assert_true(spoilt > 1000);
}

static void null_has_no_properties_and_can_be_released(void **state) {
    (void)state;
    assert_true(!blksp_context_device(NULL) && !blksp_context_notice(NULL) &&
                !blksp_context_tuning(NULL) && !blksp_buffer_size(NULL) &&
                !blksp_layout_retain(NULL) && !blksp_layout_get_info(NULL) &&
                !blksp_matmul_plan_get_info(NULL) && !blksp_attention_plan_get_info(NULL));
    blksp_context_release(NULL);
    blksp_buffer_release(NULL);
    blksp_layout_release(NULL);
    blksp_event_release(NULL);
    blksp_index_report_release(NULL);
    blksp_matmul_plan_destroy(NULL);
    blksp_attention_plan_destroy(NULL);
}

enum {
    HANDLES = 7,
    ORDERS = 7 * 6 * 5 * 4 * 3 * 2
};

typedef struct handles {
    scene scene;
    layout_set layouts;
    blksp_matmul_plan *matmul;
    blksp_attention_plan *attention;
    blksp_event *event;
    blksp_index_report *report;
} handles;

// On the caller's OpenCL queue, the device itself closes with the last handle.
static void move_to_the_callers_queue(scene *s) {
    struct _cl_command_queue *queue;
    if (blksp_opencl_get_queue(s->context, &queue) != BLKSP_OK)
        return;
    scene first = *s;
    assert_ok(blksp_opencl_context_create(queue, &s->context));
    assert_ok(blksp_buffer_create(s->context, blksp_buffer_size(first.buffer), &s->buffer));
    s->foreign_buffer = NULL;
    close_scene(&first);
}

static void create_handles(const char *device, handles *out) {
    out->layouts = create_layouts();
    out->scene = open_scene(device, &out->layouts);
    scene *s = &out->scene;
    move_to_the_callers_queue(s);
    const blksp_tensor *x[4];
    for (int i = 0; i < 4; i++)
        x[i] = sparse(s, BLKSP_BF16, SQUARE);
    const blksp_attention_tensors tensors = {
        .q = x[0], .k = x[1], .v = x[2], .o = x[3], .layout = x[0]->layout};
    assert_ok(blksp_matmul(s->context, 1, x[0], x[1], 0, x[2], NULL));
    assert_ok(blksp_matmul_plan_create(s->context, x[0], x[1], x[2], NULL, &out->matmul));
    assert_ok(blksp_attention_plan_create(s->context, &tensors, NULL, NULL, &out->attention));
    assert_ok(blksp_event_record(s->context, &out->event));
    assert_ok(blksp_index_report_create(s->context, &out->report));
}

static void release_handle(handles *h, int which) {
    switch (which) {
    case 0:
        blksp_context_release(h->scene.context);
        break;
    case 1:
        blksp_buffer_release(h->scene.buffer);
        blksp_buffer_release(h->scene.foreign_buffer);
        break;
    case 2:
        release_layouts(&h->layouts);
        break;
    case 3:
        blksp_matmul_plan_destroy(h->matmul);
        break;
    case 4:
        blksp_attention_plan_destroy(h->attention);
        break;
    case 5:
        blksp_event_release(h->event);
        break;
    default:
        blksp_index_report_release(h->report);
    }
}

static void handles_are_released_in_every_order(void **state) {
    usage before = usage_at_rest(*state);
    for (int order = 0; order < ORDERS; order++) {
        handles h;
        create_handles(*state, &h);
        int left[HANDLES] = {0, 1, 2, 3, 4, 5, 6};
        for (int count = HANDLES, digits = order; count > 0; digits /= count--) {
            release_handle(&h, left[digits % count]);
            left[digits % count] = left[count - 1];
        }
    }
    assert_no_leak(before, usage_at_rest(*state), "some order");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_BOTH_BACKENDS(each_argument_is_spoilt_in_turn),
        cmocka_unit_test(null_has_no_properties_and_can_be_released),
        ON_BOTH_BACKENDS(handles_are_released_in_every_order),
    };
    return cmocka_run_group_tests(tests, isolate, NULL);
}
