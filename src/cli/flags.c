#include "flags.h"

#include "arithmetic.h"
#include "limit.h"
#include "listing/tree.h"
#include "output/text.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* ---- Parts of a value ---- */

/* Ends `text` at its last `separator`, and gives what follows. NULL if there is none. */
static char *cut_last(char *text, char separator) {
    char *found = text ? strrchr(text, separator) : NULL;
    if (!found) return NULL;
    *found = '\0';
    return found + 1;
}

static bool read_integer(char *text, int64_t least, int64_t most, int64_t *result) {
    text = trim_spaces(text);
    if (!text || !isdigit((unsigned char)text[*text == '-'])) return false;
    char *end;
    errno = 0;
    *result = strtoll(text, &end, 10);
    return !errno && !*end && *result >= least && *result <= most;
}

static bool read_device(setting *given, char *text, maploc_device *device) {
    return text && maploc_device_parse(trim_spaces(text), device, &given->error) == MAPLOC_OK;
}

static bool read_size(setting *given, char *text, uint64_t *nbytes) {
    return text && maploc_size_parse(trim_spaces(text), nbytes, &given->error) == MAPLOC_OK;
}

/* The position of `text` among the words, or -1. */
static int find_word(const char *text, const char *const *words, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(text, words[i]) == 0) return (int)i;
    return -1;
}

static bool takes_a_tensor(const setting *given, const char *pattern);

/* What stood before the "=". Names may hold spaces, so those at its ends count as part of it,
 * unless it then matches nothing. */
static const char *pattern_of(setting *given) {
    char *copy = require(strdup(given->value));
    bool spaced = strcmp(trim_spaces(copy), given->value) != 0;
    free(copy);
    bool as_typed = !spaced || !given->index || takes_a_tensor(given, given->value);
    return as_typed ? given->value : trim_spaces(given->value);
}

/* ---- Rules. The policy remembers a failure, and flag_apply asks it. ---- */

/* Not through a policy, which refuses devices such as "mps" that remap can write. */
static bool set_map(setting *given) {
    given->asked->map = maploc_map_string(given->said->value);
    return true;
}

/* The policy refuses a malformed one before the file is opened. */
static bool set_map_location(setting *given) {
    maploc_policy_map_location(given->policy, given->value);
    return set_map(given);
}

static bool add_place(setting *given) {
    maploc_device device;
    if (!read_device(given, cut_last(given->value, '='), &device)) return false;
    maploc_policy_place(given->policy, pattern_of(given), device, given->asked->rule_flags);
    return true;
}

static bool add_cast(setting *given) {
    char *cut = cut_last(given->value, '=');
    const char *name = trim_spaces(cut ? cut : given->value);
    maploc_dtype dtype = maploc_dtype_parse(name);
    if (dtype == MAPLOC_DTYPE_UNSET) {
        strcpy(given->error.message, "no such dtype; use float64, float32, float16 or bfloat16");
        return false;
    }
    maploc_policy_cast(given->policy, cut ? pattern_of(given) : "", dtype,
                       given->asked->rule_flags);
    return true;
}

static bool add_only(setting *given) {
    maploc_policy_only(given->policy, given->value, given->asked->rule_flags);
    return true;
}

static bool add_exclude(setting *given) {
    maploc_policy_exclude(given->policy, given->value, given->asked->rule_flags);
    return true;
}

static bool set_root(setting *given) {
    maploc_policy_root(given->policy, given->value);
    return true;
}

static bool add_strip_prefix(setting *given) {
    maploc_policy_rename(given->policy, given->value, "", given->asked->rule_flags);
    return true;
}

static bool add_rename(setting *given) {
    const char *to = cut_last(given->value, '=');
    if (!to) return false;
    maploc_policy_rename(given->policy, given->value, to, given->asked->rule_flags);
    return true;
}

static bool add_contiguous(setting *given) {
    maploc_policy_contiguous(given->policy, given->value, given->asked->rule_flags);
    return true;
}

