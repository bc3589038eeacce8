/* Memory for a tensor that no framework allocates, and blocks that many tensors share. */
#include "native.h"

typedef struct memory_object {
    PyObject base;
    shared_handle *memory;
} memory_object;

static const tw_memory *memory_of(const memory_object *self)
{
    return self->memory->handle;
}

static void free_memory(void *memory)
{
    tw_memory_free(memory);
}

static PyObject *memory_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    const char *device = NULL;
    uint64_t size = 0;
    memory_object *self = PyArg_ParseTuple(arguments, "sK", &device, &size)
                              ? (memory_object *)PyType_GenericAlloc(type, 0)
                              : NULL;
    if (!self) {
        return NULL;
    }
    tw_memory *memory = NULL;
    tw_error error;
    PyThreadState *thread = PyEval_SaveThread();
    tw_status status = tw_memory_allocate(device, size, &memory, &error);
    PyEval_RestoreThread(thread);
    if (status == TW_OK) {
        self->memory = shared_handle_new(memory, free_memory);
    } else {
        raise_error(&error);
    }
    if (!self->memory) {
        Py_CLEAR(self);
    }
    return (PyObject *)self;
}

static void memory_dealloc(PyObject *self)
{
    shared_handle_release(((memory_object *)self)->memory);
    object_free(self);
}

static PyObject *memory_address(memory_object *self, PyObject *unused)
{
    return PyLong_FromVoidPtr(memory_of(self)->data);
}

static PyObject *memory_gpu(memory_object *self, PyObject *unused)
{
    return PyLong_FromLong(memory_of(self)->gpu);
}

static PyObject *memory_capsule(memory_object *self, PyObject *arguments)
{
    const char *name = NULL;
    PyObject *given = NULL;
    int64_t shape[TW_TENSOR_RANK_MAX];
    int64_t strides[TW_TENSOR_RANK_MAX];
    int rank = PyArg_ParseTuple(arguments, "sO", &name, &given) ? take_shape(given, shape) : -1;
    if (rank < 0) {
        return NULL;
    }
    const tw_memory *memory = memory_of(self);
    DLDataType type = dlpack_type(name);
    int64_t count = 1;
    bool fits = type.bits > 0;
    bool empty = false;
    for (int i = rank; i-- > 0;) {
        strides[i] = count;
        empty |= shape[i] == 0;
        fits &= shape[i] >= 0 && !__builtin_mul_overflow(count, MAX(shape[i], 1), &count);
    }
    if (!fits || (!empty && (uint64_t)count > memory->size / dlpack_bytes(type))) {
        PyErr_SetString(PyExc_BufferError, "the dtype and the shape do not fit the memory");
        return NULL;
    }
    DLTensor tensor = {memory->data, dlpack_device(memory->gpu), rank, type, shape, strides};
    self->memory->references++;
    return dlpack_export(&tensor, shared_handle_release, self->memory);
}

static PyMethodDef memory_methods[] = {
    {"address", (PyCFunction)memory_address, METH_NOARGS, NULL},
    {"gpu", (PyCFunction)memory_gpu, METH_NOARGS, NULL},
    {"capsule", (PyCFunction)memory_capsule, METH_VARARGS, NULL},
    {0},
};

static PyType_Slot memory_slots[] = {
    {Py_tp_new, memory_new},
    {Py_tp_dealloc, memory_dealloc},
    {Py_tp_methods, memory_methods},
    {0},
};

/* The last tensor may end on any thread, or after the interpreter. */
static void release_owner(void *owner)
{
    if (Py_IsInitialized() && !gate_is_closed()) {
        PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF((PyObject *)owner);
        PyGILState_Release(state);
    }
}

PyObject *memory_divide(PyObject *module, PyObject *arguments)
{
    PyObject *owner = NULL;
    PyObject *addresses = NULL;
    int gpu = 0;
    const char *name = NULL;
    PyObject *given = NULL;
    int64_t shape[TW_TENSOR_RANK_MAX];
    int64_t strides[TW_TENSOR_RANK_MAX];
    int rank =
        PyArg_ParseTuple(arguments, "OO!isO", &owner, &PyList_Type, &addresses, &gpu, &name, &given)
            ? take_shape(given, shape)
            : -1;
    shared_handle *block = rank < 0 ? NULL : shared_handle_new(Py_NewRef(owner), release_owner);
    if (!block) {
        return NULL;
    }
    for (int i = rank; i-- > 0;) {
        strides[i] = i + 1 < rank ? strides[i + 1] * shape[i + 1] : 1;
    }
    DLTensor tensor = {NULL, dlpack_device(gpu), rank, dlpack_type(name), shape, strides};
    PyObject *capsules = PyList_New(PyList_Size(addresses));
    for (Py_ssize_t i = 0; capsules && i < PyList_Size(addresses); i++) {
        tensor.data = PyLong_AsVoidPtr(PyList_GetItem(addresses, i));
        block->references++;
        PyObject *capsule = dlpack_export(&tensor, shared_handle_release, block);
        if (!capsule || PyList_SetItem(capsules, i, capsule) != 0) {
            Py_CLEAR(capsules);
        }
    }
    shared_handle_release(block);
    return capsules;
}

PyType_Spec memory_spec = {"tensorwell._native.Memory", sizeof(memory_object), 0,
                           Py_TPFLAGS_DEFAULT, memory_slots};
