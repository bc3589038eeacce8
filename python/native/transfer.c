/* A transfer that serves one job after another, from `begin` to `end`, each on one thread. */
#include "native.h"

#include "base/interrupt.h"
#include "base/io.h"
#include "tensors/tensors.h"
#include "transfer/stats.h"

#include <unistd.h>

typedef struct transfer_object {
    PyObject base;
    tw_transfer *transfer;
    pid_t process;
    PyThreadState *thread;
    interrupter outer; /* the thread's, since a signal's handler may use another transfer */
    tw_tensors *tensors;
    tw_error error;
} transfer_object;

/* Runs a call of the library without the interpreter's lock, and tells whether all went well. */
#define WORKS(self, call) (set_out(self), come_back(self, call))

static void set_out(transfer_object *self)
{
    interrupter stop = {0};
    if (self->transfer) {
        stop = (interrupter){engine_is_cancelled, &self->transfer->engine};
    }
    self->outer = interrupt_watch(stop);
    self->thread = PyEval_SaveThread();
}

static bool come_back(transfer_object *self, tw_status status)
{
    PyEval_RestoreThread(self->thread);
    interrupt_watch(self->outer);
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
    open_options o = {.transfer.struct_size = sizeof o.transfer};
    transfer_object *self =
        PyArg_ParseTuple(arguments, "sO&", &o.transfer.device, options_take_path, &o)
            ? (transfer_object *)PyType_GenericAlloc(type, 0)
            : NULL;
    if (self) {
        self->process = getpid();
        if (!WORKS(self, tw_transfer_open(&o.transfer, &self->transfer, &self->error))) {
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
    const char *store = NULL;
    int interruptible = 0;
    if (!PyArg_ParseTuple(arguments, "O&p", options_take_name, &store, &interruptible)) {
        return NULL;
    }
    engine *e = &self->transfer->engine;
    engine_watch(e, (interrupter){interruptible ? is_interrupted : NULL, (void *)&self->thread});
    engine_clear_stats(e);
    return outcome_of(transfer_use_store(self->transfer, store, &self->error), &self->error);
}

/* An idle transfer holds no snapshot, no segment and no connection. */
static tw_status let_go(transfer_object *self)
{
    tw_tensors_close(self->tensors);
    self->tensors = NULL;
    return transfer_use_store(self->transfer, NULL, &self->error);
}

static PyObject *transfer_end(transfer_object *self, PyObject *unused)
{
    tw_transfer_stats stats = {.struct_size = sizeof stats};
    const dataset *d = self->tensors ? self->tensors->objects->dataset : NULL;
    engine_get_stats(&self->transfer->engine, d, &stats);
    json_t *json = transfer_stats_as_json(&stats);
    if (!d) {
        json_object_del(json, "s3");
    }
    if (!WORKS(self, let_go(self))) {
        json_decref(json);
        return NULL;
    }
    return json_to_text(json);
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
    return list ? Py_BuildValue("NN", json_to_text(json_incref(tensors->metadata)), list) : NULL;
}

static PyObject *transfer_open(transfer_object *self, PyObject *arguments)
{
    const char *address = NULL;
    PyObject *given[2] = {0};
    const char **names = NULL;
    const char **files = NULL;
    tw_tensors_close(self->tensors);
    self->tensors = NULL;
    bool sound = PyArg_ParseTuple(arguments, "yOO", &address, &given[0], &given[1]) &&
                 take_strings(given[0], &names) && take_strings(given[1], &files) &&
                 WORKS(self, tensors_open(self->transfer, address, names, files, &self->tensors,
                                          &self->error));
    free((void *)names);
    free((void *)files);
    return sound ? list_tensors(self->tensors) : NULL;
}

static bool take_part(const tw_tensors *tensors, PyObject *given, tw_tensor_part *p)
{
    uint64_t address = 0;
    PyObject *start = NULL;
    PyObject *shape = NULL;
    if (!PyArg_ParseTuple(given, "sKKOO", &p->name, &address, &p->size, &start, &shape)) {
        return false;
    }
    p->memory = pointer_to(address);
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
        tw_error error;
        error_set(&error, TW_INVALID, "\"%s\" has %u dimensions", p->name, whole->rank);
        return raise_error(&error);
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
                   WORKS(self, tw_snapshot_save(snapshot_of(snapshot), self->transfer, address, &self->error)));
}

/* ---- For a checkpoint's index and folder. The transfer's device is the CPU. ---- */

static PyObject *transfer_put(transfer_object *self, PyObject *arguments)
{
    const char *address = NULL;
    tw_range all = {0};
    return none_if(PyArg_ParseTuple(arguments, "yy#", &address, &all.memory, &all.size) &&
                   WORKS(self, tw_write(self->transfer, address, &all, 1, &self->error)));
}

static PyObject *take_bytes(buffer *b, bool sound)
{
    PyObject *bytes = sound ? PyBytes_FromStringAndSize(b->data, (Py_ssize_t)b->size) : NULL;
    buffer_free(b);
    return bytes;
}

static tw_status read_start(transfer_object *self, const char *address, uint64_t most, buffer *to)
{
    tw_object *o = NULL;
    TRY(tw_object_open(self->transfer, address, &o, &self->error));
    tw_status status = buffer_extend(to, MIN(most, tw_object_size(o)))
                           ? tw_read(o, &(tw_range){0, to->size, to->data}, 1, &self->error)
                           : fail_memory(&self->error);
    tw_object_close(o);
    return status;
}

static PyObject *transfer_get(transfer_object *self, PyObject *arguments)
{
    const char *address = NULL;
    uint64_t most = 0;
    buffer bytes = {0};
    return take_bytes(&bytes, PyArg_ParseTuple(arguments, "yK", &address, &most) &&
                                  WORKS(self, read_start(self, address, most, &bytes)));
}

static PyObject *transfer_names(transfer_object *self, PyObject *arguments)
{
    const char *address = NULL;
    buffer names = {0};
    return take_bytes(
        &names, PyArg_ParseTuple(arguments, "y", &address) &&
                    WORKS(self, transfer_list(self->transfer, address, &names, &self->error)));
}

static PyObject *transfer_delete(transfer_object *self, PyObject *given)
{
    const char *address = NULL;
    return none_if(PyArg_Parse(given, "y", &address) &&
                   WORKS(self, transfer_remove(self->transfer, address, &self->error)));
}

static tw_status make_folders(const char *path, tw_error *error)
{
    int code = io_make_durable_folders(path);
    return code ? fail_errno(error, code, "cannot create the folder %s", path) : TW_OK;
}

static PyObject *transfer_make_folders(transfer_object *self, PyObject *given)
{
    const char *path = NULL;
    return none_if(PyArg_Parse(given, "y", &path) && WORKS(self, make_folders(path, &self->error)));
}

static PyObject *transfer_sweep(transfer_object *self, PyObject *unused)
{
    return none_if(WORKS(self, transfer_sweep_store(self->transfer, &self->error)));
}

static PyMethodDef transfer_methods[] = {
    {"begin", (PyCFunction)transfer_begin, METH_VARARGS, NULL},
    {"end", (PyCFunction)transfer_end, METH_NOARGS, NULL},
    {"open", (PyCFunction)transfer_open, METH_VARARGS, NULL},
    {"read", (PyCFunction)transfer_read, METH_O, NULL},
    {"save", (PyCFunction)transfer_save, METH_VARARGS, NULL},
    {"save_snapshot", (PyCFunction)transfer_save_snapshot, METH_VARARGS, NULL},
    {"put", (PyCFunction)transfer_put, METH_VARARGS, NULL},
    {"get", (PyCFunction)transfer_get, METH_VARARGS, NULL},
    {"names", (PyCFunction)transfer_names, METH_VARARGS, NULL},
    {"remove", (PyCFunction)transfer_delete, METH_O, NULL},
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
