/* Parquet and Arrow, as formats whose work is done by the module tensorwell._tables. */
#include "native.h"

#include "footer.h"

#include <tensorwell/arrow.h>

#include <errno.h>

#define FORMAT_VERSION 2

typedef struct python_stream {
    PyObject *batches;         /* an iterator of pyarrow's RecordBatch */
    struct ArrowSchema schema; /* of the latest, until it is asked for */
    tw_error error;
} python_stream;

/* Takes the exception that Python has raised. */
static tw_status take_failure(tw_error *error)
{
    PyObject *type = NULL;
    PyObject *value = NULL;
    PyObject *trace = NULL;
    PyErr_Fetch(&type, &value, &trace);
    PyErr_NormalizeException(&type, &value, &trace);
    PyObject *errors = value ? PyImport_ImportModule("tensorwell._errors") : NULL;
    PyObject *described = errors ? PyObject_CallMethod(errors, "to_status", "O", value) : NULL;
    int status = TW_NO_MEMORY;
    const char *message = "out of memory";
    if (!described || !PyArg_ParseTuple(described, "iy", &status, &message)) {
        PyErr_Clear();
    }
    error->status = (tw_status)status;
    snprintf(error->message, sizeof error->message, "%s", message);
    PyObject *all[] = {type, value, trace, errors, described};
    for (size_t i = 0; i < sizeof all / sizeof(PyObject *); i++) {
        Py_XDECREF(all[i]);
    }
    return error->status;
}

/* Runs `work` with the interpreter's lock. It returns false after raising. */
static tw_status call_python(bool (*work)(void *), void *argument, tw_error *error)
{
    if (!gate_enter()) {
        *error = (tw_error){TW_CANCELLED, "the program is ending"};
        return TW_CANCELLED;
    }
    PyGILState_STATE state = PyGILState_Ensure();
    /* A signal's handler may have raised on this thread, which is for its caller to see. */
    PyObject *pending[3];
    PyErr_Fetch(&pending[0], &pending[1], &pending[2]);
    bool done = work(argument);
    bool interrupted = !done && !pending[0] && !PyErr_ExceptionMatches(PyExc_Exception);
    if (interrupted) {
        PyErr_Fetch(&pending[0], &pending[1], &pending[2]);
        *error = (tw_error){TW_CANCELLED, "interrupted"};
    }
    tw_status status = done ? TW_OK : interrupted ? TW_CANCELLED : take_failure(error);
    PyErr_Restore(pending[0], pending[1], pending[2]);
    PyGILState_Release(state);
    gate_leave();
    return status;
}

static PyObject *call_format(const char *name, const char *method, PyObject *arguments)
{
    PyObject *module = arguments ? PyImport_ImportModule("tensorwell._tables") : NULL;
    PyObject *result = module ? PyObject_CallMethod(module, method, "sO", name, arguments) : NULL;
    Py_XDECREF(module);
    Py_XDECREF(arguments);
    return result;
}

static PyObject *describe_file(tw_file *file)
{
    return Py_BuildValue("NKK", PyLong_FromVoidPtr(file), tw_file_size(file),
                         tw_file_version(file));
}

/* ---- Indexing ---- */

typedef struct index_call {
    const char *name;
    tw_file *file;
    tw_index *index;
    tw_status status;
    tw_error *error;
} index_call;

static bool index_in_python(void *argument)
{
    index_call *c = argument;
    PyObject *found = call_format(c->name, "index", describe_file(c->file));
    PyObject *capsule = NULL;
    const char *bytes = NULL;
    const char *groups = NULL;
    Py_ssize_t sizes[2] = {0};
    const struct ArrowSchema *schema =
        found && PyArg_ParseTuple(found, "Oy#y#", &capsule, &bytes, &sizes[0], &groups, &sizes[1])
            ? PyCapsule_GetPointer(capsule, "arrow_schema")
            : NULL;
    if (schema) {
        c->status = tw_index_set_schema(c->index, schema, (const void *)bytes, c->error);
    }
    for (size_t at = 0; schema && c->status == TW_OK && at < (size_t)sizes[1];
         at += sizeof(tw_row_group)) {
        c->status = tw_index_add_group(c->index, (const void *)(groups + at), c->error);
    }
    Py_XDECREF(found);
    return schema;
}

