/* DLPack's capsules, made and read. */
#include "native.h"

#include "tensors/types.h"

shared_handle *shared_handle_new(void *handle, void (*close)(void *handle))
{
    shared_handle *shared = malloc(sizeof *shared);
    if (!shared) {
        close(handle);
        PyErr_NoMemory();
        return NULL;
    }
    *shared = (shared_handle){1, handle, close};
    return shared;
}

void shared_handle_release(void *shared)
{
    shared_handle *s = shared;
    if (s && --s->references == 0) {
        s->close(s->handle);
        free(s);
    }
}

typedef struct exported {
    DLManagedTensor managed;
    void (*release)(void *owner);
    int64_t lengths[]; /* the shape, then the strides */
} exported;

static void delete_exported(DLManagedTensor *managed)
{
    ((exported *)managed)->release(managed->manager_ctx);
    free(managed);
}

/* A consumer renames the capsule when it takes the tensor over. */
static void destroy_capsule(PyObject *capsule)
{
    if (PyCapsule_IsValid(capsule, "dltensor")) {
        delete_exported(PyCapsule_GetPointer(capsule, "dltensor"));
    }
}

PyObject *dlpack_export(const DLTensor *tensor, void (*release)(void *owner), void *owner)
{
    size_t shape_size = (size_t)tensor->ndim * sizeof(int64_t);
    exported *e = malloc(sizeof *e + 2 * shape_size);
    if (!e) {
        release(owner);
        return PyErr_NoMemory();
    }
    e->release = release;
    e->managed = (DLManagedTensor){*tensor, owner, delete_exported};
    e->managed.dl_tensor.shape = memcpy(e->lengths, tensor->shape, shape_size);
    e->managed.dl_tensor.strides = memcpy(e->lengths + tensor->ndim, tensor->strides, shape_size);
    PyObject *capsule = PyCapsule_New(&e->managed, "dltensor", destroy_capsule);
    if (!capsule) {
        delete_exported(&e->managed);
    }
    return capsule;
}

PyObject *dlpack_describe(PyObject *module, PyObject *capsule)
{
    const DLManagedTensor *managed = PyCapsule_GetPointer(capsule, "dltensor");
    if (!managed) {
        return NULL;
    }
    const DLTensor *t = &managed->dl_tensor;
    const tensor_type *type = tensor_type_of_dlpack(t->dtype.code, t->dtype.bits, t->dtype.lanes);
    bool contiguous = true;
    int64_t count = 1;
    for (int i = t->ndim; i-- > 0; count *= t->shape[i]) {
        contiguous &= !t->strides || t->shape[i] == 1 || t->strides[i] == count;
    }
    return Py_BuildValue("zNLKN", type ? type->name : NULL, tuple_of(t->shape, t->ndim),
                         (long long)count * (type ? type->bytes : 0),
                         (unsigned long long)(uintptr_t)t->data + t->byte_offset,
                         PyBool_FromLong(contiguous || count == 0));
}
