#include "commands/get_tensor.h"

#include "commands/checksums.h"
#include "commands/subscript.h"
#include "output/findings.h"
#include "output/leaf_json.h"
#include "scan/scan.h"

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
    if (shown->numel < tensor->numel &&
        (tensor->dtype == MAPLOC_QUINT4X2 || tensor->dtype == MAPLOC_QUINT2X4))
        return fail(FAULT, "%s: '%s' has several elements in a byte; leave out the subscript", file,
                    name);
    if (asked->raw) return isatty(STDOUT_FILENO) ? refuse_bytes_on_terminal() : SUCCESS;
    if (kind_of(tensor->dtype) == NO_NUMBER)
        return fail(FAULT, "%s: '%s' is %s, which holds no numbers; --raw writes its bytes", file,
                    name, maploc_dtype_name(tensor->dtype));
    if (shown->numel == 0 && array_item_count(shown) > MOST_EMPTY_LISTS)
        return fail(FAULT, "%s: '%s' has no element, in more lists than the limit on output", file,
                    name);
    return SUCCESS;
}

/* Takes the next numbers that are all inside the stretches, or all outside. */
static numbers take_run(numbers *from, const stretch *stretches, bool *inside) {
    const maploc_tensor *tensor = from->of->tensor;
    uint64_t each = number_count(tensor) / tensor->numel;
    uint64_t run = each * run_of_elements(tensor, stretches, from->first / each, inside);
    return take_numbers(from, run < JOB_NUMBERS ? run : JOB_NUMBERS);
}

/* `shown` has the shape of the lists, and `stretches` is NULL to print all that is read. Output
 * stops once it cannot be written. */
static void print_numbers(scan *walk, const maploc_tensor *shown, const stretch *stretches,
                          bool raw, maploc_error *error) {
    uint64_t printed = 0;
    while (!ferror(stdout) && scan_next_window(walk, error)) {
        while (!ferror(stdout) && scan_has_numbers(walk)) {
            bool inside = true;
            numbers some = stretches ? take_run(&walk->left, stretches, &inside)
                                     : take_numbers(&walk->left, JOB_NUMBERS);
            if (!inside) continue;
            if (raw)
                fwrite(some.data, 1, bytes_of_numbers(&some), stdout);
            else
                print_listed_numbers(stdout, shown, printed, some);
            printed += some.count;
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
    maploc_tensor shown = {.shape = shape, .numel = 1};
    for (size_t dim = 0; dim < tensor->ndim; dim++) {
        int64_t length = stretches ? stretches[dim].length : tensor->shape[dim];
        shown.numel *= (uint64_t)length;
        if (!stretches || !stretches[dim].dropped) shape[shown.ndim++] = length;
    }
    if (tensor->dtype == MAPLOC_FLOAT4_E2M1FN_X2) shape[shown.ndim++] = 2;
    outcome result = refuse_unprintable(asked, tensor, &shown);
    scan walk = {0};
    if (result == SUCCESS && scan_begin(&walk, plan, &tensor, 1, 0, error))
        print_numbers(&walk, &shown, shown.numel < tensor->numel ? stretches : NULL, asked->raw,
                      error);
    scan_end(&walk);
    free(shape);
    return result;
}

/* A subscript becomes range rules where that is safe. It is not where they could replace a range of
 * the user's, nor where the name would be read as a pattern. */
static bool can_add_ranges(const request *asked, const char *name) {
    return !asked->may_cut && name[0] && !strchr(name, '*') &&
           strncmp(name, "class:", strlen("class:")) != 0;
}

/* Adds range rules, so that only the part is read. As patterns they would also take the tensors
 * below the name, so those are excluded. */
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

static outcome print_part(const request *asked, const maploc_index *index, const maploc_plan *plan,
                          const maploc_tensor *tensor, const char *subscript, maploc_error *error) {
    stretch *stretches = allocate(tensor->ndim, sizeof *stretches);
    outcome result = read_subscript(subscript, tensor, stretches);
    maploc_plan *of_part = NULL;
    if (result == SUCCESS && can_add_ranges(asked, tensor->name)) {
        add_ranges(asked->policy, tensor, stretches);
        plan = of_part = plan_to_read(asked, index, error);
        tensor = maploc_plan_find(plan, tensor->name);
    }
    if (result == SUCCESS && tensor) result = print_tensor(asked, plan, tensor, stretches, error);
    maploc_plan_free(of_part);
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
        tensor ? print_part(asked, index, plan, tensor, subscript, error)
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
    if (error.code != MAPLOC_OK) return fail_with(&error);
    if (result == SUCCESS)
        warn_of_absent_checksums(asked, asked->operands[0], checksums_of_index(index));
    return result;
}