static bool add_slice(setting *given) {
    int64_t dim;
    if (!read_integer(cut_last(given->value, '='), INT_MIN, INT_MAX, &dim)) return false;
    maploc_policy_slice(given->policy, pattern_of(given), (int)dim, given->asked->rule_flags);
    given->asked->has_slices = true;
    return true;
}

static bool add_range(setting *given) {
    char *numbers = cut_last(given->value, '=');
    int64_t dim, start, length;
    if (!read_integer(cut_last(numbers, ':'), 0, INT64_MAX, &length) ||
        !read_integer(cut_last(numbers, ':'), INT64_MIN, INT64_MAX, &start) ||
        !read_integer(numbers, INT_MIN, INT_MAX, &dim))
        return false;
    maploc_policy_range(given->policy, pattern_of(given), (int)dim, start, length,
                        given->asked->rule_flags);
    return true;
}

static bool set_rank(setting *given) {
    return read_integer(given->value, 0, INT_MAX, &given->asked->rank);
}

static bool set_world(setting *given) {
    return read_integer(given->value, 1, INT_MAX, &given->asked->world);
}

static bool set_max_memory(setting *given) {
    for (char *rest = given->value; rest;) {
        char *budget = strsep(&rest, ",");
        maploc_device device;
        uint64_t nbytes;
        if (!read_size(given, cut_last(budget, '='), &nbytes) ||
            !read_device(given, budget, &device))
            return false;
        maploc_policy_max_memory(given->policy, device, nbytes);
    }
    return true;
}

static bool set_fallback(setting *given) {
    maploc_device device;
    if (!read_device(given, given->value, &device)) return false;
    maploc_policy_fallback(given->policy, device);
    return true;
}

static bool add_policy_file(setting *given) {
    if (given->said->piped)
        maploc_policy_read_json(given->policy, given->said->piped, given->said->piped_length);
    else
        maploc_policy_read_file(given->policy, given->value);
    given->asked->has_policy_file = true;
    return true;
}

static bool set_optional(setting *given) {
    given->asked->rule_flags = MAPLOC_OPTIONAL;
    return true;
}

/* ---- Options ---- */

static bool set_assumed_gpus(setting *given) {
    request *asked = given->asked;
    free(asked->gpu_bytes);
    asked->gpu_bytes = allocate(strlen(given->value) + 1, sizeof *asked->gpu_bytes);
    asked->machine = (maploc_machine){.size = sizeof asked->machine, .gpu_bytes = asked->gpu_bytes};
    asked->options.machine = &asked->machine;
    if (strcmp(given->value, "none") == 0) return true;
    for (char *rest = given->value; rest;)
        if (!read_size(given, strsep(&rest, ","), &asked->gpu_bytes[asked->machine.gpu_count++]))
            return false;
    return true;
}

static bool set_input(setting *given) {
    return read_device(given, given->value, &given->asked->input);
}

static bool set_verify(setting *given) {
    static const char *const words[] = {[MAPLOC_VERIFY_WHOLE] = "whole",
                                        [MAPLOC_VERIFY_OFF] = "off",
                                        [MAPLOC_VERIFY_ALWAYS] = "always"};
    int found = find_word(given->value, words, COUNT(words));
    if (found >= 0) given->asked->options.verify = (maploc_verify)found;
    return found >= 0;
}

static bool set_read_mode(setting *given) {
    static const char *const words[] = {[MAPLOC_READ_AUTO] = "auto",
                                        [MAPLOC_READ_CACHED] = "cached",
                                        [MAPLOC_READ_DIRECT] = "direct"};
    int found = find_word(given->value, words, COUNT(words));
    if (found >= 0) given->asked->options.read_mode = (maploc_read_mode)found;
    return found >= 0;
}

