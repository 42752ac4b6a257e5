/* Is the file intact? A load verifies what it reads, and stops at the first damage. maploc_prove
 * reads whole records in constant memory, goes on past damage, and tells what has no checksum. */
#ifndef MAPLOC_PROOF_H
#define MAPLOC_PROOF_H

#include <maploc/maploc.h>

#ifdef __cplusplus
extern "C" {
#endif

/* How much of the checkpoint had one outcome. A tensor that is read from several records counts
 * under the worst of theirs. */
typedef struct maploc_share {
    uint64_t tensors; /* of those in the plan that have values */
    uint64_t records, nbytes;
} maploc_share;

typedef struct maploc_proof {
    size_t size;             /* sizeof(maploc_proof) */
    maploc_share verified;   /* they match their CRC-32 */
    maploc_share unverified; /* they have none */
    maploc_share damaged;
} maploc_proof;

/* A flag: also the records that no tensor of the plan needs, such as pickles and code. */
#define MAPLOC_WHOLE_FILE 1u

/* Reads the records of the plan's tensors, whatever its devices and its `verify` option. The
 * report, which the caller frees, has a MAPLOC_FINDING_DAMAGED problem for each that is damaged.
 * NULL means that the call failed. `proof` has its `size` set, or is NULL. */
MAPLOC_API maploc_report *maploc_prove(const maploc_plan *plan, unsigned flags, maploc_proof *proof,
                                       maploc_error *error);

#ifdef __cplusplus
}
#endif

#endif
