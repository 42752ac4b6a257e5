/* print_level calls itself once for each level, of which --depth allows at most DEEPEST_TREE. */
#include "listing/tree.h"

#include "arithmetic.h"
#include "listing/views.h"
#include "output/json.h"
#include "output/table.h"
#include "output/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_KINDS = 8, /* past so many, numbered branches fold by their names, whatever their shapes */
    MOST_RUNS = 4,  /* of numbers in a label */
    SHORT_NUMBERS = 10000, /* old optimizers number their states by address */
    MOST_DIGITS = 18
};

#define NOT_A_NUMBER UINT64_MAX

/* A tensor, and how far into its name the tree has come. */
typedef struct leaf {
    const maploc_tensor *tensor;
    size_t position;
    size_t at, length; /* of the step that is next */
} leaf;

/* The leaves whose next step is the same. */
typedef struct branch {
    const leaf *leaves;
    size_t count;
    uint64_t number;
    uint64_t names, shapes; /* hashes of what is below it: without and with shapes and dtypes */
    uint64_t kind;          /* the hash that folds it */
} branch;

/* One line: a branch, or several that are folded. */
typedef struct line {
    const branch *branches;
    size_t count;
    size_t order;
} line;

static const char *step_of(const leaf *of) {
    return of->tensor->name + of->at;
}

static leaf leaf_at(const maploc_tensor *tensor, size_t position, size_t at) {
    leaf made = {tensor, position, at, 0};
    const char *dot = memchr(step_of(&made), '.', tensor->name_length - at);
    made.length = dot ? (size_t)(dot - step_of(&made)) : tensor->name_length - at;
    return made;
}

/* All that follows the next step, with its dot. */
static leaf rest_of(const leaf *of) {
    size_t at = of->at + of->length;
    return (leaf){of->tensor, of->position, at, of->tensor->name_length - at};
}

static int compare_steps(const leaf *a, const leaf *b) {
    int order = ORDER(a->length, b->length);
    return order ? order : memcmp(step_of(a), step_of(b), a->length);
}

static int by_step(const void *left, const void *right) {
    const leaf *a = left, *b = right;
    int order = compare_steps(a, b);
    return order ? order : ORDER(a->position, b->position);
}

/* FNV-1a, stirred at the end so that sums of hashes differ too. */
static uint64_t hash_more(uint64_t hash, const void *bytes, size_t count) {
    for (size_t i = 0; i < count; i++)
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * UINT64_C(0x100000001b3);
    return (hash ^ hash >> 29) * UINT64_C(0x9e3779b97f4a7c15);
}

static uint64_t number_of(const leaf *of) {
    const char *step = step_of(of);
    bool plain = of->length > 0 && of->length <= MOST_DIGITS &&
                 strspn(step, "0123456789") == of->length && (*step != '0' || of->length == 1);
    return plain ? strtoull(step, NULL, 10) : NOT_A_NUMBER;
}

static branch make_branch(const leaf *leaves, size_t count) {
    branch made = {.leaves = leaves, .count = count, .number = number_of(leaves)};
    for (const leaf *each = leaves; made.number != NOT_A_NUMBER && each < leaves + count; each++) {
        const maploc_tensor *tensor = each->tensor;
        const leaf rest = rest_of(each);
        uint64_t hash = hash_more(1, step_of(&rest), rest.length);
        made.names += hash;
        made.shapes +=
            hash_more(hash + tensor->dtype, tensor->shape, tensor->ndim * sizeof(int64_t));
    }
    return made;
}

static int by_kind(const void *left, const void *right) {
    const branch *a = left, *b = right;
    int order = ORDER(a->number == NOT_A_NUMBER, b->number == NOT_A_NUMBER);
    if (!order) order = ORDER(a->kind, b->kind);
    return order ? order : ORDER(a->number, b->number);
}

