#include "scan/pairs.h"

#include "arithmetic.h"
#include "listing/views.h"
#include "scan/crew.h"
#include "scan/scan.h"
#include "scan/sectors.h"

#include <stdlib.h>
#include <string.h>

static int compare_names(const pair *left, const pair *right) {
    const maploc_tensor *a = left->a ? left->a : left->b, *b = right->a ? right->a : right->b;
    int order = ORDER(a->name_length, b->name_length);
    return order ? order : memcmp(a->name, b->name, a->name_length);
}

static int by_position(const void *left, const void *right) {
    return ORDER(((const pair *)left)->position, ((const pair *)right)->position);
}

static int by_name(const void *left, const void *right) {
    int order = compare_names(left, right);
    return order ? order : by_position(left, right);
}

pair *match_names(const maploc_plan *a, const maploc_plan *b, size_t *count) {
    size_t in_a = maploc_plan_tensor_count(a), all = in_a + maploc_plan_tensor_count(b);
    pair *pairs = allocate(all, sizeof *pairs);
    for (size_t i = 0; i < all; i++)
        pairs[i] = (pair){.a = maploc_plan_tensor_at(a, i),
                          .b = i < in_a ? NULL : maploc_plan_tensor_at(b, i - in_a),
                          .position = i};
    qsort(pairs, in_a, sizeof *pairs, by_name);
    qsort(pairs + in_a, all - in_a, sizeof *pairs, by_name);
    *count = in_a;
    for (size_t i = 0, next = in_a; next < all; next++) {
        while (i < in_a && compare_names(&pairs[i], &pairs[next]) < 0) i++;
        if (i < in_a && compare_names(&pairs[i], &pairs[next]) == 0)
            pairs[i++].b = pairs[next].b;
        else
            pairs[(*count)++] = pairs[next];
    }
    qsort(pairs, *count, sizeof *pairs, by_position);
    return pairs;
}

typedef struct job {
    numbers a, b;
    pair *of;
    difference found;
} job;

typedef struct comparison {
    scan a, b;
    pair **pairs; /* those that are read */
    tolerance allowed;
    crew team;
    job *jobs;
} comparison;

static void compare_job(size_t number, void *user) {
    const comparison *in = user;
    job *own = &in->jobs[number];
    own->found = compare_numbers(own->a, own->b, in->allowed);
}

static bool both_have_numbers(comparison *in) {
    return scan_has_numbers(&in->a) && scan_has_numbers(&in->b);
}

/* Dtypes differ in size, so the two windows end at different numbers. */
static void compare_until_a_window_ends(comparison *in) {
    while (both_have_numbers(in)) {
        size_t count = 0;
        while (count < JOBS_PER_ROUND && both_have_numbers(in)) {
            size_t taken = JOB_NUMBERS;
            if (in->a.left.count < taken) taken = in->a.left.count;
            if (in->b.left.count < taken) taken = in->b.left.count;
            in->jobs[count++] = (job){.a = take_numbers(&in->a.left, taken),
                                      .b = take_numbers(&in->b.left, taken),
                                      .of = in->pairs[in->a.position]};
        }
        crew_run(&in->team, compare_job, count, in);
        for (size_t i = 0; i < count; i++)
            add_difference(&in->jobs[i].of->found, in->jobs[i].found);
    }
}

static bool refill(scan *walk, maploc_error *error) {
    while (!scan_has_numbers(walk))
        if (!scan_next_window(walk, error)) return false;
    return true;
}

/* Both sides have as many numbers. When A ends, B's cursor still needs its last call, which
 * completes its CRCs. */
static void compare_in_step(comparison *in, maploc_error *error) {
    while (refill(&in->a, error) && refill(&in->b, error)) compare_until_a_window_ends(in);
    if (error->code == MAPLOC_OK) refill(&in->b, error);
}

static int by_views(const void *left, const void *right) {
    const pair *x = *(pair *const *)left, *y = *(pair *const *)right;
    int order = compare_views(x->a, y->a);
    if (!order) order = compare_views(x->b, y->b);
    return order ? order : by_position(x, y);
}

static bool can_compare(const pair *of) {
    return of->a && of->b && same_shape(of->a, of->b) && has_values(of->a) && has_values(of->b) &&
           number_count(of->a) == number_count(of->b);
}

/* In the order of A's storages, and tied ones once. */
static size_t choose_pairs(pair *pairs, size_t count, pair **chosen) {
    size_t comparable = 0, kept = 0;
    for (size_t i = 0; i < count; i++)
        if (can_compare(&pairs[i])) chosen[comparable++] = &pairs[i];
    qsort(chosen, comparable, sizeof *chosen, by_views);
    for (size_t i = 0; i < comparable; i++) {
        pair *next = chosen[i], *before = kept ? chosen[kept - 1] : NULL;
        bool tied = before && are_tied(before->a, next->a) && are_tied(before->b, next->b);
        next->read_as = tied ? before : next;
        if (!tied) chosen[kept++] = next;
    }
    return kept;
}

/* The pairs that are read, and for each side its plan and its tensors. */
typedef struct survey {
    pair **pairs;
    const maploc_plan *plans[2];
    const maploc_tensor **tensors[2];
    tolerance allowed;
} survey;

static void compare_sector(sector *own, void *user) {
    const survey *all = user;
    comparison in = {.pairs = all->pairs + own->first,
                     .allowed = all->allowed,
                     .jobs = allocate(JOBS_PER_ROUND, sizeof(job))};
    crew_begin(&in.team, own->threads);
    bool good = true;
    for (size_t i = 0; good && i < 2; i++)
        good = scan_begin(i ? &in.b : &in.a, all->plans[i], all->tensors[i] + own->first,
                          own->count, own->window_bytes, &own->error);
    if (good) compare_in_step(&in, &own->error);
    scan_end(&in.a);
    scan_end(&in.b);
    crew_end(&in.team);
    free(in.jobs);
}

bool compare_pairs(const request *asked, const maploc_plan *a, const maploc_plan *b, pair *pairs,
                   size_t count, maploc_error *error) {
    const maploc_tensor **tensors = allocate(2 * count, sizeof *tensors);
    survey all = {allocate(count, sizeof(pair *)),
                  {a, b},
                  {tensors, tensors + count},
                  {asked->atol, asked->rtol}};
    size_t chosen = choose_pairs(pairs, count, all.pairs);
    for (size_t i = 0; i < chosen; i++) {
        all.tensors[0][i] = all.pairs[i]->a;
        all.tensors[1][i] = all.pairs[i]->b;
    }
    bool good =
        work_in_sectors(asked, all.tensors[0], all.tensors[1], chosen, compare_sector, &all, error);
    free(tensors);
    free(all.pairs);
    return good;
}
