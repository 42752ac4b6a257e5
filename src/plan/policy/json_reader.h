/* Reading the values of a policy file, while keeping the way to each for errors. A function that
 * enters a value and fails does not leave it, so the path then leads to the fault. */
#ifndef ML_PLAN_POLICY_JSON_READER_H
#define ML_PLAN_POLICY_JSON_READER_H

#include "plan/policy/json_path.h"
#include "plan/policy/policy.h"

typedef struct ml_policy_reader {
    maploc_policy *policy;
    ml_json_path path;
    ml_arena *scratch;
    maploc_error *error;
} ml_policy_reader;

typedef maploc_status (*ml_read_fn)(ml_policy_reader *in, const ml_json *value);

#define ml_read_refuse(in, ...) ml_fail((in)->error, MAPLOC_ERROR_ARGUMENT, __VA_ARGS__)

/* A member by its key, which may be absent; a list's item or an object's member by position. */
const ml_json *ml_read_enter(ml_policy_reader *in, const ml_json *object, const char *key);
const ml_json *ml_read_enter_at(ml_policy_reader *in, const ml_json *parent, size_t position);
maploc_status ml_read_leave(ml_policy_reader *in);

/* Takes the status of a maploc_policy_* call. If that failed, its error becomes the reader's, so
 * that the message gets a line and a path. */
maploc_status ml_read_called(ml_policy_reader *in, maploc_status status);

/* `known` is a list of keys, each followed by a comma and a space. */
bool ml_key_is_listed(const char *known, const char *key);
maploc_status ml_read_require_keys(ml_policy_reader *in, const ml_json *object, const char *known);

/* Python writes 10e9 as 10000000000.0. */
bool ml_as_whole_number(const ml_json *value, int64_t *number);

/* Of a value that was entered. */
maploc_status ml_read_as_text(ml_policy_reader *in, const ml_json *value, const char **text);
maploc_status ml_read_as_integer(ml_policy_reader *in, const ml_json *value, int64_t most,
                                 int64_t *number);

/* Of a member. */
maploc_status ml_read_text(ml_policy_reader *in, const ml_json *object, const char *key,
                           const char **text);
maploc_status ml_read_integer(ml_policy_reader *in, const ml_json *object, const char *key,
                              int64_t most, int64_t *number);

/* Refuses keys other than these, and reads "optional". */
maploc_status ml_read_flags(ml_policy_reader *in, const ml_json *rule, const char *keys,
                            unsigned *flags);

maploc_status ml_read_list(ml_policy_reader *in, const ml_json *list, ml_read_fn read_rule);

/* layout_json.c */
maploc_status ml_read_layout_step(ml_policy_reader *in, const ml_json *step);

#endif
