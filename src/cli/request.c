#include "request.h"

#include "output/findings.h"
#include "output/json.h"

#include <maploc/remote.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

void request_begin(request *asked) {
    *asked = (request){.options = MAPLOC_OPTIONS_INIT,
                       .map = maploc_map_none(),
                       .policy = require(maploc_policy_new()),
                       .rank = -1,
                       .world = -1};
}

void request_end(request *asked) {
    maploc_policy_free(asked->policy);
    free(asked->gpu_bytes);
    for (size_t i = 0; i < asked->given_count; i++) free(asked->given[i].piped);
    free(asked->given);
    free(asked->redacted[0]);
    free(asked->redacted[1]);
}

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

maploc_index *request_open(request *asked, size_t operand, maploc_error *error) {
    const char *path = asked->operands[operand];
    double start = now();
    maploc_index *index = strcmp(path, "-") == 0
                              ? maploc_open_fd(STDIN_FILENO, &asked->options, error)
                              : maploc_remote_open(path, &asked->options, NULL, error);
    asked->seconds += now() - start;
    size_t capacity = strlen(path) + 1;
    asked->operands[operand] = asked->redacted[operand] = allocate(capacity, 1);
    maploc_remote_redact(path, asked->redacted[operand], capacity);
    return index;
}

void request_close(maploc_index *index) {
    maploc_report *warnings = index ? maploc_store_warnings(index, NULL) : NULL;
    warn_of_findings(warnings);
    maploc_report_free(warnings);
    maploc_index_close(index);
}

void begin_json(const request *asked, const maploc_index *index) {
    printf("{\"seconds\": %.6f", asked->seconds);
    print_json_member(stdout, "format", maploc_index_format(index));
}
