/* Calling the library without the GIL, and turning its errors into exceptions. */
#include "core.h"

#include <time.h>

/* Taking the GIL can mean a wait of some milliseconds, so it is done only this often. */
static const double seconds_between_looks = 0.05;

static _Thread_local call *current;

void put_aside(raised *slot) {
    if (slot->type)
        PyErr_Clear();
    else
        PyErr_Fetch(&slot->type, &slot->value, &slot->traceback);
}

void put_aside_for_reader(handle *file) {
    put_aside(current ? &current->by_callback : &file->by_reader);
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

static maploc_status look_for_signals(uint64_t done, uint64_t total, void *user) {
    call *running = user;
    if (now() >= running->next_look) {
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
    /* A started load reads while other calls run, and its failure is not theirs. */
    bool failed = running->file && running->error.code == MAPLOC_ERROR_IO &&
                  raise_again(&running->file->by_reader);
    failed |= raise_again(&running->by_callback);
    if (!failed && running->error.code != MAPLOC_OK) raise_error(&running->error);
    return !failed && running->error.code == MAPLOC_OK;
}

PyObject *raise_error(const maploc_error *error) {
    PyObject *errors = PyImport_ImportModule("maploc._errors");
    if (!errors) return NULL;
    PyObject *exception =
        PyObject_CallMethod(errors, "exception_for", "sNi", maploc_status_name(error->code),
                            text_or_none(error->message), error->system_error);
    if (exception) PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    Py_XDECREF(exception);
    Py_DECREF(errors);
    return NULL;
}
