/* The extension module tensorwell._native. The package's Python is its only caller. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <tensorwell/tensorwell.h>

extern PyType_Spec loader_spec, batch_spec, picker_spec;
extern PyTypeObject *batch_type;

/* Raises the tensorwell.Error that fits, unless a signal's handler has raised; returns NULL. */
PyObject *raise_error(const tw_error *error);

/* Takes over the caller's reference. */
PyObject *batch_wrap(tw_batch *batch);

/* The end of a heap type's tp_dealloc. */
void object_free(PyObject *self);

/* A key or a folder's name, which for plain files need not be UTF-8. None for NULL. */
PyObject *name_to_text(const char *name);

/* Start it with `thread`: where the thread's state is kept while the library works. */
typedef struct open_options {
    PyThreadState **thread;
    const char *url;
    tw_transfer_options transfer;
    tw_loader_options loader;
    tw_images_options images;
    tw_arrays_options arrays;
    int64_t shape[TW_RANK_MAX];
    const char *fields[TW_FIELDS_MAX + 2];
} open_options;

/* Converters for "O&". The options point into what they are given. */
int options_take_source(PyObject *given, open_options *o);
int options_take_images(PyObject *given, open_options *o);
int options_take_arrays(PyObject *given, open_options *o);
int options_take_path(PyObject *given, open_options *o);
