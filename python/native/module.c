#include "native.h"

PyTypeObject *batch_type;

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
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tensorwell._native",
                                     .m_size = -1};
    PyObject *module = PyModule_Create(&definition);
    if (!module || !(batch_type = add_type(module, &batch_spec)) ||
        !add_type(module, &loader_spec) || !add_type(module, &picker_spec) ||
        PyModule_AddStringConstant(module, "version", tw_version()) != 0) {
        Py_XDECREF(module);
        return NULL;
    }
    Py_INCREF((PyObject *)batch_type);
    return module;
}
