/* Tokens, mixes and tw.prepare. */
#include "native.h"

static tw_status fail_id(PyObject *id, tw_error *error)
{
    PyErr_Clear();
    PyObject *shown = PyObject_Repr(id);
    const char *text = shown ? PyUnicode_AsUTF8AndSize(shown, NULL) : NULL;
    snprintf(error->message, sizeof error->message,
             "the tokenizer gave %.80s; expected a flat list of ids from 0 to %u for a text",
             text ? text : "?", UINT32_MAX);
    Py_XDECREF(shown);
    return error->status = TW_INVALID;
}

static tw_status copy_list(PyObject *list, size_t count, uint32_t *ids, tw_error *error)
{
    for (size_t i = 0; i < count; i++) {
        long long id = PyLong_AsLongLong(PyList_GetItem(list, (Py_ssize_t)i));
        if (id < 0 || id > UINT32_MAX) {
            return fail_id(PyList_GetItem(list, (Py_ssize_t)i), error);
        }
        ids[i] = (uint32_t)id;
    }
    return TW_OK;
}

/* `tokenizers` lends its ids as one row of int64, which spares making an object of each. */
static const DLTensor *lent_ids(PyObject *capsule)
{
    const DLTensor *t = PyCapsule_GetPointer(capsule, "dltensor");
    return t && t->ndim == 1 && t->dtype.bits == 64 && (!t->strides || t->strides[0] == 1) ? t
                                                                                           : NULL;
}

/* Gives the library one document: its ids, its mask or None, and an id to add or -1. Returns false
 * if it cannot take them. */
static bool add_result(PyObject *result, tw_tokenized *out, tw_status *status, tw_error *error)
{
    PyObject *given = NULL;
    const char *mask = NULL;
    Py_ssize_t mask_size = 0;
    long long end = -1;
    if (!PyArg_ParseTuple(result, "Oz#L", &given, &mask, &mask_size, &end)) {
        return false;
    }
    const DLTensor *lent = PyList_Check(given) ? NULL : lent_ids(given);
    Py_ssize_t size = lent ? lent->shape[0] : PyList_Size(given);
    size_t count = (size_t)size;
    bool is_sound = size >= 0 && (!mask || (mask_size == size && end < 0));
    uint32_t *ids = is_sound ? malloc((count + 1) * sizeof *ids) : NULL;
    if (!ids) {
        return false;
    }
    for (size_t i = 0; lent && i < count; i++) {
        ids[i] = (uint32_t)((const int64_t *)lent->data)[lent->byte_offset / sizeof(int64_t) + i];
    }
    ids[count] = (uint32_t)end;
    *status = lent ? TW_OK : copy_list(given, count, ids, error);
    if (*status == TW_OK) {
        *status = tw_tokenized_add(out, ids, (const uint8_t *)mask, count + (end >= 0), error);
    }
    free(ids);
    return true;
}

/* The tokenizer gives a list of results, or a tuple of a status and a message. */
static tw_status take_results(PyObject *results, tw_tokenized *out, tw_error *error)
{
    int number = TW_OK;
    const char *message = "the tokenizer failed; perhaps memory ran out";
    if (results && PyList_Check(results)) {
        tw_status status = TW_OK;
        Py_ssize_t i = 0;
        while (i < PyList_Size(results) && status == TW_OK &&
               add_result(PyList_GetItem(results, i), out, &status, error)) {
            i++;
        }
        if (status != TW_OK || i == PyList_Size(results)) {
            return status;
        }
    } else if (results) {
        PyArg_ParseTuple(results, "iy", &number, &message);
    }
    error->status = number == TW_OK ? TW_IO : (tw_status)number;
    snprintf(error->message, sizeof error->message, "%s", message);
    return error->status;
}

