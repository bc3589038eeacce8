#include "native.h"

/* How long a wait goes between two looks for Ctrl-C. */
#define POLL_MS 50

typedef struct loader_object {
    PyObject base;
    tw_loader *loader;   /* NULL once closed */
    PyObject *arguments; /* which hold the tokenizer that its threads call */
    bool busy;           /* a thread is in the loader, without the interpreter's lock */
} loader_object;

static PyObject *loader_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    PyThreadState *thread = NULL;
    open_options o = {.thread = &thread};
    int path = 0;
    int shuffle = 0;
    int drop_last = 0;
    if (!PyArg_ParseTuple(arguments, "O&O&O&O&O&siKIiKpII", options_take_source, &o,
                          options_take_scanned, &o, options_take_mix, &o, options_take_decoders, &o,
                          options_take_classes, &o, &o.transfer.device, &path,
                          &o.transfer.memory_budget_bytes, &o.loader.batch_size, &shuffle,
                          &o.loader.seed, &drop_last, &o.loader.rank, &o.loader.world_size)) {
        options_free(&o);
        return NULL;
    }
    o.transfer.path = (tw_path)path;
    o.loader.shuffle = (tw_shuffle)shuffle;
    o.loader.drop_last = drop_last;
    tw_error error;
    loader_object *self = (loader_object *)PyType_GenericAlloc(type, 0);
    if (!self) {
        options_free(&o);
        return NULL;
    }
    self->arguments = Py_NewRef(arguments);
    thread = PyEval_SaveThread();
    tw_status status = tw_loader_open(o.url, &o.loader, &self->loader, &error);
    PyEval_RestoreThread(thread);
    options_free(&o);
    if (status != TW_OK) {
        Py_DECREF(self);
        return raise_error(&error);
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
    Py_CLEAR(self->arguments);
}

static int free_loader(void *self)
{
    close_loader(self);
    object_free(self);
    return 0;
}

/* The garbage collector may run on one of the loader's own threads, which cannot wait for itself.
 * The main thread then does the work. */
static void loader_dealloc(PyObject *self)
{
    if (gate_has_this_thread()) {
        Py_AddPendingCall(free_loader, self);
    } else {
        free_loader(self);
    }
}

static bool is_usable(const loader_object *self)
{
    if (self->loader && !self->busy) {
        return true;
    }
    raise_invalid("the loader is %s", self->loader ? "in use by another thread" : "closed");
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

static PyObject *loader_samples(loader_object *self, PyObject *unused)
{
    return is_usable(self) ? PyLong_FromUnsignedLongLong(tw_loader_samples(self->loader)) : NULL;
}

static PyObject *loader_class_name(loader_object *self, PyObject *label)
{
    return is_usable(self)
               ? name_to_text(tw_loader_class(self->loader, (uint32_t)PyLong_AsLong(label)))
               : NULL;
}

static PyObject *loader_warning(loader_object *self, PyObject *unused)
{
    return is_usable(self) ? name_to_text(tw_loader_warning(self->loader)) : NULL;
}

static PyObject *loader_set_ranks(loader_object *self, PyObject *arguments)
{
    uint32_t rank = 0;
    uint32_t world_size = 0;
    if (!PyArg_ParseTuple(arguments, "II", &rank, &world_size) || !is_usable(self)) {
        return NULL;
    }
    tw_error error;
    self->busy = true;
    PyThreadState *thread = PyEval_SaveThread();
    tw_status status = tw_loader_set_ranks(self->loader, rank, world_size, &error);
    PyEval_RestoreThread(thread);
    self->busy = false;
    return outcome_of(status, &error);
}

static PyObject *loader_save_state(loader_object *self, PyObject *epoch)
{
    uint64_t number = PyLong_AsUnsignedLongLong(epoch);
    if (PyErr_Occurred() || !is_usable(self)) {
        return NULL;
    }
    const char *state = NULL;
    tw_error error;
    return tw_loader_save_state(self->loader, number, &state, &error) == TW_OK
               ? PyUnicode_FromString(state)
               : raise_error(&error);
}

static PyObject *loader_load_state(loader_object *self, PyObject *text)
{
    const char *state = NULL;
    if (!PyArg_Parse(text, "s", &state) || !is_usable(self)) {
        return NULL;
    }
    uint64_t epoch = 0;
    tw_error error;
    self->busy = true;
    PyThreadState *thread = PyEval_SaveThread();
    tw_status status = tw_loader_load_state(self->loader, state, &epoch, &error);
    PyEval_RestoreThread(thread);
    self->busy = false;
    return status == TW_OK ? PyLong_FromUnsignedLongLong(epoch) : raise_error(&error);
}

static PyObject *loader_stats(loader_object *self, PyObject *unused)
{
    if (!is_usable(self)) {
        return NULL;
    }
    tw_loader_stats stats = {.struct_size = sizeof stats};
    tw_transfer_stats transfer = {.struct_size = sizeof transfer};
    tw_loader_get_stats(self->loader, &stats, &transfer);
    return json_to_text(tw_stats_json(&stats, &transfer));
}

static PyObject *loader_mix_stats(loader_object *self, PyObject *unused)
{
    PyObject *all = is_usable(self) ? PyDict_New() : NULL;
    tw_mix_stats s = {sizeof s};
    for (uint32_t i = 0; all && tw_loader_get_mix_stats(self->loader, i, &s); i++) {
        PyObject *one = Py_BuildValue("{sd sd sd sK sK}", "weight", s.weight, "share", s.share,
                                      "epochs", s.epochs, "samples", s.samples, "tokens", s.tokens);
        if (!one || PyDict_SetItemString(all, s.name, one) != 0) {
            Py_CLEAR(all);
        }
        Py_XDECREF(one);
    }
    return all;
}

static PyMethodDef loader_methods[] = {
    {"start", (PyCFunction)loader_start, METH_O, NULL},
    {"next", (PyCFunction)loader_next, METH_O, NULL},
    {"batches", (PyCFunction)loader_batches, METH_NOARGS, NULL},
    {"samples", (PyCFunction)loader_samples, METH_NOARGS, NULL},
    {"class_name", (PyCFunction)loader_class_name, METH_O, NULL},
    {"warning", (PyCFunction)loader_warning, METH_NOARGS, NULL},
    {"set_ranks", (PyCFunction)loader_set_ranks, METH_VARARGS, NULL},
    {"save_state", (PyCFunction)loader_save_state, METH_O, NULL},
    {"load_state", (PyCFunction)loader_load_state, METH_O, NULL},
    {"stats", (PyCFunction)loader_stats, METH_NOARGS, NULL},
    {"mix_stats", (PyCFunction)loader_mix_stats, METH_NOARGS, NULL},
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
