/* Calling the library without the GIL, and turning its errors into exceptions. */
#include "core.h"

#include <errno.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* Taking the GIL can mean a wait of some milliseconds, so it is done only this often. */
static const double seconds_between_looks = 0.05;

enum {
    FIRST_MADE_UP_ERRNO = 1 << 20 /* names the first of a handle's failures */
};

static _Thread_local call *current;

void put_aside(raised *slot) {
    if (slot->type)
        PyErr_Clear();
    else
        PyErr_Fetch(&slot->type, &slot->value, &slot->traceback);
}

/* Takes the current exception, as one object that has its traceback. */
static PyObject *take_exception(void) {
    raised taken;
    PyErr_Fetch(&taken.type, &taken.value, &taken.traceback);
    PyErr_NormalizeException(&taken.type, &taken.value, &taken.traceback);
    if (taken.traceback) PyException_SetTraceback(taken.value, taken.traceback);
    Py_XDECREF(taken.type);
    Py_XDECREF(taken.traceback);
    return taken.value;
}

int put_aside_for_reader(handle *file) {
    if (current) {
        put_aside(&current->by_callback);
        return EIO;
    }
    if (append(file->failures, take_exception()))
        return FIRST_MADE_UP_ERRNO + (int)PyList_Size(file->failures) - 1;
    PyErr_Clear();
    return ENOMEM;
}

PyObject *take_from_reader(handle *file, const maploc_error *error) {
    if (!file || error->system_error < FIRST_MADE_UP_ERRNO) return NULL;
    Py_ssize_t position = error->system_error - FIRST_MADE_UP_ERRNO;
    PyObject *exception = PyList_GetItem(file->failures, position);
    if (exception == Py_None) return NULL;
    Py_INCREF(exception);
    PyList_SetItem(file->failures, position, Py_NewRef(Py_None));
    return exception;
}

static bool raise_again(raised *slot) {
    if (!slot->type) return false;
    PyErr_Restore(slot->type, slot->value, slot->traceback);
    *slot = (raised){0};
    return true;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* Python handles signals only there. Any other thread may be a daemon that has outlived the
 * interpreter, and would crash if it asked for the GIL. */
static bool is_main_thread(void) {
    return syscall(SYS_gettid) == getpid();
}

static maploc_status look_for_signals(uint64_t done, uint64_t total, void *user) {
    call *running = user;
    if (now() >= running->next_look && is_main_thread()) {
        PyGILState_STATE gil = PyGILState_Ensure();
        if (PyErr_CheckSignals() < 0) put_aside(&running->by_callback);
        PyGILState_Release(gil);
        running->next_look = now() + seconds_between_looks;
    }
    return running->by_callback.type ? MAPLOC_ERROR_CANCELLED : MAPLOC_OK;
}

bool is_interrupted(void *unused) {
    return current && look_for_signals(0, 0, current) != MAPLOC_OK;
}

void call_prepare(call *made, const handle *on) {
    *made = (call){.options = MAPLOC_OPTIONS_INIT,
                   .file = on ? on->file : NULL,
                   .next_look = now() + seconds_between_looks};
    made->options.progress = look_for_signals;
    made->options.progress_user = made;
    made->options.threads = on && on->file->one_thread;
}

void call_start(call *running) {
    running->outer = current;
    current = running;
    running->thread = PyEval_SaveThread();
}

bool call_end(call *running) {
    PyEval_RestoreThread(running->thread);
    current = running->outer;
    PyObject *by_reader = take_from_reader(running->file, &running->error);
    if (by_reader) PyErr_SetObject((PyObject *)Py_TYPE(by_reader), by_reader);
    bool failed = raise_again(&running->by_callback) || by_reader;
    Py_XDECREF(by_reader);
    if (!failed && running->error.code != MAPLOC_OK) raise_error(&running->error);
    return !failed && running->error.code == MAPLOC_OK;
}

PyObject *raise_error(const maploc_error *error) {
    PyObject *errors = PyImport_ImportModule("maploc._errors");
    if (!errors) return NULL;
    bool made_up = error->system_error >= FIRST_MADE_UP_ERRNO;
    const char *message = made_up ? "the file object has raised an exception" : error->message;
    PyObject *exception =
        PyObject_CallMethod(errors, "exception_for", "sNi", maploc_status_name(error->code),
                            text_or_none(message), made_up ? EIO : error->system_error);
    if (exception) PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    Py_XDECREF(exception);
    Py_DECREF(errors);
    return NULL;
}
