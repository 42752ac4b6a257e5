/* The module's table of functions. */
#include "core.h"

static PyObject *version(PyObject *module, PyObject *nothing) {
    return PyUnicode_FromString(maploc_version());
}

static PyObject *gpu_count(PyObject *module, PyObject *nothing) {
    return PyLong_FromLong(maploc_cuda_device_count());
}

static PyObject *dtype_size(PyObject *module, PyObject *arguments) {
    const char *name;
    if (!PyArg_ParseTuple(arguments, "s", &name)) return NULL;
    return PyLong_FromSize_t(maploc_dtype_size(maploc_dtype_parse(name)));
}

static PyMethodDef functions[] = {
    {"version", version, METH_NOARGS, NULL},
    {"gpu_count", gpu_count, METH_NOARGS, NULL},
    {"dtype_size", dtype_size, METH_VARARGS, NULL},
    {"open_path", core_open_path, METH_VARARGS, NULL},
    {"open_descriptor", core_open_descriptor, METH_VARARGS, NULL},
    {"open_bytes", core_open_bytes, METH_VARARGS, NULL},
    {"open_reader", core_open_reader, METH_VARARGS, NULL},
    {"is_reading", core_is_reading, METH_NOARGS, NULL},
    {"read_object", core_read_object, METH_VARARGS, NULL},
    {"format", core_format, METH_VARARGS, NULL},
    {"metadata", core_metadata, METH_VARARGS, NULL},
    {"tensors", core_tensors, METH_VARARGS, NULL},
    {"tags", core_tags, METH_VARARGS, NULL},
    {"check", core_check, METH_VARARGS, NULL},
    {"remap", core_remap, METH_VARARGS, NULL},
    {"convert", core_convert, METH_VARARGS, NULL},
    {"load", core_load, METH_VARARGS, NULL},
    {"start", core_start, METH_VARARGS, NULL},
    {"wait", core_wait, METH_VARARGS, NULL},
    {"component", core_component, METH_VARARGS, NULL},
    {"take", core_take, METH_VARARGS, NULL},
    {"warnings", core_warnings, METH_O, NULL},
    {"join", core_join, METH_O, NULL},
    {"finish", core_finish, METH_O, NULL},
    {"cancel", core_cancel, METH_O, NULL},
    {"stop_soon", core_stop_soon, METH_O, NULL},
    {"build", core_build, METH_VARARGS, NULL},
    {"lend", core_lend, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void) {
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "maploc._core",
                                 .m_methods = functions};
    return PyModuleDef_Init(&module);
}
