/* Arithmetic on pieces, against an array that holds each element's origin and is rearranged one
 * element at a time. */
#include "base/checked.h"
#include "piece/part.h"
#include "support/random.h"
#include "support/testing.h"

#include <string.h>

enum {
    MOST_ELEMENTS = 5040,
    MOST_DIMS = 5,
    UNWRITTEN = -1
};

static void spell_out(ml_pieces pieces, int64_t *origins, size_t numel) {
    for (size_t i = 0; i < numel; i++) origins[i] = UNWRITTEN;
    for (const ml_piece *piece = pieces.items; piece < pieces.items + pieces.count; piece++) {
        for (uint64_t n = 0; n < piece->count; n++) {
            uint64_t from = piece->from + (piece->axis_count ? 0 : n);
            uint64_t to = piece->to + (piece->axis_count ? 0 : n);
            for (uint64_t i = 0, rest = n; i < piece->axis_count; rest /= piece->axes[i++].length) {
                from += rest % piece->axes[i].length * piece->axes[i].from;
                to += rest % piece->axes[i].length * piece->axes[i].to;
            }
            assert_true(to < numel && origins[to] == UNWRITTEN);
            origins[to] = (int64_t)from;
        }
    }
}

static ml_pieces take(ml_assembler *assembler, ml_pieces whole, const ml_dim *dims, size_t ndim) {
    maploc_error error;
    ml_piece *pieces;
    size_t count;
    assert_ok(ml_assembler_add(assembler, whole, dims, ndim, 0, &error), error);
    assert_ok(ml_assembler_finish(assembler, &pieces, &count, &error), error);
    return (ml_pieces){pieces, count};
}

/* Any shape of that many elements, now and then narrowed, in any order. Gives what is left. */
static size_t random_dims(uint64_t *seed, size_t numel, ml_dim *dims, size_t ndim) {
    size_t order[MOST_DIMS] = {0}, left = 1;
    for (size_t d = 0; d < ndim; d++) {
        uint64_t length = d + 1 == ndim ? numel : 1 + random_below(seed, ml_min(numel, 40));
        while (numel % length) length--;
        numel /= length;
        dims[d] = ml_whole_dim(length, 0);
        if (random_below(seed, 5) == 0) {
            dims[d].start = random_below(seed, length / 2 + 1);
            dims[d].count -= dims[d].start + random_below(seed, (length - dims[d].start + 1) / 2);
        }
        size_t other = random_below(seed, d + 1);
        order[d] = order[other];
        order[other] = d;
    }
    for (size_t d = 0; d < ndim; d++) {
        dims[order[d]].stride = left;
        left *= dims[order[d]].count;
    }
    return left;
}

static void move_one_by_one(const int64_t *before, size_t numel, const ml_dim *dims, size_t ndim,
                            int64_t *after) {
    for (size_t n = 0; n < numel; n++) {
        size_t to = 0, rest = n;
        bool inside = true;
        for (size_t d = ndim; d-- > 0; rest /= dims[d].length) {
            size_t position = rest % dims[d].length - dims[d].start;
            inside &= position < dims[d].count;
            to += position * dims[d].stride;
        }
        if (inside) after[to] = before[n];
    }
}

static void chains_of_reshapes_cuts_and_permutations_keep_every_origin(void **state) {
    static int64_t before[MOST_ELEMENTS], after[MOST_ELEMENTS], found[MOST_ELEMENTS];
    ml_arena arena = {0};
    ml_assembler assembler = {.arena = &arena};
    for (uint64_t round = 0, seed = 3; round < 1500; round++) {
        size_t numel = MOST_ELEMENTS / (1 + random_below(&seed, 12));
        ml_piece run = {.count = numel, .from = 17};
        ml_pieces pieces = {&run, 1};
        spell_out(pieces, before, numel);
        for (int step = 0; step < 4; step++) {
            ml_dim dims[MOST_DIMS];
            size_t ndim = 1 + random_below(&seed, MOST_DIMS);
            size_t left = random_dims(&seed, numel, dims, ndim);
            move_one_by_one(before, numel, dims, ndim, after);
            pieces = take(&assembler, pieces, dims, ndim);
            spell_out(pieces, found, numel = left);
            assert_memory_equal(found, after, numel * sizeof *found);
            memcpy(before, after, sizeof before);
        }
        ml_arena_free(&arena);
    }
    ml_assembler_free(&assembler);
}

static void what_is_one_box_stays_one_piece(void **state) {
    ml_arena arena = {0};
    ml_assembler assembler = {.arena = &arena};
    ml_piece run = {.count = 1000 * 800};
    ml_pieces transposed = take(&assembler, (ml_pieces){&run, 1},
                                (ml_dim[]){ml_whole_dim(1000, 1), ml_whole_dim(800, 1000)}, 2);
    assert_int_equal(transposed.count, 1);
    /* Columns 100 to 299 of the transpose, transposed again, are rows of what was saved. */
    ml_pieces rows = take(&assembler, transposed,
                          (ml_dim[]){ml_whole_dim(800, 1),
                                     {.length = 1000, .start = 100, .count = 200, .stride = 800}},
                          2);
    assert_int_equal(rows.count, 1);
    assert_int_equal(rows.items->axis_count, 0);
    assert_int_equal(rows.items->from, 100 * 800);
    assert_int_equal(rows.items->count, 200 * 800);
    ml_assembler_free(&assembler);
    ml_arena_free(&arena);
}

/* Two transposes by shapes that have no factor in common leave no regular stride. */
static void a_part_that_crumbles_is_refused(void **state) {
    ml_arena arena = {0};
    ml_assembler assembler = {.arena = &arena};
    const uint64_t rows = 100003, columns = 100019;
    ml_piece run = {.count = rows * columns};
    ml_dim dims[] = {ml_whole_dim(rows, 1), ml_whole_dim(columns, rows)};
    ml_pieces once = take(&assembler, (ml_pieces){&run, 1}, dims, 2);
    maploc_error error;
    ml_assembler_add(&assembler, once, dims, 2, 0, &error);
    assert_error(error, MAPLOC_ERROR_LIMIT, "pieces");
    ml_assembler_free(&assembler);
    ml_arena_free(&arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(chains_of_reshapes_cuts_and_permutations_keep_every_origin),
        cmocka_unit_test(what_is_one_box_stays_one_piece),
        cmocka_unit_test(a_part_that_crumbles_is_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