static bool set_threads(setting *given) {
    int64_t count;
    if (!read_integer(given->value, 1, UINT32_MAX, &count)) return false;
    given->asked->options.threads = (uint32_t)count;
    return true;
}

static bool set_staging(setting *given) {
    uint64_t nbytes;
    if (!read_size(given, given->value, &nbytes)) return false;
    given->asked->options.staging_bytes = (size_t)nbytes;
    return given->asked->options.staging_bytes == nbytes;
}

static bool set_shard_size(setting *given) {
    uint64_t *nbytes = &given->asked->shard_bytes;
    return read_size(given, given->value, nbytes) && *nbytes > 0;
}

static bool set_limit(setting *given) {
    char *amount = cut_last(given->value, '=');
    uint64_t *limit = limit_named(&given->asked->options, trim_spaces(given->value), &given->error);
    return limit && read_size(given, amount, limit);
}

static bool set_mmap(setting *given) {
    return given->asked->options.mmap = true;
}

static bool set_pinned(setting *given) {
    return given->asked->options.pinned = true;
}

static bool set_digest(setting *given) {
    return given->asked->digest = true;
}

static bool set_raw(setting *given) {
    return given->asked->raw = true;
}

static bool set_depth(setting *given) {
    snprintf(given->error.message, sizeof given->error.message, "give a number from 1 to %d",
             DEEPEST_TREE);
    return read_integer(given->value, 1, DEEPEST_TREE, &given->asked->depth);
}

static bool read_tolerance(setting *given, double *result) {
    strcpy(given->error.message, "give a number that is 0 or more, such as 1e-5");
    char *end;
    *result = strtod(given->value, &end);
    return end != given->value && !*end && isfinite(*result) && *result >= 0;
}

static bool set_atol(setting *given) {
    return read_tolerance(given, &given->asked->atol);
}

static bool set_rtol(setting *given) {
    return read_tolerance(given, &given->asked->rtol);
}

static bool set_strict(setting *given) {
    return given->asked->strict = true;
}

static bool set_json(setting *given) {
    return given->asked->json = true;
}

