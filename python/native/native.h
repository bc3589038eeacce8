/* The extension module tensorwell._native. The package's Python is its only caller. */
#pragma once

#include <Python.h>

#include <tensorwell/tensorwell.h>

extern PyType_Spec loader_spec, batch_spec;
extern PyTypeObject *batch_type;

/* Raises the tensorwell.Error that fits, and returns NULL. */
PyObject *raise_error(const tw_error *error);

/* Takes over the caller's reference. */
PyObject *batch_wrap(tw_batch *batch);

/* The end of a heap type's tp_dealloc. */
void object_free(PyObject *self);
