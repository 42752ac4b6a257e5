/* Follows the steps of a saved object. Plain data is made here. All that a file could abuse, which
 * is names, calls and changes to their results, is left to a builder in Python. */
#include "core.h"

enum {
    /* Python hashes a tuple by recursion, and does not guard its stack there. */
    MOST_NESTED_TUPLES = 2000,
    STEPS_BETWEEN_SIGNALS = 1 << 16
};

typedef struct made {
    PyObject *object;
    unsigned depth; /* of tuples in tuples */
    bool escapes;   /* it is more than the storage, or the arguments, of a dense tensor */
} made;

/* The two methods that tensors need are looked up once. */
typedef struct builder {
    PyObject *object, *call, *storage;
} builder;

static PyObject *tuple_of_inputs(const made *all, const maploc_step *step, size_t first) {
    PyObject *tuple = PyTuple_New((Py_ssize_t)(step->count - first));
    for (size_t i = first; tuple && i < step->count; i++)
        PyTuple_SetItem(tuple, (Py_ssize_t)(i - first), Py_NewRef(all[step->as.inputs[i]].object));
    return tuple;
}

static PyObject *make_tuple(made *all, const maploc_step *step, made *result) {
    for (size_t i = 0; i < step->count; i++)
        if (all[step->as.inputs[i]].depth >= result->depth)
            result->depth = all[step->as.inputs[i]].depth + 1;
    if (result->depth > MOST_NESTED_TUPLES)
        return PyErr_Format(PyExc_ValueError, "tuples are nested more than %d deep",
                            MOST_NESTED_TUPLES);
    return tuple_of_inputs(all, step, 0);
}

static PyObject *make_array(PyObject *asked, const maploc_tensor *array) {
    return PyObject_CallMethod(
        asked, "array", "NsNN",
        PyByteArray_FromStringAndSize(array->data, (Py_ssize_t)array->nbytes),
        maploc_dtype_name(array->dtype), tuple_of_dims(array->shape, array->ndim),
        tuple_of_dims(array->stride, array->ndim));
}

static PyObject *make_from_text(PyObject *asked, const maploc_step *step) {
    const char *text = step->as.text;
    Py_ssize_t length = (Py_ssize_t)step->count;
    switch (step->kind) {
    case MAPLOC_STEP_STRING: return PyUnicode_DecodeUTF8(text, length, "surrogatepass");
    case MAPLOC_STEP_BYTES: return PyBytes_FromStringAndSize(text, length);
    case MAPLOC_STEP_BYTEARRAY: return PyByteArray_FromStringAndSize(text, length);
    case MAPLOC_STEP_BIG_DIGITS: return PyLong_FromString(text, NULL, 10);
    case MAPLOC_STEP_BIG_BINARY: return PyObject_CallMethod(asked, "integer", "y#", text, length);
    case MAPLOC_STEP_OLD_STRING: return PyObject_CallMethod(asked, "decode", "y#", text, length);
    default: return PyObject_CallMethod(asked, "find", "s#", text, length);
    }
}

static PyObject *ask(PyObject *asked, const char *method, const made *all,
                     const maploc_step *step) {
    return PyObject_CallMethod(asked, method, "ON", all[step->as.inputs[0]].object,
                               tuple_of_inputs(all, step, 1));
}

/* A storage that only dense tensors use stays a tuple, so that the builder may do without it. */
static PyObject *make_storage(const builder *by, const maploc_stored *stored, bool escapes) {
    PyObject *facts =
        Py_BuildValue("nKKs", (Py_ssize_t)stored->position, (unsigned long long)stored->first,
                      (unsigned long long)stored->nbytes, maploc_dtype_name(stored->dtype));
    if (!facts || !escapes) return facts;
    PyObject *storage = PyObject_CallObject(by->storage, facts);
    Py_DECREF(facts);
    return storage;
}

static bool makes_dense_tensor(const maploc_object *object, const maploc_step *step) {
    if (step->kind != MAPLOC_STEP_CALL) return false;
    const maploc_step *function = &object->steps[step->as.inputs[0]];
    const char name[] = "torch._utils._rebuild_tensor_v2";
    return function->kind == MAPLOC_STEP_GLOBAL && function->count == strlen(name) &&
           strcmp(function->as.text, name) == 0;
}

