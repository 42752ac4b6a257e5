/* Every flag: its spelling, its help and its meaning. */
#ifndef CLI_FLAGS_H
#define CLI_FLAGS_H

#include "commands.h"

/* One flag being applied. */
typedef struct setting {
    request *asked;
    maploc_policy *policy;     /* takes its rule */
    const maploc_index *index; /* NULL until FILE is open */
    const given_flag *said;
    char *value;        /* a copy of the flag's, which may be cut into parts */
    maploc_error error; /* may explain a bad value; without a message, its form is shown */
} setting;

typedef struct flag {
    const char *name;
    const char *form; /* of its value; NULL if it takes none */
    command_set commands;
    bool (*apply)(setting *given); /* false for a bad value */
    const char *help;
} flag;

extern const flag flags[];
extern const size_t flag_count;

/* Whether a flag is applied before the others, wherever it stands. */
bool flag_comes_first(const flag *which);

/* Whether a flag only chooses devices. The SCANNING commands accept and ignore those, so that the
 * same flags can be given to every command. */
bool flag_is_of_devices(const flag *which);

/* The request's rules once more, with those of flags made optional. --root is left out unless it
 * matches and `with_root` is true. The caller frees it. */
maploc_policy *policy_that_may_match_nothing(const request *asked, const maploc_index *index,
                                             bool with_root);

bool has_root_flag(const request *asked);

/* `value` is NULL for a flag that takes none. A flag of the form PATTERN=... is only checked, since
 * the file's names decide whether spaces belong to its pattern. flags_finish applies those. */
outcome flag_apply(const flag *which, const char *value, request *asked);
outcome flags_finish(request *asked, const maploc_index *index);

#endif