static tw_status tokenize(void *context, tw_kind kind, const tw_value *texts, size_t count,
                          tw_tokenized *out, tw_error *error)
{
    if (!gate_enter()) {
        *error = (tw_error){TW_CANCELLED, "the program is ending"};
        return TW_CANCELLED;
    }
    PyGILState_STATE state = PyGILState_Ensure();
    /* A signal's handler may have raised on this thread, which is for its caller to see. */
    tw_status status = TW_CANCELLED;
    if (PyErr_Occurred()) {
        *error = (tw_error){status, "interrupted"};
    } else {
        PyObject *list = PyList_New((Py_ssize_t)count);
        for (size_t i = 0; list && i < count; i++) {
            PyObject *text = PyBytes_FromStringAndSize(texts[i].data, (Py_ssize_t)texts[i].size);
            if (!text || PyList_SetItem(list, (Py_ssize_t)i, text) != 0) {
                Py_CLEAR(list);
            }
        }
        PyObject *results =
            list ? PyObject_CallFunction(context, "iN", kind == TW_KIND_JSON, list) : NULL;
        status = take_results(results, out, error);
        Py_XDECREF(results);
        if (!PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) {
            PyErr_Clear();
        }
    }
    PyGILState_Release(state);
    gate_leave();
    return status;
}

bool take_tokens(PyObject *given, decoder_options *decoder)
{
    tw_tokens_options *o = &decoder->tokens;
    int pack = 0;
    long long pad_token = 0;
    int skips = 0;
    PyObject *tokenizer = NULL;
    if (!PyArg_ParseTuple(given, "IzziLKpOzz", &o->length, &o->field, &o->mask, &pack, &pad_token,
                          &o->vocabulary, &skips, &tokenizer, &o->tokenizer, &o->chat_template)) {
        return false;
    }
    o->struct_size = sizeof *o;
    o->field = decoder->decoding.field ? decoder->decoding.field : o->field;
    o->pack = (tw_pack)pack;
    o->has_pad_token = pad_token >= 0;
    o->pad_token = (uint32_t)MAX(pad_token, 0);
    o->skip_corrupt = skips;
    o->tokenize = tokenizer == Py_None ? NULL : tokenize;
    o->context = tokenizer;
    return true;
}

/* None, or a tuple of whether it ends, and a name, a source and a weight for each of its sources.
 */
int options_take_mix(PyObject *given, open_options *o)
{
    int ends = 0;
    PyObject *parts = NULL;
    if (given == Py_None || !PyArg_ParseTuple(given, "pO!", &ends, &PyTuple_Type, &parts)) {
        return given == Py_None;
    }
    size_t count = (size_t)PyTuple_Size(parts);
    /* The list, and then what it points to. */
    tw_mix_source **list =
        (tw_mix_source **)calloc(count + 1, sizeof(tw_mix_source *) + sizeof(tw_mix_source));
    o->loader.mix = (const tw_mix_source *const *)list;
    o->loader.mix_ends = ends;
    for (size_t i = 0; list && i < count; i++) {
        PyObject *source = NULL;
        list[i] = (tw_mix_source *)(void *)(list + count + 1) + i;
        list[i]->struct_size = sizeof(tw_mix_source);
        if (!PyArg_ParseTuple(PyTuple_GetItem(parts, (Py_ssize_t)i), "sOd", &list[i]->name, &source,
                              &list[i]->weight)) {
            return false;
        }
        list[i]->source = source_handle(source);
    }
    return list || PyErr_NoMemory();
}

/* It starts with the thread, as is_interrupted expects. */
typedef struct prepare_context {
    PyThreadState *thread;
    PyObject *progress;
} prepare_context;

static void report_progress(void *context, const tw_prepare_stats *stats)
{
    prepare_context *c = context;
    PyEval_RestoreThread(c->thread);
    if (!PyErr_Occurred()) {
        Py_XDECREF(PyObject_CallFunction(c->progress, "KKK", stats->samples_done, stats->samples,
                                         stats->skipped));
    }
    c->thread = PyEval_SaveThread();
}

PyObject *prepare_source(PyObject *module, PyObject *arguments)
{
    prepare_context c = {0};
    open_options decoders = {0};
    tw_prepare_options o = {sizeof o, .interrupted = is_interrupted, .progress = report_progress,
                            .context = &c};
    PyObject *source = NULL;
    const char *url = NULL;
    if (!PyArg_ParseTuple(arguments, "OyO&O&O", &source, &url, options_take_name, &o.store,
                          options_take_decoders, &decoders, &c.progress)) {
        return NULL;
    }
    o.tokens = decoders.loader.tokens;
    o.decodings = decoders.loader.decodings;
    tw_error error;
    c.thread = PyEval_SaveThread();
    tw_status status = tw_prepare(source_handle(source), url, &o, &error);
    PyEval_RestoreThread(c.thread);
    return outcome_of(status, &error);
}
