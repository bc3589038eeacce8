/* What the files with a transfer's methods share. */
#pragma once

#include "native.h"

typedef struct transfer_object {
    PyObject base;
    tw_transfer *transfer;
    pid_t process;
    PyThreadState *thread;
    tw_tensors *tensors;
    tw_object *object;
    tw_error error;
} transfer_object;

/* Runs a call of the library without the interpreter's lock, and tells whether all went well. */
#define WORKS(self, call) ((self)->thread = PyEval_SaveThread(), finish_call(self, call))

static inline bool finish_call(transfer_object *self, tw_status status)
{
    PyEval_RestoreThread(self->thread);
    PyObject *none = outcome_of(status, &self->error);
    Py_XDECREF(none);
    /* A signal may have come when the work was all but done. */
    return none && !PyErr_Occurred();
}

static inline PyObject *none_if(bool sound)
{
    return sound ? Py_NewRef(Py_None) : NULL;
}

/* objects.c */
PyObject *transfer_put(transfer_object *self, PyObject *arguments);
PyObject *transfer_get(transfer_object *self, PyObject *arguments);
PyObject *transfer_names(transfer_object *self, PyObject *given);
PyObject *transfer_remove(transfer_object *self, PyObject *given);
PyObject *transfer_begin_changes(transfer_object *self, PyObject *hand_over);
PyObject *transfer_adopt(transfer_object *self, PyObject *given);
PyObject *transfer_end_changes(transfer_object *self, PyObject *unused);
PyObject *transfer_make_folders(transfer_object *self, PyObject *given);
PyObject *transfer_sweep(transfer_object *self, PyObject *unused);
PyObject *transfer_put_memory(transfer_object *self, PyObject *arguments);
PyObject *transfer_open_object(transfer_object *self, PyObject *given);
PyObject *transfer_read_object(transfer_object *self, PyObject *arguments);
PyObject *transfer_entries(transfer_object *self, PyObject *arguments);
PyObject *transfer_pin(transfer_object *self, PyObject *given);
