/* DLPack's capsules, made and read. */
#include "native.h"

/* DLPack's header in Debian 12 has no names for the codes from 6 on. */
static const struct {
    const char *name;
    DLDataType type;
} types[] = {
    {"uint8", {kDLUInt, 8, 1}},
    {"int64", {kDLInt, 64, 1}},
    {"float32", {kDLFloat, 32, 1}},
    {"bfloat16", {kDLBfloat, 16, 1}},
    {"float16", {kDLFloat, 16, 1}},
    {"float64", {kDLFloat, 64, 1}},
    {"uint16", {kDLUInt, 16, 1}},
    {"uint32", {kDLUInt, 32, 1}},
    {"uint64", {kDLUInt, 64, 1}},
    {"int8", {kDLInt, 8, 1}},
    {"int16", {kDLInt, 16, 1}},
    {"int32", {kDLInt, 32, 1}},
    {"complex64", {kDLComplex, 64, 1}},
    {"complex128", {kDLComplex, 128, 1}},
    {"bool", {6, 8, 1}},
    {"float8_e4m3fn", {10, 8, 1}},
    {"float8_e4m3fnuz", {11, 8, 1}},
    {"float8_e5m2", {12, 8, 1}},
    {"float8_e5m2fnuz", {13, 8, 1}},
    {"float8_e8m0fnu", {14, 8, 1}},
    {"float4_e2m1fn_x2", {17, 4, 2}},
};

DLDataType dlpack_type(const char *name)
{
    for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
        if (strcmp(name, types[i].name) == 0) {
            return types[i].type;
        }
    }
    return (DLDataType){0};
}

static const char *name_of(DLDataType type)
{
    for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
        if (memcmp(&type, &types[i].type, sizeof type) == 0) {
            return types[i].name;
        }
    }
    return NULL;
}

uint64_t dlpack_bytes(DLDataType type)
{
    return (uint64_t)type.bits * type.lanes / 8;
}

DLDevice dlpack_device(int gpu)
{
    return (DLDevice){gpu < 0 ? kDLCPU : kDLCUDA, MAX(gpu, 0)};
}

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
    bool contiguous = true;
    int64_t count = 1;
    for (int i = t->ndim; i-- > 0; count *= t->shape[i]) {
        contiguous &= !t->strides || t->shape[i] == 1 || t->strides[i] == count;
    }
    return Py_BuildValue("zNLKN", name_of(t->dtype), tuple_of(t->shape, t->ndim),
                         (long long)count * (long long)dlpack_bytes(t->dtype),
                         (unsigned long long)(uintptr_t)t->data + t->byte_offset,
                         PyBool_FromLong(contiguous || count == 0));
}
