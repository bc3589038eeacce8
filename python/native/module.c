#include "native.h"

PyTypeObject *batch_type, *snapshot_type, *source_type;

PyObject *raise_error(const tw_error *error)
{
    if (PyErr_Occurred()) {
        return NULL;
    }
    PyObject *errors = PyImport_ImportModule("tensorwell._errors");
    PyObject *raised = errors ? PyObject_CallMethod(errors, "from_status", "iy", (int)error->status,
                                                    error->message)
                              : NULL;
    if (raised) {
        PyErr_SetObject((PyObject *)Py_TYPE(raised), raised);
    }
    Py_XDECREF(raised);
    Py_XDECREF(errors);
    return NULL;
}

PyObject *raise_invalid(const char *format, ...)
{
    tw_error error = {TW_INVALID};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error.message, sizeof error.message, format, arguments);
    va_end(arguments);
    return raise_error(&error);
}

PyObject *outcome_of(tw_status status, const tw_error *error)
{
    /* A signal's handler may have raised just as the work ended. */
    return status == TW_OK && !PyErr_Occurred() ? Py_NewRef(Py_None) : raise_error(error);
}

PyObject *tuple_of(const int64_t *numbers, int count)
{
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *number = PyLong_FromLongLong(numbers[i]);
        if (!number || PyTuple_SetItem(tuple, i, number) != 0) {
            Py_CLEAR(tuple);
        }
    }
    return tuple;
}

PyObject *json_to_text(char *json)
{
    PyObject *text = json ? PyUnicode_FromString(json) : PyErr_NoMemory();
    free(json);
    return text;
}

void object_free(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);
    PyObject_Free(self);
    Py_DECREF(type);
}

PyObject *name_to_text(const char *name)
{
    return name ? PyUnicode_DecodeUTF8(name, (Py_ssize_t)strlen(name), "surrogateescape")
                : Py_NewRef(Py_None);
}

/* The module holds the type. */
static PyTypeObject *add_type(PyObject *module, PyType_Spec *spec)
{
    PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(spec);
    bool added = type && PyModule_AddType(module, type) == 0;
    Py_XDECREF((PyObject *)type);
    return added ? type : NULL;
}

PyMODINIT_FUNC PyInit__native(void)
{
    static PyMethodDef functions[] = {
        {"describe_capsule", dlpack_describe, METH_O, NULL},
        {"describe_tensors", dlpack_describe_all, METH_VARARGS, NULL},
        {"divide_block", memory_divide, METH_VARARGS, NULL},
        {"answer_request", protocol_answer_next, METH_O, NULL},
        {"read_file", formats_read_file, METH_VARARGS, NULL},
        {"read_footer", formats_read_footer, METH_VARARGS, NULL},
        {"read_page_bytes", formats_read_page_bytes, METH_VARARGS, NULL},
        {"prepare", prepare_source, METH_VARARGS, NULL},
        {"set_gate", gate_set, METH_O, NULL},
        {"set_exit_failure", exit_set_failure, METH_O, NULL},
        {"abandon_outages", exit_abandon_outages, METH_NOARGS, NULL},
        {"free_idle_snapshots", snapshot_free_idle, METH_NOARGS, NULL},
        {0},
    };
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tensorwell._native",
                                     .m_size = -1, .m_methods = functions};
    PyObject *module = PyModule_Create(&definition);
    if (!module || !protocol_register() || !(batch_type = add_type(module, &batch_spec)) ||
        !(snapshot_type = add_type(module, &snapshot_spec)) || !add_type(module, &transfer_spec) ||
        !add_type(module, &memory_spec) || !add_type(module, &loader_spec) ||
        !add_type(module, &dataset_spec) || !add_type(module, &reader_spec) ||
        !(source_type = add_type(module, &source_spec)) ||
        PyModule_AddStringConstant(module, "version", tw_version()) != 0) {
        Py_XDECREF(module);
        return NULL;
    }
    Py_INCREF((PyObject *)batch_type);
    Py_INCREF((PyObject *)snapshot_type);
    Py_INCREF((PyObject *)source_type);
    return module;
}
