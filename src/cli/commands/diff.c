/* maploc diff: what differs between the tensors of two checkpoints. */
#include "commands/checksums.h"
#include "flags.h"
#include "listing/listing_output.h"
#include "listing/views.h"
#include "output/findings.h"
#include "output/json.h"
#include "output/table.h"
#include "output/text.h"
#include "scan/pairs.h"
#include "scan/scan.h"

#include <inttypes.h>
#include <stdlib.h>

/* The first that applies counts. From CLOSE on, the tensors pass as equal. */
typedef enum verdict {
    ONLY_IN_A,
    ONLY_IN_B,
    OTHER_SHAPE,
    OTHER_DTYPE,
    WITHOUT_VALUES,
    OTHER_VALUES,
    CLOSE,
    EQUAL,
    VERDICT_COUNT
} verdict;

static const struct {
    const char *key, *words;
} verdicts[] = {{"only_in_a", "only in A"},        {"only_in_b", "only in B"},
                {"shape", "of another shape"},     {"dtype", "of another dtype"},
                {"meta", "on meta in one"},        {"values", "with other values"},
                {"close", "within the tolerance"}, {"equal", "equal"}};

static verdict judge(const pair *of, const request *asked) {
    if (!of->a || !of->b) return of->a ? ONLY_IN_A : ONLY_IN_B;
    if (!same_shape(of->a, of->b)) return OTHER_SHAPE;
    bool same_dtype = of->a->dtype == of->b->dtype;
    bool may_differ = (asked->atol > 0 || asked->rtol > 0) &&
                      number_count(of->a) == number_count(of->b) &&
                      kind_of(of->a->dtype) != NO_NUMBER && kind_of(of->b->dtype) != NO_NUMBER;
    if (!same_dtype && !may_differ) return OTHER_DTYPE;
    if (has_values(of->a) != has_values(of->b)) return WITHOUT_VALUES;
    difference found = of->read_as ? of->read_as->found : (difference){0};
    if (found.beyond > 0) return OTHER_VALUES;
    return found.largest > 0 || !same_dtype ? CLOSE : EQUAL;
}

static void print_side(const char *key, const maploc_tensor *tensor) {
    if (!tensor) return;
    printf(", \"%s\": {\"dtype\": \"%s\", \"shape\": ", key, maploc_dtype_name(tensor->dtype));
    print_json_integers(stdout, tensor->shape, tensor->ndim);
    putchar('}');
}

static void print_json(const request *asked, const pair *pairs, size_t count, bool equal) {
    printf("{\"seconds\": %.6f, \"equal\": %s,\n \"tensors\": [", asked->seconds, bool_name(equal));
    for (size_t i = 0; i < count; i++) {
        const pair *of = &pairs[i];
        const maploc_tensor *named = of->a ? of->a : of->b;
        print_json_next_line(stdout, i);
        fputs("{\"name\": ", stdout);
        print_json_text(stdout, named->name, named->name_length);
        print_json_member(stdout, "status", verdicts[judge(of, asked)].key);
        print_side("a", of->a);
        print_side("b", of->b);
        if (of->read_as) {
            fputs(", \"max_difference\": ", stdout);
            print_json_float(stdout, of->read_as->found.largest);
            printf(", \"differing\": %" PRIu64, of->read_as->found.beyond);
        }
        putchar('}');
    }
    puts("]}");
}

static void add_side(table *cells, const maploc_tensor *tensor) {
    FILE *cell = table_cell(cells);
    fputs(tensor ? maploc_dtype_name(tensor->dtype) : "-", cell);
    if (!tensor) return;
    fputc(' ', cell);
    print_json_integers(cell, tensor->shape, tensor->ndim);
}

static void add_row(table *cells, const pair *of, verdict judged) {
    print_tensor_name(table_cell(cells), of->a ? of->a : of->b);
    add_side(cells, of->a);
    add_side(cells, of->b);
    FILE *largest = table_cell(cells);
    if (of->read_as) fprintf(largest, "%.5g", of->read_as->found.largest);
    FILE *words = table_cell(cells);
    if (judged == OTHER_VALUES && of->read_as)
        fprintf(words, "%" PRIu64 " of %" PRIu64 " value%s", of->read_as->found.beyond,
                number_count(of->a), plural(number_count(of->a)));
    else if (judged == OTHER_SHAPE || judged == OTHER_DTYPE)
        fputs(verdicts[judged].key, words);
    else
        fputs(verdicts[judged].words, words);
}

