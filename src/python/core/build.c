/* Follows the steps of a saved object. Plain data is made here. All that a file could abuse, which
 * is names, calls and changes to their results, is left to a builder in Python. */
#include "core.h"

enum {
    /* Python hashes a tuple by recursion. It does not guard its stack there, hears no signal, and
     * goes through a shared tuple each time that it meets it. */
    MOST_NESTED_TUPLES = 2000,
    MOST_ITEMS_IN_TUPLES = 1 << 28,
    STEPS_BETWEEN_SIGNALS = 1 << 16
};

typedef struct made {
    PyObject *object;
    uint32_t items;     /* of a tuple, with those of the tuples in it */
    uint16_t depth;     /* of tuples in tuples */
    bool escapes;       /* it is more than the storage, or the arguments, of whole tensors */
    bool makes_a_whole; /* see makes_whole_tensor */
} made;

/* The methods that tensors need are looked up once. */
typedef struct builder {
    PyObject *object, *call, *whole;
} builder;

static PyObject *tuple_of_inputs(const made *all, const maploc_step *step, size_t first) {
    PyObject *tuple = PyTuple_New((Py_ssize_t)(step->count - first));
    for (size_t i = first; tuple && i < step->count; i++)
        PyTuple_SetItem(tuple, (Py_ssize_t)(i - first), Py_NewRef(all[step->as.inputs[i]].object));
    return tuple;
}

