/* Stands between the cases and cmocka, so that the bundle can go on after a case that crashes or
 * hangs, in a new process. It reads the environment:
 *
 *   GPU_CASES           a shell pattern, with a|b written as @(a|b); default: all
 *   GPU_CASES_DONE      how many of those to pass over
 *   GPU_CASE_SECONDS    after which SIGALRM ends a case; default: never
 */
#include "gpu/gpu.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int __real__cmocka_run_group_tests(const char *group, const struct CMUnitTest *tests, size_t count,
                                   CMFixtureFunction set_up, CMFixtureFunction tear_down);

static unsigned number_in(const char *variable) {
    const char *text = getenv(variable);
    return text ? (unsigned)strtoul(text, NULL, 10) : 0;
}

static int begin_with_alarm(void **state) {
    alarm(number_in("GPU_CASE_SECONDS"));
    return rig_begin(state);
}

int __wrap__cmocka_run_group_tests(const char *group, const struct CMUnitTest *tests, size_t count,
                                   CMFixtureFunction set_up, CMFixtureFunction tear_down) {
    static size_t matches;
    const char *pattern = getenv("GPU_CASES");
    struct CMUnitTest *picked = calloc(count, sizeof *picked);
    if (!picked) abort();
    size_t picked_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (pattern && fnmatch(pattern, tests[i].name, FNM_EXTMATCH) != 0) continue;
        if (matches++ < number_in("GPU_CASES_DONE")) continue;
        picked[picked_count] = tests[i];
        if (tests[i].setup_func == rig_begin) picked[picked_count].setup_func = begin_with_alarm;
        picked_count++;
    }
    int failed = 0;
    if (picked_count)
        failed = __real__cmocka_run_group_tests(group, picked, picked_count, set_up, tear_down);
    alarm(0);
    free(picked);
    return failed;
}
