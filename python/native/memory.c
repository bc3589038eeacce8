/* Memory for a tensor that no framework allocates. */
#include "native.h"

#include "tensors/types.h"
#include "transfer/engine.h"

#include <unistd.h>

typedef struct block {
    atomic_uint references;
    pid_t process;
    const gpu *gpu;
    device_memory plain;
} block;

typedef struct memory_object {
    PyObject base;
    block *block;
} memory_object;

static void release(void *context)
{
    block *b = context;
    /* A forked child has neither the GPU nor a snapshot's pages. */
    if (b && --b->references == 0 && b->process == getpid()) {
        gpu_enter(b->gpu);
        device_free(b->gpu, &b->plain);
        gpu_leave(b->gpu);
        free(b);
    }
}

static tw_status allocate(block *b, const char *device, uint64_t size, 
                          tw_error *error)
{
    TRY(gpu_open(device, &b->gpu, error));
    gpu_enter(b->gpu);
    tw_status status = device_reserve(b->gpu, &b->plain, size, error);
    gpu_leave(b->gpu);
    return status;
}

static PyObject *memory_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    const char *device = NULL;
    uint64_t size = 0;
    if (!PyArg_ParseTuple(arguments, "sK", &device, &size)) {
        return NULL;
    }
    memory_object *self = (memory_object *)PyType_GenericAlloc(type, 0);
    if (!self || !(self->block = malloc(sizeof(block)))) {
        Py_XDECREF((PyObject *)self);
        return PyErr_NoMemory();
    }
    *self->block = (block){1, getpid()};
    tw_error error;
    PyThreadState *thread = PyEval_SaveThread();
    tw_status status = allocate(self->block, device, size, &error);
    PyEval_RestoreThread(thread);
    if (status != TW_OK) {
        Py_DECREF(self);
        return raise_error(&error);
    }
    return (PyObject *)self;
}

static void memory_dealloc(PyObject *self)
{
    release(((memory_object *)self)->block);
    object_free(self);
}

static void *address_of(const block *b)
{
    return pointer_to(b->plain.address);
}

static int ordinal_of(const block *b)
{
    return gpu_ordinal(b->gpu);
}

static PyObject *memory_address(memory_object *self, PyObject *unused)
{
    return PyLong_FromVoidPtr(address_of(self->block));
}

static PyObject *memory_size(memory_object *self, PyObject *unused)
{
    return PyLong_FromUnsignedLongLong(self->block->plain.size);
}

static PyObject *memory_gpu(memory_object *self, PyObject *unused)
{
    return PyLong_FromLong(ordinal_of(self->block));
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
    block *b = self->block;
    const tensor_type *type = tensor_type_named(name);
    uint64_t bytes = 0;
    if (!type || !shape_bytes(shape, (uint32_t)rank, type->bytes, &bytes) ||
        bytes > b->plain.size) {
        PyErr_SetString(PyExc_BufferError, "the dtype and the shape do not fit the memory");
        return NULL;
    }
    for (int i = rank; i-- > 0;) {
        strides[i] = i + 1 < rank ? strides[i + 1] * MAX(shape[i + 1], 1) : 1;
    }
    DLDataType element = {type->dlpack_code, (uint8_t)(8 * type->bytes / type->packed),
                          type->packed};
    DLDevice device = {ordinal_of(b) < 0 ? kDLCPU : kDLCUDA, MAX(ordinal_of(b), 0)};
    b->references++;
    return dlpack_export(&(DLTensor){address_of(b), device, rank, element, shape, strides}, release,
                         b);
}

static PyMethodDef memory_methods[] = {
    {"address", (PyCFunction)memory_address, METH_NOARGS, NULL},
    {"size", (PyCFunction)memory_size, METH_NOARGS, NULL},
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

PyType_Spec memory_spec = {"tensorwell._native.Memory", sizeof(memory_object), 0,
                           Py_TPFLAGS_DEFAULT, memory_slots};
