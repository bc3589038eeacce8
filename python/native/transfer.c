/* A transfer that serves one job after another, from `begin` to `end`, each on one thread. */
#include "transfer.h"

#include <unistd.h>

static PyObject *transfer_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    tw_transfer_options options = {.struct_size = sizeof options};
    int path = 0;
    transfer_object *self = PyArg_ParseTuple(arguments, "si", &options.device, &path)
                                ? (transfer_object *)PyType_GenericAlloc(type, 0)
                                : NULL;
    options.path = (tw_path)path;
    if (self) {
        self->process = getpid();
        if (!WORKS(self, tw_transfer_open(&options, &self->transfer, &self->error))) {
            Py_CLEAR(self);
        }
    }
    return (PyObject *)self;
}

static void transfer_dealloc(PyObject *given)
{
    transfer_object *self = (transfer_object *)given;
    if (self->process == getpid()) {
        tw_tensors_close(self->tensors);
        tw_object_close(self->object);
        tw_transfer_close(self->transfer);
    }
    object_free(given);
}

static PyObject *transfer_begin(transfer_object *self, PyObject *arguments)
{
    tw_transfer_options options = {sizeof options, .interrupted_context = (void *)&self->thread};
    int interruptible = 0;
    if (!PyArg_ParseTuple(arguments, "O&p", options_take_name, &options.store, &interruptible)) {
        return NULL;
    }
    options.interrupted = interruptible ? is_interrupted : NULL;
    return outcome_of(tw_transfer_reset(self->transfer, &options, &self->error), &self->error);
}

/* An idle transfer holds no listing, no segment and no connection. */
static tw_status make_idle(transfer_object *self)
{
    tw_tensors_close(self->tensors);
    self->tensors = NULL;
    tw_object_close(self->object);
    self->object = NULL;
    return tw_transfer_reset(self->transfer, NULL, &self->error);
}

static PyObject *transfer_end(transfer_object *self, PyObject *wants_stats)
{
    tw_transfer_stats stats = {.struct_size = sizeof stats};
    bool has_read = self->tensors;
    if (has_read) {
        tw_tensors_get_stats(self->tensors, &stats);
    } else {
        tw_transfer_get_stats(self->transfer, &stats);
    }
    if (!WORKS(self, make_idle(self))) {
        return NULL;
    }
    if (!PyObject_IsTrue(wants_stats)) {
        return Py_NewRef(Py_None);
    }
    return Py_BuildValue("NN", json_to_text(tw_stats_json(NULL, &stats)),
                         PyBool_FromLong(has_read));
}

static bool looks_alike(const tw_tensor *a, const tw_tensor *b)
{
    return a->dtype == b->dtype && a->rank == b->rank &&
           (a->rank == 0 || memcmp(a->shape, b->shape, a->rank * sizeof *a->shape) == 0);
}

/* Neighbours, such as a layer's experts, share the objects for their type, shape and size. */
static PyObject *list_tensors(const tw_tensors *tensors)
{
    PyObject *list = PyList_New(0);
    PyObject *last = NULL;
    const tw_tensor *t = NULL;
    for (size_t i = 0; list && (t = tw_tensors_get(tensors, i)); i++) {
        last = last && looks_alike(t, tw_tensors_get(tensors, i - 1))
                   ? Py_BuildValue("sOOO", t->name, PyTuple_GetItem(last, 1),
                                   PyTuple_GetItem(last, 2), PyTuple_GetItem(last, 3))
                   : Py_BuildValue("ssNK", t->name, t->dtype, tuple_of(t->shape, (int)t->rank),
                                   t->size);
        if (!last || PyList_Append(list, last) != 0) {
            Py_CLEAR(list);
        }
        Py_XDECREF(last);
    }
    return list ? Py_BuildValue("NN", json_to_text(tw_tensors_metadata_json(tensors)), list) : NULL;
}

