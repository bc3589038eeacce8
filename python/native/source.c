/* A scanned source, its views, and its readers. */
#include "native.h"

typedef struct source_object {
    PyObject base;
    tw_source *source;
} source_object;

typedef struct reader_object {
    PyObject base;
    tw_reader *reader;
    size_t fields;
    PyThreadState *thread; /* of the one caller that the package lets in at a time */
} reader_object;

/* What a scan's callbacks need. It starts with the thread, as is_interrupted expects. */
typedef struct scan_context {
    PyThreadState *thread;
    PyObject *progress;
} scan_context;

tw_source *source_handle(PyObject *self)
{
    return Py_TYPE(self) == source_type ? ((source_object *)self)->source : NULL;
}

static void close_source(tw_source *source)
{
    PyThreadState *thread = PyEval_SaveThread();
    tw_source_close(source);
    PyEval_RestoreThread(thread);
}

/* Takes over the source. */
static PyObject *source_wrap(tw_status status, tw_source *source, const tw_error *error)
{
    if (status != TW_OK) {
        return raise_error(error);
    }
    source_object *self =
        PyErr_Occurred() ? NULL : (source_object *)PyType_GenericAlloc(source_type, 0);
    if (self) {
        self->source = source;
    } else {
        close_source(source);
    }
    return (PyObject *)self;
}

static void report_progress(void *context, uint64_t indexed, uint64_t files)
{
    scan_context *c = context;
    PyEval_RestoreThread(c->thread);
    if (!PyErr_Occurred()) {
        Py_XDECREF(PyObject_CallFunction(c->progress, "KK", indexed, files));
    }
    c->thread = PyEval_SaveThread();
}

static PyObject *source_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    scan_context c = {0};
    tw_source_options o = {sizeof o, .formats = python_formats, .interrupted = is_interrupted,
                           .progress = report_progress, .context = &c};
    const char *url = NULL;
    int skips = 0;
    if (!PyArg_ParseTuple(arguments, "(yO&zO&zpO&O&K)O", &url, options_take_name, &o.store,
                          &o.format, options_take_name, &o.glob, &o.dtype, &skips,
                          options_take_name, &o.manifest, options_take_name, &o.cache_dir,
                          &o.cache_bytes, &c.progress)) {
        return NULL;
    }
    o.skip_corrupt = skips;
    tw_source *source = NULL;
    tw_error error;
    c.thread = PyEval_SaveThread();
    tw_status status = tw_source_open(url, &o, &source, &error);
    PyEval_RestoreThread(c.thread);
    return source_wrap(status, source, &error);
}

static void source_dealloc(PyObject *self)
{
    close_source(source_handle(self));
    object_free(self);
}

static PyObject *source_describe(source_object *self, PyObject *unused)
{
    const tw_source_view *v = tw_source_get(self->source);
    PyObject *fields = PyList_New(v->fields);
    for (uint32_t i = 0; fields && i < v->fields; i++) {
        const tw_source_field *f = tw_source_get_field(self->source, i);
        PyObject *item =
            Py_BuildValue("NiszNN", name_to_text(f->name), (int)f->kind, f->type, f->dtype,
                          tuple_of(f->shape, (int)f->rank), name_to_text(f->origin));
        if (!item || PyList_SetItem(fields, i, item) != 0) {
            Py_CLEAR(fields);
        }
    }
    return Py_BuildValue("KKsNKN", v->samples, v->files, v->format, name_to_text(v->warning),
                         v->digest, fields);
}

static PyObject *source_split(source_object *self, PyObject *arguments)
{
    const char *shares = NULL;
    Py_ssize_t size = 0;
    uint64_t seed = 0;
    if (!PyArg_ParseTuple(arguments, "y#K", &shares, &size, &seed)) {
        return NULL;
    }
    size_t count = (size_t)size / sizeof(double);
    tw_source **parts = (tw_source **)calloc(count + 1, sizeof(tw_source *));
    tw_error error = {TW_NO_MEMORY, "out of memory"};
    if (!parts || tw_source_split(self->source, (const void *)shares, count, seed, parts, &error)) {
        free((void *)parts);
        return raise_error(&error);
    }
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; i < count; i++) {
        PyObject *part = source_wrap(TW_OK, parts[i], NULL);
        if (!part || PyList_SetItem(list, (Py_ssize_t)i, part) != 0) {
            Py_CLEAR(list);
        }
    }
    free((void *)parts);
    return list;
}

static PyObject *source_choose(source_object *self, PyObject *arguments)
{
    const char *numbers = NULL;
    Py_ssize_t size = 0;
    int are_weights = 0;
    if (!PyArg_ParseTuple(arguments, "y#p", &numbers, &size, &are_weights)) {
        return NULL;
    }
    size_t count = (size_t)size / sizeof(uint64_t);
    tw_source *result = NULL;
    tw_error error;
    PyThreadState *thread = PyEval_SaveThread();
    tw_status status =
        are_weights ? tw_source_weight(self->source, (const void *)numbers, count, &result, &error)
                    : tw_source_select(self->source, (const void *)numbers, count, &result, &error);
    PyEval_RestoreThread(thread);
    return source_wrap(status, result, &error);
}

