/* maploc stats: the range, the mean, and the counts of NaN and infinities of each tensor. */
#include "arithmetic.h"
#include "commands/checksums.h"
#include "listing/listing_output.h"
#include "listing/views.h"
#include "output/findings.h"
#include "output/json.h"
#include "output/table.h"
#include "output/text.h"
#include "scan/crew.h"
#include "scan/scan.h"
#include "scan/sectors.h"
#include "scan/summary.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    MOST_NAMED = 3
};

typedef struct row {
    const maploc_tensor *tensor;
    size_t position;
    const struct row *read_as; /* itself, or the first that it is tied to */
    summary found;
} row;

typedef struct job {
    numbers some;
    row *of;
    summary found;
} job;

static void run_job(size_t number, void *jobs) {
    job *own = (job *)jobs + number;
    own->found = summarize(own->some);
}

static void summarize_window(scan *walk, row *const *rows, crew *team, job *jobs) {
    while (scan_has_numbers(walk)) {
        size_t count = 0;
        while (count < JOBS_PER_ROUND && scan_has_numbers(walk))
            jobs[count++] =
                (job){.some = take_numbers(&walk->left, JOB_NUMBERS), .of = rows[walk->position]};
        crew_run(team, run_job, count, jobs);
        for (size_t i = 0; i < count; i++) add_summary(&jobs[i].of->found, &jobs[i].found);
    }
}

/* The tensors that are read, and the row of each. */
typedef struct survey {
    const maploc_plan *plan;
    const maploc_tensor *const *tensors;
    row *const *rows;
} survey;

static void summarize_sector(sector *own, void *user) {
    const survey *all = user;
    scan walk;
    crew team;
    crew_begin(&team, own->threads);
    job *jobs = allocate(JOBS_PER_ROUND, sizeof *jobs);
    if (scan_begin(&walk, all->plan, all->tensors + own->first, own->count, own->window_bytes,
                   &own->error))
        while (scan_next_window(&walk, &own->error))
            summarize_window(&walk, all->rows + own->first, &team, jobs);
    scan_end(&walk);
    crew_end(&team);
    free(jobs);
}

static int by_view(const void *left, const void *right) {
    const row *a = *(row *const *)left, *b = *(row *const *)right;
    int order = compare_views(a->tensor, b->tensor);
    return order ? order : ORDER(a->position, b->position);
}

static bool has_numbers(const maploc_tensor *tensor) {
    return has_values(tensor) && kind_of(tensor->dtype) != NO_NUMBER;
}

/* Reads in the order of the storages, and tied tensors once. */
static bool read_rows(const request *asked, const maploc_plan *plan, row *rows, size_t count,
                      maploc_error *error) {
    row **read = allocate(count, sizeof *read);
    const maploc_tensor **tensors = allocate(count, sizeof *tensors);
    for (size_t i = 0; i < count; i++) read[i] = &rows[i];
    qsort(read, count, sizeof *read, by_view);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        row *next = read[i];
        next->read_as = kept && are_tied(tensors[kept - 1], next->tensor) ? read[kept - 1] : next;
        if (next->read_as != next || !has_numbers(next->tensor)) continue;
        tensors[kept] = next->tensor;
        read[kept++] = next;
    }
    bool good = work_in_sectors(asked, tensors, NULL, kept, summarize_sector,
                                &(survey){plan, tensors, read}, error);
    free(tensors);
    free(read);
    return good;
}

static void print_bound(FILE *out, const row *of, long double number, bool json) {
    if (kind_of(of->tensor->dtype) == INTEGER || kind_of(of->tensor->dtype) == TRUTH)
        fprintf(out, "%.0Lf", number);
    else if (json)
        print_json_float(out, (double)number);
    else
        fprintf(out, "%.5Lg", number);
}

static double mean_of(const summary *found) {
    return (double)(found->sum / found->finite);
}

