/* A load in the background. Python holds it in a capsule, whose end cancels it. No wait here hears
 * Ctrl-C, so maploc/_loading.py keeps them short. */
#include "load.h"

static const char capsule_name[] = "maploc.started";

static int as_started(PyObject *capsule, void *to) {
    *(load **)to = PyCapsule_GetPointer(capsule, capsule_name);
    return *(load **)to != NULL;
}

static void end_capsule(PyObject *capsule) {
    load_free(PyCapsule_GetPointer(capsule, capsule_name));
}

static PyObject *list_names(const maploc_checkpoint *model) {
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < maploc_tensor_count(model); i++) {
        const maploc_tensor *tensor = maploc_tensor_at(model, i);
        if (!append(list,
                    PyUnicode_FromStringAndSize(tensor->name, (Py_ssize_t)tensor->name_length)))
            Py_CLEAR(list);
    }
    return list;
}

PyObject *core_start(PyObject *module, PyObject *arguments) {
    load *started = load_new(arguments, maploc_start);
    PyObject *capsule = started ? PyCapsule_New(started, capsule_name, end_capsule) : NULL;
    if (capsule) return Py_BuildValue("NN", capsule, list_names(started->model));
    load_free(started);
    return NULL;
}

PyObject *core_wait(PyObject *module, PyObject *arguments) {
    load *started;
    const char *component;
    int is_name;
    unsigned milliseconds;
    if (!PyArg_ParseTuple(arguments, "O&spI", as_started, &started, &component, &is_name,
                          &milliseconds))
        return NULL;
    call waiting;
    call_prepare(&waiting, NULL);
    call_start(&waiting);
    bool arrived = false;
    maploc_status status =
        maploc_wait_at_most(started->model, component, milliseconds, &arrived, &waiting.error);
    /* As a pattern, "weight" takes "weight.scale" too, which may have failed on its own. */
    if (is_name && (arrived || status != MAPLOC_OK))
        arrived = maploc_wait_tensor(started->model, component, &waiting.error) != NULL;
    return call_end(&waiting) ? PyBool_FromLong(arrived) : NULL;
}

PyObject *core_component(PyObject *module, PyObject *arguments) {
    load *started;
    const char *component;
    if (!PyArg_ParseTuple(arguments, "O&s", as_started, &started, &component)) return NULL;
    size_t capacity = maploc_tensor_count(started->model), count = 0;
    size_t *positions = PyMem_New(size_t, capacity + 1);
    if (!positions) return PyErr_NoMemory();
    call listing;
    call_prepare(&listing, NULL);
    call_start(&listing);
    maploc_component_positions(started->model, component, positions, capacity, &count,
                               &listing.error);
    PyObject *list = call_end(&listing) ? PyList_New(0) : NULL;
    for (size_t i = 0; list && i < count; i++)
        if (!append(list, PyLong_FromSize_t(positions[i]))) Py_CLEAR(list);
    PyMem_Free(positions);
    return list;
}

PyObject *core_take(PyObject *module, PyObject *arguments) {
    load *started;
    PyObject *positions;
    if (!PyArg_ParseTuple(arguments, "O&O!", as_started, &started, &PyList_Type, &positions))
        return NULL;
    return list_loaded(started, positions);
}

PyObject *core_warnings(PyObject *module, PyObject *capsule) {
    load *started;
    return as_started(capsule, &started) ? list_warnings(started) : NULL;
}

/* Waits for the load to end. If a file object's exception has ended it, the first call gives that.
 */
PyObject *core_join(PyObject *module, PyObject *capsule) {
    load *started;
    if (!as_started(capsule, &started)) return NULL;
    maploc_error error;
    PyThreadState *thread = PyEval_SaveThread();
    maploc_finish(started->model, &error);
    PyEval_RestoreThread(thread);
    PyObject *failure = take_from_reader(started->opened->file, &error);
    return failure ? failure : Py_NewRef(Py_None);
}

PyObject *core_finish(PyObject *module, PyObject *capsule) {
    load *started;
    if (!as_started(capsule, &started)) return NULL;
    call finishing;
    call_prepare(&finishing, NULL);
    call_start(&finishing);
    maploc_finish(started->model, &finishing.error);
    return call_end(&finishing) ? Py_NewRef(Py_None) : NULL;
}

PyObject *core_cancel(PyObject *module, PyObject *capsule) {
    load *started;
    if (!as_started(capsule, &started)) return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    maploc_cancel(started->model);
    PyEval_RestoreThread(thread);
    return Py_NewRef(Py_None);
}

PyObject *core_stop_soon(PyObject *module, PyObject *capsule) {
    load *started;
    if (!as_started(capsule, &started)) return NULL;
    started->stopping = true;
    return Py_NewRef(Py_None);
}
