/* A use is anything that ties a checkpoint to a device besides the tags of its storages: a literal
 * in its code, a call such as torch.cuda(x), a saved torch.device. This finds each and puts it into
 * words. Whether it is right or wrong is for the caller to judge: check does so against an input,
 * and remap against a map_location. */
#ifndef ML_CHECK_USE_H
#define ML_CHECK_USE_H

#include "catalog/walk.h"
#include "check/script.h"
#include "format/zip.h"

/* It points into itself, so it is not to be copied. */
typedef struct ml_use {
    ml_code_use how;        /* a saved device is a literal */
    unsigned facts;         /* what the code does with it: see flow.h */
    bool is_harmless;       /* as in ml_code_site */
    bool may_be_idle;       /* it stands in text that may never be run */
    const char *way_out;    /* of a literal that remap cannot rewrite, what to do; else NULL */
    maploc_finding finding; /* a note without a message */
    char statement[1200];   /* such as "Net.forward (a/code/__torch__.py, line 9) names cuda:0" */
    char class_name[300], method[100], name[100];
    ml_tag device;

    /* Only in a .pt2 archive. */
    bool is_binding;   /* a "cpu" or "meta" here is as certain to fail as any other device */
    bool needs_dict;   /* a remap to a single device leaves it */
    bool any_index;    /* it names a type of device, and not the current one of that type */
    bool only_to_open; /* PyTorch needs the device to open the file, and not to run the graph */
    ml_tag home;       /* it is known to work with an input on this device; or empty */
} ml_use;

/* `visit` is the value that the use is, or NULL. */
typedef maploc_status (*ml_use_fn)(const ml_use *use, const ml_visit *visit, void *user,
                                   maploc_error *error);

/* May deal with a checkpoint that is held as bytes, in which case it is not searched. */
typedef maploc_status (*ml_held_fn)(const ml_visit *visit, const maploc_index *held, void *user,
                                    bool *dealt_with, maploc_error *error);

typedef struct ml_search {
    const maploc_index *index;
    const ml_script *script; /* of that index */
    const maploc_options *options;
    ml_limits *limits;
    ml_use_fn found;
    ml_held_fn offer; /* may be NULL */
    void *user;
    bool all_devices; /* also saved torch.device values that no code of the file reads */

    /* Within a checkpoint that another holds. */
    unsigned nesting;
    const char *holder;  /* the start of each statement, or NULL */
    const char *way_out; /* for all its literals, or NULL */
} ml_search;

/* Each use in the code, and each among the saved values. */
maploc_status ml_search_code(const ml_search *in, maploc_error *error);
maploc_status ml_search_values(const ml_search *in, maploc_error *error);

/* Completes a use and hands it to `found`. */
maploc_status ml_search_pass_on(const ml_search *in, ml_use *use, const ml_visit *visit,
                                maploc_error *error);

maploc_finding_kind ml_finding_kind_of(ml_code_use use);
void ml_use_in_code(const ml_script_file *file, const ml_code_site *site, ml_use *use);

/* A use that is, or lies in, a saved value. Its statement starts with that value's name. */
void ml_use_in_value(const ml_visit *visit, maploc_finding_kind kind, ml_use *use,
                     const char *format, ...) ML_PRINTF(4);

/* Whether remap rewrites a string with these facts, if the map names its device. */
static inline bool ml_is_only_a_device(unsigned facts) {
    return (facts & ML_FLOW_AS_DEVICE) && !(facts & (ML_FLOW_OTHER_USE | ML_FLOW_NEEDS_HOST));
}

/* Whether it is "cpu" for something that PyTorch takes only there. */
static inline bool ml_use_keeps_host(const ml_use *use) {
    return (use->facts & ML_FLOW_NEEDS_HOST) && ml_tag_has_type(use->device.text, "cpu");
}

/* Counts a finding towards max_values by its size, since a few bytes of a file can repeat it. */
maploc_status ml_spend_on_finding(ml_limits *limits, const maploc_finding *finding,
                                  maploc_error *error);

#endif
