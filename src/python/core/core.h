/* maploc._core: the library's public functions, on Python's stable ABI. It knows nothing of PyTorch
 * or NumPy. maploc/_core.pyi says what each function takes and gives. */
#ifndef MAPLOC_PYTHON_CORE_H
#define MAPLOC_PYTHON_CORE_H

#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030a0000
#include <Python.h>
#include <maploc/object.h>
#include <stdatomic.h>
#include <string.h>

/* An exception of a callback, put aside until the library has returned. */
typedef struct raised {
    PyObject *type, *value, *traceback;
} raised;

/* Takes the current exception, and keeps it unless it has an earlier one. */
void put_aside(raised *slot);

/* An open checkpoint, or the object that was read from one. Python holds it in a capsule. */
typedef struct handle {
    const maploc_index *index;
    maploc_object *object; /* it owns the index; else NULL */
    PyObject *source;      /* what the index reads from: bytes, a function or another handle */
    struct handle *file;   /* the handle that was opened; may be itself */
    atomic_bool given_up;  /* Ctrl-C has stopped its opening */
    bool one_thread;       /* of `file`: Python code reads it */
    PyObject *failures;    /* likewise: a list of what that code raised on the library's threads */
} handle;

/* Keeps what a file object has raised, and gives the errno that its read is to fail with.
 *
 * A thread of the library's does not tell which load it reads for, and a file may have several. So
 * there the errno is a made-up one, which comes back in that load's error and names the exception.
 */
int put_aside_for_reader(handle *file);

/* Takes the exception that the error names. NULL, with none set, if there is none. */
PyObject *take_from_reader(handle *file, const maploc_error *error);

/* These two are converters for "O&". `to` takes a handle *, or a maploc_policy * to free. */
int as_handle(PyObject *capsule, void *to);
int as_policy(PyObject *given, void *to);

/* A map_location: None, a string, or a tuple of (from, to). Its text stays in that object. */
typedef struct map {
    maploc_map value;
    maploc_map_entry *entries; /* for PyMem_Free */
} map;
int as_map(PyObject *given, void *to);

/* One call into the library, during which other Python threads run and Ctrl-C is heard. */
typedef struct call {
    maploc_options options;
    maploc_error error;
    handle *file;
    PyThreadState *thread;
    struct call *outer; /* from whose callback this one was made */
    double next_look;   /* for signals, in seconds */
    raised by_callback;
} call;

/* `on` may be NULL. Set further options after this. */
void call_prepare(call *made, const handle *on);
void call_start(call *running);

/* False, with an exception set, if the library or a callback has failed. */
bool call_end(call *running);

/* For a store: whether Ctrl-C has stopped the call that this thread is in. */
bool is_interrupted(void *unused);

/* Sets the exception for a library error, and gives NULL. */
PyObject *raise_error(const maploc_error *error);

/* NULL gives None. */
PyObject *text_or_none(const char *text);
PyObject *tuple_of_dims(const int64_t *dims, size_t count);
PyObject *list_of_findings(const maploc_report *report);

/* Takes the reference to `item`, which may be NULL after a failure. */
bool append(PyObject *list, PyObject *item);

/* (name, dtype, shape, stride, offset, first, second); takes the references to the last two. */
PyObject *describe_tensor(const maploc_tensor *tensor, PyObject *first, PyObject *second);

/* A capsule that owns the buffer from now on. */
PyObject *loan_new(maploc_buffer *buffer);

PyObject *core_open_path(PyObject *module, PyObject *arguments);
PyObject *core_open_descriptor(PyObject *module, PyObject *arguments);
PyObject *core_open_bytes(PyObject *module, PyObject *arguments);
PyObject *core_open_reader(PyObject *module, PyObject *arguments);
PyObject *core_is_reading(PyObject *module, PyObject *nothing);
PyObject *core_read_object(PyObject *module, PyObject *arguments);
PyObject *core_format(PyObject *module, PyObject *arguments);
PyObject *core_metadata(PyObject *module, PyObject *arguments);
PyObject *core_tensors(PyObject *module, PyObject *arguments);
PyObject *core_tags(PyObject *module, PyObject *arguments);
PyObject *core_check(PyObject *module, PyObject *arguments);
PyObject *core_remap(PyObject *module, PyObject *arguments);
PyObject *core_convert(PyObject *module, PyObject *arguments);
PyObject *core_load(PyObject *module, PyObject *arguments);
PyObject *core_start(PyObject *module, PyObject *arguments);
PyObject *core_wait(PyObject *module, PyObject *arguments);
PyObject *core_component(PyObject *module, PyObject *arguments);
PyObject *core_take(PyObject *module, PyObject *arguments);
PyObject *core_warnings(PyObject *module, PyObject *capsule);
PyObject *core_join(PyObject *module, PyObject *capsule);
PyObject *core_finish(PyObject *module, PyObject *capsule);
PyObject *core_cancel(PyObject *module, PyObject *capsule);
PyObject *core_stop_soon(PyObject *module, PyObject *capsule);
PyObject *core_build(PyObject *module, PyObject *arguments);
PyObject *core_lend(PyObject *module, PyObject *arguments);

#endif
