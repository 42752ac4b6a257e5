#include "get_tensor.h"

#include "findings.h"
#include "leaf_json.h"
#include "scan.h"
#include "subscript.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A shape such as [10^12, 0] costs a file nothing. */
#define MOST_EMPTY_LISTS ((uint64_t)1 << 22)

outcome refuse_bytes_on_terminal(void) {
    return fail(WRONG_USAGE, "standard output is a terminal; send the bytes to a file or a pipe");
}

static outcome refuse_unprintable(const request *asked, const maploc_tensor *tensor,
                                  const maploc_tensor *shown) {
    const char *file = asked->operands[0], *name = tensor->name;
    if (!has_values(tensor))
        return fail(FAULT, "%s: '%s' was saved on meta, so it has a shape and no values", file,
                    name);
    if (asked->raw) return isatty(STDOUT_FILENO) ? refuse_bytes_on_terminal() : SUCCESS;
    if (kind_of(tensor->dtype) == NO_NUMBER)
        return fail(FAULT, "%s: '%s' is %s, which holds no numbers; --raw writes its bytes", file,
                    name, maploc_dtype_name(tensor->dtype));
    if (tensor->numel == 0 && array_item_count(shown) > MOST_EMPTY_LISTS)
        return fail(FAULT, "%s: '%s' has no element, in more lists than the limit on output", file,
                    name);
    return SUCCESS;
}

/* `shown` has the shape of the lists. Output stops once it cannot be written. */
static void print_numbers(scan *walk, const maploc_tensor *shown, bool raw, maploc_error *error) {
    while (!ferror(stdout) && scan_next_window(walk, error)) {
        while (!ferror(stdout) && scan_has_numbers(walk)) {
            numbers some = take_numbers(&walk->left, JOB_NUMBERS);
            if (raw)
                fwrite(some.data, 1, bytes_of_numbers(&some), stdout);
            else
                print_listed_numbers(stdout, shown, some);
        }
    }
    if (raw || error->code != MAPLOC_OK) return;
    end_lists(stdout, shown);
    putchar('\n');
}

/* `stretches` is NULL without a subscript. */
static outcome print_tensor(const request *asked, const maploc_plan *plan,
                            const maploc_tensor *tensor, const stretch *stretches,
                            maploc_error *error) {
    int64_t *shape = allocate(tensor->ndim + 1, sizeof *shape);
    maploc_tensor shown = {.shape = shape, .numel = tensor->numel};
    for (size_t dim = 0; dim < tensor->ndim; dim++)
        if (!stretches || !stretches[dim].dropped) shape[shown.ndim++] = tensor->shape[dim];
    if (tensor->dtype == MAPLOC_FLOAT4_E2M1FN_X2) shape[shown.ndim++] = 2;
    outcome result = refuse_unprintable(asked, tensor, &shown);
    scan walk = {0};
    if (result == SUCCESS && scan_begin(&walk, plan, &tensor, 1, 0, error))
        print_numbers(&walk, &shown, asked->raw, error);
    scan_end(&walk);
    free(shape);
    return result;
}

/* Range rules, so that only the part is read. They would take the tensors below the name too. */
static void add_ranges(maploc_policy *policy, const maploc_tensor *whole,
                       const stretch *stretches) {
    char *below = allocate(strlen(whole->name) + sizeof ".*", 1);
    stpcpy(stpcpy(below, whole->name), ".*");
    maploc_policy_exclude(policy, below, MAPLOC_OPTIONAL);
    free(below);
    for (size_t dim = 0; dim < whole->ndim; dim++)
        maploc_policy_range(policy, whole->name, (int)dim, stretches[dim].start,
                            stretches[dim].length, 0);
}

static outcome print_part(const request *asked, const maploc_index *index,
                          const maploc_tensor *whole, const char *subscript, maploc_error *error) {
    stretch *stretches = allocate(whole->ndim, sizeof *stretches);
    outcome result = read_subscript(subscript, whole, stretches);
    maploc_plan *plan = NULL;
    if (result == SUCCESS) {
        add_ranges(asked->policy, whole, stretches);
        plan = plan_to_read(asked, index, error);
    }
    const maploc_tensor *part = maploc_plan_find(plan, whole->name);
    for (size_t dim = 0; part && dim < part->ndim; dim++)
        if (part->shape[dim] != stretches[dim].length) part = NULL;
    if (part)
        result = print_tensor(asked, plan, part, stretches, error);
    else if (plan)
        result = fail(WRONG_USAGE, "a rule cuts '%s' already; leave out the rule or %s",
                      whole->name, subscript);
    maploc_plan_free(plan);
    free(stretches);
    return result;
}

static outcome find_and_print(const request *asked, const maploc_index *index,
                              const maploc_plan *plan, const char *name, maploc_error *error) {
    const maploc_tensor *tensor = maploc_plan_find(plan, name);
    if (tensor) return print_tensor(asked, plan, tensor, NULL, error);
    const char *subscript = find_subscript(name);
    char *stem = require(strndup(name, subscript ? (size_t)(subscript - name) : strlen(name)));
    tensor = maploc_plan_find(plan, stem);
    outcome result =
        tensor ? print_part(asked, index, tensor, subscript, error)
        : maploc_index_find(index, stem)
            ? fail(FAULT, "%s: the rules rename '%s', or leave it out", asked->operands[0], stem)
            : fail(FAULT,
                   "%s: no value is named '%s'; 'maploc inspect' lists the tensors and the "
                   "top-level values",
                   asked->operands[0], name);
    free(stem);
    return result;
}

outcome get_tensor(request *asked, const maploc_index *index, const char *name) {
    maploc_error error;
    reading work;
    reading_begin(&work, asked);
    if (isatty(STDOUT_FILENO)) asked->options.progress = NULL; /* it would draw over the numbers */
    maploc_plan *plan = plan_to_read(asked, index, &error);
    warn_of_findings(maploc_plan_warnings(plan));
    outcome result = plan ? find_and_print(asked, index, plan, name, &error) : FAULT;
    reading_end(&work, asked);
    maploc_plan_free(plan);
    return error.code == MAPLOC_OK ? result : fail_with(&error);
}
