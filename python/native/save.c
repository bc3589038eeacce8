/* Tensors that are to be saved, and snapshots of them. */
#include "native.h"

/* Lists of the same length, as _outgoing.py describes them. */
enum {
    NAMES,
    DTYPES,
    SHAPES,
    SIZES,
    ADDRESSES,
    ON_HOST,
    COLUMNS
};

static bool take_tensor(PyObject *const *columns, Py_ssize_t i, tw_tensor *t, int64_t *shape)
{
    PyObject *row[COLUMNS];
    for (size_t column = 0; column < COLUMNS; column++) {
        if (!(row[column] = PyList_GetItem(columns[column], i))) {
            return false;
        }
    }
    int rank = take_shape(row[SHAPES], shape);
    if (rank < 0 || !(t->name = PyBytes_AsString(row[NAMES])) ||
        !(t->dtype = PyUnicode_AsUTF8AndSize(row[DTYPES], NULL))) {
        return false;
    }
    t->shape = shape;
    t->rank = (uint32_t)rank;
    t->size = PyLong_AsUnsignedLongLong(row[SIZES]);
    t->memory = PyLong_AsVoidPtr(row[ADDRESSES]);
    t->on_host = row[ON_HOST] == Py_True;
    return !PyErr_Occurred();
}

static bool take_tensors(PyObject *const *columns, tensor_list *list)
{
    list->count = (size_t)MAX(PyList_Size(columns[NAMES]), 0);
    list->tensors = calloc(list->count + 1, sizeof *list->tensors);
    list->shapes = malloc((list->count + 1) * TW_TENSOR_RANK_MAX * sizeof *list->shapes);
    if (!list->tensors || !list->shapes) {
        return PyErr_NoMemory();
    }
    int64_t *shape = list->shapes;
    for (size_t i = 0; i < list->count; shape += list->tensors[i++].rank) {
        if (!take_tensor(columns, (Py_ssize_t)i, &list->tensors[i], shape)) {
            return false;
        }
    }
    return !PyErr_Occurred();
}

int tensor_list_take(PyObject *given, tensor_list *list)
{
    PyObject *c[COLUMNS] = {0};
    PyObject *pairs = NULL;
    const char **metadata = NULL;
    int keeps_ties = 0;
    bool sound = PyArg_ParseTuple(given, "(OOOOOO)OO&p", &c[NAMES], &c[DTYPES], &c[SHAPES],
                                  &c[SIZES], &c[ADDRESSES], &c[ON_HOST], &pairs, take_pointer,
                                  &list->options.stream, &keeps_ties) &&
                 take_tensors(c, list) && take_strings(pairs, &metadata);
    list->options.struct_size = sizeof list->options;
    list->options.metadata = metadata;
    list->options.keep_ties = keeps_ties;
    return sound;
}

void tensor_list_free(tensor_list *list)
{
    free(list->tensors);
    free(list->shapes);
    free((void *)list->options.metadata);
}

typedef struct snapshot_object {
    PyObject base;
    shared_handle *snapshot;
    size_t count;
} snapshot_object;

const tw_snapshot *snapshot_of(PyObject *self)
{
    return ((snapshot_object *)self)->snapshot->handle;
}

static void close_snapshot(void *snapshot)
{
    tw_snapshot_close(snapshot);
}

static bool take_snapshot(snapshot_object *self, const char *device, const tensor_list *list)
{
    tw_snapshot *taken = NULL;
    tw_error error;
    PyThreadState *thread = PyEval_SaveThread();
    tw_status status =
        tw_snapshot_take(device, list->tensors, list->count, &list->options, &taken, &error);
    PyEval_RestoreThread(thread);
    if (status != TW_OK) {
        return raise_error(&error);
    }
    self->count = list->count;
    self->snapshot = shared_handle_new(taken, close_snapshot);
    return self->snapshot;
}

static PyObject *snapshot_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    const char *device = NULL;
    tensor_list list = {0};
    int on_gpu = 0;
    PyObject *self =
        PyArg_ParseTuple(arguments, "sO&pO&K", &device, tensor_list_take, &list, &on_gpu,
                         take_pointer, &list.options.gpu_memory, &list.options.gpu_memory_bytes)
            ? PyType_GenericAlloc(type, 0)
            : NULL;
    list.options.snapshot_on_gpu = on_gpu;
    if (self && !take_snapshot((snapshot_object *)self, device, &list)) {
        Py_CLEAR(self);
    }
    tensor_list_free(&list);
    return self;
}

static void snapshot_dealloc(PyObject *self)
{
    shared_handle_release(((snapshot_object *)self)->snapshot);
    object_free(self);
}

static PyObject *snapshot_addresses(snapshot_object *self, PyObject *unused)
{
    const tw_tensor *copies = tw_snapshot_get(self->snapshot->handle)->copies;
    PyObject *list = PyList_New((Py_ssize_t)self->count);
    for (size_t i = 0; list && i < self->count; i++) {
        PyObject *address = PyLong_FromVoidPtr((void *)copies[i].memory);
        if (!address || PyList_SetItem(list, (Py_ssize_t)i, address) != 0) {
            Py_CLEAR(list);
        }
    }
    return list;
}

static PyObject *snapshot_host_capsule(snapshot_object *self, PyObject *unused)
{
    const tw_snapshot_view *view = tw_snapshot_get(self->snapshot->handle);
    if (view->host_bytes == 0) {
        return Py_NewRef(Py_None);
    }
    DLTensor bytes = {
        view->host_memory, {kDLCPU}, 1, {kDLUInt, 8, 1}, &(int64_t){(int64_t)view->host_bytes},
        &(int64_t){1}};
    self->snapshot->references++;
    return dlpack_export(&bytes, shared_handle_release, self->snapshot);
}

static PyObject *snapshot_release(snapshot_object *self, PyObject *unused)
{
    tw_snapshot_release(self->snapshot->handle);
    return Py_NewRef(Py_None);
}

PyObject *snapshot_free_idle(PyObject *module, PyObject *unused)
{
    tw_snapshot_free_idle();
    return Py_NewRef(Py_None);
}

static PyMethodDef snapshot_methods[] = {
    {"addresses", (PyCFunction)snapshot_addresses, METH_NOARGS, NULL},
    {"host_capsule", (PyCFunction)snapshot_host_capsule, METH_NOARGS, NULL},
    {"release", (PyCFunction)snapshot_release, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot snapshot_slots[] = {
    {Py_tp_new, snapshot_new},
    {Py_tp_dealloc, snapshot_dealloc},
    {Py_tp_methods, snapshot_methods},
    {0},
};

PyType_Spec snapshot_spec = {"tensorwell._native.Snapshot", sizeof(snapshot_object), 0,
                             Py_TPFLAGS_DEFAULT, snapshot_slots};