static PyObject *transfer_ties(transfer_object *self, PyObject *unused)
{
    PyObject *ties = PyDict_New();
    const tw_tensor *t = NULL;
    for (size_t i = 0; ties && self->tensors && (t = tw_tensors_get(self->tensors, i)); i++) {
        const char *first = tw_tensors_tied_to(self->tensors, i);
        PyObject *name = first ? PyUnicode_FromString(first) : NULL;
        if (first && (!name || PyDict_SetItemString(ties, t->name, name) != 0)) {
            Py_CLEAR(ties);
        }
        Py_XDECREF(name);
    }
    return ties;
}

static tw_status open_tensors(transfer_object *self, const char *address, const char **names,
                              const char **files, const char *variant)
{
    tw_tensors_options options = {sizeof options, names, files, variant};
    tw_tensors_close(self->tensors);
    return tw_tensors_open(self->transfer, address, &options, &self->tensors, &self->error);
}

static PyObject *transfer_open(transfer_object *self, PyObject *arguments)
{
    const char *address = NULL;
    const char *variant = NULL;
    PyObject *given[2] = {0};
    const char **names = NULL;
    const char **files = NULL;
    bool sound = PyArg_ParseTuple(arguments, "yOO|O&", &address, &given[0], &given[1],
                                  options_take_name, &variant) &&
                 take_strings(given[0], &names) && take_strings(given[1], &files) &&
                 WORKS(self, open_tensors(self, address, names, files, variant));
    free((void *)names);
    free((void *)files);
    return sound ? list_tensors(self->tensors) : NULL;
}

static bool take_part(const tw_tensors *tensors, PyObject *given, tw_tensor_part *p)
{
    PyObject *start = NULL;
    PyObject *shape = NULL;
    if (!PyArg_ParseTuple(given, "sO&KOO", &p->name, take_pointer, &p->memory, &p->size, &start,
                          &shape)) {
        return false;
    }
    const tw_tensor *whole = start == Py_None ? NULL : tw_tensors_find(tensors, p->name);
    if (!whole) {
        return true;
    }
    int64_t *box = calloc(2 * whole->rank + 1, sizeof *box);
    p->start = box;
    if (!box) {
        return PyErr_NoMemory();
    }
    p->shape = box + whole->rank;
    if (PyTuple_Size(start) != whole->rank || PyTuple_Size(shape) != whole->rank) {
        return raise_invalid("\"%s\" has %u dimensions", p->name, whole->rank);
    }
    return take_shape(start, box) >= 0 && take_shape(shape, box + whole->rank) >= 0;
}

static PyObject *transfer_read(transfer_object *self, PyObject *list)
{
    Py_ssize_t count = PyList_Size(list);
    tw_tensor_part *parts = count < 0 ? NULL : calloc((size_t)count + 1, sizeof *parts);
    if (!parts) {
        return count < 0 ? NULL : PyErr_NoMemory();
    }
    bool sound = true;
    for (Py_ssize_t i = 0; sound && i < count; i++) {
        sound = take_part(self->tensors, PyList_GetItem(list, i), &parts[i]);
    }
    sound =
        sound && WORKS(self, tw_tensors_read(self->tensors, parts, (size_t)count, &self->error));
    for (Py_ssize_t i = 0; i < count; i++) {
        free((void *)parts[i].start);
    }
    free(parts);
    return none_if(sound);
}