/* Gives the count of lines, and of those that are numbered. */
static size_t fold(branch *branches, size_t count, bool by_shapes, line *lines, size_t *numbered) {
    size_t first_numbered = SIZE_MAX, made = 0;
    for (branch *each = branches; each < branches + count; each++) {
        each->kind = by_shapes ? each->shapes : each->names;
        if (each->number != NOT_A_NUMBER && each->leaves->position < first_numbered)
            first_numbered = each->leaves->position;
    }
    qsort(branches, count, sizeof *branches, by_kind);
    *numbered = 0;
    for (const branch *each = branches; each < branches + count; each++) {
        bool has_number = each->number != NOT_A_NUMBER;
        if (has_number && made > 0 && each[-1].kind == each->kind) {
            lines[made - 1].count++;
            continue;
        }
        lines[made++] = (line){each, 1, has_number ? first_numbered : each->leaves->position};
        *numbered += has_number;
    }
    return made;
}

/* As in the file, but for the numbered ones, which a writer may have sorted as text. */
static int by_order(const void *left, const void *right) {
    const line *a = left, *b = right;
    int order = ORDER(a->order, b->order);
    return order ? order : ORDER(a->branches->number, b->branches->number);
}

static void print_numbers(FILE *out, const line *of) {
    const branch *end = of->branches + of->count, *first = of->branches;
    size_t most = end[-1].number < SHORT_NUMBERS ? MOST_RUNS : 1;
    for (size_t runs = 0; first < end && runs < most; runs++) {
        const branch *last = first;
        while (last + 1 < end && last[1].number == last->number + 1) last++;
        fprintf(out, "%s%" PRIu64, runs ? "," : "", first->number);
        if (last > first) fprintf(out, "-%" PRIu64, last->number);
        first = last + 1;
    }
    if (first < end) fprintf(out, "%s%" PRIu64, first + 1 < end ? ",...," : ",", end[-1].number);
}

/* What a line shows, and the leaves that go on below it. */
typedef struct contents {
    size_t tensor_count;
    amount held;
    const maploc_tensor *dtype_of, *shape_of; /* NULL where they differ */
    bool is_one_name; /* all names go on alike, so the line can show the rest too */
    leaf *below;
    size_t below_count;
} contents;

static contents gather(const line *of) {
    const maploc_tensor *first = of->branches->leaves->tensor;
    const leaf rest = rest_of(of->branches->leaves);
    contents found = {.dtype_of = first, .shape_of = first, .is_one_name = true};
    for (size_t i = 0; i < of->count; i++) found.tensor_count += of->branches[i].count;
    found.below = allocate(found.tensor_count, sizeof(leaf));
    const maploc_tensor **tensors = allocate(found.tensor_count, sizeof *tensors), **next = tensors;
    for (const branch *in = of->branches; in < of->branches + of->count; in++) {
        for (const leaf *each = in->leaves; each < in->leaves + in->count; each++) {
            *next++ = each->tensor;
            const leaf own = rest_of(each);
            found.is_one_name &= compare_steps(&own, &rest) == 0;
            if (each->tensor->dtype != first->dtype) found.dtype_of = NULL;
            if (!same_shape(each->tensor, first)) found.shape_of = NULL;
            if (own.length > 0)
                found.below[found.below_count++] =
                    leaf_at(each->tensor, each->position, own.at + 1);
        }
    }
    found.held = count_once(tensors, found.tensor_count);
    free(tensors);
    return found;
}

static void add_row(table *cells, const line *of, const contents *found, size_t level) {
    const leaf *first = of->branches->leaves;
    FILE *name = table_cell(cells);
    fprintf(name, "%*s", (int)(2 * level), "");
    if (of->count > 1) {
        print_numbers(name, of);
    } else if (first->length == 0) {
        fputs(first->tensor->name_length ? "\"\"" : "(root)", name);
    } else {
        print_text(name, step_of(first), first->length);
    }
    const leaf rest = rest_of(first);
    if (found->is_one_name) print_text(name, step_of(&rest), rest.length);
    if (of->count > 1) fprintf(name, " (%zux)", of->count);
    fprintf(table_cell(cells), "%zu", found->tensor_count);
    table_add(cells, count_name(found->held.parameters).text);
    table_add(cells, size_name(found->held.nbytes).text);
    table_add(cells, found->dtype_of ? maploc_dtype_name(found->dtype_of->dtype) : "mixed");
    FILE *shape = table_cell(cells);
    if (!found->is_one_name) return;
    if (found->shape_of)
        print_json_integers(shape, found->shape_of->shape, found->shape_of->ndim);
    else
        fputs("mixed", shape);
}

