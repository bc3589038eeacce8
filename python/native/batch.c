#include "native.h"

/* As in _batch.py. Each field then has two: its data, and its offsets. */
enum {
    ARRAY_INDEX,
    ARRAY_LABELS,
    ARRAY_FIELDS,
    ARRAY_SOURCES = INT32_MAX,
};

typedef struct batch_object {
    PyObject base;
    tw_batch *batch;
} batch_object;

typedef struct array {
    void *data; /* NULL for labels that the dataset lacks, and for the offsets of decoded data */
    const char *dtype;
    int rank;
    int64_t shape[TW_RANK_MAX + 1];
    int64_t strides[TW_RANK_MAX + 1];
} array;

PyObject *batch_wrap(tw_batch *batch)
{
    batch_object *self = (batch_object *)PyType_GenericAlloc(batch_type, 0);
    if (self) {
        self->batch = batch;
    } else {
        tw_batch_release(batch);
    }
    return (PyObject *)self;
}

static void batch_dealloc(PyObject *self)
{
    tw_batch_release(((batch_object *)self)->batch);
    object_free(self);
}

static bool find_array(const batch_object *self, PyObject *which, array *found)
{
    const tw_batch_view *view = tw_batch_get(self->batch);
    size_t number = PyLong_AsSize_t(which);
    *found =
        (array){number == ARRAY_INDEX ? view->index : view->labels, "int64", 1, {view->count}, {1}};
    found->data = number == ARRAY_SOURCES ? view->sources : found->data;
    if (number < ARRAY_FIELDS || number == ARRAY_SOURCES) {
        return true;
    }
    const tw_column *c =
        tw_batch_column(self->batch, (uint32_t)MIN((number - ARRAY_FIELDS) / 2, UINT32_MAX));
    if (!c) {
        PyErr_SetString(PyExc_IndexError, "a batch has no such array");
        return false;
    }
    if (number % 2 == 0) {
        *found = (array){c->data, c->dtype, (int)c->rank};
        memcpy(found->shape, c->shape, sizeof c->shape);
        memcpy(found->strides, c->strides, sizeof c->strides);
    } else {
        found->data = c->offsets;
        found->shape[0]++;
    }
    return true;
}

static PyObject *batch_layout(batch_object *self, PyObject *which)
{
    array a;
    return find_array(self, which, &a)
               ? Py_BuildValue("NNNs", PyLong_FromVoidPtr(a.data), tuple_of(a.shape, a.rank),
                               tuple_of(a.strides, a.rank), a.dtype)
               : NULL;
}

static void release_batch(void *batch)
{
    tw_batch_release(batch);
}

static PyObject *batch_capsule(batch_object *self, PyObject *which)
{
    array a;
    if (!find_array(self, which, &a)) {
        return NULL;
    }
    DLDevice device = dlpack_device(tw_batch_get(self->batch)->gpu);
    DLTensor tensor = {a.data, device, a.rank, dlpack_type(a.dtype), a.shape, a.strides};
    tw_batch_retain(self->batch);
    return dlpack_export(&tensor, release_batch, self->batch);
}

static PyObject *batch_to_host(batch_object *self, PyObject *which)
{
    array a;
    if (!find_array(self, which, &a)) {
        return NULL;
    }
    int64_t size = (int64_t)dlpack_bytes(dlpack_type(a.dtype));
    for (int i = 0; i < a.rank; i++) {
        size *= a.shape[i];
    }
    PyObject *copy = PyByteArray_FromStringAndSize(NULL, size);
    tw_error error;
    if (copy && tw_copy_to_host(tw_batch_get(self->batch)->gpu, PyByteArray_AsString(copy), a.data,
                                (size_t)size, &error) != TW_OK) {
        Py_DECREF(copy);
        return raise_error(&error);
    }
    return copy;
}

static PyObject *batch_use_stream(batch_object *self, PyObject *stream_number)
{
    void *stream = PyLong_AsVoidPtr(stream_number);
    tw_error error;
    if (PyErr_Occurred()) {
        return NULL;
    }
    return tw_batch_use_stream(self->batch, stream, &error) == TW_OK ? Py_NewRef(Py_None)
                                                                     : raise_error(&error);
}

