/* Plans a load, and carries it out or starts it. */
#include "load.h"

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

/* Memory comes back while it is allocated, when a device turns out full. After that, the
 * allocator's objects own what they gave. */
static void release(maploc_device device, void *data, size_t nbytes, void *user) {
    load *loading = user;
    if (loading->allocated) return;
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *result =
        PyObject_CallMethod(loading->allocator, "release", "N", PyLong_FromVoidPtr(data));
    if (!result) put_aside(&loading->running.by_callback);
    Py_XDECREF(result);
    PyGILState_Release(gil);
}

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

static maploc_plan *make_plan(load *loading, maploc_map location) {
    call *running = &loading->running;
    call_start(running);
    maploc_plan *plan =
        maploc_plan_new(loading->opened->index, location, &running->options, &running->error);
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

/* On a thread of a started load, which is in no call, this needs no GIL. */
static maploc_status go_on(uint64_t done, uint64_t total, void *user) {
    load *loading = user;
    return loading->stopping || is_interrupted(NULL) ? MAPLOC_ERROR_CANCELLED : MAPLOC_OK;
}

static bool plan_and_run(load *loading, maploc_map location, PyObject *choose, runner run) {
    call *running = &loading->running;
    maploc_plan *plan = make_plan(loading, location);
    PyObject *allocator = plan ? choose_allocator(choose, plan) : NULL;
    if (allocator && allocator != Py_None) {
        loading->allocator = Py_NewRef(allocator);
        running->options.allocate = allocate;
        running->options.release = release;
        running->options.allocator_user = loading;
        running->options.separate_storages = true;
        maploc_plan_free(plan);
        plan = make_plan(loading, location);
    }
    bool succeeded = false;
    if (plan && allocator) {
        call_start(running);
        loading->model = run(plan, &running->error);
        loading->allocated = true;
        succeeded = call_end(running);
    }
    maploc_plan_free(plan);
    Py_XDECREF(allocator);
    return succeeded;
}

load *load_new(PyObject *arguments, runner run) {
    handle *opened;
    map location;
    maploc_policy *policy;
    PyObject *bindings, *choose;
    int mmap, verify_all;
    if (!PyArg_ParseTuple(arguments, "O&O&O&O!ppO", as_handle, &opened, as_map, &location,
                          as_policy, &policy, &PyList_Type, &bindings, &mmap, &verify_all, &choose))
        return NULL;
    load *made = PyMem_Calloc(1, sizeof *made);
    if (made) {
        made->opened = opened;
        made->capsule = Py_NewRef(PyTuple_GetItem(arguments, 0));
        made->memories = PyDict_New();
    } else {
        PyErr_NoMemory();
    }
    bool succeeded = made && made->memories && bind(&policy, bindings);
    if (succeeded) {
        call_prepare(&made->running, opened);
        maploc_options *options = &made->running.options;
        options->policy = policy;
        options->mmap = mmap;
        options->verify = verify_all ? MAPLOC_VERIFY_ALWAYS : MAPLOC_VERIFY_WHOLE;
        options->progress = go_on;
        options->progress_user = made;
        succeeded = plan_and_run(made, location.value, choose, run);
    }
    maploc_policy_free(policy);
    PyMem_Free(location.entries);
    if (succeeded) return made;
    load_free(made);
    return NULL;
}

void load_free(load *ended) {
    if (!ended) return;
    PyThreadState *thread = PyEval_SaveThread(); /* a thread that it waits for may want the GIL */
    maploc_close(ended->model);
    PyEval_RestoreThread(thread);
    Py_XDECREF(ended->memories);
    Py_XDECREF(ended->allocator);
    Py_DECREF(ended->capsule);
    PyMem_Free(ended);
}

PyObject *core_load(PyObject *module, PyObject *arguments) {
    load *done = load_new(arguments, maploc_carry_out);
    PyObject *tensors = done ? list_loaded(done, NULL) : NULL;
    PyObject *result = tensors ? Py_BuildValue("NN", tensors, list_warnings(done)) : NULL;
    load_free(done);
    return result;
}