/* The rows are those of `open`. This spares Python a tuple for each. */
static PyObject *transfer_read_whole(transfer_object *self, PyObject *arguments)
{
    PyObject *rows = NULL;
    PyObject *addresses = NULL;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyList_Type, &rows, &PyList_Type, &addresses)) {
        return NULL;
    }
    Py_ssize_t count = PyList_Size(rows);
    tw_tensor_part *parts = calloc((size_t)count + 1, sizeof *parts);
    if (!parts) {
        return PyErr_NoMemory();
    }
    bool sound = true;
    for (Py_ssize_t i = 0; sound && i < count; i++) {
        PyObject *name = PyTuple_GetItem(PyList_GetItem(rows, i), 0);
        PyObject *size = name ? PyTuple_GetItem(PyList_GetItem(rows, i), 3) : NULL;
        PyObject *address = size ? PyList_GetItem(addresses, i) : NULL;
        if (address) {
            parts[i] = (tw_tensor_part){.name = PyUnicode_AsUTF8AndSize(name, NULL),
                                        .memory = PyLong_AsVoidPtr(address),
                                        .size = PyLong_AsUnsignedLongLong(size)};
        }
        sound = !PyErr_Occurred();
    }
    sound =
        sound && WORKS(self, tw_tensors_read(self->tensors, parts, (size_t)count, &self->error));
    free(parts);
    return none_if(sound);
}

static PyObject *transfer_save(transfer_object *self, PyObject *arguments)
{
    const char *address = NULL;
    tensor_list list = {0};
    bool sound = PyArg_ParseTuple(arguments, "yO&", &address, tensor_list_take, &list) &&
                 WORKS(self, tw_tensors_save(self->transfer, address, list.tensors, list.count,
                                             &list.options, &self->error));
    tensor_list_free(&list);
    return none_if(sound);
}

static PyObject *transfer_save_snapshot(transfer_object *self, PyObject *arguments)
{
    const char *address = NULL;
    PyObject *snapshot = NULL;
    return none_if(PyArg_ParseTuple(arguments, "yO!", &address, snapshot_type, &snapshot) &&
                   WORKS(self, tw_snapshot_save(snapshot_of(snapshot), self->transfer, address,
                                                &self->error)));
}

static PyMethodDef transfer_methods[] = {
    {"begin", (PyCFunction)transfer_begin, METH_VARARGS, NULL},
    {"end", (PyCFunction)transfer_end, METH_O, NULL},
    {"open", (PyCFunction)transfer_open, METH_VARARGS, NULL},
    {"ties", (PyCFunction)transfer_ties, METH_NOARGS, NULL},
    {"read", (PyCFunction)transfer_read, METH_O, NULL},
    {"read_whole", (PyCFunction)transfer_read_whole, METH_VARARGS, NULL},
    {"save", (PyCFunction)transfer_save, METH_VARARGS, NULL},
    {"save_snapshot", (PyCFunction)transfer_save_snapshot, METH_VARARGS, NULL},
    {"put", (PyCFunction)transfer_put, METH_VARARGS, NULL},
    {"get", (PyCFunction)transfer_get, METH_VARARGS, NULL},
    {"names", (PyCFunction)transfer_names, METH_O, NULL},
    {"begin_changes", (PyCFunction)transfer_begin_changes, METH_O, NULL},
    {"adopt", (PyCFunction)transfer_adopt, METH_O, NULL},
    {"end_changes", (PyCFunction)transfer_end_changes, METH_NOARGS, NULL},
    {"remove", (PyCFunction)transfer_remove, METH_O, NULL},
    {"make_folders", (PyCFunction)transfer_make_folders, METH_O, NULL},
    {"put_memory", (PyCFunction)transfer_put_memory, METH_VARARGS, NULL},
    {"open_object", (PyCFunction)transfer_open_object, METH_O, NULL},
    {"read_object", (PyCFunction)transfer_read_object, METH_VARARGS, NULL},
    {"entries", (PyCFunction)transfer_entries, METH_VARARGS, NULL},
    {"pin", (PyCFunction)transfer_pin, METH_O, NULL},
    {"sweep", (PyCFunction)transfer_sweep, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot transfer_slots[] = {
    {Py_tp_new, transfer_new},
    {Py_tp_dealloc, transfer_dealloc},
    {Py_tp_methods, transfer_methods},
    {0},
};

PyType_Spec transfer_spec = {"tensorwell._native.Transfer", sizeof(transfer_object), 0,
                             Py_TPFLAGS_DEFAULT, transfer_slots};
