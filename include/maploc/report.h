/* Reports. A report is a list of findings: what a call has to tell that is not a failure of the
 * call, such as a plan's warnings or the outcome of a check.
 *
 *     const maploc_report *warnings = maploc_warnings(model);
 *     for (size_t i = 0; i < maploc_report_count(warnings); i++)
 *         fprintf(stderr, "%s\n", maploc_report_at(warnings, i)->message);
 *
 * A report that a function returns by plain pointer outlives its index or plan, and the caller
 * frees it. Such a function gives NULL only when the call itself has failed.
 */
#ifndef MAPLOC_REPORT_H
#define MAPLOC_REPORT_H

#include <maploc/maploc.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum maploc_severity {
    MAPLOC_NOTE = 0,    /* for information */
    MAPLOC_WARNING = 1, /* may be wrong, or may fail */
    MAPLOC_PROBLEM = 2  /* is wrong, or will fail */
} maploc_severity;

typedef enum maploc_finding_kind {
    MAPLOC_FINDING_MISSING = 1,          /* expected, and not in the checkpoint */
    MAPLOC_FINDING_UNEXPECTED = 2,       /* in the checkpoint, and not expected */
    MAPLOC_FINDING_SHAPE = 3,            /* of another shape than expected */
    MAPLOC_FINDING_DTYPE = 4,            /* of another dtype than expected */
    MAPLOC_FINDING_ABSENT_DEVICE = 5,    /* the weights or the input need a device that is absent */
    MAPLOC_FINDING_WEIGHTS_DEVICE = 6,   /* the weights are on another device than the input */
    MAPLOC_FINDING_SPREAD = 7,           /* the weights are on several devices */
    MAPLOC_FINDING_CODE_DEVICE = 8,      /* a device written into code */
    MAPLOC_FINDING_ATTRIBUTE_DEVICE = 9, /* a device saved as an attribute or a constant */
    MAPLOC_FINDING_DEVICE_CALL = 10,     /* a call that ties code to a device, such as .cuda() */
    MAPLOC_FINDING_MODULE_PREFIX = 11,   /* names start with DataParallel's "module." */
    MAPLOC_FINDING_DEFAULT_DEVICE = 12,  /* code makes a tensor with no device, so on the CPU */
    MAPLOC_FINDING_LOST_CONSTANT = 13,   /* saving has lost a part of the model */
    MAPLOC_FINDING_NESTED_DEVICE = 14,   /* a device in a checkpoint or source held as a value */
    MAPLOC_FINDING_HOST_ONLY = 15,       /* PyTorch takes this only on the CPU */
    MAPLOC_FINDING_STORE = 16,           /* a store's warning: see maploc/store.h */
    MAPLOC_FINDING_IDLE_RULE = 17,       /* a rule matches, and has no effect */
    MAPLOC_FINDING_UNPLACED = 18,        /* no key of a device_map takes a tensor */
    MAPLOC_FINDING_NEAR_KEY = 19,        /* a dict's key differs from a tag by case or spaces */
    MAPLOC_FINDING_NO_TENSOR = 20,       /* the rules leave no tensor */
    MAPLOC_FINDING_UNSCALED = 21,        /* float8 weights no longer go with their scales */
    MAPLOC_FINDING_RANK_SHARD = 22,      /* a tensor is one rank's shard of a larger one */
    MAPLOC_FINDING_LEFT_OUT = 23,        /* the input has something that the output lacks */
    MAPLOC_FINDING_OVERFLOW = 24,        /* a cast has turned finite values into infinities */
    MAPLOC_FINDING_DAMAGED = 25          /* a record is damaged: see maploc/proof.h */
} maploc_finding_kind;

/* Library-owned, and valid as long as its report. Text that does not apply is NULL. */
typedef struct maploc_finding {
    maploc_finding_kind kind;
    maploc_severity severity;
    const char *message;    /* what it is and what to do: UTF-8 without control characters */
    const char *name;       /* of the tensor or the attribute */
    const char *device;     /* as the file or the plan spells it */
    const char *class_name; /* whose code or attribute it is */
    const char *method;
    const char *record; /* the archive's entry */
    size_t line;        /* in that entry, or in a .pt2 node's source; from 1, else 0 */
    uint64_t count;     /* of the values that are left out or have overflowed; else 0 */
} maploc_finding;

/* True for a report without a MAPLOC_PROBLEM. */
MAPLOC_API bool maploc_report_ok(const maploc_report *report);
MAPLOC_API size_t maploc_report_count(const maploc_report *report);
MAPLOC_API const maploc_finding *maploc_report_at(const maploc_report *report, size_t position);
MAPLOC_API void maploc_report_free(maploc_report *report);

/* Where a plan follows its rules to a result that was probably not meant, as when a rule never
 * wins. Show these to the user. A checkpoint has those of its plan. Both own the report. */
MAPLOC_API const maploc_report *maploc_plan_warnings(const maploc_plan *plan);
MAPLOC_API const maploc_report *maploc_warnings(const maploc_checkpoint *model);

/* A constant word for the kind, such as "missing". */
MAPLOC_API const char *maploc_finding_kind_name(maploc_finding_kind kind);

#ifdef __cplusplus
}
#endif

#endif
