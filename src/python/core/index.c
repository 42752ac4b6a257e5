/* What can be done with an open checkpoint without loading it. */
#include "core.h"

#include <maploc/write.h>

PyObject *core_format(PyObject *module, PyObject *arguments) {
    handle *opened;
    if (!PyArg_ParseTuple(arguments, "O&", as_handle, &opened)) return NULL;
    return PyUnicode_FromString(maploc_index_format(opened->index));
}

static PyObject *plain_value(const maploc_value *value);

/* NOLINTNEXTLINE(misc-no-recursion): Python's recursion limit holds */
static PyObject *plain_children(const maploc_value *value, bool keyed) {
    if (Py_EnterRecursiveCall(" in a checkpoint's metadata")) return NULL;
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < maploc_value_count(value); i++) {
        PyObject *item = plain_value(maploc_value_at(value, i));
        if (item && keyed)
            item = Py_BuildValue("NN", plain_value(maploc_value_key(value, i)), item);
        if (!append(list, item)) Py_CLEAR(list);
    }
    Py_LeaveRecursiveCall();
    return list && keyed ? PyObject_CallFunction((PyObject *)&PyDict_Type, "N", list) : list;
}

/* As JSON would have it. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static PyObject *plain_value(const maploc_value *value) {
    bool truth;
    int64_t integer;
    double real;
    size_t length;
    maploc_value_type type = maploc_value_type_of(value);
    const char *text = maploc_value_text(value, &length);
    if (maploc_value_bool(value, &truth)) return PyBool_FromLong(truth);
    if (maploc_value_int(value, &integer)) return PyLong_FromLongLong(integer);
    if (type == MAPLOC_VALUE_BIG_INT) return PyLong_FromString(text, NULL, 10);
    if (maploc_value_float(value, &real)) return PyFloat_FromDouble(real);
    if (type == MAPLOC_VALUE_ABSENT || type == MAPLOC_VALUE_NONE) return Py_NewRef(Py_None);
    if (text && type != MAPLOC_VALUE_OBJECT)
        return PyUnicode_DecodeUTF8(text, (Py_ssize_t)length, "replace");
    return plain_children(value, type == MAPLOC_VALUE_DICT || type == MAPLOC_VALUE_OBJECT);
}

PyObject *core_metadata(PyObject *module, PyObject *arguments) {
    handle *opened;
    if (!PyArg_ParseTuple(arguments, "O&", as_handle, &opened)) return NULL;
    return plain_value(maploc_index_metadata(opened->index));
}

PyObject *core_tags(PyObject *module, PyObject *arguments) {
    handle *opened;
    if (!PyArg_ParseTuple(arguments, "O&", as_handle, &opened)) return NULL;
    PyObject *tags = PyList_New(0);
    const char *last = NULL;
    for (size_t i = 0; tags && i < maploc_index_tensor_count(opened->index); i++) {
        const char *tag = maploc_index_tensor_at(opened->index, i)->saved;
        if (tag != last && !append(tags, text_or_none(tag))) Py_CLEAR(tags);
        last = tag;
    }
    return tags;
}

/* The plan's tensors, or without one the index's. */
static PyObject *list_tensors(const maploc_index *index, const maploc_plan *plan) {
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list; i++) {
        const maploc_tensor *tensor =
            plan ? maploc_plan_tensor_at(plan, i) : maploc_index_tensor_at(index, i);
        if (!tensor) break;
        PyObject *more = Py_BuildValue("nnN", (Py_ssize_t)tensor->nbytes,
                                       (Py_ssize_t)tensor->storage, text_or_none(tensor->saved));
        if (!append(list, describe_tensor(tensor, more, text_or_none(tensor->layer_class))))
            Py_CLEAR(list);
    }
    return list;
}

