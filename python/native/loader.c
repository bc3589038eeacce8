#include "native.h"

#include "transfer/engine.h"

/* How long a wait goes between two looks for Ctrl-C. */
#define POLL_MS 50

typedef struct loader_object {
    PyObject base;
    tw_loader *loader; /* NULL once closed */
    bool busy;         /* a thread is in the loader, without the interpreter's lock */
} loader_object;

static bool is_interrupted(void *context)
{
    PyThreadState **thread = context;
    PyEval_RestoreThread(*thread);
    bool interrupted = PyErr_CheckSignals() != 0;
    *thread = PyEval_SaveThread();
    return interrupted;
}

static PyObject *loader_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    PyThreadState *thread = NULL;
    tw_transfer_options transfer = {.struct_size = sizeof transfer};
    tw_loader_options options = {.struct_size = sizeof options,
                                 .transfer = &transfer,
                                 .interrupted = is_interrupted,
                                 .interrupted_context = (void *)&thread};
    const char *url = NULL;
    const char *path = NULL;
    PyObject *store = NULL;
    int shuffle = 0;
    int drop_last = 0;
    if (!PyArg_ParseTuple(arguments, "yOssKIiKpII", &url, &store, &transfer.device, &path,
                          &transfer.memory_budget_bytes, &options.batch_size, &shuffle,
                          &options.seed, &drop_last, &options.rank, &options.world_size) ||
        (store != Py_None && !PyArg_Parse(store, "y", &transfer.store))) {
        return NULL;
    }
    options.shuffle = (tw_shuffle)shuffle;
    options.drop_last = drop_last;
    tw_error error;
    if (path_parse(path, &transfer.path, &error) != TW_OK) {
        return raise_error(&error);
    }
    loader_object *self = (loader_object *)PyType_GenericAlloc(type, 0);
    if (!self) {
        return NULL;
    }
    thread = PyEval_SaveThread();
    tw_status status = tw_loader_open(url, &options, &self->loader, &error);
    PyEval_RestoreThread(thread);
    if (status != TW_OK) {
        Py_DECREF(self);
        return PyErr_Occurred() ? NULL : raise_error(&error);
    }
    return (PyObject *)self;
}

static void close_loader(loader_object *self)
{
    tw_loader *loader = self->loader;
    self->loader = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    tw_loader_close(loader);
    PyEval_RestoreThread(thread);
}

static void loader_dealloc(PyObject *self)
{
    close_loader((loader_object *)self);
    object_free(self);
}

static bool is_usable(const loader_object *self)
{
    if (self->loader && !self->busy) {
        return true;
    }
    tw_error error;
    error_set(&error, TW_INVALID, "the loader is %s",
              self->loader ? "in use by another thread" : "closed");
    raise_error(&error);
    return false;
}

static PyObject *loader_close(loader_object *self, PyObject *unused)
{
    if (self->loader && !is_usable(self)) {
        return NULL;
    }
    close_loader(self);
    return Py_NewRef(Py_None);
}

static PyObject *loader_start(loader_object *self, PyObject *epoch)
{
    uint64_t number = PyLong_AsUnsignedLongLong(epoch);
    if (PyErr_Occurred() || !is_usable(self)) {
        return NULL;
    }
    self->busy = true;
    PyThreadState *thread = PyEval_SaveThread();
    tw_loader_start(self->loader, number);
    PyEval_RestoreThread(thread);
    self->busy = false;
    return Py_NewRef(Py_None);
}

static PyObject *loader_next(loader_object *self, PyObject *stream_number)
{
    void *stream = PyLong_AsVoidPtr(stream_number);
    if (PyErr_Occurred() || !is_usable(self)) {
        return NULL;
    }
    tw_batch *batch = NULL;
    tw_error error;
    /* A batch that is ready is not worth giving up the interpreter's lock for. */
    tw_status status = tw_loader_next(self->loader, stream, 0, &batch, &error);
    while (status == TW_TIMEOUT) {
        if (PyErr_CheckSignals() != 0 || !is_usable(self)) {
            return NULL;
        }
        self->busy = true;
        PyThreadState *thread = PyEval_SaveThread();
        status = tw_loader_next(self->loader, stream, POLL_MS, &batch, &error);
        PyEval_RestoreThread(thread);
        self->busy = false;
    }
    if (status != TW_OK) {
        return raise_error(&error);
    }
    return batch ? batch_wrap(batch) : Py_NewRef(Py_None);
}

static PyObject *loader_batches(loader_object *self, PyObject *unused)
{
    return is_usable(self) ? PyLong_FromUnsignedLongLong(tw_loader_batches(self->loader)) : NULL;
}

static PyObject *loader_stats(loader_object *self, PyObject *unused)
{
    if (!is_usable(self)) {
        return NULL;
    }
    tw_loader_stats s = {.struct_size = sizeof s};
    tw_transfer_stats moved = {.struct_size = sizeof moved};
    tw_loader_get_stats(self->loader, &s, &moved);
    const char *reason = moved.fallback_reason;
    return Py_BuildValue("{sK sK sK sd sd sd sd sd s{sK sK sK sK sK} sK sK sN}", "samples",
                         s.samples, "batches", s.batches, "bytes", s.bytes, "seconds", s.seconds,
                         "samples_per_second", s.samples_per_second, "cpu_seconds", s.cpu_seconds,
                         "wait_seconds", s.wait_seconds, "wait_share", s.wait_share, "paths",
                         "mapped", moved.mapped_bytes, "staged", moved.staged_bytes, "gds",
                         moved.gds_bytes, "gds-compat", moved.gds_compat_bytes, "host",
                         moved.host_bytes, "pinned_peak_bytes", moved.pinned_peak_bytes,
                         "fallbacks", moved.fallbacks, "fallback_reason",
                         reason[0] ? PyUnicode_DecodeFSDefault(reason) : Py_NewRef(Py_None));
}

static PyMethodDef loader_methods[] = {
    {"start", (PyCFunction)loader_start, METH_O, NULL},
    {"next", (PyCFunction)loader_next, METH_O, NULL},
    {"batches", (PyCFunction)loader_batches, METH_NOARGS, NULL},
    {"stats", (PyCFunction)loader_stats, METH_NOARGS, NULL},
    {"close", (PyCFunction)loader_close, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot loader_slots[] = {
    {Py_tp_new, loader_new},
    {Py_tp_dealloc, loader_dealloc},
    {Py_tp_methods, loader_methods},
    {0},
};

PyType_Spec loader_spec = {"tensorwell._native.Loader", sizeof(loader_object), 0,
                           Py_TPFLAGS_DEFAULT, loader_slots};
