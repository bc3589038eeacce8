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

static bool is_contiguous(const DLTensor *t, uint64_t *bytes)
{
    bool contiguous = true;
    int64_t count = 1;
    for (int i = t->ndim; i-- > 0; count *= t->shape[i]) {
        contiguous &= !t->strides || t->shape[i] == 1 || t->strides[i] == count;
    }
    *bytes = (uint64_t)count * dlpack_bytes(t->dtype);
    return contiguous || count == 0;
}

static unsigned long long address_of(const DLTensor *t)
{
    return (uintptr_t)t->data + t->byte_offset;
}

PyObject *dlpack_describe(PyObject *module, PyObject *capsule)
{
    const DLManagedTensor *managed = PyCapsule_GetPointer(capsule, "dltensor");
    if (!managed) {
        return NULL;
    }
    const DLTensor *t = &managed->dl_tensor;
    uint64_t bytes = 0;
    bool contiguous = is_contiguous(t, &bytes);
    return Py_BuildValue("zNKKN", name_of(t->dtype), tuple_of(t->shape, t->ndim),
                         (unsigned long long)bytes, address_of(t), PyBool_FromLong(contiguous));
}

/* ---- The C exchange API of DLPack 1.2, which describes a tensor without running Python ---- */

typedef struct exchange_api {
    uint32_t major;
    uint32_t minor;
    void *older_api;
    void *unused[3];
    int (*describe)(void *tensor, DLTensor *description); /* may be NULL */
} exchange_api;

enum {
    DTYPES,
    SHAPES,
    SIZES,
    ADDRESSES,
    GPUS,
    COLUMNS
};

static bool looks_alike(const DLTensor *a, const DLTensor *b)
{
    return memcmp(&a->dtype, &b->dtype, sizeof a->dtype) == 0 && a->ndim == b->ndim &&
           (a->ndim == 0 || memcmp(a->shape, b->shape, (size_t)a->ndim * sizeof *a->shape) == 0);
}

/* A tensor that looks like the one before it shares the objects for its type, shape and size. */
static bool add_row(PyObject *const *columns, Py_ssize_t i, const DLTensor *t, const DLTensor *last)
{
    uint64_t bytes = 0;
    bool on_gpu = t->device.device_type == kDLCUDA;
    if (!is_contiguous(t, &bytes) || (!on_gpu && t->device.device_type != kDLCPU)) {
        return false;
    }
    PyObject *row[COLUMNS] = {[ADDRESSES] = PyLong_FromUnsignedLongLong(address_of(t)),
                              [GPUS] = PyLong_FromLong(on_gpu ? t->device.device_id : -1)};
    if (i > 0 && looks_alike(t, last)) {
        for (size_t column = DTYPES; column <= SIZES; column++) {
            row[column] = Py_NewRef(PyList_GetItem(columns[column], i - 1));
        }
    } else if (name_of(t->dtype)) {
        row[DTYPES] = PyUnicode_FromString(name_of(t->dtype));
        row[SHAPES] = tuple_of(t->shape, t->ndim);
        row[SIZES] = PyLong_FromUnsignedLongLong(bytes);
    }
    bool sound = true;
    for (size_t column = 0; column < COLUMNS; column++) {
        sound = sound && row[column] && PyList_Append(columns[column], row[column]) == 0;
        Py_XDECREF(row[column]);
    }
    return sound;
}

PyObject *dlpack_describe_all(PyObject *module, PyObject *arguments)
{
    PyObject *capsule = NULL;
    PyObject *tensors = NULL;
    if (!PyArg_ParseTuple(arguments, "OO!", &capsule, &PyList_Type, &tensors)) {
        return NULL;
    }
    const exchange_api *api = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
    PyObject *all = api && api->major == 1 && api->describe ? Py_BuildValue("[][][][][]") : NULL;
    PyObject *columns[COLUMNS];
    for (Py_ssize_t column = 0; all && column < COLUMNS; column++) {
        columns[column] = PyTuple_GetItem(all, column);
    }
    DLTensor last = {0};
    for (Py_ssize_t i = 0; all && i < PyList_Size(tensors); i++) {
        DLTensor t = {0};
        if (api->describe(PyList_GetItem(tensors, i), &t) != 0 || !add_row(columns, i, &t, &last)) {
            Py_CLEAR(all);
        }
        last = t;
    }
    PyErr_Clear();
    return all ? all : Py_NewRef(Py_None);
}
