/* The searches that keep large checkpoints and policies cheap, against trying every rule on every
 * name. */
#include "scene.h"

#include "plan/policy/pattern.h"
#include "support/random.h"

enum {
    NAMES = 60,
    RULES = 8,
    TEXT_BYTES = 80
};

/* Few letters, so that texts often start alike. */
static void random_text(uint64_t *seed, const char *letters, size_t most, char *text) {
    size_t length = random_below(seed, most + 1);
    for (size_t i = 0; i < length; i++) text[i] = letters[random_below(seed, strlen(letters))];
    text[length] = '\0';
}

static void add_random_names(scene *s, uint64_t *seed, char names[NAMES][TEXT_BYTES]) {
    for (size_t i = 0; i < NAMES; i++) {
        random_text(seed, "ab.", 12, names[i]);
        snprintf(strchr(names[i], '\0'), 8, "#%zu#", i); /* so that no rename makes a clash */
        add_bytes(s, names[i], 4);
    }
}

static void renames_apply_one_after_the_other(void **state) {
    for (uint64_t round = 0, seed = 5; round < 200; round++) {
        scene *s;
        scene_begin((void **)&s);
        char names[NAMES][TEXT_BYTES], from[8], to[8], renamed[2 * TEXT_BYTES];
        add_random_names(s, &seed, names);
        for (size_t rule = 0; rule < RULES; rule++) {
            random_text(&seed, "ab.", 3, from);
            random_text(&seed, "ab.", 3, to);
            maploc_policy_rename(s->policy, from, to, MAPLOC_OPTIONAL);
            for (size_t i = 0; i < NAMES; i++) {
                if (strncmp(names[i], from, strlen(from)) != 0) continue;
                snprintf(renamed, sizeof renamed, "%s%s", to, names[i] + strlen(from));
                memcpy(names[i], renamed, strlen(renamed) + 1);
            }
        }
        if (round % 2) maploc_policy_only(s->policy, "*", 0);
        plan(s, "cpu");
        for (size_t i = 0; i < NAMES; i++)
            assert_ptr_equal(maploc_plan_find(s->plan, names[i]),
                             maploc_plan_tensor_at(s->plan, i));
        scene_end((void **)&s);
    }
}

static bool takes(const char *text, const char *name) {
    ml_pattern pattern = ml_pattern_read(text);
    return ml_pattern_takes(&pattern, &(ml_name){name, strlen(name), NULL});
}

/* The first plan of an index looks at every name, and later ones search them sorted. */
static void only_takes_the_same_by_either_search(void **state) {
    for (uint64_t round = 0, seed = 6; round < 200; round++) {
        scene *s;
        scene_begin((void **)&s);
        char names[NAMES][TEXT_BYTES], patterns[3][16];
        add_random_names(s, &seed, names);
        for (size_t rule = 0; rule < 3; rule++) {
            patterns[rule][0] = "ab"[rule % 2];
            random_text(&seed, "ab.*", 4, patterns[rule] + 1);
            maploc_policy_only(s->policy, patterns[rule], MAPLOC_OPTIONAL);
        }
        for (int search = 0; search < 2; search++) {
            plan(s, "cpu");
            size_t count = 0;
            for (size_t i = 0; i < NAMES; i++)
                if (takes(patterns[0], names[i]) || takes(patterns[1], names[i]) ||
                    takes(patterns[2], names[i]))
                    assert_string_equal(maploc_plan_tensor_at(s->plan, count++)->name, names[i]);
            assert_int_equal(maploc_plan_tensor_count(s->plan), count);
        }
        assert_non_null(s->index->catalog->order.positions);
        scene_end((void **)&s);
    }
}

static void a_part_keeps_memory_for_that_part_alone(void **state) {
    scene *s = *state;
    for (int i = 0; i < 5000; i++) {
        char name[32];
        snprintf(name, sizeof name, "experts.%d.weight", i);
        add_bytes(s, name, 4);
    }
    maploc_policy_only(s->policy, "*.77", 0);
    maploc_policy_place(s->policy, "*.78", maploc_meta(), 0);
    for (int renamed = 0; renamed < 2; renamed++) {
        plan(s, "cpu");
        assert_int_equal(maploc_plan_tensor_count(s->plan), 1);
        assert_in_range(s->plan->plan->array_bytes + s->plan->plan->arena.nbytes, 1, 8 * ML_KIB);
        assert_int_equal(s->plan->plan->names->count, 1);
        maploc_policy_rename(s->policy, "experts.", "moe.", 0);
    }
}

static void a_rule_may_be_for_a_tensor_that_is_left_out(void **state) {
    scene *s = *state;
    add_bytes(s, "body.weight", 4);
    add_bytes(s, "head.weight", 4);
    maploc_policy_only(s->policy, "body", 0);
    maploc_policy_cast(s->policy, "head", MAPLOC_FLOAT16, 0);
    for (int search = 0; search < 2; search++) plan(s, "cpu");
    maploc_policy_cast(s->policy, "hea", MAPLOC_FLOAT16, 0);
    assert_refused(s, "cpu", MAPLOC_ERROR_NOT_FOUND, "\"hea\"", "\"head\"");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(renames_apply_one_after_the_other),
                                       cmocka_unit_test(only_takes_the_same_by_either_search),
                                       scene_test(a_part_keeps_memory_for_that_part_alone),
                                       scene_test(a_rule_may_be_for_a_tensor_that_is_left_out)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