static tw_status index_file(void *name, tw_file *file, tw_index *index, tw_error *error)
{
    index_call c = {name, file, index, TW_OK, error};
    tw_status status = call_python(index_in_python, &c, error);
    return status == TW_OK ? c.status : status;
}

/* ---- Arrays. One may hold Python's objects, so its release goes through the gate too. ---- */

static void release_array(struct ArrowArray *array)
{
    struct ArrowArray *own = array->private_data;
    if (gate_enter()) {
        own->release(own);
        gate_leave();
    }
    free(own);
    array->release = NULL;
}

typedef struct next_call {
    python_stream *stream;
    struct ArrowArray *array;
} next_call;

static void drop_schema(python_stream *s)
{
    if (s->schema.release) {
        s->schema.release(&s->schema);
    }
}

static bool take_batch(const next_call *c, PyObject *capsules)
{
    struct ArrowSchema *schema = PyCapsule_GetPointer(PyTuple_GetItem(capsules, 0), "arrow_schema");
    struct ArrowArray *array = PyCapsule_GetPointer(PyTuple_GetItem(capsules, 1), "arrow_array");
    struct ArrowArray *own = schema && array ? malloc(sizeof *own) : NULL;
    if (!own) {
        return PyErr_Occurred() ? false : PyErr_NoMemory();
    }
    drop_schema(c->stream);
    c->stream->schema = *schema;
    *c->array = *own = *array;
    schema->release = NULL;
    array->release = NULL;
    c->array->release = release_array;
    c->array->private_data = own;
    return true;
}

static bool next_in_python(void *argument)
{
    next_call *c = argument;
    PyObject *batch = PyIter_Next(c->stream->batches);
    PyObject *capsules = batch ? PyObject_CallMethod(batch, "__arrow_c_array__", NULL) : NULL;
    bool done = capsules ? take_batch(c, capsules) : !PyErr_Occurred();
    Py_XDECREF(capsules);
    Py_XDECREF(batch);
    return done;
}

/* ---- Streams ---- */

static int get_next(struct ArrowArrayStream *stream, struct ArrowArray *array)
{
    python_stream *s = stream->private_data;
    array->release = NULL;
    switch (call_python(next_in_python, &(next_call){s, array}, &s->error)) {
    case TW_OK:
        return 0;
    case TW_CORRUPT:
        return EINVAL;
    case TW_NO_MEMORY:
        return ENOMEM;
    case TW_CANCELLED:
        return ECANCELED;
    default:
        return EIO;
    }
}

/* The library asks once after each batch. */
static int get_schema(struct ArrowArrayStream *stream, struct ArrowSchema *schema)
{
    python_stream *s = stream->private_data;
    *schema = s->schema;
    s->schema.release = NULL;
    return schema->release ? 0 : EIO;
}

static const char *get_last_error(struct ArrowArrayStream *stream)
{
    return ((python_stream *)stream->private_data)->error.message;
}

static bool release_in_python(void *batches)
{
    Py_XDECREF((PyObject *)batches);
    return true;
}

static void release_stream(struct ArrowArrayStream *stream)
{
    python_stream *s = stream->private_data;
    drop_schema(s);
    call_python(release_in_python, s->batches, &s->error);
    free(s);
    stream->release = NULL;
}

typedef struct read_call {
    const char *name;
    const tw_group_read *read;
    python_stream *stream;
    uint64_t bytes;
} read_call;

static PyObject *describe_read(const tw_group_read *r)
{
    PyObject *names = PyList_New(0);
    for (const char *const *name = r->fields; names && *name; name++) {
        PyObject *text = name_to_text(*name);
        if (!text || PyList_Append(names, text) != 0) {
            Py_CLEAR(names);
        }
        Py_XDECREF(text);
    }
    const tw_row_group *g = &r->group;
    return Py_BuildValue("N(KKKK)KNK", describe_file(r->file), g->rows, g->offset, g->size, g->note,
                         r->first, names, r->bytes_max);
}

