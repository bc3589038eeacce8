/* The options of images and masks, and the way to Pillow for the kinds that the library leaves. */
#include "native.h"

static tw_status fail_with(tw_error *error, tw_status status, const char *message)
{
    snprintf(error->message, sizeof error->message, "%s", message);
    return error->status = status;
}

/* _pillow.read gives a message for a file that it cannot read. NULL is an exception. */
static tw_status take_image(PyObject *answer, tw_image *image, tw_error *error)
{
    const char *bytes = NULL;
    Py_ssize_t size = 0;
    if (answer && PyBytes_Check(answer)) {
        return fail_with(error, TW_CORRUPT, PyBytes_AsString(answer));
    }
    tw_image found = *image;
    if (!answer || !PyArg_ParseTuple(answer, "IIIy#", &found.width, &found.height,
                                     &found.orientation, &bytes, &size)) {
        return PyErr_ExceptionMatches(PyExc_MemoryError)
                   ? fail_with(error, TW_NO_MEMORY, "Pillow ran out of memory")
                   : fail_with(error, TW_IO, "the call to Pillow failed");
    }
    if (!image->pixels) {
        *image = found;
        return TW_OK;
    }
    if (found.width != image->width || found.height != image->height ||
        (size_t)size != (size_t)(image->is_mask ? 4 : 3) * found.width * found.height) {
        return fail_with(error, TW_CORRUPT, "Pillow finds another size than the header states");
    }
    memcpy(image->pixels, bytes, (size_t)size);
    return TW_OK;
}

static tw_status ask_pillow(void *context, const void *file, size_t size, tw_image *image,
                            tw_error *error)
{
    if (!gate_enter()) {
        return fail_with(error, TW_CANCELLED, "the program is ending");
    }
    PyGILState_STATE state = PyGILState_Ensure();
    tw_status status = TW_CANCELLED;
    /* A signal's handler may have raised on this thread, which is for its caller to see. */
    if (PyErr_Occurred()) {
        fail_with(error, status, "interrupted");
    } else {
        PyObject *answer = PyObject_CallFunction(context, "y#ii", file, (Py_ssize_t)size,
                                                 image->pixels != NULL, (int)image->is_mask);
        status = take_image(answer, image, error);
        Py_XDECREF(answer);
        if (!PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) {
            PyErr_Clear();
        }
    }
    PyGILState_Release(state);
    gate_leave();
    return status;
}

static bool take_view_set(PyObject *given, tw_images_options *im)
{
    int flags[7] = {0};
    int interpolation = 0;
    int fit = 0;
    PyObject *reader = NULL;
    bool sound = PyArg_ParseTuple(
        given, "IIIpppp(dd)(dd)(ddd)(ddd)sii(ddd)pppIyO", &im->height, &im->width, &im->resize,
        &flags[0], &flags[1], &flags[2], &flags[3], &im->scale[0], &im->scale[1], &im->ratio[0],
        &im->ratio[1], &im->mean[0], &im->mean[1], &im->mean[2], &im->std[0], &im->std[1],
        &im->std[2], &im->dtype, &interpolation, &fit, &im->fill[0], &im->fill[1], &im->fill[2],
        &flags[4], &flags[5], &flags[6], &im->views, &im->name, &reader);
    im->struct_size = sizeof *im;
    im->train = flags[0];
    im->no_flip = !flags[1];
    im->channels_last = flags[2];
    im->skip_corrupt = flags[3];
    im->exif_orientation = flags[4];
    im->no_draft = !flags[5];
    im->geometry = flags[6];
    im->interpolation = (tw_interpolation)interpolation;
    im->fit = (tw_fit)fit;
    im->fallback = ask_pillow;
    im->context = reader;
    return sound;
}

bool take_images(PyObject *given, decoder_options *o)
{
    const tw_images_options **link = &o->decoding.images;
    for (Py_ssize_t i = 0; i < MIN(PyTuple_Size(given), VIEW_SETS_MAX); i++) {
        if (!take_view_set(PyTuple_GetItem(given, i), &o->images[i])) {
            return false;
        }
        *link = &o->images[i];
        link = &o->images[i].more_views;
    }
    return !PyErr_Occurred();
}

bool take_masks(PyObject *given, decoder_options *o)
{
    tw_images_options *masks = o->images;
    *masks = (tw_images_options){sizeof *masks, .is_mask = true};
    o->decoding.images = masks;
    return PyArg_ParseTuple(given, "sd", &masks->dtype, &masks->fill[0]);
}
