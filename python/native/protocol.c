/* The protocol through which the library reads the addresses of fsspec.
 *
 * The library's threads run no Python. Each puts a request in a queue, and waits for one of the
 * package's daemon threads to answer it. A thread that is interrupted abandons its request and goes
 * on at once. So closing a loader, Ctrl-C and the exit wait neither for the interpreter's lock nor
 * for a file system that hangs. */
#include "native.h"

#include <pthread.h>

#define POLL_NS 20000000L
#define NS_PER_S 1000000000L

typedef enum request_state {
    REQUEST_QUEUED, /* the asker owns it; from then on, the answerer does */
    REQUEST_TAKEN,
    REQUEST_ANSWERED, /* the asker is reading the answer, which is Python's memory */
    REQUEST_FINISHED, /* the asker has left */
} request_state;

typedef struct request {
    struct request *next;
    pthread_cond_t changed;
    request_state state;

    const char *operation;
    char *url;
    char *etag;
    uint64_t object_size;
    tw_range range;

    int status;
    const char *answer;
    Py_ssize_t answer_size;
} request;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t queued = PTHREAD_COND_INITIALIZER;
static request *queue;
static atomic_bool is_served;

/* Neither the askers nor the answerers exist in the child of a fork. */
static void forget(void)
{
    pthread_mutex_init(&mutex, NULL);
    pthread_cond_init(&queued, NULL);
    queue = NULL;
    is_served = false;
}

static tw_status fail_with(tw_error *error, tw_status status, const char *message, Py_ssize_t size)
{
    snprintf(error->message, sizeof error->message, "%.*s", (int)MIN(size, INT_MAX), message);
    return error->status = status;
}

#define fail(error, status, text) fail_with(error, status, text, sizeof(text))

static void request_free(request *r)
{
    pthread_cond_destroy(&r->changed);
    free(r->url);
    free(r->etag);
    free(r);
}

/* ---- Asking ---- */

/* It happens at a process's first request, for which a thread of the program is waiting. */
static tw_status start_serving(tw_error *error)
{
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *module = PyErr_Occurred() ? NULL : PyImport_ImportModule("tensorwell._protocols");
    PyObject *none = module ? PyObject_CallMethod(module, "serve", NULL) : NULL;
    Py_XDECREF(none);
    Py_XDECREF(module);
    /* What was raised waits on this thread until its call of the library returns. */
    PyGILState_Release(state);
    if (!none) {
        return fail(error, TW_CANCELLED, "cannot start a thread for fsspec");
    }
    is_served = true;
    return TW_OK;
}

static void leave(request *r)
{
    if (r->state != REQUEST_QUEUED) {
        r->state = REQUEST_FINISHED;
        pthread_cond_signal(&r->changed);
        return;
    }
    request **link = &queue;
    while (*link != r) {
        link = &(*link)->next;
    }
    *link = r->next;
    request_free(r);
}

/* Returns with the mutex held. */
static bool await_answer(request *r, const tw_protocol_call *call)
{
    pthread_mutex_lock(&mutex);
    request **end = &queue;
    while (*end) {
        end = &(*end)->next;
    }
    *end = r;
    pthread_cond_signal(&queued);
    for (bool stops = false; r->state != REQUEST_ANSWERED && !stops;) {
        struct timespec until;
        clock_gettime(CLOCK_MONOTONIC, &until);
        until.tv_sec += (until.tv_nsec + POLL_NS) / NS_PER_S;
        until.tv_nsec = (until.tv_nsec + POLL_NS) % NS_PER_S;
        pthread_cond_clockwait(&r->changed, &mutex, CLOCK_MONOTONIC, &until);
        pthread_mutex_unlock(&mutex);
        stops = !Py_IsInitialized() || call->interrupted(call->interrupted_context);
        pthread_mutex_lock(&mutex);
        if (stops) {
            return false;
        }
    }
    return true;
}

/* A listing is each object's name, size and ETag, and each of those ends in a NUL. */
static void visit_objects(const request *r, tw_list_fn *visit, void *context)
{
    for (const char *at = r->answer; at < r->answer + r->answer_size;) {
        const char *size = at + strlen(at) + 1;
        tw_object_info object = {at, strtoull(size, NULL, 10), .etag = size + strlen(size) + 1};
        if (!visit(&object, context)) {
            return;
        }
        at = object.etag + strlen(object.etag) + 1;
    }
}

