/* Python's arguments as the library's options. The package has checked their types and ranges. */
#include "native.h"

bool is_interrupted(void *context)
{
    PyThreadState **thread = context;
    PyEval_RestoreThread(*thread);
    /* What a handler has raised waits here until the call returns. */
    bool interrupted = PyErr_Occurred() || PyErr_CheckSignals() != 0;
    *thread = PyEval_SaveThread();
    return interrupted;
}

int options_take_name(PyObject *given, const char **text)
{
    return given == Py_None || PyArg_Parse(given, "y", text);
}

/* None or an empty tuple leaves the list NULL. */
static int take_names(PyObject *given, const char *const **list)
{
    return given == Py_None || PyTuple_Size(given) == 0 ||
           take_strings(given, (const char ***)list);
}

int options_take_classes(PyObject *given, open_options *o)
{
    return take_names(given, &o->loader.classes);
}

int options_take_scanned(PyObject *given, open_options *o)
{
    o->loader.source = source_handle(given);
    return true;
}

void options_free(open_options *o)
{
    free((void *)o->loader.fields);
    free((void *)o->loader.classes);
    free((void *)o->loader.mix);
}

int options_take_source(PyObject *given, open_options *o)
{
    o->transfer.struct_size = sizeof o->transfer;
    o->loader.struct_size = sizeof o->loader;
    o->loader.transfer = &o->transfer;
    o->loader.interrupted = is_interrupted;
    o->loader.interrupted_context = (void *)o->thread;
    return PyArg_ParseTuple(given, "yO&O&O&O&KO&", &o->url, options_take_name, &o->transfer.store,
                            options_take_name, &o->loader.glob, take_names, &o->loader.fields,
                            options_take_name, &o->loader.cache_dir, &o->loader.cache_bytes,
                            options_take_name, &o->loader.manifest);
}

static bool take_arrays(PyObject *given, decoder_options *o)
{
    tw_arrays_options *a = &o->arrays;
    PyObject *shape = NULL;
    int split = 0;
    if (!PyArg_ParseTuple(given, "zOi", &a->dtype, &shape, &split)) {
        return false;
    }
    a->struct_size = sizeof *a;
    a->split = (tw_split)split;
    o->decoding.arrays = a;
    if (shape != Py_None) {
        a->shape = o->shape;
        a->rank = (uint32_t)PyTuple_Size(shape);
    }
    for (uint32_t i = 0; i < MIN(a->rank, TW_RANK_MAX) && !PyErr_Occurred(); i++) {
        o->shape[i] = PyLong_AsLongLong(PyTuple_GetItem(shape, i));
    }
    return !PyErr_Occurred();
}

static bool take_audio(PyObject *given, decoder_options *o)
{
    tw_audio_options *a = &o->audio;
    int skips = 0;
    bool sound = PyArg_ParseTuple(given, "IdpO&", &a->rate, &a->seconds, &skips, options_take_name,
                                  &a->ffmpeg_folder);
    a->struct_size = sizeof *a;
    a->skip_corrupt = skips;
    o->decoding.audio = a;
    return sound;
}

static bool take_video(PyObject *given, decoder_options *o)
{
    tw_video_options *v = &o->video;
    PyObject *images = NULL;
    bool sound = PyArg_ParseTuple(given, "IIO&O", &v->frames, &v->stride, options_take_name,
                                  &v->ffmpeg_folder, &images) &&
                 take_images(images, o);
    v->struct_size = sizeof *v;
    v->images = o->decoding.images;
    o->decoding = (tw_decoding){.field = o->decoding.field, .video = v};
    return sound;
}

/* By the `_kind` of the classes in _decode.py. */
static const struct {
    const char *kind;
    bool (*take)(PyObject *given, decoder_options *o);
} decoder_kinds[] = {{"images", take_images}, {"masks", take_masks}, {"arrays", take_arrays},
                     {"tokens", take_tokens}, {"audio", take_audio}, {"video", take_video}};

/* A tuple of a field or None, a kind, and its options, for each decoder. */
int options_take_decoders(PyObject *given, open_options *o)
{
    size_t count = 0;
    for (Py_ssize_t i = 0; i < MIN(PyTuple_Size(given), DECODINGS_MAX); i++) {
        decoder_options *d = &o->decoders[i];
        const char *kind = NULL;
        PyObject *own = NULL;
        if (!PyArg_ParseTuple(PyTuple_GetItem(given, i), "O&sO", options_take_name,
                              &d->decoding.field, &kind, &own)) {
            return false;
        }
        for (size_t k = 0; k < sizeof decoder_kinds / sizeof *decoder_kinds; k++) {
            if (strcmp(kind, decoder_kinds[k].kind) == 0 && !decoder_kinds[k].take(own, d)) {
                return false;
            }
        }
        d->decoding.struct_size = sizeof d->decoding;
        /* Tokens make the whole batch, and the library refuses any decoding beside them. */
        if (d->tokens.struct_size && !o->loader.tokens) {
            o->loader.tokens = &d->tokens;
        } else {
            o->decodings[count++] = &d->decoding;
        }
    }
    o->loader.decodings = o->decodings;
    return !PyErr_Occurred();
}

int take_pointer(PyObject *given, void **pointer)
{
    *pointer = PyLong_AsVoidPtr(given);
    return !PyErr_Occurred();
}

int take_shape(PyObject *given, int64_t *shape)
{
    Py_ssize_t rank = PyTuple_Size(given);
    for (Py_ssize_t i = 0; i < MIN(rank, TW_TENSOR_RANK_MAX); i++) {
        shape[i] = PyLong_AsLongLong(PyTuple_GetItem(given, i));
    }
    if (rank > TW_TENSOR_RANK_MAX) {
        raise_invalid("a tensor has at most %d dimensions", TW_TENSOR_RANK_MAX);
    }
    return PyErr_Occurred() ? -1 : (int)rank;
}

bool take_strings(PyObject *given, const char ***strings)
{
    Py_ssize_t count = given == Py_None ? -1 : PyTuple_Size(given);
    *strings = count < 0 ? NULL : calloc((size_t)count + 1, sizeof **strings);
    bool sound = *strings || given == Py_None || (count >= 0 && PyErr_NoMemory());
    for (Py_ssize_t i = 0; *strings && sound && i < count; i++) {
        sound = PyArg_Parse(PyTuple_GetItem(given, i), "y", &(*strings)[i]);
    }
    return sound;
}
