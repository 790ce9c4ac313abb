// The positions that two lines share, at every ratio of their lengths.
#include "assertions.h"
#include "ops/matmul/schedule/overlap.h"

enum {
    EXTENT = 4096
};

// Keeps each position of [from, to) with a chance of one in `rarity`.
static bsp_line draw_line(uint64_t *random, uint32_t rarity, int from, int to, int32_t *positions) {
    bsp_line line = {.positions = positions};
    for (int position = from; position < to; position++)
        if (random_below(random, rarity) == 0)
            positions[line.count++] = position;
    return line;
}

static int check_overlap(bsp_line first, bsp_line second) {
    bool in_second[EXTENT] = {0};
    int expected = 0, total = 0, latest = -1;
    for (int j = 0; j < second.count; j++)
        in_second[second.positions[j]] = true;
    for (int i = 0; i < first.count; i++)
        expected += in_second[first.positions[i]];

    bsp_overlap overlap;
    bsp_overlap_start(&overlap, first, second);
    for (int found; (found = bsp_overlap_next(&overlap)) > 0; total += found) {
        assert_in_range(found, 1, BSP_OVERLAP_CHUNK);
        for (int m = 0; m < found; m++) {
            int i = overlap.matches[0][m], j = overlap.matches[1][m];
            assert_true(i > latest && i < first.count && j >= 0 && j < second.count);
            assert_int_equal(first.positions[i], second.positions[j]);
            latest = i;
        }
    }
    assert_int_equal(total, expected);
    return total;
}

static void random_lines_meet_where_both_have_a_block(void **state) {
    (void)state;
    static int32_t positions[2][EXTENT];
    uint64_t random = 1;
    int chunked = 0;
    for (int draw = 0; draw < 2000; draw++) {
        bsp_line lines[2];
        for (int side = 0; side < 2; side++) {
            int from = draw % 2 ? (int)random_below(&random, EXTENT / 2) : 0;
            int to = draw % 3 ? EXTENT - (int)random_below(&random, EXTENT / 2) : EXTENT;
            lines[side] =
                draw_line(&random, 1U << random_below(&random, 13), from, to, positions[side]);
        }
        chunked += check_overlap(lines[0], lines[1]) > BSP_OVERLAP_CHUNK;
    }
    assert_true(chunked > 100);
}

static void one_block_is_found_anywhere_in_a_long_line(void **state) {
    (void)state;
    int32_t odd[100];
    for (int i = 0; i < 100; i++)
        odd[i] = 2 * i + 1;
    const bsp_line many = {.count = 100, .positions = odd};
    for (int32_t position = 0; position < 204; position++) {
        const bsp_line one = {.count = 1, .positions = &position};
        assert_int_equal(check_overlap(one, many), position % 2 && position < 200);
        assert_int_equal(check_overlap(many, one), position % 2 && position < 200);
    }
    assert_int_equal(check_overlap((bsp_line){0}, many), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_lines_meet_where_both_have_a_block),
        cmocka_unit_test(one_block_is_found_anywhere_in_a_long_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