static tw_status use_answer(const request *r, tw_list_fn *visit, void *context, tw_error *error)
{
    if (r->status != TW_OK) {
        return fail_with(error, (tw_status)r->status, r->answer, r->answer_size);
    }
    if (visit) {
        visit_objects(r, visit, context);
    } else if ((uint64_t)r->answer_size == r->range.size) {
        memcpy(r->range.memory, r->answer, r->range.size);
    } else {
        return fail(error, TW_IO, "the file system does not give the range that it is asked for");
    }
    return TW_OK;
}

static tw_status ask(const tw_protocol_call *call, request given, const char *etag,
                     tw_list_fn *visit, void *context, tw_error *error)
{
    if (!Py_IsInitialized()) {
        return fail(error, TW_CANCELLED, "Python is shutting down");
    }
    if (!is_served && start_serving(error) != TW_OK) {
        return error->status;
    }
    request *r = malloc(sizeof *r);
    if (!r) {
        return fail(error, TW_NO_MEMORY, "out of memory");
    }
    *r = given;
    pthread_cond_init(&r->changed, NULL);
    r->url = strdup(call->url);
    r->etag = strdup(etag);
    if (!r->url || !r->etag) {
        request_free(r);
        return fail(error, TW_NO_MEMORY, "out of memory");
    }
    bool is_answered = await_answer(r, call);
    pthread_mutex_unlock(&mutex);
    tw_status status = is_answered ? use_answer(r, visit, context, error)
                                   : fail(error, TW_CANCELLED, "interrupted");
    pthread_mutex_lock(&mutex);
    leave(r);
    pthread_mutex_unlock(&mutex);
    return status;
}

static tw_status list(const tw_protocol_call *call, bool recursive, tw_list_fn *visit,
                      void *context, tw_error *error)
{
    return ask(call, (request){.operation = recursive ? "walk" : "list"}, "", visit, context,
               error);
}

static tw_status find(const tw_protocol_call *call, tw_list_fn *visit, void *context,
                      tw_error *error)
{
    return ask(call, (request){.operation = "find"}, "", visit, context, error);
}

static tw_status read_range(const tw_protocol_call *call, const tw_object_info *object,
                            const tw_range *range, tw_error *error)
{
    request r = {.operation = "read", .object_size = object->size, .range = *range};
    return ask(call, r, object->etag, NULL, NULL, error);
}

bool protocol_register(void)
{
    tw_protocol any = {sizeof any, .list = list, .find = find, .read = read_range};
    tw_error error;
    if (pthread_atfork(NULL, NULL, forget) != 0) {
        return PyErr_NoMemory();
    }
    return tw_protocol_register(&any, &error) == TW_OK || raise_error(&error);
}

/* ---- Answering ---- */

static void answer(request *r, int status, const char *data, Py_ssize_t size)
{
    PyThreadState *thread = PyEval_SaveThread();
    pthread_mutex_lock(&mutex);
    if (r->state == REQUEST_TAKEN) {
        r->status = status;
        r->answer = data;
        r->answer_size = size;
        r->state = REQUEST_ANSWERED;
        pthread_cond_signal(&r->changed);
    }
    while (r->state != REQUEST_FINISHED) {
        pthread_cond_wait(&r->changed, &mutex);
    }
    pthread_mutex_unlock(&mutex);
    request_free(r);
    PyEval_RestoreThread(thread);
}

PyObject *protocol_answer_next(PyObject *module, PyObject *handler)
{
    PyThreadState *thread = PyEval_SaveThread();
    pthread_mutex_lock(&mutex);
    while (!queue) {
        pthread_cond_wait(&queued, &mutex);
    }
    request *r = queue;
    queue = r->next;
    r->state = REQUEST_TAKEN;
    pthread_mutex_unlock(&mutex);
    PyEval_RestoreThread(thread);

    PyObject *result = PyObject_CallFunction(handler, "syyKKK", r->operation, r->url, r->etag,
                                             r->object_size, r->range.offset, r->range.size);
    int status = TW_OK;
    const char *data = NULL;
    Py_ssize_t size = 0;
    if (!result || !PyArg_ParseTuple(result, "iy#", &status, &data, &size)) {
        PyErr_WriteUnraisable(handler);
        status = TW_IO;
        data = "fsspec has failed";
        size = (Py_ssize_t)strlen(data);
    }
    answer(r, status, data, size);
    Py_XDECREF(result);
    return Py_NewRef(Py_None);
}
