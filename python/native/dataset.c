/* Random access to samples. The package lets one thread in at a time. */
#include "native.h"

typedef struct dataset_object {
    PyObject base;
    tw_dataset *dataset;
    uint32_t fields; /* of each sample */
    PyThreadState *thread;
} dataset_object;

static PyObject *dataset_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    dataset_object *self = (dataset_object *)PyType_GenericAlloc(type, 0);
    if (!self) {
        return NULL;
    }
    open_options o = {.thread = &self->thread};
    const char *listing = NULL;
    Py_ssize_t size = 0;
    if (!PyArg_ParseTuple(arguments, "O&y#", options_take_source, &o, &listing, &size)) {
        options_free(&o);
        Py_DECREF(self);
        return NULL;
    }
    for (self->fields = 1; o.loader.fields && o.loader.fields[self->fields];) {
        self->fields++;
    }
    tw_error error;
    self->thread = PyEval_SaveThread();
    tw_status status =
        tw_dataset_open(o.url, &o.loader, listing, (size_t)size, &self->dataset, &error);
    PyEval_RestoreThread(self->thread);
    options_free(&o);
    if (status != TW_OK) {
        Py_DECREF(self);
        return raise_error(&error);
    }
    return (PyObject *)self;
}

static void dataset_dealloc(PyObject *self)
{
    tw_dataset_close(((dataset_object *)self)->dataset);
    object_free(self);
}

/* Makes a tuple of bytes for each sample, and notes where they lie. */
static PyObject *make_room(dataset_object *self, PyObject *indices, uint64_t *numbers,
                           void **memory)
{
    Py_ssize_t count = PyList_Size(indices);
    for (Py_ssize_t i = 0; i < count && !PyErr_Occurred(); i++) {
        numbers[i] = PyLong_AsSize_t(PyList_GetItem(indices, i));
    }
    if (PyErr_Occurred()) {
        return NULL;
    }
    /* The first look at a sample may have to fetch a page of a manifest. */
    self->thread = PyEval_SaveThread();
    for (Py_ssize_t i = 0; i < count; i++) {
        tw_dataset_size(self->dataset, numbers[i], 0);
    }
    PyEval_RestoreThread(self->thread);
    PyObject *list = PyList_New(count);
    for (Py_ssize_t i = 0; list && i < count; i++) {
        PyObject *fields = PyTuple_New(self->fields);
        bool sound = fields && PyList_SetItem(list, i, fields) == 0;
        for (uint32_t field = 0; sound && field < self->fields; field++) {
            uint64_t size = tw_dataset_size(self->dataset, numbers[i], field);
            PyObject *bytes = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size);
            sound = bytes && PyTuple_SetItem(fields, field, bytes) == 0;
            *memory++ = sound ? PyBytes_AsString(bytes) : NULL;
        }
        if (!sound) {
            Py_CLEAR(list);
        }
    }
    return list;
}

static PyObject *dataset_read(dataset_object *self, PyObject *indices)
{
    Py_ssize_t length = PyList_Size(indices);
    size_t count = (size_t)length;
    int64_t *labels = length < 0 ? NULL : calloc(count + 1, (self->fields + 2) * sizeof *labels);
    if (!labels) {
        return length < 0 ? NULL : PyErr_NoMemory();
    }
    uint64_t *numbers = (uint64_t *)labels + count;
    void **memory = (void **)(numbers + count);
    PyObject *list = make_room(self, indices, numbers, memory);
    PyObject *result = NULL;
    if (list) {
        tw_error error;
        self->thread = PyEval_SaveThread();
        tw_status status = tw_dataset_read(self->dataset, numbers, count, memory, labels, &error);
        PyEval_RestoreThread(self->thread);
        result = status == TW_OK
                     ? Py_BuildValue("Oy#", list, labels, (Py_ssize_t)(count * sizeof *labels))
                     : raise_error(&error);
    }
    Py_XDECREF(list);
    free(labels);
    return result;
}

static PyObject *dataset_key(dataset_object *self, PyObject *index)
{
    char key[TW_KEY_BYTES];
    tw_error error;
    uint64_t sample = PyLong_AsSize_t(index);
    self->thread = PyEval_SaveThread();
    tw_status status = tw_dataset_key(self->dataset, sample, key, &error);
    PyEval_RestoreThread(self->thread);
    return status == TW_OK ? name_to_text(key) : raise_error(&error);
}

static PyObject *dataset_count(dataset_object *self, PyObject *unused)
{
    return PyLong_FromUnsignedLongLong(tw_dataset_samples(self->dataset));
}

static PyObject *dataset_class_name(dataset_object *self, PyObject *label)
{
    return name_to_text(tw_dataset_class(self->dataset, (uint32_t)PyLong_AsLong(label)));
}

static PyObject *dataset_warning(dataset_object *self, PyObject *unused)
{
    return name_to_text(tw_dataset_warning(self->dataset));
}

static PyObject *dataset_listing(dataset_object *self, PyObject *unused)
{
    void *listing = NULL;
    size_t size = 0;
    tw_error error;
    PyObject *bytes = tw_dataset_save(self->dataset, &listing, &size, &error) == TW_OK
                          ? PyBytes_FromStringAndSize(listing, (Py_ssize_t)size)
                          : raise_error(&error);
    free(listing);
    return bytes;
}

static PyMethodDef dataset_methods[] = {
    {"read", (PyCFunction)dataset_read, METH_O, NULL},
    {"key", (PyCFunction)dataset_key, METH_O, NULL},
    {"count", (PyCFunction)dataset_count, METH_NOARGS, NULL},
    {"class_name", (PyCFunction)dataset_class_name, METH_O, NULL},
    {"warning", (PyCFunction)dataset_warning, METH_NOARGS, NULL},
    {"listing", (PyCFunction)dataset_listing, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot dataset_slots[] = {
    {Py_tp_new, dataset_new},
    {Py_tp_dealloc, dataset_dealloc},
    {Py_tp_methods, dataset_methods},
    {0},
};

PyType_Spec dataset_spec = {"tensorwell._native.Dataset", sizeof(dataset_object), 0,
                            Py_TPFLAGS_DEFAULT, dataset_slots};
