// The schedule that a matmul problem gets on a Hopper device of 128 units.
#ifndef TESTS_MATMUL_SCHEDULES_H
#define TESTS_MATMUL_SCHEDULES_H

#include "matmul_problems.h"
#include "nvrtc_check.h"
#include "ops/matmul/families/families.h"
#include "ops/matmul/schedule/schedule.h"

typedef struct planned {
    test_problem made;
    bsp_choice choice;
    bsp_schedule schedule;
    int tile_words, tile_count;
} planned;

static inline planned plan_problem(test_problem made, const blksp_matmul_options *options) {
    bsp_traits traits = nvrtc_traits(90);
    bsp_choice choice;
    bsp_schedule schedule;
    assert_ok(choose_matmul(&traits, &made.problem, options, &choice));
    if (bsp_tile_of(&choice)->exchanges)
        made.problem = bsp_matmul_exchanged(&made.problem);
    assert_ok(bsp_schedule_build(&made.problem, bsp_tile_of(&choice), choice.workers, &schedule));
    int tile_words = (int)bsp_tile_words(&made.problem, bsp_tile_of(&choice));
    return (planned){made, choice, schedule, tile_words,
                     (schedule.reductions_at - schedule.tiles_at) / tile_words};
}

static inline planned plan_for_hopper(problem_spec spec) {
    return plan_problem(make_problem(spec), &spec.options);
}

static inline void release_planned(planned *p) {
    free(p->schedule.words.data);
    release_problem(&p->made);
}

static inline const int32_t *tile_at(const planned *p, int index) {
    return p->schedule.words.data + p->schedule.tiles_at + (ptrdiff_t)index * p->tile_words;
}

#endif
