#include "request.h"

#include "json.h"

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
    free(asked->given);
}

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

maploc_index *request_open(request *asked, maploc_error *error) {
    const char *path = asked->operands[0];
    double start = now();
    maploc_index *index = strcmp(path, "-") == 0
                              ? maploc_open_fd(STDIN_FILENO, &asked->options, error)
                              : maploc_open(path, &asked->options, error);
    asked->seconds += now() - start;
    return index;
}

void begin_json(const request *asked, const maploc_index *index) {
    printf("{\"seconds\": %.6f", asked->seconds);
    print_json_member(stdout, "format", maploc_index_format(index));
}