PyObject *core_tensors(PyObject *module, PyObject *arguments) {
    handle *opened;
    maploc_policy *policy;
    if (!PyArg_ParseTuple(arguments, "O&O&", as_handle, &opened, as_policy, &policy)) return NULL;
    if (!policy) return list_tensors(opened->index, NULL);
    call planning;
    call_prepare(&planning, opened);
    planning.options.policy = policy;
    call_start(&planning);
    maploc_plan *plan = maploc_plan_new(opened->index, maploc_map_device(maploc_meta()),
                                        &planning.options, &planning.error);
    PyObject *list = call_end(&planning) ? list_tensors(opened->index, plan) : NULL;
    maploc_plan_free(plan);
    maploc_policy_free(policy);
    return list;
}

static PyObject *end_with_report(call *running, maploc_report *report) {
    PyObject *findings = call_end(running) ? list_of_findings(report) : NULL;
    maploc_report_free(report);
    return findings;
}

PyObject *core_check(PyObject *module, PyObject *arguments) {
    handle *opened;
    map location;
    maploc_policy *policy;
    const char *input_name;
    if (!PyArg_ParseTuple(arguments, "O&O&O&s", as_handle, &opened, as_map, &location, as_policy,
                          &policy, &input_name))
        return NULL;
    call checking;
    call_prepare(&checking, opened);
    checking.options.policy = policy;
    call_start(&checking);
    maploc_device input;
    maploc_report *report = NULL;
    if (maploc_device_parse(input_name, &input, &checking.error) == MAPLOC_OK)
        report =
            maploc_check(opened->index, location.value, input, &checking.options, &checking.error);
    PyObject *findings = end_with_report(&checking, report);
    maploc_policy_free(policy);
    PyMem_Free(location.entries);
    return findings;
}

PyObject *core_remap(PyObject *module, PyObject *arguments) {
    handle *opened;
    map location;
    const char *path;
    if (!PyArg_ParseTuple(arguments, "O&yO&", as_handle, &opened, &path, as_map, &location))
        return NULL;
    call writing;
    call_prepare(&writing, opened);
    call_start(&writing);
    PyObject *findings = end_with_report(&writing, maploc_remap(opened->index, path, location.value,
                                                                &writing.options, &writing.error));
    PyMem_Free(location.entries);
    return findings;
}

/* `shard_size` is "" for one file, and `metadata` a tuple of (key, text). */
static PyObject *write_converted(call *writing, const handle *opened, const char *path,
                                 maploc_map location, maploc_output output, const char *shard_size,
                                 PyObject *metadata) {
    if (*shard_size &&
        maploc_size_parse(shard_size, &output.shard_bytes, &writing->error) != MAPLOC_OK)
        return raise_error(&writing->error);
    Py_ssize_t count = PyTuple_Size(metadata);
    maploc_metadata_entry *entries = PyMem_Calloc((size_t)count + 1, sizeof *entries);
    if (!entries) return PyErr_NoMemory();
    output.metadata = entries;
    output.metadata_count = (size_t)count;
    bool parsed = true;
    for (Py_ssize_t i = 0; parsed && i < count; i++)
        parsed =
            PyArg_ParseTuple(PyTuple_GetItem(metadata, i), "ss", &entries[i].key, &entries[i].text);
    PyObject *findings = NULL;
    if (parsed) {
        call_start(writing);
        findings = end_with_report(writing, maploc_convert(opened->index, path, location, &output,
                                                           &writing->options, &writing->error));
    }
    PyMem_Free(entries);
    return findings;
}

PyObject *core_convert(PyObject *module, PyObject *arguments) {
    handle *opened;
    map location;
    maploc_policy *policy;
    const char *path, *shard_size;
    int format;
    PyObject *metadata;
    if (!PyArg_ParseTuple(arguments, "O&yO&O&isO!", as_handle, &opened, &path, as_map, &location,
                          as_policy, &policy, &format, &shard_size, &PyTuple_Type, &metadata))
        return NULL;
    call writing;
    call_prepare(&writing, opened);
    writing.options.policy = policy;
    maploc_output output = {sizeof output, .format = (maploc_output_format)format};
    PyObject *findings =
        write_converted(&writing, opened, path, location.value, output, shard_size, metadata);
    maploc_policy_free(policy);
    PyMem_Free(location.entries);
    return findings;
}
