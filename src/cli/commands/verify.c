/* maploc verify: reads everything, and says what its checksums prove and what has none. */
#include "commands.h"
#include "output/findings.h"
#include "output/json.h"
#include "output/table.h"
#include "output/text.h"
#include "scan/scan.h"

#include <inttypes.h>

static void print_share_member(const char *key, const maploc_share *share) {
    printf(",\n \"%s\": {\"tensors\": %" PRIu64 ", \"records\": %" PRIu64 ", \"bytes\": %" PRIu64
           "}",
           key, share->tensors, share->records, share->nbytes);
}

static void print_json(const request *asked, const maploc_index *index, const maploc_proof *proof,
                       const maploc_report *damage) {
    begin_json(asked, index);
    printf(", \"ok\": %s", bool_name(maploc_report_ok(damage)));
    print_share_member("verified", &proof->verified);
    print_share_member("damaged", &proof->damaged);
    print_share_member("unverified", &proof->unverified);
    print_findings_member(damage);
    puts("}");
}

static void add_share(table *cells, const char *words, const maploc_share *share) {
    if (share->records == 0) return;
    table_add(cells, words);
    fprintf(table_cell(cells), "%" PRIu64, share->tensors);
    fprintf(table_cell(cells), "%" PRIu64, share->records);
    table_add(cells, size_name(share->nbytes).text);
}

static void print_verdict(const maploc_proof *proof, bool is_whole) {
    const char *advice = "Compare the file's hash with the one that its source gives";
    uint64_t unproved = proof->unverified.tensors;
    if (unproved && !proof->verified.tensors)
        printf("Readable, but no weight is proved: the file has no checksum for them.\n%s\n",
               advice);
    else if (unproved)
        printf("No damage found, but %" PRIu64 " tensor%s no checksum.\n%s\n", unproved,
               unproved == 1 ? " has" : "s have", advice);
    else if (!proof->verified.records)
        puts("Readable, but nothing is proved: there is no weight and no checksum");
    else
        puts(is_whole ? "Intact: every weight matches its CRC-32, as does all else that has one"
                      : "Intact: the tensors that the rules take match their CRC-32");
}

static void print_table(const maploc_proof *proof, const maploc_report *damage, bool is_whole) {
    print_findings(damage);
    if (maploc_report_count(damage)) putchar('\n');
    if (proof->verified.records + proof->damaged.records + proof->unverified.records > 0) {
        table cells;
        table_begin(&cells, "lrrr");
        table_add(&cells, "");
        table_add(&cells, "TENSORS");
        table_add(&cells, "RECORDS");
        table_add(&cells, "SIZE");
        add_share(&cells, "verified", &proof->verified);
        add_share(&cells, "damaged", &proof->damaged);
        add_share(&cells, "no checksum", &proof->unverified);
        table_end(&cells);
        putchar('\n');
    }
    if (maploc_report_ok(damage)) print_verdict(proof, is_whole);
}

static outcome fail_for(const request *asked, const maploc_report *damage) {
    const maploc_finding *first = maploc_report_at(damage, 0);
    size_t more = maploc_report_count(damage) - 1;
    char others[48] = "";
    if (more) snprintf(others, sizeof others, " and %zu more record%s", more, plural(more));
    fflush(stdout);
    return fail(FAULT, "%s is damaged, in %s \"%.300s\"%s; download or copy the file again",
                asked->operands[0], first->name ? "tensor" : "record",
                first->name ? first->name : first->record, others);
}

outcome run_verify(request *asked, const maploc_index *index) {
    maploc_error error;
    maploc_proof proof = {.size = sizeof proof};
    reading work;
    reading_begin(&work, asked);
    maploc_plan *plan = plan_to_read(asked, index, &error);
    if (asked->has_rules) warn_of_findings(maploc_plan_warnings(plan));
    maploc_report *damage =
        plan ? maploc_prove(plan, asked->has_rules ? 0 : MAPLOC_WHOLE_FILE, &proof, &error) : NULL;
    reading_end(&work, asked);
    maploc_plan_free(plan);
    if (!damage) return fail_with(&error);
    if (asked->json)
        print_json(asked, index, &proof, damage);
    else
        print_table(&proof, damage, !asked->has_rules);
    outcome result = maploc_report_ok(damage) ? SUCCESS : fail_for(asked, damage);
    maploc_report_free(damage);
    return result;
}