/* From the last step to the first, so that all users of a step come before it. */
static void find_escapes(const maploc_object *object, made *all) {
    all[object->root].escapes = true;
    for (size_t at = object->step_count; at-- > 0;) {
        const maploc_step *step = &object->steps[at];
        if (step->kind < MAPLOC_STEP_TUPLE || makes_dense_tensor(object, step)) continue;
        bool is_arguments = step->kind == MAPLOC_STEP_TUPLE && !all[at].escapes &&
                            step->count > 0 &&
                            object->steps[step->as.inputs[0]].kind == MAPLOC_STEP_STORAGE;
        for (size_t i = is_arguments; i < step->count; i++) all[step->as.inputs[i]].escapes = true;
    }
}

static PyObject *follow(const builder *by, made *all, const maploc_step *step, made *result) {
    switch (step->kind) {
    case MAPLOC_STEP_NONE: return Py_NewRef(Py_None);
    case MAPLOC_STEP_BOOL: return PyBool_FromLong(step->as.integer != 0);
    case MAPLOC_STEP_INT: return PyLong_FromLongLong(step->as.integer);
    case MAPLOC_STEP_FLOAT: return PyFloat_FromDouble(step->as.real);
    case MAPLOC_STEP_STORAGE: return make_storage(by, step->as.stored, result->escapes);
    case MAPLOC_STEP_ARRAY: return make_array(by->object, step->as.array);
    case MAPLOC_STEP_LIST: return PyList_New(0);
    case MAPLOC_STEP_SET: return PySet_New(NULL);
    case MAPLOC_STEP_DICT: return PyDict_New();
    case MAPLOC_STEP_TUPLE: return make_tuple(all, step, result);
    case MAPLOC_STEP_FROZENSET:
        return PyObject_CallFunction((PyObject *)&PyFrozenSet_Type, "(N)",
                                     make_tuple(all, step, result));
    case MAPLOC_STEP_CALL:
        return PyObject_CallFunctionObjArgs(by->call, all[step->as.inputs[0]].object,
                                            all[step->as.inputs[1]].object, NULL);
    case MAPLOC_STEP_NEW:
        return PyObject_CallMethod(by->object, "new", "N", tuple_of_inputs(all, step, 0));
    case MAPLOC_STEP_ADD_ITEMS: return ask(by->object, "add_items", all, step);
    case MAPLOC_STEP_SET_ITEMS: return ask(by->object, "set_items", all, step);
    case MAPLOC_STEP_SET_STATE:
        return PyObject_CallMethod(by->object, "set_state", "OO", all[step->as.inputs[0]].object,
                                   all[step->as.inputs[1]].object);
    default: return make_from_text(by->object, step);
    }
}

static PyObject *follow_all(const builder *by, const maploc_object *object) {
    made *all = PyMem_Calloc(object->step_count, sizeof *all);
    if (!all) return PyErr_NoMemory();
    find_escapes(object, all);
    size_t done = 0;
    for (; done < object->step_count; done++) {
        if (done % STEPS_BETWEEN_SIGNALS == 0 && PyErr_CheckSignals() < 0) break;
        all[done].object = follow(by, all, &object->steps[done], &all[done]);
        if (!all[done].object) break;
    }
    PyObject *root = done == object->step_count ? Py_NewRef(all[object->root].object) : NULL;
    while (done > 0) Py_DECREF(all[--done].object);
    PyMem_Free(all);
    return root;
}

PyObject *core_build(PyObject *module, PyObject *arguments) {
    handle *opened;
    builder by;
    if (!PyArg_ParseTuple(arguments, "O&O", as_handle, &opened, &by.object)) return NULL;
    if (!opened->object)
        return PyErr_Format(PyExc_TypeError, "the handle is not one of read_object");
    by.call = PyObject_GetAttrString(by.object, "call");
    by.storage = by.call ? PyObject_GetAttrString(by.object, "storage") : NULL;
    PyObject *root = by.storage ? follow_all(&by, opened->object) : NULL;
    Py_XDECREF(by.call);
    Py_XDECREF(by.storage);
    return root;
}
