/* What PyTorch's operators ask of devices, by the names that TorchScript code calls them. */
#ifndef ML_CHECK_OPERATORS_H
#define ML_CHECK_OPERATORS_H

#include "check/code.h"

typedef enum ml_operator_kind {
    ML_OPERATOR_PLAIN,    /* its tensors must share a device, and its result is there too */
    ML_OPERATOR_QUERY,    /* gives a number or the like, which has no device */
    ML_OPERATOR_SIZE,     /* the same; without a dimension, it gives a list */
    ML_OPERATOR_LISTWISE, /* plain, and also makes a list of a list */
    ML_OPERATOR_SHAPE,    /* plain, and gives dimensions to a scalar */
    ML_OPERATOR_REDUCE,   /* plain; with one argument, it gives a scalar */
    ML_OPERATOR_SELECT,   /* plain, and takes a dimension away */
    ML_OPERATOR_JOIN,     /* the tensors in its list must share a device, scalars too */
    ML_OPERATOR_STORE,    /* puts its last argument into the container that is its first */
    ML_OPERATOR_FETCH,    /* gives what the container that is its first argument holds */
    ML_OPERATOR_MOVE,     /* puts its first argument where another says, if one does */
    ML_OPERATOR_TO_HOST,
    ML_OPERATOR_TO_GPU,
    ML_OPERATOR_DEVICE,    /* torch.device(...) */
    ML_OPERATOR_DEVICE_OF, /* x.device */
    ML_OPERATOR_PACKING,   /* plain, but its second result is always on the host */

    /* Factories, which make a tensor on the host unless they are given a device. */
    ML_OPERATOR_MAKE,
    ML_OPERATOR_MAKE_ROW,    /* always of one dimension */
    ML_OPERATOR_MAKE_SHAPED, /* a scalar if its first argument is an empty list */
    ML_OPERATOR_MAKE_OF_DATA /* a scalar unless its first argument is a list */
} ml_operator_kind;

typedef struct ml_operator {
    const char *names; /* without "torch.", each followed by a space; "*" is any start or end */
    ml_operator_kind kind;
    unsigned anywhere;       /* a bit for each argument that may be on any device */
    unsigned on_host;        /* a bit for each argument that must be on the host */
    unsigned no_host_scalar; /* and for each that cannot stay there even as a scalar */
    unsigned followed;       /* of a factory: each that, if it is a tensor, gives the device */
} ml_operator;

/* Never NULL: an unknown operator is plain. */
const ml_operator *ml_operator_find(ml_span name);

/* For a call that matters whatever its arguments are: sets the site's `use` and `device`. */
bool ml_operator_site(ml_span name, ml_code_site *site);

#endif