static void print_table(const request *asked, const pair *pairs, size_t count,
                        const size_t *tally) {
    if (tally[EQUAL] < count) {
        table cells;
        table_begin(&cells, "lllrl");
        for (const char *const *heading =
                 (const char *const[]){"NAME", "A", "B", "LARGEST", "DIFFERENCE", NULL};
             *heading; heading++)
            table_add(&cells, *heading);
        for (size_t i = 0; i < count; i++)
            if (judge(&pairs[i], asked) != EQUAL)
                add_row(&cells, &pairs[i], judge(&pairs[i], asked));
        table_end(&cells);
        putchar('\n');
    }
    printf("%s: %zu tensor%s", tally[EQUAL] + tally[CLOSE] == count ? "Equal" : "Different", count,
           plural(count));
    for (size_t i = 0; i < VERDICT_COUNT && tally[EQUAL] < count; i++)
        if (tally[i]) printf(", %zu %s", tally[i], verdicts[i].words);
    putchar('\n');
    if (tally[OTHER_DTYPE] && asked->atol == 0 && asked->rtol == 0)
        puts("With --atol or --rtol above 0, dtypes may differ");
    if (tally[ONLY_IN_A] && tally[ONLY_IN_B] && tally[ONLY_IN_A] + tally[ONLY_IN_B] == count)
        puts("No name is in both: --root, --strip-prefix or --rename can match them");
}

static outcome report(const request *asked, const pair *pairs, size_t count) {
    size_t tally[VERDICT_COUNT] = {0};
    for (size_t i = 0; i < count; i++) tally[judge(&pairs[i], asked)]++;
    bool equal = tally[EQUAL] + tally[CLOSE] == count;
    if (asked->json)
        print_json(asked, pairs, count, equal);
    else
        print_table(asked, pairs, count, tally);
    return equal ? SUCCESS : FAULT;
}

static maploc_plan *plan_leniently(request side, const maploc_index *index, bool with_root,
                                   maploc_error *error) {
    side.policy = policy_that_may_match_nothing(&side, index, with_root);
    maploc_plan *plan = plan_to_read(&side, index, error);
    maploc_policy_free(side.policy);
    return plan;
}

static bool share_a_name(const maploc_plan *a, const maploc_plan *b) {
    size_t count;
    free(match_names(a, b, &count));
    return count < maploc_plan_tensor_count(a) + maploc_plan_tensor_count(b);
}

/* What was converted with "--root model" may have names that start with "model." again. Where the
 * root leaves no name in common, it is tried on one side only. */
static void drop_one_root(const request sides[2], const maploc_index *const indexes[2],
                          maploc_plan *plans[2]) {
    for (size_t i = 2; i-- > 0 && !share_a_name(plans[0], plans[1]);) {
        maploc_error ignored;
        maploc_plan *other = plan_leniently(sides[i], indexes[i], false, &ignored);
        bool helps = other && share_a_name(other, plans[1 - i]);
        maploc_plan_free(helps ? plans[i] : other);
        if (helps) plans[i] = other;
    }
}

/* A rule is often meant for one side, such as the stripping of a prefix that only A has. So it may
 * match nothing in a file, as long as the other file takes all the rules. */
static bool plan_both(request *asked, const maploc_index *const indexes[2], maploc_plan *plans[2],
                      maploc_error *error) {
    maploc_error errors[2];
    request sides[2] = {*asked, *asked};
    sides[1].options.progress = NULL; /* B keeps step with A, whose bar serves both */
    for (size_t i = 0; i < 2; i++) plans[i] = plan_to_read(&sides[i], indexes[i], &errors[i]);
    for (size_t i = 0; i < 2; i++)
        if (!plans[i] && plans[1 - i] && errors[i].code == MAPLOC_ERROR_NOT_FOUND)
            plans[i] = plan_leniently(sides[i], indexes[i], true, &errors[i]);
    *error = errors[plans[0] ? 1 : 0];
    if (!plans[0] || !plans[1]) return false;
    if (has_root_flag(asked)) drop_one_root(sides, indexes, plans);
    return true;
}

outcome run_diff(request *asked, const maploc_index *index) {
    maploc_error error;
    maploc_index *other = request_open(asked, 1, &error);
    if (!other) return fail_with(&error);
    reading work;
    reading_begin(&work, asked);
    maploc_plan *plans[2];
    pair *pairs = NULL;
    size_t count = 0;
    const maploc_index *const indexes[] = {index, other};
    bool good = plan_both(asked, indexes, plans, &error);
    if (good) {
        for (size_t i = 0; i < 2; i++) warn_of_findings(maploc_plan_warnings(plans[i]));
        pairs = match_names(plans[0], plans[1], &count);
        good = compare_pairs(asked, plans[0], plans[1], pairs, count, &error);
    }
    reading_end(&work, asked);
    for (size_t i = 0; good && i < 2; i++)
        warn_of_absent_checksums(asked, asked->operands[i], checksums_of_index(indexes[i]));
    outcome result = good ? report(asked, pairs, count) : fail_with(&error);
    free(pairs);
    for (size_t i = 0; i < 2; i++) maploc_plan_free(plans[i]);
    request_close(other);
    return result;
}
