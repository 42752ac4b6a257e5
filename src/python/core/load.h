/* One load, whether it is carried out at once or started in the background. */
#ifndef MAPLOC_PYTHON_LOAD_H
#define MAPLOC_PYTHON_LOAD_H

#include "core.h"

typedef struct load {
    maploc_checkpoint *model;
    const handle *opened;
    PyObject *capsule;    /* which owns `opened` */
    PyObject *allocator;  /* NULL where the library allocates */
    PyObject *memories;   /* by the storage's id, so that tied tensors get the same one */
    call running;         /* the one that made `model` */
    bool allocated;       /* that call has returned */
    atomic_bool stopping; /* cancels a started load, without a wait for it */
} load;

/* maploc_carry_out or maploc_start. */
typedef maploc_checkpoint *(*runner)(const maploc_plan *plan, maploc_error *error);

/* Takes the arguments of _core.load. NULL, with an exception set, if it fails. */
load *load_new(PyObject *arguments, runner run);

/* Cancels a load that still runs, and waits for its threads. */
void load_free(load *ended);

/* The tensors at a list of positions, or with NULL all. They must have been handed out. */
PyObject *list_loaded(const load *from, PyObject *positions);

/* Those of the plan, and those of the store so far. */
PyObject *list_warnings(const load *from);

#endif
