#include "native.h"

#include "feed/random_access.h"
#include "feed/state.h"

/* The package lets one thread in at a time. */
typedef struct picker_object {
    PyObject base;
    picker picker;
    PyThreadState *thread;
} picker_object;

static PyObject *picker_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    picker_object *self = (picker_object *)PyType_GenericAlloc(type, 0);
    if (!self) {
        return NULL;
    }
    open_options o = {.thread = &self->thread};
    const char *listing = NULL;
    Py_ssize_t listing_size = 0;
    if (!PyArg_ParseTuple(arguments, "O&y#", options_take_source, &o, &listing, &listing_size)) {
        Py_DECREF(self);
        return NULL;
    }
    samples_request request = {o.url, o.transfer.store, &o.loader, true,
                               (slice){listing, (size_t)listing_size}};
    tw_error error;
    self->thread = PyEval_SaveThread();
    tw_status status = picker_open(&self->picker, &request, &error);
    PyEval_RestoreThread(self->thread);
    if (status != TW_OK) {
        Py_DECREF(self);
        return raise_error(&error);
    }
    return (PyObject *)self;
}

static void picker_dealloc(PyObject *self)
{
    picker_close(&((picker_object *)self)->picker);
    object_free(self);
}

static bool take_number(const samples *s, PyObject *given, uint32_t *number)
{
    size_t value = PyLong_AsSize_t(given);
    *number = (uint32_t)value;
    if (value >= s->count) {
        PyErr_SetString(PyExc_IndexError, "the dataset has no such sample");
    }
    return value < s->count;
}

/* Makes a tuple of bytes for each sample, and notes where they lie. */
static PyObject *make_room(const samples *s, PyObject *indices, uint32_t *numbers, uint64_t *places)
{
    Py_ssize_t count = PyList_Size(indices);
    PyObject *list = PyList_New(count);
    for (Py_ssize_t i = 0; list && i < count; i++) {
        bool sound = take_number(s, PyList_GetItem(indices, i), &numbers[i]);
        PyObject *columns = sound ? PyTuple_New(s->columns) : NULL;
        sound = columns && PyList_SetItem(list, i, columns) == 0;
        for (unsigned c = 0; sound && c < s->columns; c++) {
            PyObject *bytes =
                PyBytes_FromStringAndSize(NULL, (Py_ssize_t)samples_bytes(s, numbers[i], c));
            sound = bytes && PyTuple_SetItem(columns, c, bytes) == 0;
            places[c * count + i] = sound ? (uintptr_t)PyBytes_AsString(bytes) : 0;
        }
        if (!sound) {
            Py_CLEAR(list);
        }
    }
    return list;
}

static PyObject *picker_pick(picker_object *self, PyObject *indices)
{
    const samples *s = &self->picker.samples;
    Py_ssize_t length = PyList_Size(indices);
    size_t count = (size_t)length;
    int64_t *found = length < 0 ? NULL : calloc(count + 1, (s->columns + 2) * sizeof *found);
    if (!found) {
        return length < 0 ? NULL : PyErr_NoMemory();
    }
    uint64_t *places = (uint64_t *)found + count;
    uint32_t *numbers = (uint32_t *)(places + count * s->columns);
    PyObject *list = make_room(s, indices, numbers, places);
    PyObject *result = NULL;
    if (list) {
        tw_error error;
        self->thread = PyEval_SaveThread();
        tw_status status = picker_read(&self->picker, numbers, places, count, found, &error);
        PyEval_RestoreThread(self->thread);
        result = status == TW_OK
                     ? Py_BuildValue("Oy#", list, found, (Py_ssize_t)(count * sizeof *found))
                     : raise_error(&error);
    }
    Py_XDECREF(list);
    free(found);
    return result;
}

static PyObject *picker_key(picker_object *self, PyObject *index)
{
    const samples *s = &self->picker.samples;
    uint32_t number = 0;
    char key[TW_KEY_BYTES];
    tw_error error;
    if (!take_number(s, index, &number)) {
        return NULL;
    }
    return keys_get(s->dataset->keys, samples_object(s, number, 0), key, &error) == TW_OK
               ? name_to_text(key)
               : raise_error(&error);
}

static PyObject *picker_class_name(picker_object *self, PyObject *label)
{
    return name_to_text(samples_class(&self->picker.samples, (uint32_t)PyLong_AsLong(label)));
}

static PyObject *picker_warning(picker_object *self, PyObject *unused)
{
    return name_to_text(samples_warning(&self->picker.samples));
}

static PyObject *picker_identity(picker_object *self, PyObject *unused)
{
    const samples *s = &self->picker.samples;
    return Py_BuildValue("KKK", s->count, state_names_digest(s), s->dataset->versions_digest);
}

static PyObject *picker_listing(picker_object *self, PyObject *unused)
{
    buffer listing = {0};
    tw_error error;
    PyObject *bytes = dataset_save_listing(self->picker.samples.dataset, &listing, &error) == TW_OK
                          ? PyBytes_FromStringAndSize(listing.data, (Py_ssize_t)listing.size)
                          : raise_error(&error);
    buffer_free(&listing);
    return bytes;
}

static PyMethodDef picker_methods[] = {
    {"pick", (PyCFunction)picker_pick, METH_O, NULL},
    {"key", (PyCFunction)picker_key, METH_O, NULL},
    {"class_name", (PyCFunction)picker_class_name, METH_O, NULL},
    {"warning", (PyCFunction)picker_warning, METH_NOARGS, NULL},
    {"identity", (PyCFunction)picker_identity, METH_NOARGS, NULL},
    {"listing", (PyCFunction)picker_listing, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot picker_slots[] = {
    {Py_tp_new, picker_new},
    {Py_tp_dealloc, picker_dealloc},
    {Py_tp_methods, picker_methods},
    {0},
};

PyType_Spec picker_spec = {"tensorwell._native.Picker", sizeof(picker_object), 0,
                           Py_TPFLAGS_DEFAULT, picker_slots};
