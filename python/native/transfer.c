/* A transfer that serves one job after another, from `begin` to `end`, each on one thread. */
#include "native.h"

#include <unistd.h>

typedef struct transfer_object {
    PyObject base;
    tw_transfer *transfer;
    pid_t process;
    PyThreadState *thread;
    tw_tensors *tensors;
    tw_error error;
} transfer_object;

/* Runs a call of the library without the interpreter's lock, and tells whether all went well. */
#define WORKS(self, call) ((self)->thread = PyEval_SaveThread(), finish_call(self, call))

static bool finish_call(transfer_object *self, tw_status status)
{
    PyEval_RestoreThread(self->thread);
    PyObject *none = outcome_of(status, &self->error);
    Py_XDECREF(none);
    /* A signal may have come when the work was all but done. */
    return none && !PyErr_Occurred();
}

static PyObject *none_if(bool sound)
{
    return sound ? Py_NewRef(Py_None) : NULL;
}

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

static PyObject *list_tensors(const tw_tensors *tensors)
{
    PyObject *list = PyList_New(0);
    const tw_tensor *t = NULL;
    for (size_t i = 0; list && (t = tw_tensors_get(tensors, i)); i++) {
        PyObject *entry =
            Py_BuildValue("ssNK", t->name, t->dtype, tuple_of(t->shape, (int)t->rank), t->size);
        if (!entry || PyList_Append(list, entry) != 0) {
            Py_CLEAR(list);
        }
        Py_XDECREF(entry);
    }
    return list ? Py_BuildValue("NN", json_to_text(tw_tensors_metadata_json(tensors)), list) : NULL;
}

static tw_status open_tensors(transfer_object *self, const char *address, const char **names,
                              const char **files)
{
    tw_tensors_options options = {sizeof options, names, files};
    tw_tensors_close(self->tensors);
    return tw_tensors_open(self->transfer, address, &options, &self->tensors, &self->error);
}

static PyObject *transfer_open(transfer_object *self, PyObject *arguments)
{
    const char *address = NULL;
    PyObject *given[2] = {0};
    const char **names = NULL;
    const char **files = NULL;
    bool sound = PyArg_ParseTuple(arguments, "yOO", &address, &given[0], &given[1]) &&
                 take_strings(given[0], &names) && take_strings(given[1], &files) &&
                 WORKS(self, open_tensors(self, address, names, files));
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
    const tw_tensor *whole = tw_tensors_find(tensors, p->name);
    if (start == Py_None || !whole) {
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

/* ---- For a checkpoint's index and folder. The transfer's device is the CPU. ---- */

static PyObject *transfer_put(transfer_object *self, PyObject *arguments)
{
    const char *address = NULL;
    tw_range all = {0};
    return none_if(PyArg_ParseTuple(arguments, "yy#", &address, &all.memory, &all.size) &&
                   WORKS(self, tw_write(self->transfer, address, &all, 1, &self->error)));
}

/* Frees the range's memory. */
static PyObject *take_bytes(const tw_range *r, bool sound)
{
    PyObject *bytes = sound ? PyBytes_FromStringAndSize(r->memory, (Py_ssize_t)r->size) : NULL;
    free(r->memory);
    return bytes;
}

static tw_status fail_memory(transfer_object *self)
{
    self->error = (tw_error){TW_NO_MEMORY, "out of memory"};
    return TW_NO_MEMORY;
}

/* Reads `part->size` bytes at most. */
static tw_status read_part(transfer_object *self, const char *address, tw_range *part)
{
    tw_object *o = NULL;
    tw_status status = tw_object_open(self->transfer, address, &o, &self->error);
    if (status == TW_OK) {
        part->offset = MIN(part->offset, tw_object_size(o));
        part->size = MIN(part->size, tw_object_size(o) - part->offset);
        part->memory = malloc(part->size + 1);
        status = part->memory ? tw_read(o, part, 1, &self->error) : fail_memory(self);
    }
    tw_object_close(o);
    return status;
}

static PyObject *transfer_get(transfer_object *self, PyObject *arguments)
{
    const char *address = NULL;
    tw_range part = {0};
    return take_bytes(&part,
                      PyArg_ParseTuple(arguments, "yK|K", &address, &part.size, &part.offset) &&
                          WORKS(self, read_part(self, address, &part)));
}

/* Gathers names, each with its NUL. If memory runs out it frees them, and leaves their size. */
static bool add_name(const char *name, void *context)
{
    tw_range *names = context;
    size_t size = strlen(name) + 1;
    char *grown = realloc(names->memory, names->size + size);
    if (grown) {
        memcpy(grown + names->size, name, size);
    } else {
        free(names->memory);
    }
    names->memory = grown;
    names->size += size;
    return grown;
}

static tw_status list_names(transfer_object *self, const char *address, tw_range *names)
{
    tw_status status = tw_folder_list(self->transfer, address, add_name, names, &self->error);
    return names->size > 0 && !names->memory ? fail_memory(self) : status;
}

static PyObject *transfer_names(transfer_object *self, PyObject *given)
{
    const char *address = NULL;
    tw_range names = {0};
    return take_bytes(&names, PyArg_Parse(given, "y", &address) &&
                                  WORKS(self, list_names(self, address, &names)));
}

static PyObject *transfer_remove(transfer_object *self, PyObject *given)
{
    const char *address = NULL;
    return none_if(PyArg_Parse(given, "y", &address) &&
                   WORKS(self, tw_remove(self->transfer, address, &self->error)));
}

static PyObject *transfer_make_folders(transfer_object *self, PyObject *given)
{
    const char *address = NULL;
    return none_if(PyArg_Parse(given, "y", &address) &&
                   WORKS(self, tw_folder_create(self->transfer, address, &self->error)));
}

static PyObject *transfer_sweep(transfer_object *self, PyObject *unused)
{
    return none_if(WORKS(self, tw_reclaim_space(self->transfer, &self->error)));
}

static PyMethodDef transfer_methods[] = {
    {"begin", (PyCFunction)transfer_begin, METH_VARARGS, NULL},
    {"end", (PyCFunction)transfer_end, METH_O, NULL},
    {"open", (PyCFunction)transfer_open, METH_VARARGS, NULL},
    {"read", (PyCFunction)transfer_read, METH_O, NULL},
    {"save", (PyCFunction)transfer_save, METH_VARARGS, NULL},
    {"save_snapshot", (PyCFunction)transfer_save_snapshot, METH_VARARGS, NULL},
    {"put", (PyCFunction)transfer_put, METH_VARARGS, NULL},
    {"get", (PyCFunction)transfer_get, METH_VARARGS, NULL},
    {"names", (PyCFunction)transfer_names, METH_O, NULL},
    {"remove", (PyCFunction)transfer_remove, METH_O, NULL},
    {"make_folders", (PyCFunction)transfer_make_folders, METH_O, NULL},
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