static void begin_object(const line *of, const contents *found) {
    const leaf *first = of->branches->leaves;
    fputs("{\"name\": ", stdout);
    print_json_text(stdout, step_of(first), first->length);
    for (size_t i = 0; of->count > 1 && i < of->count; i++)
        printf("%s%" PRIu64 "%s", i ? ", " : ", \"folded\": [", of->branches[i].number,
               i + 1 < of->count ? "" : "]");
    printf(", \"tensors\": %zu, \"parameters\": %" PRIu64 ", \"bytes\": %" PRIu64,
           found->tensor_count, found->held.parameters, found->held.nbytes);
    if (found->dtype_of)
        print_json_member(stdout, "dtype", maploc_dtype_name(found->dtype_of->dtype));
    if (!found->shape_of || found->below_count > 0) return;
    fputs(", \"shape\": ", stdout);
    print_json_integers(stdout, found->shape_of->shape, found->shape_of->ndim);
}

static size_t make_lines(leaf *leaves, size_t count, branch *branches, line *lines) {
    qsort(leaves, count, sizeof *leaves, by_step);
    size_t branch_count = 0, numbered;
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && compare_steps(&leaves[first], &leaves[end]) == 0) end++;
        branches[branch_count++] = make_branch(&leaves[first], end - first);
    }
    size_t line_count = fold(branches, branch_count, true, lines, &numbered);
    if (numbered > MOST_KINDS) line_count = fold(branches, branch_count, false, lines, &numbered);
    qsort(lines, line_count, sizeof *lines, by_order);
    return line_count;
}

/* As JSON where `cells` is NULL. NOLINTNEXTLINE(misc-no-recursion) */
static void print_level(table *cells, leaf *leaves, size_t count, size_t level, size_t depth) {
    branch *branches = allocate(count, sizeof *branches);
    line *lines = allocate(count, sizeof *lines);
    size_t line_count = make_lines(leaves, count, branches, lines);
    for (size_t i = 0; i < line_count; i++) {
        contents found = gather(&lines[i]);
        bool descends = found.below_count > 0 && level + 1 < depth && !(cells && found.is_one_name);
        if (cells) {
            add_row(cells, &lines[i], &found, level);
        } else {
            print_json_next_line(stdout, i);
            begin_object(&lines[i], &found);
            if (descends) fputs(", \"children\": [", stdout);
        }
        if (descends) print_level(cells, found.below, found.below_count, level + 1, depth);
        if (!cells) fputs(descends ? "]}" : "}", stdout);
        free(found.below);
    }
    free(lines);
    free(branches);
}

static void print_levels(table *cells, const listing *list, size_t depth) {
    leaf *leaves = allocate(list->count, sizeof *leaves);
    for (size_t i = 0; i < list->count; i++) leaves[i] = leaf_at(list->tensors[i].tensor, i, 0);
    print_level(cells, leaves, list->count, 0, depth);
    free(leaves);
}

void print_tree(const listing *list, size_t depth) {
    static const char *const headings[] = {"NAME", "TENSORS", "PARAMETERS",
                                           "SIZE", "DTYPE",   "SHAPE"};
    if (list->count == 0) return;
    table cells;
    table_begin(&cells, "lrrrll");
    for (size_t i = 0; i < COUNT(headings); i++) table_add(&cells, headings[i]);
    print_levels(&cells, list, depth);
    table_end(&cells);
    putchar('\n');
}

void print_tree_member(const listing *list, size_t depth) {
    fputs(",\n \"tree\": [", stdout);
    print_levels(NULL, list, depth);
    putchar(']');
}
