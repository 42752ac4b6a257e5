/* A load, from its plan to a list of tensors whose storages have outlived the checkpoint. */
#include "core.h"

typedef struct load {
    call running;
    PyObject *allocator; /* NULL while the library allocates, and once the load has ended */
} load;

static void *allocate(maploc_device device, size_t nbytes, size_t alignment, void *user) {
    load *loading = user;
    if (loading->running.by_callback.type) return NULL;
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *address =
        PyObject_CallMethod(loading->allocator, "allocate", "snn", maploc_device_name(device).text,
                            (Py_ssize_t)nbytes, (Py_ssize_t)alignment);
    void *data = address ? PyLong_AsVoidPtr(address) : NULL;
    Py_XDECREF(address);
    if (PyErr_Occurred()) put_aside(&loading->running.by_callback);
    PyGILState_Release(gil);
    return data;
}

/* Memory comes back during a load when a device turns out full. After it, the allocator's objects
 * own what they gave. */
static void release(maploc_device device, void *data, size_t nbytes, void *user) {
    load *loading = user;
    if (!loading->allocator) return;
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *result =
        PyObject_CallMethod(loading->allocator, "release", "N", PyLong_FromVoidPtr(data));
    if (!result) put_aside(&loading->running.by_callback);
    Py_XDECREF(result);
    PyGILState_Release(gil);
}

/* ---- Results ---- */

typedef struct gathering {
    const maploc_checkpoint *model;
    PyObject *memories; /* by the storage's id */
    bool allocated;     /* by Python, so that a loan would only hold on to `release` */
} gathering;

static PyObject *new_memory(const gathering *from, const maploc_tensor *tensor) {
    maploc_error error;
    maploc_storage_info info = {.size = sizeof info};
    if (maploc_storage_of(from->model, tensor, &info, &error) != MAPLOC_OK)
        return raise_error(&error);
    maploc_buffer *kept = NULL;
    if (info.data && (tensor->mapped || !from->allocated)) {
        kept = maploc_keep_storage(from->model, tensor, &error);
        if (!kept) return raise_error(&error);
    }
    return Py_BuildValue("NNnsN", kept ? loan_new(kept) : Py_NewRef(Py_None),
                         PyLong_FromVoidPtr(info.data), (Py_ssize_t)info.nbytes,
                         maploc_device_name(info.device).text, text_or_none(info.saved));
}

