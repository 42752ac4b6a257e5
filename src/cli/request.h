/* What a command line asks for, in the library's terms. */
#ifndef CLI_REQUEST_H
#define CLI_REQUEST_H

#include "fail.h"

typedef struct given_flag {
    const struct flag *which;
    const char *value;
    char *piped; /* what a policy's pipe gave, which cannot be read twice; else NULL */
    size_t piped_length;
} given_flag;

typedef struct request {
    const char *operands[2]; /* FILE, then NAME, OUT or another FILE */
    char *redacted[2];       /* owns the text of each operand that request_open has replaced */
    maploc_options options;
    maploc_map map;
    maploc_device input;
    uint64_t shard_bytes;
    bool json, digest, raw, strict;
    double atol, rtol;
    int64_t depth; /* 0 until given */

    /* What the options are made of. */
    given_flag *given;
    size_t given_count;
    maploc_policy *policy;
    unsigned rule_flags;
    int64_t rank, world; /* -1 until given */
    bool has_policy_file, has_slices;
    bool has_rules;     /* that choose or change tensors, and not only their devices */
    bool may_cut;       /* a rule may take a part of a tensor */
    bool may_transpose; /* a rule may turn tensors as they are read */
    bool names_devices; /* a flag does, or a policy file may */
    maploc_machine machine;
    uint64_t *gpu_bytes;

    double seconds; /* spent in the library's open, plan and load calls */
} request;

void request_begin(request *asked);
void request_end(request *asked);

/* The monotonic clock, in seconds. */
double now(void);

/* Opens an operand, a path or a URL, and adds the time to `seconds`. From then on the operand is
 * without a URL's secrets, for messages. */
maploc_index *request_open(request *asked, size_t operand, maploc_error *error);

/* Prints what the index's store has warned of, and closes it. */
void request_close(maploc_index *index);

/* Opens the JSON object of a command that read `index`. */
void begin_json(const request *asked, const maploc_index *index);

#endif
