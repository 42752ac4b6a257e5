/* The rules that a maploc_policy holds. */
#ifndef ML_PLAN_POLICY_POLICY_H
#define ML_PLAN_POLICY_POLICY_H

#include "plan/layout/step.h"
#include "plan/policy/heads.h"
#include "plan/policy/pattern.h"

typedef enum ml_rule_kind {
    ML_RULE_RENAME,
    ML_RULE_ONLY,
    ML_RULE_EXCLUDE,
    ML_RULE_RANGE,
    ML_RULE_SLICE,
    ML_RULE_CONTIGUOUS,
    ML_RULE_CAST,
    ML_RULE_PLACE,
    ML_RULE_BIND,
    ML_RULE_KINDS
} ml_rule_kind;

/* Such as "the cast rule", for messages. */
const char *ml_rule_role(ml_rule_kind kind);

typedef struct ml_rule {
    ml_pattern pattern; /* plain text for a rename and a binding */
    bool optional;
    bool of_device_map; /* it may match nothing, as long as another such key matches */

    /* Rules of one kind and pattern form a chain, in the order given. The first knows the last. */
    size_t first, next, last;

    /* Links the first rules of the chains with one head (see heads.h). Ends in ML_NOT_FOUND. */
    size_t same_head;

    const char *to;
    maploc_device device;
    maploc_dtype dtype;
    int dim;
    int64_t start, length;
    maploc_binding binding;
} ml_rule;

typedef struct ml_rules {
    ML_VECTOR(ml_rule) list;
    ml_table chains; /* from a pattern as it was given to the first rule of its chain */
    ml_heads heads;
} ml_rules;

typedef struct ml_max_memory {
    maploc_device device;
    uint64_t nbytes;
} ml_max_memory;

struct maploc_policy {
    ml_arena arena;
    const char *root; /* ends in a dot; NULL for none */
    ML_VECTOR(ml_layout_step) steps;
    ml_rules rules[ML_RULE_KINDS];
    ML_VECTOR(ml_max_memory) budgets; /* a later one replaces an earlier */
    const char *map_location;         /* NULL for none */
    maploc_device fallback;           /* unset for none */
    int rank, world;                  /* `world` is 0 until they are given */
    bool has_device_map;
    maploc_error failure;
};

/* Whether it holds anything but a map_location and a rank. */
bool ml_policy_has_rules(const maploc_policy *policy);

/* Remembers the error if it is the policy's first, and gives its code. */
maploc_status ml_policy_fail(maploc_policy *policy, const maploc_error *error);

/* As maploc_policy_place, for a key of an Accelerate device_map. */
maploc_status ml_policy_device_map_key(maploc_policy *policy, const char *key,
                                       maploc_device device);

/* As maploc_policy_read_json, with a name for the text in messages. */
maploc_status ml_policy_read(maploc_policy *policy, const char *json, size_t length,
                             const char *name);

#endif
