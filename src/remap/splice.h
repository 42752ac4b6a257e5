/* Changes strings in a pickle, each only at one of its uses. A splice is one such change.
 *
 * A pickle spells a string once, puts it in a numbered slot of its memo, and gets it from there for
 * each later use. Here every slot keeps its number and its place, and a get whose slot no longer
 * holds what that use needs becomes a literal. So no opcode appears that libtorch's unpickler or
 * weights_only=True would refuse. Frames, which are optional, are dropped. */
#ifndef ML_REMAP_SPLICE_H
#define ML_REMAP_SPLICE_H

#include "base/byte_vector.h"
#include "check/tag.h"
#include "pickle/pickle.h"

typedef struct ml_splice {
    uint64_t string; /* where the opcode that pushes the string starts */
    uint64_t last;   /* the same for the tuple's last item, which may be the string */
    bool alone;      /* it stands in a list or a dict, and `last` means nothing */
    bool drop_last;  /* makes ("cuda", 0) a tuple of one */
    ml_tag text;
} ml_splice;

/* For a pickle that ml_pickle_load has taken. There is at least one splice. */
maploc_status ml_splice_pickle(const char *pickle, size_t nbytes, const ml_splice *splices,
                               size_t count, ml_bytes *out, maploc_error *error);

#endif