/* Writes each key with its terminator. That may have to fetch pages of a manifest. */
static tw_status write_keys(const tw_batch *batch, FILE *text, tw_error *error)
{
    tw_status status = TW_OK;
    for (uint32_t i = 0; status == TW_OK && i < tw_batch_get(batch)->count; i++) {
        char key[TW_KEY_BYTES];
        if ((status = tw_batch_key(batch, i, key, error)) == TW_OK) {
            fwrite(key, strlen(key) + 1, 1, text);
        }
    }
    return status;
}

static PyObject *batch_keys(batch_object *self, PyObject *unused)
{
    char *keys = NULL;
    size_t size = 0;
    FILE *text = open_memstream(&keys, &size);
    if (!text) {
        return PyErr_NoMemory();
    }
    tw_error error;
    PyThreadState *thread = PyEval_SaveThread();
    tw_status status = write_keys(self->batch, text, &error);
    PyEval_RestoreThread(thread);
    bool is_whole = !ferror(text);
    is_whole &= fclose(text) == 0;
    uint32_t count = tw_batch_get(self->batch)->count;
    PyObject *list = status != TW_OK ? raise_error(&error)
                     : is_whole      ? PyList_New(count)
                                     : PyErr_NoMemory();
    const char *key = keys;
    for (uint32_t i = 0; list && i < count; i++, key += strlen(key) + 1) {
        PyObject *item = name_to_text(key);
        if (!item || PyList_SetItem(list, i, item) != 0) {
            Py_CLEAR(list);
        }
    }
    free(keys);
    return list;
}

/* The name and the kind of each column, and its value if that is one number for the whole batch. */
static PyObject *batch_columns(batch_object *self, PyObject *unused)
{
    PyObject *list = PyList_New(0);
    const tw_column *c = NULL;
    for (uint32_t i = 0; list && (c = tw_batch_column(self->batch, i)); i++) {
        PyObject *item =
            Py_BuildValue("NiN", name_to_text(c->name), (int)c->kind,
                          c->data ? Py_NewRef(Py_None) : PyLong_FromLongLong(*c->shape));
        if (!item || PyList_Append(list, item) != 0) {
            Py_CLEAR(list);
        }
        Py_XDECREF(item);
    }
    return list;
}

static PyObject *batch_skipped(batch_object *self, PyObject *unused)
{
    const tw_batch_view *view = tw_batch_get(self->batch);
    PyObject *list = PyList_New(view->skipped);
    const char *reason = view->skipped_reasons;
    for (uint32_t i = 0; list && i < view->skipped; i++, reason += strlen(reason) + 1) {
        PyObject *text = name_to_text(reason);
        if (!text || PyList_SetItem(list, i, text) != 0) {
            Py_CLEAR(list);
        }
    }
    return list;
}

static PyObject *batch_count(batch_object *self, PyObject *unused)
{
    return PyLong_FromUnsignedLong(tw_batch_get(self->batch)->count);
}

static PyObject *batch_padding(batch_object *self, PyObject *unused)
{
    return PyLong_FromUnsignedLong(tw_batch_get(self->batch)->padding);
}

static PyObject *batch_gpu(batch_object *self, PyObject *unused)
{
    return PyLong_FromLong(tw_batch_get(self->batch)->gpu);
}

static PyMethodDef batch_methods[] = {
    {"layout", (PyCFunction)batch_layout, METH_O, NULL},
    {"capsule", (PyCFunction)batch_capsule, METH_O, NULL},
    {"to_host", (PyCFunction)batch_to_host, METH_O, NULL},
    {"use_stream", (PyCFunction)batch_use_stream, METH_O, NULL},
    {"keys", (PyCFunction)batch_keys, METH_NOARGS, NULL},
    {"columns", (PyCFunction)batch_columns, METH_NOARGS, NULL},
    {"skipped", (PyCFunction)batch_skipped, METH_NOARGS, NULL},
    {"count", (PyCFunction)batch_count, METH_NOARGS, NULL},
    {"padding", (PyCFunction)batch_padding, METH_NOARGS, NULL},
    {"gpu", (PyCFunction)batch_gpu, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot batch_slots[] = {
    {Py_tp_dealloc, batch_dealloc},
    {Py_tp_methods, batch_methods},
    {0},
};

PyType_Spec batch_spec = {"tensorwell._native.Batch", sizeof(batch_object), 0,
                          Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, batch_slots};
