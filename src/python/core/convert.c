/* Arguments from Python, and plain results for it. */
#include "core.h"

/* A converter that gives Py_CLEANUP_SUPPORTED is called again, with NULL, if a later one fails. */

/* None; bytes for a path; a string of JSON. */
int as_policy(PyObject *given, void *to) {
    maploc_policy **policy = to;
    if (!given) {
        maploc_policy_free(*policy);
        return 1;
    }
    *policy = NULL;
    if (given == Py_None) return 1;
    const char *text;
    if (!PyArg_Parse(given, PyBytes_Check(given) ? "y" : "s", &text)) return 0;
    *policy = maploc_policy_new();
    if (!*policy) return PyErr_NoMemory() != NULL;
    if (PyBytes_Check(given))
        maploc_policy_read_file(*policy, text);
    else
        maploc_policy_read_json(*policy, text, strlen(text));
    maploc_error error;
    if (maploc_policy_status(*policy, &error) == MAPLOC_OK) return Py_CLEANUP_SUPPORTED;
    maploc_policy_free(*policy);
    return raise_error(&error) != NULL;
}

int as_map(PyObject *given, void *to) {
    map *made = to;
    if (!given) {
        PyMem_Free(made->entries);
        return 1;
    }
    *made = (map){maploc_map_none(), NULL};
    if (given == Py_None) return 1;
    if (!PyTuple_Check(given)) {
        const char *text;
        if (!PyArg_Parse(given, "s", &text)) return 0;
        made->value = maploc_map_string(text);
        return 1;
    }
    Py_ssize_t count = PyTuple_Size(given);
    made->entries = PyMem_Calloc((size_t)count + 1, sizeof *made->entries);
    if (!made->entries) return PyErr_NoMemory() != NULL;
    for (Py_ssize_t i = 0; i < count; i++) {
        maploc_map_entry *entry = &made->entries[i];
        if (PyArg_ParseTuple(PyTuple_GetItem(given, i), "ss", &entry->from, &entry->to)) continue;
        PyMem_Free(made->entries);
        return 0;
    }
    made->value = maploc_map_dict(made->entries, (size_t)count);
    return Py_CLEANUP_SUPPORTED;
}

PyObject *text_or_none(const char *text) {
    return text ? PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace")
                : Py_NewRef(Py_None);
}

PyObject *tuple_of_dims(const int64_t *dims, size_t count) {
    PyObject *tuple = PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; tuple && i < count; i++) {
        PyObject *number = PyLong_FromLongLong(dims[i]);
        if (!number || PyTuple_SetItem(tuple, (Py_ssize_t)i, number) < 0) Py_CLEAR(tuple);
    }
    return tuple;
}

bool append(PyObject *list, PyObject *item) {
    bool appended = item && PyList_Append(list, item) == 0;
    Py_XDECREF(item);
    return appended;
}

PyObject *describe_tensor(const maploc_tensor *tensor, PyObject *first, PyObject *second) {
    return Py_BuildValue(
        "s#sNNLNN", tensor->name, (Py_ssize_t)tensor->name_length, maploc_dtype_name(tensor->dtype),
        tuple_of_dims(tensor->shape, tensor->ndim), tuple_of_dims(tensor->stride, tensor->ndim),
        (long long)tensor->offset, first, second);
}

static PyObject *describe_finding(const maploc_finding *finding) {
    static const char *const severities[] = {"note", "warning", "problem"};
    return Py_BuildValue("ssNNNNNNn", maploc_finding_kind_name(finding->kind),
                         severities[finding->severity], text_or_none(finding->message),
                         text_or_none(finding->name), text_or_none(finding->device),
                         text_or_none(finding->class_name), text_or_none(finding->method),
                         text_or_none(finding->record), (Py_ssize_t)finding->line);
}

PyObject *list_of_findings(const maploc_report *report) {
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < maploc_report_count(report); i++)
        if (!append(list, describe_finding(maploc_report_at(report, i)))) Py_CLEAR(list);
    return list;
}
