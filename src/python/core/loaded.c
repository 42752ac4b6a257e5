/* The results of a load: tensors whose storages outlive the checkpoint, and warnings. */
#include "load.h"

/* A loan of what Python has allocated would only hold on to the library's `release`. */
static PyObject *new_memory(const load *from, const maploc_tensor *tensor) {
    maploc_error error;
    maploc_storage_info info = {.size = sizeof info};
    if (maploc_storage_of(from->model, tensor, &info, &error) != MAPLOC_OK)
        return raise_error(&error);
    maploc_buffer *kept = NULL;
    if (info.data && (tensor->mapped || !from->allocator)) {
        kept = maploc_keep_storage(from->model, tensor, &error);
        if (!kept) return raise_error(&error);
    }
    return Py_BuildValue("NNnsN", kept ? loan_new(kept) : Py_NewRef(Py_None),
                         PyLong_FromVoidPtr(info.data), (Py_ssize_t)info.nbytes,
                         maploc_device_name(info.device).text, text_or_none(info.saved));
}

static PyObject *memory_of(const load *from, const maploc_tensor *tensor) {
    PyObject *id = PyLong_FromSize_t(tensor->storage);
    if (!id) return NULL;
    PyObject *memory = Py_XNewRef(PyDict_GetItem(from->memories, id));
    if (!memory) {
        memory = new_memory(from, tensor);
        if (memory && PyDict_SetItem(from->memories, id, memory) < 0) Py_CLEAR(memory);
    }
    Py_DECREF(id);
    return memory;
}

static PyObject *describe_channels(const load *from, const maploc_tensor *tensor) {
    if (!tensor) return Py_NewRef(Py_None);
    PyObject *memory = memory_of(from, tensor);
    return memory ? describe_tensor(tensor, memory, Py_NewRef(Py_None)) : NULL;
}

static PyObject *describe_loaded(const load *from, const maploc_tensor *tensor) {
    const maploc_quantization *scheme = tensor->quantization;
    PyObject *memory = memory_of(from, tensor);
    if (!memory) return NULL;
    if (!scheme) return describe_tensor(tensor, memory, Py_NewRef(Py_None));
    return describe_tensor(tensor, memory,
                           Py_BuildValue("idLNN", (int)scheme->axis, scheme->scale,
                                         (long long)scheme->zero_point,
                                         describe_channels(from, scheme->scales),
                                         describe_channels(from, scheme->zero_points)));
}

PyObject *list_loaded(const load *from, PyObject *positions) {
    size_t count = positions ? (size_t)PyList_Size(positions) : maploc_tensor_count(from->model);
    bool collecting = PyGC_Disable(); /* nothing in the list is garbage */
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++) {
        size_t position = positions ? PyLong_AsSize_t(PyList_GetItem(positions, (Py_ssize_t)i)) : i;
        const maploc_tensor *tensor = maploc_tensor_at(from->model, position);
        if (!tensor) PyErr_Format(PyExc_IndexError, "no tensor at position %zu", position);
        if (!tensor || !append(list, describe_loaded(from, tensor))) Py_CLEAR(list);
    }
    if (collecting) PyGC_Enable();
    return list;
}

PyObject *list_warnings(const load *from) {
    maploc_report *report = maploc_store_warnings(from->opened->index, NULL);
    PyObject *of_plan = list_of_findings(maploc_warnings(from->model));
    PyObject *of_store = of_plan ? list_of_findings(report) : NULL;
    PyObject *both = of_store ? PySequence_Concat(of_plan, of_store) : NULL;
    Py_XDECREF(of_plan);
    Py_XDECREF(of_store);
    maploc_report_free(report);
    return both;
}
