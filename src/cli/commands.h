/* The commands. Each has a file of its own in commands/. */
#ifndef CLI_COMMANDS_H
#define CLI_COMMANDS_H

#include "request.h"

/* As bits, so that a flag can list the commands that take it. */
typedef enum command_set {
    INSPECT = 1,
    GET = 2,
    PLAN = 4,
    LOAD = 8,
    CHECK = 16,
    REMAP = 32,
    DEVICES = 64,
    CONVERT = 1 << 12,
    VERIFY = 1 << 13,
    STATS = 1 << 14,
    DIFF = 1 << 15,
    PLACING = PLAN | LOAD | CHECK | CONVERT,
    SCANNING = GET | VERIFY | STATS | DIFF, /* these read weights, and put them on no device */
    RULED = PLACING | SCANNING,             /* these take a policy's rules */
    OPENING = INSPECT | RULED | REMAP,
    WEIGHTLESS = INSPECT | PLAN | CHECK, /* these read no weight */
    EVERY_COMMAND = OPENING | DEVICES
} command_set;

typedef struct command {
    command_set id;
    const char *name;
    size_t operand_count;
    const char *synopsis;
    const char *summary;
    const char *description;

    /* `index` is the opened FILE, or NULL for a command that takes none. */
    outcome (*run)(request *asked, const maploc_index *index);
} command;

outcome run_inspect(request *asked, const maploc_index *index);
outcome run_get(request *asked, const maploc_index *index);
outcome run_verify(request *asked, const maploc_index *index);
outcome run_stats(request *asked, const maploc_index *index);
outcome run_diff(request *asked, const maploc_index *index);
outcome run_plan(request *asked, const maploc_index *index);
outcome run_load(request *asked, const maploc_index *index);
outcome run_check(request *asked, const maploc_index *index);
outcome run_remap(request *asked, const maploc_index *index);
outcome run_convert(request *asked, const maploc_index *index);
outcome run_devices(request *asked, const maploc_index *index);

#endif
