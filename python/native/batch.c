#include "native.h"

#include "feed/batch.h"

#include <dlpack/dlpack.h>

/* As in _batch.py. */
enum {
    FIELD_DATA,
    FIELD_OFFSETS,
    FIELD_INDEX,
    FIELD_LABELS,
    FIELDS,
};

typedef struct batch_object {
    PyObject base;
    tw_batch *batch;
} batch_object;

typedef struct array {
    void *data; /* NULL for labels that the dataset lacks */
    int64_t length;
    uint8_t item_bytes;
} array;

/* A DLPack tensor holds the C batch, not the Python one, so any thread can drop it at any time. */
typedef struct exported {
    DLManagedTensor managed;
    int64_t length;
} exported;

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

static bool find_array(const batch_object *self, PyObject *field, array *found)
{
    const tw_batch_view *view = tw_batch_get(self->batch);
    const array arrays[FIELDS] = {
        [FIELD_DATA] = {view->data, (int64_t)view->bytes, 1},
        [FIELD_OFFSETS] = {view->offsets, view->count + (int64_t)1, 8},
        [FIELD_INDEX] = {view->index, view->count, 8},
        [FIELD_LABELS] = {view->labels, view->count, 8},
    };
    size_t number = PyLong_AsSize_t(field);
    if (number >= FIELDS) {
        PyErr_SetString(PyExc_IndexError, "a batch has no such field");
        return false;
    }
    *found = arrays[number];
    return true;
}

static PyObject *batch_layout(batch_object *self, PyObject *field)
{
    array a;
    return find_array(self, field, &a)
               ? Py_BuildValue("NLi", PyLong_FromVoidPtr(a.data), a.length, a.item_bytes)
               : NULL;
}

static void delete_exported(DLManagedTensor *managed)
{
    tw_batch_release(managed->manager_ctx);
    free(managed);
}

/* A consumer renames the capsule when it takes the tensor over. */
static void destroy_capsule(PyObject *capsule)
{
    if (PyCapsule_IsValid(capsule, "dltensor")) {
        delete_exported(PyCapsule_GetPointer(capsule, "dltensor"));
    }
}

static PyObject *batch_capsule(batch_object *self, PyObject *field)
{
    array a;
    if (!find_array(self, field, &a)) {
        return NULL;
    }
    exported *e = malloc(sizeof *e);
    if (!e) {
        return PyErr_NoMemory();
    }
    int ordinal = tw_batch_get(self->batch)->gpu;
    e->length = a.length;
    e->managed = (DLManagedTensor){
        .dl_tensor = {.data = a.data,
                      .device = {ordinal < 0 ? kDLCPU : kDLCUDA, MAX(ordinal, 0)},
                      .ndim = 1,
                      .dtype = {a.item_bytes == 1 ? kDLUInt : kDLInt, (uint8_t)(8 * a.item_bytes),
                                1},
                      .shape = &e->length},
        .manager_ctx = self->batch,
        .deleter = delete_exported,
    };
    tw_batch_retain(self->batch);
    PyObject *capsule = PyCapsule_New(&e->managed, "dltensor", destroy_capsule);
    if (!capsule) {
        delete_exported(&e->managed);
    }
    return capsule;
}

static PyObject *batch_to_host(batch_object *self, PyObject *field)
{
    array a;
    if (!find_array(self, field, &a)) {
        return NULL;
    }
    int64_t size = a.length * a.item_bytes;
    PyObject *copy = PyByteArray_FromStringAndSize(NULL, size);
    tw_error error;
    if (copy && batch_copy_out(self->batch, a.data, PyByteArray_AsString(copy), (size_t)size,
                               &error) != TW_OK) {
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

static PyObject *batch_keys(batch_object *self, PyObject *unused)
{
    uint32_t count = tw_batch_get(self->batch)->count;
    PyObject *list = PyList_New(count);
    for (uint32_t i = 0; list && i < count; i++) {
        char key[TW_KEY_BYTES];
        tw_error error;
        /* A plain file's name need not be UTF-8. */
        PyObject *text = tw_batch_key(self->batch, i, key, &error) == TW_OK
                             ? PyUnicode_DecodeUTF8(key, (Py_ssize_t)strlen(key), "surrogateescape")
                             : raise_error(&error);
        if (!text || PyList_SetItem(list, i, text) != 0) {
            Py_CLEAR(list);
        }
    }
    return list;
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
