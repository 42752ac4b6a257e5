/* Kept storages, and DLPack views of them. A view ends on any thread, and needs no GIL for it. */
#include "core.h"

#include <stdatomic.h>
#include <stdlib.h>

static const char loan_name[] = "maploc.loan", view_name[] = "dltensor";

typedef struct loan {
    atomic_size_t users;
    maploc_buffer *buffer;
} loan;

/* DLPack's DLManagedTensor, which every framework takes, followed by its shape and strides. */
typedef struct view {
    void *data;
    int32_t device_type, device_index, ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *stride;
    uint64_t byte_offset;
    loan *lent;
    void (*end)(struct view *self);
    int64_t dims[];
} view;

static void leave(loan *lent) {
    if (atomic_fetch_sub(&lent->users, 1) > 1) return;
    maploc_buffer_free(lent->buffer);
    free(lent);
}

static void end_loan_capsule(PyObject *capsule) {
    leave(PyCapsule_GetPointer(capsule, loan_name));
}

PyObject *loan_new(maploc_buffer *buffer) {
    loan *made = malloc(sizeof *made);
    if (!made) {
        maploc_buffer_free(buffer);
        return PyErr_NoMemory();
    }
    atomic_init(&made->users, 1);
    made->buffer = buffer;
    PyObject *capsule = PyCapsule_New(made, loan_name, end_loan_capsule);
    if (!capsule) leave(made);
    return capsule;
}

static void end_view(view *ended) {
    if (ended->lent) leave(ended->lent);
    free(ended);
}

/* A framework that takes the view renames the capsule. */
static void end_view_capsule(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, view_name)) end_view(PyCapsule_GetPointer(capsule, view_name));
}

PyObject *core_lend(PyObject *module, PyObject *arguments) {
    PyObject *capsule, *address, *shape, *stride;
    view head = {.end = end_view};
    if (!PyArg_ParseTuple(arguments, "OO!(ii)(bbH)O!O!", &capsule, &PyLong_Type, &address,
                          &head.device_type, &head.device_index, &head.code, &head.bits,
                          &head.lanes, &PyTuple_Type, &shape, &PyTuple_Type, &stride))
        return NULL;
    Py_ssize_t ndim = PyTuple_Size(shape);
    view *made = malloc(sizeof *made + 2 * (size_t)ndim * sizeof *made->dims);
    if (!made) return PyErr_NoMemory();
    *made = head;
    made->ndim = (int32_t)ndim;
    made->shape = made->dims;
    made->stride = made->dims + ndim;
    made->data = PyLong_AsVoidPtr(address);
    for (Py_ssize_t i = 0; i < 2 * ndim && !PyErr_Occurred(); i++) {
        PyObject *item = PyTuple_GetItem(i < ndim ? shape : stride, i % ndim);
        if (item) made->dims[i] = PyLong_AsLongLong(item);
    }
    if (capsule != Py_None && !PyErr_Occurred())
        made->lent = PyCapsule_GetPointer(capsule, loan_name);
    if (made->lent) atomic_fetch_add(&made->lent->users, 1);
    PyObject *result = PyErr_Occurred() ? NULL : PyCapsule_New(made, view_name, end_view_capsule);
    if (!result) end_view(made);
    return result;
}