static bool measure_in_python(void *argument)
{
    read_call *c = argument;
    PyObject *bytes = call_format(c->name, "measure", describe_read(c->read));
    c->bytes = bytes ? PyLong_AsUnsignedLongLong(bytes) : 0;
    Py_XDECREF(bytes);
    return !PyErr_Occurred();
}

static tw_status measure_group(void *name, const tw_group_read *read, uint64_t *bytes,
                               tw_error *error)
{
    read_call c = {name, read};
    tw_status status = call_python(measure_in_python, &c, error);
    *bytes = c.bytes;
    return status;
}

static bool read_in_python(void *argument)
{
    read_call *c = argument;
    c->stream->batches = call_format(c->name, "read", describe_read(c->read));
    return c->stream->batches;
}

static tw_status read_group(void *name, const tw_group_read *read, struct ArrowArrayStream *stream,
                            tw_error *error)
{
    python_stream *s = calloc(1, sizeof *s);
    if (!s) {
        *error = (tw_error){TW_NO_MEMORY, "out of memory"};
        return TW_NO_MEMORY;
    }
    *stream = (struct ArrowArrayStream){get_schema, get_next, get_last_error, release_stream, s};
    return call_python(read_in_python, &(read_call){name, read, s}, error);
}

const tw_format *const python_formats[] = {
    &(tw_format){sizeof(tw_format), "parquet", "parquet;pq", FORMAT_VERSION, index_file, read_group,
                 "parquet", measure_group},
    &(tw_format){sizeof(tw_format), "arrow", "arrow;arrows;feather;ipc", FORMAT_VERSION, index_file,
                 read_group, "arrow", measure_group},
    NULL};

/* Takes a file's handle, and the bytes of an array of tw_range. */
PyObject *formats_read_file(PyObject *module, PyObject *arguments)
{
    void *file = NULL;
    const char *ranges = NULL;
    Py_ssize_t size = 0;
    if (!PyArg_ParseTuple(arguments, "O&y#", take_pointer, &file, &ranges, &size)) {
        return NULL;
    }
    tw_error error = {TW_CANCELLED, "the program is ending"};
    PyThreadState *thread = PyEval_SaveThread();
    tw_status status = gate_is_closed() ? TW_CANCELLED
                                        : tw_file_read(file, (const void *)ranges,
                                                       (size_t)size / sizeof(tw_range), &error);
    PyEval_RestoreThread(thread);
    return outcome_of(status, &error);
}

/* Takes a footer's address and size, and its counts of row groups and columns. Gives the bytes of
 * an array of column_chunk, or None if the footer is damaged. */
PyObject *formats_read_footer(PyObject *module, PyObject *arguments)
{
    void *footer = NULL;
    Py_ssize_t size = 0;
    unsigned groups = 0;
    unsigned columns = 0;
    if (!PyArg_ParseTuple(arguments, "O&nII", take_pointer, &footer, &size, &groups, &columns)) {
        return NULL;
    }
    size_t count = (size_t)groups * columns;
    column_chunk *chunks = count <= (size_t)size ? calloc(count + 1, sizeof *chunks) : NULL;
    PyObject *result =
        chunks && footer_read(footer, (size_t)size, groups, columns, chunks)
            ? PyBytes_FromStringAndSize((const char *)chunks, (Py_ssize_t)(count * sizeof *chunks))
            : Py_NewRef(Py_None);
    free(chunks);
    return result;
}

PyObject *formats_read_page_bytes(PyObject *module, PyObject *arguments)
{
    const char *header = NULL;
    Py_ssize_t size = 0;
    return PyArg_ParseTuple(arguments, "y#", &header, &size)
               ? PyLong_FromUnsignedLong(page_header_bytes(header, (size_t)size))
               : NULL;
}