static PyObject *memory_of(const gathering *from, const maploc_tensor *tensor) {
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

static PyObject *describe_channels(const gathering *from, const maploc_tensor *tensor) {
    if (!tensor) return Py_NewRef(Py_None);
    PyObject *memory = memory_of(from, tensor);
    return memory ? describe_tensor(tensor, memory, Py_NewRef(Py_None)) : NULL;
}

static PyObject *describe_loaded(const gathering *from, const maploc_tensor *tensor) {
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

static PyObject *list_loaded(const maploc_checkpoint *model, bool allocated) {
    gathering from = {model, PyDict_New(), allocated};
    PyObject *list = from.memories ? PyList_New(0) : NULL;
    for (size_t i = 0; list && i < maploc_tensor_count(model); i++)
        if (!append(list, describe_loaded(&from, maploc_tensor_at(model, i)))) Py_CLEAR(list);
    Py_XDECREF(from.memories);
    return list;
}

static PyObject *describe_result(const maploc_checkpoint *model, const handle *opened,
                                 bool allocated) {
    bool collecting = PyGC_Disable(); /* nothing in the list is garbage */
    PyObject *tensors = list_loaded(model, allocated);
    if (collecting) PyGC_Enable();
    if (!tensors) return NULL;
    maploc_report *of_store = maploc_store_warnings(opened->index, NULL);
    PyObject *result = Py_BuildValue("NNN", tensors, list_of_findings(maploc_warnings(model)),
                                     list_of_findings(of_store));
    maploc_report_free(of_store);
    return result;
}

/* ---- Loading ---- */

/* Each binding is (name, address, nbytes, device, dtype). */
static bool bind(maploc_policy **policy, PyObject *bindings) {
    for (Py_ssize_t i = 0; i < PyList_Size(bindings); i++) {
        const char *name, *device, *dtype;
        PyObject *address;
        Py_ssize_t nbytes;
        maploc_error error;
        if (!PyArg_ParseTuple(PyList_GetItem(bindings, i), "sO!nss", &name, &PyLong_Type, &address,
                              &nbytes, &device, &dtype))
            return false;
        maploc_binding binding = {sizeof binding, PyLong_AsVoidPtr(address), (size_t)nbytes,
                                  .dtype = maploc_dtype_parse(dtype)};
        if (maploc_device_parse(device, &binding.device, &error) != MAPLOC_OK)
            return raise_error(&error);
        if (!*policy) *policy = maploc_policy_new();
        if (!*policy) return PyErr_NoMemory();
        maploc_policy_bind(*policy, name, &binding, 0); /* a failure comes up in the plan */
    }
    return true;
}

static maploc_plan *make_plan(load *loading, const handle *opened, maploc_map location) {
    call *running = &loading->running;
    call_start(running);
    maploc_plan *plan =
        maploc_plan_new(opened->index, location, &running->options, &running->error);
    if (call_end(running)) return plan;
    maploc_plan_free(plan);
    return NULL;
}

/* Asks Python for the allocator that suits the plan's devices. */
static PyObject *choose_allocator(PyObject *choose, const maploc_plan *plan) {
    PyObject *devices = PyList_New(0);
    for (size_t i = 0; devices && i < maploc_plan_device_count(plan); i++)
        if (!append(devices, text_or_none(maploc_device_name(maploc_plan_device_at(plan, i)).text)))
            Py_CLEAR(devices);
    return devices ? PyObject_CallFunction(choose, "N", devices) : NULL;
}

static PyObject *plan_and_load(load *loading, const handle *opened, maploc_map location,
                               PyObject *choose) {
    call *running = &loading->running;
    maploc_plan *plan = make_plan(loading, opened, location);
    PyObject *allocator = plan ? choose_allocator(choose, plan) : NULL, *result = NULL;
    if (allocator && allocator != Py_None) {
        loading->allocator = allocator;
        running->options.allocate = allocate;
        running->options.release = release;
        running->options.allocator_user = loading;
        running->options.separate_storages = true;
        maploc_plan_free(plan);
        plan = make_plan(loading, opened, location);
    }
    if (plan && allocator) {
        call_start(running);
        maploc_checkpoint *model = maploc_carry_out(plan, &running->error);
        loading->allocator = NULL;
        if (call_end(running)) result = describe_result(model, opened, allocator != Py_None);
        maploc_close(model);
    }
    maploc_plan_free(plan);
    Py_XDECREF(allocator);
    return result;
}

PyObject *core_load(PyObject *module, PyObject *arguments) {
    handle *opened;
    map location;
    maploc_policy *policy;
    PyObject *bindings, *choose;
    int mmap, verify_all;
    if (!PyArg_ParseTuple(arguments, "O&O&O&O!ppO", as_handle, &opened, as_map, &location,
                          as_policy, &policy, &PyList_Type, &bindings, &mmap, &verify_all, &choose))
        return NULL;
    PyObject *result = NULL;
    if (bind(&policy, bindings)) {
        load loading = {.allocator = NULL};
        call_prepare(&loading.running, opened);
        loading.running.options.policy = policy;
        loading.running.options.mmap = mmap;
        loading.running.options.verify = verify_all ? MAPLOC_VERIFY_ALWAYS : MAPLOC_VERIFY_WHOLE;
        result = plan_and_load(&loading, opened, location.value, choose);
    }
    maploc_policy_free(policy);
    PyMem_Free(location.entries);
    return result;
}
