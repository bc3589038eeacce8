/* A transfer's methods for plain objects and folders. Its device is the CPU. */
#include "transfer.h"

PyObject *transfer_put(transfer_object *self, PyObject *arguments)
{
    const char *address = NULL;
    tw_range all = {0};
    return none_if(PyArg_ParseTuple(arguments, "yy#", &address, &all.memory, &all.size) &&
                   WORKS(self, tw_write(self->transfer, address, &all, 1, &self->error)));
}

/* Frees the range's memory. */
static PyObject *take_bytes(const tw_range *r, bool sound)
{
    PyObject *bytes = sound ? PyBytes_FromStringAndSize(r->memory, (Py_ssize_t)r->size) : NULL;
    free(r->memory);
    return bytes;
}

static tw_status fail_memory(transfer_object *self)
{
    self->error = (tw_error){TW_NO_MEMORY, "out of memory"};
    return TW_NO_MEMORY;
}

/* Reads `part->size` bytes at most. */
static tw_status read_part(transfer_object *self, const char *address, tw_range *part)
{
    tw_object *o = NULL;
    tw_status status = tw_object_open(self->transfer, address, &o, &self->error);
    if (status == TW_OK) {
        part->offset = MIN(part->offset, tw_object_size(o));
        part->size = MIN(part->size, tw_object_size(o) - part->offset);
        part->memory = malloc(part->size + 1);
        status = part->memory ? tw_read(o, part, 1, &self->error) : fail_memory(self);
    }
    tw_object_close(o);
    return status;
}

PyObject *transfer_get(transfer_object *self, PyObject *arguments)
{
    const char *address = NULL;
    tw_range part = {0};
    return take_bytes(&part,
                      PyArg_ParseTuple(arguments, "yK|K", &address, &part.size, &part.offset) &&
                          WORKS(self, read_part(self, address, &part)));
}

/* Gathers names, each with its NUL. If memory runs out it frees them, and leaves their size. */
static bool add_name(const char *name, void *context)
{
    tw_range *names = context;
    size_t size = strlen(name) + 1;
    char *grown = realloc(names->memory, names->size + size);
    if (grown) {
        memcpy(grown + names->size, name, size);
    } else {
        free(names->memory);
    }
    names->memory = grown;
    names->size += size;
    return grown;
}

static tw_status list_names(transfer_object *self, const char *address, tw_range *names)
{
    tw_status status = tw_folder_list(self->transfer, address, add_name, names, &self->error);
    return names->size > 0 && !names->memory ? fail_memory(self) : status;
}

PyObject *transfer_names(transfer_object *self, PyObject *given)
{
    const char *address = NULL;
    tw_range names = {0};
    return take_bytes(&names, PyArg_Parse(given, "y", &address) &&
                                  WORKS(self, list_names(self, address, &names)));
}

PyObject *transfer_remove(transfer_object *self, PyObject *given)
{
    const char *address = NULL;
    return none_if(PyArg_Parse(given, "y", &address) &&
                   WORKS(self, tw_remove(self->transfer, address, &self->error)));
}

PyObject *transfer_begin_changes(transfer_object *self, PyObject *hand_over)
{
    bool hands_over = hand_over == Py_True;
    return none_if(WORKS(self, tw_changes_begin(self->transfer, hands_over, &self->error)));
}

PyObject *transfer_adopt(transfer_object *self, PyObject *given)
{
    char *data = NULL;
    Py_ssize_t size = 0;
    return none_if(PyBytes_AsStringAndSize(given, &data, &size) == 0 &&
                   WORKS(self, tw_changes_adopt(self->transfer, data, (size_t)size, &self->error)));
}

PyObject *transfer_end_changes(transfer_object *self, PyObject *unused)
{
    tw_range handover = {0};
    return take_bytes(&handover,
                      WORKS(self, tw_changes_end(self->transfer, &handover, &self->error)));
}

PyObject *transfer_make_folders(transfer_object *self, PyObject *given)
{
    const char *address = NULL;
    return none_if(PyArg_Parse(given, "y", &address) &&
                   WORKS(self, tw_folder_create(self->transfer, address, &self->error)));
}

PyObject *transfer_sweep(transfer_object *self, PyObject *unused)
{
    return none_if(WORKS(self, tw_reclaim_space(self->transfer, &self->error)));
}

PyObject *transfer_put_memory(transfer_object *self, PyObject *arguments)
{
    const char *address = NULL;
    tw_range all = {0};
    return none_if(
        PyArg_ParseTuple(arguments, "yO&K", &address, take_pointer, &all.memory, &all.size) &&
        WORKS(self, tw_write(self->transfer, address, &all, 1, &self->error)));
}

PyObject *transfer_open_object(transfer_object *self, PyObject *given)
{
    const char *address = NULL;
    if (self->object) {
        return raise_invalid("the transfer has an open object");
    }
    bool sound = PyArg_Parse(given, "y", &address) &&
                 WORKS(self, tw_object_open(self->transfer, address, &self->object, &self->error));
    return sound ? PyLong_FromUnsignedLongLong(tw_object_size(self->object)) : NULL;
}

PyObject *transfer_read_object(transfer_object *self, PyObject *arguments)
{
    tw_range part = {0};
    if (!self->object) {
        return raise_invalid("the transfer has no open object");
    }
    PyObject *bytes = PyArg_ParseTuple(arguments, "KK", &part.offset, &part.size)
                          ? PyBytes_FromStringAndSize(NULL, (Py_ssize_t)part.size)
                          : NULL;
    part.memory = bytes ? PyBytes_AsString(bytes) : NULL;
    if (bytes && !WORKS(self, tw_read(self->object, &part, 1, &self->error))) {
        Py_CLEAR(bytes);
    }
    return bytes;
}

typedef struct entry_list {
    transfer_object *transfer;
    PyObject *rows;
    uint64_t most;
} entry_list;

static bool add_entry(const tw_object_info *o, void *context)
{
    entry_list *list = context;
    PyEval_RestoreThread(list->transfer->thread);
    PyObject *row = PyErr_Occurred() ? NULL
                                     : Py_BuildValue("NKds", name_to_text(o->key), o->size,
                                                     (double)o->modified_ns / 1e9, o->etag);
    bool added = row && PyList_Append(list->rows, row) == 0;
    Py_XDECREF(row);
    list->transfer->thread = PyEval_SaveThread();
    return added && --list->most > 0;
}

PyObject *transfer_entries(transfer_object *self, PyObject *arguments)
{
    const char *address = NULL;
    entry_list list = {self};
    list.rows = PyArg_ParseTuple(arguments, "yK", &address, &list.most) ? PyList_New(0) : NULL;
    if (list.rows && !WORKS(self, tw_prefix_list(self->transfer, address, true, add_entry, &list,
                                                 &self->error))) {
        Py_CLEAR(list.rows);
    }
    return list.rows;
}

PyObject *transfer_pin(transfer_object *self, PyObject *given)
{
    const char *address = NULL;
    char *pinned = NULL;
    bool sound = PyArg_Parse(given, "y", &address) &&
                 WORKS(self, tw_address_pin(self->transfer, address, &pinned, &self->error));
    PyObject *text = sound ? name_to_text(pinned) : NULL;
    free(pinned);
    return text;
}
