/* A failure that the program never looked at spoils its exit status. Python's own exit handlers
 * cannot change that status without cutting the others short. */
#include "native.h"

#include <unistd.h>

static char failure[2 * sizeof(tw_error)];
static pid_t failed_process;

static void report(int status, void *unused)
{
    if (failure[0] && getpid() == failed_process) {
        fprintf(stderr, "%s\n", failure);
        fflush(NULL);
        if (status == 0) {
            _exit(1);
        }
    }
}

PyObject *exit_set_failure(PyObject *module, PyObject *message)
{
    const char *text = "";
    if (!options_take_name(message, &text)) {
        return NULL;
    }
    if (!failed_process && on_exit(report, NULL) != 0) {
        return PyErr_NoMemory();
    }
    failed_process = getpid();
    snprintf(failure, sizeof failure, "%s", text);
    return Py_NewRef(Py_None);
}

PyObject *exit_abandon_outages(PyObject *module, PyObject *unused)
{
    tw_abandon_outages();
    return Py_NewRef(Py_None);
}