static PyObject *source_join(source_object *self, PyObject *arguments)
{
    PyObject *table = NULL;
    const char *on = NULL;
    if (!PyArg_ParseTuple(arguments, "O!y", source_type, &table, &on)) {
        return NULL;
    }
    tw_source *result = NULL;
    tw_error error;
    PyThreadState *thread = PyEval_SaveThread();
    tw_source_options o = {sizeof o, .interrupted = is_interrupted, .context = (void *)&thread};
    tw_status status = tw_source_join(self->source, source_handle(table), on, &o, &result, &error);
    PyEval_RestoreThread(thread);
    return source_wrap(status, result, &error);
}

static PyObject *source_key(source_object *self, PyObject *sample)
{
    uint64_t number = PyLong_AsUnsignedLongLong(sample);
    if (PyErr_Occurred()) {
        return NULL;
    }
    char key[TW_KEY_BYTES];
    tw_error error;
    PyThreadState *thread = PyEval_SaveThread();
    tw_status status = tw_source_key(self->source, number, key, &error);
    PyEval_RestoreThread(thread);
    return status == TW_OK ? name_to_text(key) : raise_error(&error);
}

static PyMethodDef source_methods[] = {
    {"describe", (PyCFunction)source_describe, METH_NOARGS, NULL},
    {"split", (PyCFunction)source_split, METH_VARARGS, NULL},
    {"choose", (PyCFunction)source_choose, METH_VARARGS, NULL},
    {"join", (PyCFunction)source_join, METH_VARARGS, NULL},
    {"key", (PyCFunction)source_key, METH_O, NULL},
    {0},
};

static PyType_Slot source_slots[] = {
    {Py_tp_new, source_new},
    {Py_tp_dealloc, source_dealloc},
    {Py_tp_methods, source_methods},
    {0},
};

PyType_Spec source_spec = {"tensorwell._native.Source", sizeof(source_object), 0,
                           Py_TPFLAGS_DEFAULT, source_slots};

/* ---- Readers ---- */

static PyObject *reader_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    PyObject *source = NULL;
    PyObject *given = NULL;
    const char **names = NULL;
    reader_object *self = NULL;
    if (PyArg_ParseTuple(arguments, "O!O!", source_type, &source, &PyTuple_Type, &given) &&
        take_strings(given, &names)) {
        self = (reader_object *)PyType_GenericAlloc(type, 0);
    }
    if (self) {
        self->fields = (size_t)PyTuple_Size(given);
        tw_source_options o = {sizeof o, .interrupted = is_interrupted,
                               .context = (void *)&self->thread};
        tw_error error;
        if (tw_reader_open(source_handle(source), names, &o, &self->reader, &error) != TW_OK) {
            Py_CLEAR(self);
            raise_error(&error);
        }
    }
    free((void *)names);
    return (PyObject *)self;
}

static void reader_dealloc(PyObject *self)
{
    PyThreadState *thread = PyEval_SaveThread();
    tw_reader_close(((reader_object *)self)->reader);
    PyEval_RestoreThread(thread);
    object_free(self);
}

/* A flat list of bytes and Nones. */
static PyObject *reader_read(reader_object *self, PyObject *given)
{
    char *numbers = NULL;
    Py_ssize_t size = 0;
    if (PyBytes_AsStringAndSize(given, &numbers, &size) != 0) {
        return NULL;
    }
    size_t count = (size_t)size / sizeof(uint64_t);
    const tw_value *values = NULL;
    tw_error error;
    self->thread = PyEval_SaveThread();
    tw_status status = tw_reader_read(self->reader, (const void *)numbers, count, &values, &error);
    PyEval_RestoreThread(self->thread);
    if (status != TW_OK || PyErr_Occurred()) {
        return raise_error(&error);
    }
    PyObject *list = PyList_New((Py_ssize_t)(count * self->fields));
    for (size_t i = 0; list && i < count * self->fields; i++) {
        const tw_value *v = &values[i];
        PyObject *item = v->partial ? Py_BuildValue("(y#)", v->partial, (Py_ssize_t)v->partial_size)
                                    : Py_BuildValue("y#", v->data, (Py_ssize_t)v->size);
        if (!item || PyList_SetItem(list, (Py_ssize_t)i, item) != 0) {
            Py_CLEAR(list);
        }
    }
    return list;
}

static PyMethodDef reader_methods[] = {
    {"read", (PyCFunction)reader_read, METH_O, NULL},
    {0},
};

static PyType_Slot reader_slots[] = {
    {Py_tp_new, reader_new},
    {Py_tp_dealloc, reader_dealloc},
    {Py_tp_methods, reader_methods},
    {0},
};

PyType_Spec reader_spec = {"tensorwell._native.Reader", sizeof(reader_object), 0,
                           Py_TPFLAGS_DEFAULT, reader_slots};
