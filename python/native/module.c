#include "native.h"

PyTypeObject *batch_type;

PyObject *raise_error(const tw_error *error)
{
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

PyMODINIT_FUNC PyInit__native(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tensorwell._native",
                                     .m_size = -1};
    PyObject *module = PyModule_Create(&definition);
    PyObject *loader_type = module ? PyType_FromSpec(&loader_spec) : NULL;
    batch_type = loader_type ? (PyTypeObject *)PyType_FromSpec(&batch_spec) : NULL;
    if (!batch_type || PyModule_AddType(module, (PyTypeObject *)loader_type) != 0 ||
        PyModule_AddType(module, batch_type) != 0 ||
        PyModule_AddStringConstant(module, "version", tw_version()) != 0) {
        Py_CLEAR(module);
    }
    Py_XDECREF(loader_type);
    return module;
}