const flag flags[] = {
    {"--map-location", "M", REMAP, set_map, "the new device, or a dict: cuda:0=cuda:1,cuda:1=mps"},
    {"--map-location", "M", CONVERT, set_map, "a state dict's devices (default: cpu)"},
    {"--map-location", "M", RULED & ~CONVERT, set_map_location,
     "a device, or a dict: cuda:0=cuda:1,cuda:*=cpu"},
    {"--place", "PATTERN=DEVICE", RULED, add_place, "send these tensors to a device"},
    {"--cast", "[PATTERN=]DTYPE", RULED, add_cast, "cast these or all, if they are floating"},
    {"--only", "PATTERN", RULED | INSPECT, add_only, "leave all others out"},
    {"--exclude", "PATTERN", RULED | INSPECT, add_exclude, "leave these out"},
    {"--root", "PATH", RULED, set_root, "take what is below it, such as state_dict"},
    {"--strip-prefix", "TEXT", RULED, add_strip_prefix, "drop it from the start of names"},
    {"--rename", "FROM=TO", RULED, add_rename, "replace the start of names"},
    {"--contiguous", "PATTERN", RULED, add_contiguous, "make these row-major"},
    {"--range", "PATTERN=DIM:START:LENGTH", RULED, add_range, "take this part of each"},
    {"--slice", "PATTERN=DIM", RULED, add_slice, "take this rank's chunk of each"},
    {"--rank", "NUMBER", RULED, set_rank, "which slice or shard, from 0"},
    {"--world", "COUNT", RULED, set_world, "how many ranks there are"},
    {"--max-memory", "DEVICE=SIZE,...", RULED, set_max_memory, "budgets, such as cuda:0=10GiB"},
    {"--fallback", "DEVICE", RULED, set_fallback, "for tensors whose device is absent or full"},
    {"--policy", "FILE", RULED, add_policy_file, "rules and a layout as JSON, or a device_map"},
    {"--optional", NULL, RULED | INSPECT, set_optional, "let the flags' rules match nothing"},
    {"--assume-gpus", "SIZE,...|none", PLAN | CHECK | CONVERT, set_assumed_gpus,
     "plan for GPUs with this much memory"},
    {"--shard-size", "SIZE", CONVERT, set_shard_size, "write a folder of shards, such as 5GB each"},
    {"--input", "DEVICE", CHECK, set_input, "where the model's input will be"},
    {"--strict", NULL, CHECK, set_strict, "exit with 1 for a warning too"},
    {"--mmap", NULL, PLAN | LOAD, set_mmap, "map the file instead of reading it"},
    {"--pinned", NULL, PLAN | LOAD, set_pinned, "use page-locked memory on the CPU"},
    {"--threads", "COUNT", LOAD | CONVERT | SCANNING, set_threads, "default: by the CPUs allowed"},
    {"--read", "auto|cached|direct", LOAD | CONVERT | SCANNING, set_read_mode,
     "through the page cache, or past it"},
    {"--staging", "SIZE", LOAD, set_staging, "page-locked memory that feeds the GPUs"},
    {"--digest", NULL, LOAD, set_digest, "print each tensor's CRC-32, read back"},
    {"--raw", NULL, GET, set_raw, "write the bytes of a tensor, a string or bytes"},
    {"--depth", "LEVELS", INSPECT, set_depth, "show a tree of names, with repeats folded"},
    {"--atol", "X", DIFF, set_atol, "values may differ by this much (default: 0)"},
    {"--rtol", "X", DIFF, set_rtol, "and by this share of B's (default: 0)"},
    {"--verify", "off|whole|always", OPENING & ~VERIFY, set_verify,
     "check CRCs (default: of whole records)"},
    {"--limit", "NAME=VALUE", OPENING, set_limit, "change a limit, such as max_depth=50000"},
    {"--json", NULL, EVERY_COMMAND, set_json, "print JSON"},
};
const size_t flag_count = COUNT(flags);

/* The later of two equal rules wins, so a policy file's come before those of the flags. */
bool flag_comes_first(const flag *which) {
    return which->apply == add_policy_file || which->apply == set_optional;
}

bool flag_is_of_devices(const flag *which) {
    return which->apply == set_map_location || which->apply == add_place ||
           which->apply == set_max_memory || which->apply == set_fallback;
}

static bool is_rule(const flag *which) {
    return (which->commands & RULED) == RULED && !(which->commands & REMAP) &&
           !flag_is_of_devices(which) && which->apply != set_optional;
}

static bool waits_for_file(const flag *which) {
    return which->form && strstr(which->form, "PATTERN=");
}

static bool may_change_names(const flag *which) {
    return which->apply == add_policy_file || which->apply == add_rename ||
           which->apply == add_strip_prefix || which->apply == set_root;
}

/* A flag may be applied to several policies, and a pipe gives its text only once. Reading stops
 * after a NUL, which the JSON parser then refuses. The library reports a path that cannot be
 * opened. */
static void read_if_pipe(given_flag *said) {
    struct stat facts;
    bool is_pipe = stat(said->value, &facts) == 0 && S_ISFIFO(facts.st_mode);
    FILE *pipe = is_pipe ? fopen(said->value, "r") : NULL;
    if (!pipe) return;
    size_t capacity = 1;
    said->piped = allocate(capacity, 1);
    ssize_t length = getdelim(&said->piped, &capacity, '\0', pipe);
    if (length < 0 && !feof(pipe))
        exit((int)fail(FAULT, "%s: cannot read it: %s", said->value, strerror(errno)));
    said->piped_length = length < 0 ? 0 : (size_t)length;
    fclose(pipe);
}