static void print_json(const request *asked, const maploc_index *index, const row *rows,
                       size_t count) {
    begin_json(asked, index);
    fputs(",\n \"tensors\": [", stdout);
    for (size_t i = 0; i < count; i++) {
        const summary *found = &rows[i].read_as->found;
        print_json_next_line(stdout, i);
        begin_json_tensor(rows[i].tensor);
        if (found->finite) {
            fputs(", \"min\": ", stdout);
            print_bound(stdout, &rows[i], found->least, true);
            fputs(", \"max\": ", stdout);
            print_bound(stdout, &rows[i], found->most, true);
            fputs(", \"mean\": ", stdout);
            print_json_float(stdout, mean_of(found));
        } else {
            fputs(", \"min\": null, \"max\": null, \"mean\": null", stdout);
        }
        printf(", \"nan\": %" PRIu64 ", \"inf\": %" PRIu64 "}", found->nan, found->infinite);
    }
    puts("]}");
}

static const char *note_on(const row *of) {
    const summary *found = &of->read_as->found;
    if (found->nan) return "<-- NaN";
    if (found->infinite) return "<-- infinite";
    if (!has_values(of->tensor)) return "saved on meta";
    if (!has_numbers(of->tensor)) return "holds no numbers";
    if (kind_of(of->tensor->dtype) == COMPLEX) return "magnitudes";
    return of->tensor->quantization ? "dequantized" : NULL;
}

static void add_row(table *cells, const row *of) {
    const summary *found = &of->read_as->found;
    print_tensor_name(table_cell(cells), of->tensor);
    table_add(cells, maploc_dtype_name(of->tensor->dtype));
    print_json_integers(table_cell(cells), of->tensor->shape, of->tensor->ndim);
    if (found->finite) {
        print_bound(table_cell(cells), of, found->least, false);
        print_bound(table_cell(cells), of, found->most, false);
        fprintf(table_cell(cells), "%.5g", mean_of(found));
    } else {
        for (int column = 0; column < 3; column++) table_add(cells, "-");
    }
    fprintf(table_cell(cells), "%" PRIu64, found->nan);
    fprintf(table_cell(cells), "%" PRIu64, found->infinite);
    table_add(cells, note_on(of));
}

/* The last lines, which are still on the screen after a long table. */
static size_t name_those_with(const row *rows, size_t count, bool nan) {
    size_t found = 0;
    for (size_t i = 0; i < count; i++) {
        if (!(nan ? rows[i].read_as->found.nan : rows[i].read_as->found.infinite)) continue;
        if (found++ >= MOST_NAMED) continue;
        fputs(found > 1 ? ", " : nan ? "NaN in " : "Infinities in ", stdout);
        print_tensor_name(stdout, rows[i].tensor);
    }
    if (found > MOST_NAMED) printf(" and %zu more", found - MOST_NAMED);
    if (found) putchar('\n');
    return found;
}

static void print_table(const row *rows, size_t count) {
    static const char *const headings[] = {"NAME", "DTYPE", "SHAPE", "MIN", "MAX",
                                           "MEAN", "NAN",   "INF",   ""};
    if (count > 0) {
        table cells;
        table_begin(&cells, "lllrrrrrl");
        for (size_t i = 0; i < COUNT(headings); i++) table_add(&cells, headings[i]);
        for (size_t i = 0; i < count; i++) add_row(&cells, &rows[i]);
        table_end(&cells);
        putchar('\n');
    }
    size_t with_nan = name_those_with(rows, count, true);
    size_t with_infinity = name_those_with(rows, count, false);
    printf("%zu tensor%s", count, plural(count));
    if (with_nan || with_infinity)
        printf(", %zu with NaN, %zu with infinities\n", with_nan, with_infinity);
    else
        puts(count ? ", all finite" : "");
}

outcome run_stats(request *asked, const maploc_index *index) {
    maploc_error error;
    reading work;
    reading_begin(&work, asked);
    maploc_plan *plan = plan_to_read(asked, index, &error);
    warn_of_findings(maploc_plan_warnings(plan));
    size_t count = maploc_plan_tensor_count(plan);
    row *rows = allocate(count, sizeof *rows);
    for (size_t i = 0; i < count; i++)
        rows[i] = (row){.tensor = maploc_plan_tensor_at(plan, i), .position = i};
    bool good = plan && read_rows(asked, plan, rows, count, &error);
    reading_end(&work, asked);
    if (good) warn_of_absent_checksums(asked, asked->operands[0], checksums_of_index(index));
    if (good && asked->json) print_json(asked, index, rows, count);
    if (good && !asked->json) print_table(rows, count);
    free(rows);
    maploc_plan_free(plan);
    return good ? SUCCESS : fail_with(&error);
}
