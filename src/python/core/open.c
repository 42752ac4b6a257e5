/* Opening a checkpoint from each kind of source, and the handles that result. */
#include "core.h"

#include <errno.h>
#include <maploc/remote.h>
#include <pthread.h>

static const char capsule_name[] = "maploc.handle";

int as_handle(PyObject *capsule, void *to) {
    *(handle **)to = PyCapsule_GetPointer(capsule, capsule_name);
    return *(handle **)to != NULL;
}

static void handle_free(handle *opened) {
    if (opened->object)
        maploc_object_free(opened->object);
    else
        maploc_index_close((maploc_index *)opened->index);
    Py_XDECREF(opened->failures);
    Py_XDECREF(opened->source);
    PyMem_Free(opened);
}

static void end_capsule(PyObject *capsule) {
    handle_free(PyCapsule_GetPointer(capsule, capsule_name));
}

/* Starts the call that fills the handle. `source` and `origin` may be NULL. */
static handle *start_opening(call *opening, PyObject *source, const handle *origin,
                             bool one_thread) {
    handle *made = PyMem_Calloc(1, sizeof *made);
    if (!made) return (handle *)PyErr_NoMemory();
    if (one_thread && !(made->failures = PyList_New(0))) {
        PyMem_Free(made);
        return NULL;
    }
    made->source = Py_XNewRef(source);
    made->file = origin ? origin->file : made;
    made->one_thread = one_thread;
    call_prepare(opening, made);
    call_start(opening);
    return made;
}

static PyObject *end_opening(call *opening, handle *made) {
    PyObject *capsule = call_end(opening) ? PyCapsule_New(made, capsule_name, end_capsule) : NULL;
    if (!capsule) handle_free(made);
    return capsule;
}

typedef struct path_opening {
    const char *path;
    handle *made;
    const maploc_options *options; /* NULL on another thread than the call's */
    maploc_error *error;
} path_opening;

static bool is_cancelled(void *user) {
    const handle *opened = user;
    return opened->given_up || is_interrupted(NULL);
}

static void *open_path(void *argument) {
    const path_opening *asked = argument;
    maploc_remote_options remote = {sizeof remote, .is_cancelled = is_cancelled,
                                    .user = asked->made};
    asked->made->index = maploc_remote_open(asked->path, asked->options, &remote, asked->error);
    return NULL;
}

/* Only this thread hears Ctrl-C. Inside the library it could not, while it waits for the threads
 * that open other shards. So it stays outside. False if no thread can be started. */
static bool open_on_a_thread(path_opening *asked) {
    enum {
        NANOSECONDS_BETWEEN_LOOKS = 20000000,
        SECOND = 1000000000
    };
    pthread_t thread;
    if (pthread_create(&thread, NULL, open_path, asked) != 0) return false;
    struct timespec until;
    do {
        if (is_interrupted(NULL)) asked->made->given_up = true;
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_nsec += NANOSECONDS_BETWEEN_LOOKS;
        until.tv_sec += until.tv_nsec / SECOND;
        until.tv_nsec %= SECOND;
    } while (pthread_timedjoin_np(thread, NULL, &until) == ETIMEDOUT);
    return true;
}

PyObject *core_open_path(PyObject *module, PyObject *arguments) {
    call opening;
    path_opening asked = {.error = &opening.error};
    if (!PyArg_ParseTuple(arguments, "y", &asked.path)) return NULL;
    if (!(asked.made = start_opening(&opening, NULL, NULL, false))) return NULL;
    if (!strstr(asked.path, "://") || !open_on_a_thread(&asked)) {
        asked.options = &opening.options;
        open_path(&asked);
    }
    return end_opening(&opening, asked.made);
}

PyObject *core_open_descriptor(PyObject *module, PyObject *arguments) {
    int descriptor;
    call opening;
    if (!PyArg_ParseTuple(arguments, "i", &descriptor)) return NULL;
    handle *made = start_opening(&opening, NULL, NULL, false);
    if (!made) return NULL;
    made->index = maploc_open_fd(descriptor, &opening.options, &opening.error);
    return end_opening(&opening, made);
}

PyObject *core_open_bytes(PyObject *module, PyObject *arguments) {
    PyObject *bytes;
    Py_ssize_t start, size;
    char *data;
    call opening;
    if (!PyArg_ParseTuple(arguments, "Sn", &bytes, &start) ||
        PyBytes_AsStringAndSize(bytes, &data, &size) < 0)
        return NULL;
    if (start < 0 || start > size) start = size;
    handle *made = start_opening(&opening, bytes, NULL, false);
    if (!made) return NULL;
    made->index =
        maploc_open_memory(data + start, (size_t)(size - start), &opening.options, &opening.error);
    return end_opening(&opening, made);
}

static _Thread_local unsigned reads_under_way;

PyObject *core_is_reading(PyObject *module, PyObject *nothing) {
    return PyBool_FromLong(reads_under_way > 0);
}

static int64_t read_through_python(void *buffer, size_t nbytes, uint64_t offset, void *user) {
    enum {
        WRITABLE = 0x200 /* PyBUF_WRITE, which the stable ABI names from 3.11 on */
    };
    handle *file = user;
    reads_under_way++;
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *result = PyObject_CallFunction(
        file->source, "NK", PyMemoryView_FromMemory(buffer, (Py_ssize_t)nbytes, WRITABLE),
        (unsigned long long)offset);
    int64_t count = result ? PyLong_AsLongLong(result) : -1;
    Py_XDECREF(result);
    int failure = PyErr_Occurred() ? put_aside_for_reader(file) : EIO;
    PyGILState_Release(gil);
    reads_under_way--;
    return count < 0 || (uint64_t)count > nbytes ? -failure : count;
}

PyObject *core_open_reader(PyObject *module, PyObject *arguments) {
    PyObject *read;
    unsigned long long nbytes;
    const char *name;
    call opening;
    if (!PyArg_ParseTuple(arguments, "OKy", &read, &nbytes, &name)) return NULL;
    handle *made = start_opening(&opening, read, NULL, true);
    if (!made) return NULL;
    maploc_reader reader = {sizeof reader, name, nbytes, read_through_python, NULL, made};
    made->index = maploc_open_reader(&reader, &opening.options, &opening.error);
    return end_opening(&opening, made);
}

PyObject *core_read_object(PyObject *module, PyObject *arguments) {
    handle *origin;
    call opening;
    if (!PyArg_ParseTuple(arguments, "O&", as_handle, &origin)) return NULL;
    if (!maploc_index_has_object(origin->index)) return Py_NewRef(Py_None);
    handle *made = start_opening(&opening, PyTuple_GetItem(arguments, 0), origin, false);
    if (!made) return NULL;
    made->object = maploc_read_object(origin->index, &opening.options, &opening.error);
    if (made->object) made->index = made->object->storages;
    PyObject *capsule = end_opening(&opening, made);
    return capsule ? Py_BuildValue("NK", capsule, (unsigned long long)made->object->file_bytes)
                   : NULL;
}