static outcome apply(const given_flag *said, request *asked, maploc_policy *policy,
                     const maploc_index *index) {
    const flag *which = said->which;
    const char *value = said->value;
    setting given = {.asked = asked, .policy = policy, .index = index, .said = said};
    if (value) given.value = require(strdup(value));
    bool good = which->apply(&given) && !maploc_policy_status(policy, &given.error);
    free(given.value);
    if (good) return SUCCESS;
    if (which->apply == add_policy_file || given.error.code == MAPLOC_ERROR_OUT_OF_MEMORY)
        return fail(FAULT, "%s", given.error.message);
    if (*given.error.message)
        return fail(WRONG_USAGE, "%s %s: %s", which->name, value, given.error.message);
    return fail(WRONG_USAGE, "%s takes %s, not '%s'", which->name, which->form, value);
}

/* Frees the policy. */
static bool matches_in(const maploc_index *index, const request *asked, maploc_policy *trial) {
    maploc_options options = asked->options;
    options.policy = trial;
    maploc_error error;
    maploc_plan_free(maploc_plan_new(index, maploc_map_device(maploc_meta()), &options, &error));
    maploc_policy_free(trial);
    return error.code != MAPLOC_ERROR_NOT_FOUND;
}

/* Asks the planner, with the flags that change names and no others. */
static bool takes_a_tensor(const setting *given, const char *pattern) {
    request *asked = given->asked;
    maploc_policy *trial = require(maploc_policy_new());
    for (size_t i = 0; i < asked->given_count; i++)
        if (may_change_names(asked->given[i].which)) apply(&asked->given[i], asked, trial, NULL);
    if (asked->world > 0) maploc_policy_rank(trial, (int)asked->rank, (int)asked->world);
    maploc_policy_only(trial, pattern, 0);
    return matches_in(given->index, asked, trial);
}

bool has_root_flag(const request *asked) {
    for (size_t i = 0; i < asked->given_count; i++)
        if (asked->given[i].which->apply == set_root) return true;
    return false;
}

maploc_policy *policy_that_may_match_nothing(const request *asked, const maploc_index *index,
                                             bool with_root) {
    request lenient = *asked;
    lenient.rule_flags = MAPLOC_OPTIONAL;
    maploc_policy *policy = require(maploc_policy_new());
    for (const given_flag *said = asked->given; said < asked->given + asked->given_count; said++) {
        if (said->which->apply == set_root) {
            if (!with_root) continue;
            maploc_policy *trial = require(maploc_policy_new());
            maploc_policy_root(trial, said->value);
            if (!matches_in(index, asked, trial)) continue;
        }
        if (is_rule(said->which)) apply(said, &lenient, policy, index);
    }
    if (asked->world > 0) maploc_policy_rank(policy, (int)asked->rank, (int)asked->world);
    return policy;
}

outcome flag_apply(const flag *which, const char *value, request *asked) {
    asked->given = require(realloc(asked->given, (asked->given_count + 1) * sizeof *asked->given));
    given_flag *said = &asked->given[asked->given_count++];
    *said = (given_flag){.which = which, .value = value};
    if (which->apply == add_policy_file) read_if_pipe(said);
    asked->has_rules |= is_rule(which);
    asked->may_cut |=
        which->apply == add_policy_file || which->apply == add_range || which->apply == add_slice;
    asked->may_transpose |= asked->may_cut || which->apply == add_contiguous;
    asked->names_devices |= flag_is_of_devices(which) || which->apply == add_policy_file;
    if (!waits_for_file(which)) return apply(said, asked, asked->policy, NULL);
    maploc_policy *trial = require(maploc_policy_new());
    outcome result = apply(said, asked, trial, NULL);
    maploc_policy_free(trial);
    return result;
}

outcome flags_finish(request *asked, const maploc_index *index) {
    outcome result = SUCCESS;
    for (size_t i = 0; result == SUCCESS && i < asked->given_count; i++)
        if (waits_for_file(asked->given[i].which))
            result = apply(&asked->given[i], asked, asked->policy, index);
    return result;
}