/* For a tuple, and for a call that gave one: that may be one of its arguments, or hold them. */
static bool measure_tuple(const made *all, const maploc_step *step, made *tuple) {
    uint64_t items = step->count;
    for (size_t i = 0; i < step->count; i++) {
        const made *input = &all[step->as.inputs[i]];
        items += input->items;
        if (input->depth >= tuple->depth) tuple->depth = (uint16_t)(input->depth + 1);
    }
    tuple->items = (uint32_t)items;
    if (tuple->depth > MOST_NESTED_TUPLES)
        return PyErr_Format(PyExc_ValueError, "tuples are nested more than %d deep",
                            MOST_NESTED_TUPLES);
    if (items > MOST_ITEMS_IN_TUPLES)
        return PyErr_Format(PyExc_ValueError, "tuples in tuples add up to more than %d items",
                            MOST_ITEMS_IN_TUPLES);
    return true;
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

/* A storage that only whole tensors use gets no object, which would cost more than they do. */
static PyObject *make_storage(const builder *by, const maploc_stored *stored, bool escapes) {
    if (!escapes) return Py_NewRef(Py_None);
    return PyObject_CallMethod(by->object, "storage", "nKKs", (Py_ssize_t)stored->position,
                               (unsigned long long)stored->first,
                               (unsigned long long)stored->nbytes,
                               maploc_dtype_name(stored->dtype));
}

/* NULL unless the step has such an input, of that kind. */
static const maploc_step *input_of(const maploc_object *object, const maploc_step *step, size_t at,
                                   maploc_step_kind kind) {
    const maploc_step *input = at < step->count ? &object->steps[step->as.inputs[at]] : NULL;
    return input && input->kind == kind ? input : NULL;
}

/* Whether two tuples describe exactly that many bytes, in row-major order. */
static bool fills(const maploc_object *object, const maploc_step *shape, const maploc_step *stride,
                  const maploc_stored *stored) {
    uint64_t size = maploc_dtype_size(stored->dtype), count = 1;
    for (size_t i = shape->count; i-- > 0;) {
        const maploc_step *length = input_of(object, shape, i, MAPLOC_STEP_INT);
        const maploc_step *step = input_of(object, stride, i, MAPLOC_STEP_INT);
        if (!length || !step || length->as.integer < 1 || (uint64_t)step->as.integer != count ||
            (uint64_t)length->as.integer > stored->nbytes / size / count)
            return false;
        count *= (uint64_t)length->as.integer;
    }
    return shape->count == stride->count && count * size == stored->nbytes;
}

/* Whether the step is _rebuild_tensor_v2(storage, 0, shape, stride, requires_grad, hooks) for a
 * tensor that covers its storage, as most do. */
static bool makes_whole_tensor(const maploc_object *object, const maploc_step *step) {
    if (step->kind != MAPLOC_STEP_CALL) return false;
    const char name[] = "torch._utils._rebuild_tensor_v2";
    const maploc_step *function = input_of(object, step, 0, MAPLOC_STEP_GLOBAL);
    const maploc_step *arguments = input_of(object, step, 1, MAPLOC_STEP_TUPLE);
    if (!function || function->count != strlen(name) || strcmp(function->as.text, name) != 0 ||
        !arguments || arguments->count != 6)
        return false;
    const maploc_step *storage = input_of(object, arguments, 0, MAPLOC_STEP_STORAGE);
    const maploc_step *offset = input_of(object, arguments, 1, MAPLOC_STEP_INT);
    const maploc_step *shape = input_of(object, arguments, 2, MAPLOC_STEP_TUPLE);
    const maploc_step *stride = input_of(object, arguments, 3, MAPLOC_STEP_TUPLE);
    return storage && storage->as.stored->first == 0 && offset && offset->as.integer == 0 &&
           shape && stride && fills(object, shape, stride, storage->as.stored);
}

static PyObject *make_call(const builder *by, const maploc_object *object, const made *all,
                           size_t at) {
    const size_t *inputs = object->steps[at].as.inputs;
    const size_t *arguments = all[at].makes_a_whole ? object->steps[inputs[1]].as.inputs : NULL;
    if (!arguments || all[arguments[0]].escapes)
        return PyObject_CallFunctionObjArgs(by->call, all[inputs[0]].object, all[inputs[1]].object,
                                            NULL);
    const maploc_stored *stored = object->steps[arguments[0]].as.stored;
    return PyObject_CallFunction(by->whole, "nKsOOO", (Py_ssize_t)stored->position,
                                 (unsigned long long)stored->nbytes,
                                 maploc_dtype_name(stored->dtype), all[arguments[2]].object,
                                 all[arguments[3]].object, all[arguments[4]].object);
}

/* From the last step to the first, so that all users of a step come before it. */
static void find_escapes(const maploc_object *object, made *all) {
    all[object->root].escapes = true;
    for (size_t at = object->step_count; at-- > 0;) {
        const maploc_step *step = &object->steps[at];
        all[at].makes_a_whole = makes_whole_tensor(object, step);
        if (step->kind < MAPLOC_STEP_TUPLE || all[at].makes_a_whole) continue;
        bool is_arguments = step->kind == MAPLOC_STEP_TUPLE && !all[at].escapes;
        for (size_t i = is_arguments; i < step->count; i++) all[step->as.inputs[i]].escapes = true;
    }
}

static PyObject *follow(const builder *by, const maploc_object *object, const made *all,
                        size_t at) {
    const maploc_step *step = &object->steps[at];
    switch (step->kind) {
    case MAPLOC_STEP_NONE: return Py_NewRef(Py_None);
    case MAPLOC_STEP_BOOL: return PyBool_FromLong(step->as.integer != 0);
    case MAPLOC_STEP_INT: return PyLong_FromLongLong(step->as.integer);
    case MAPLOC_STEP_FLOAT: return PyFloat_FromDouble(step->as.real);
    case MAPLOC_STEP_STORAGE: return make_storage(by, step->as.stored, all[at].escapes);
    case MAPLOC_STEP_ARRAY: return make_array(by->object, step->as.array);
    case MAPLOC_STEP_LIST: return PyList_New(0);
    case MAPLOC_STEP_SET: return PySet_New(NULL);
    case MAPLOC_STEP_DICT: return PyDict_New();
    case MAPLOC_STEP_TUPLE: return tuple_of_inputs(all, step, 0);
    case MAPLOC_STEP_FROZENSET:
        return PyObject_CallFunction((PyObject *)&PyFrozenSet_Type, "(N)",
                                     tuple_of_inputs(all, step, 0));
    case MAPLOC_STEP_CALL: return make_call(by, object, all, at);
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
        const maploc_step *step = &object->steps[done];
        PyObject *result = follow(by, object, all, done);
        if (result && step->kind >= MAPLOC_STEP_TUPLE && PyTuple_Check(result) &&
            !measure_tuple(all, step, &all[done]))
            Py_CLEAR(result);
        if (!result) break;
        all[done].object = result;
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
    by.whole = by.call ? PyObject_GetAttrString(by.object, "whole") : NULL;
    PyObject *root = by.whole ? follow_all(&by, opened->object) : NULL;
    Py_XDECREF(by.call);
    Py_XDECREF(by.whole);
    return root;
}
