/* The gate through which the library's threads call into Python.
 *
 * A thread that asks for the interpreter's lock after the interpreter has begun to end is killed or
 * hangs. And the child of a fork inherits any lock that a thread held in pyarrow. So the package
 * closes the gate at exit, and pauses it around a fork. Both wait for those who are inside. */
#include "native.h"

#include <unistd.h>

#define POLL_US 1000
#define PAUSE_POLLS_MAX 2000

static atomic_int inside;
static atomic_int pauses;
static atomic_bool closed;
static _Thread_local int depth;

bool gate_enter(void)
{
    for (;;) {
        inside++;
        if (depth > 0 || (!closed && pauses == 0)) {
            depth++;
            return true;
        }
        inside--;
        if (closed) {
            return false;
        }
        usleep(POLL_US);
    }
}

void gate_leave(void)
{
    depth--;
    inside--;
}

bool gate_is_closed(void)
{
    return closed;
}

bool gate_has_this_thread(void)
{
    return depth > 0;
}

static void wait_until_empty(unsigned polls)
{
    if (inside > depth) {
        PyThreadState *thread = PyEval_SaveThread();
        for (; inside > depth && polls > 0; polls--) {
            usleep(POLL_US);
        }
        PyEval_RestoreThread(thread);
    }
}

PyObject *gate_set(PyObject *module, PyObject *event)
{
    if (PyUnicode_CompareWithASCIIString(event, "exit") == 0) {
        closed = true;
        if (inside > depth) {
            tw_abandon_outages();
        }
        wait_until_empty(UINT_MAX);
    } else if (PyUnicode_CompareWithASCIIString(event, "fork") == 0) {
        pauses++;
        wait_until_empty(PAUSE_POLLS_MAX);
    } else if (PyUnicode_CompareWithASCIIString(event, "parent") == 0) {
        pauses--;
    } else {
        pauses = 0;
        inside = depth;
    }
    return Py_NewRef(Py_None);
}
