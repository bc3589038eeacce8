/* The extension module tensorwell._native. The package's Python is its only caller. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <tensorwell/tensorwell.h>

#include <dlpack/dlpack.h>
#include <stdatomic.h>
#include <sys/param.h>

extern PyType_Spec loader_spec, batch_spec, dataset_spec, transfer_spec, snapshot_spec, memory_spec,
    source_spec, reader_spec;
extern PyTypeObject *batch_type, *snapshot_type, *source_type;

/* Raises the tensorwell.Error that fits, unless a signal's handler has raised; returns NULL. */
PyObject *raise_error(const tw_error *error);

/* The same for a TW_INVALID with this message. */
PyObject *raise_invalid(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Takes over the caller's reference. */
PyObject *batch_wrap(tw_batch *batch);

/* The end of a heap type's tp_dealloc. */
void object_free(PyObject *self);

/* A key or a folder's name, which for plain files need not be UTF-8. None for NULL. */
PyObject *name_to_text(const char *name);

PyObject *tuple_of(const int64_t *numbers, int count);

/* Takes a tuple of at most TW_TENSOR_RANK_MAX lengths. Returns how many, or -1 after raising. */
int take_shape(PyObject *given, int64_t *shape);

/* Frees the text. NULL stands for a lack of memory. */
PyObject *json_to_text(char *json);

/* None, or the error. */
PyObject *outcome_of(tw_status status, const tw_error *error);

/* Asks Python for signals, given a context that points to the saved state of the calling thread. */
bool is_interrupted(void *context);

/* The strings of a tuple of bytes, and NULL, in an array for the caller to free. None gives NULL.
 */
bool take_strings(PyObject *given, const char ***strings);

/* A converter for "O&", from an int. */
int take_pointer(PyObject *given, void **pointer);

/* dlpack.c. A handle of the library that an object shares with its capsules. */
typedef struct shared_handle {
    atomic_uint references;
    void *handle;
    void (*close)(void *handle);
} shared_handle;

/* It has one reference. If memory runs out, this closes the handle and raises. */
shared_handle *shared_handle_new(void *handle, void (*close)(void *handle));
void shared_handle_release(void *shared);

/* It has 0 bits for an unknown name. */
DLDataType dlpack_type(const char *name);
uint64_t dlpack_bytes(DLDataType type);
DLDevice dlpack_device(int gpu);

/* The capsule holds `owner`, and any thread may release that without the interpreter. */
PyObject *dlpack_export(const DLTensor *tensor, void (*release)(void *owner), void *owner);
PyObject *dlpack_describe(PyObject *module, PyObject *capsule);
PyObject *dlpack_describe_all(PyObject *module, PyObject *arguments);

/* memory.c. Capsules for tensors at some addresses, which together keep an object alive. */
PyObject *memory_divide(PyObject *module, PyObject *arguments);

/* protocol.c */
bool protocol_register(void);
PyObject *protocol_answer_next(PyObject *module, PyObject *handler);

/* source.c. NULL if the object is no source. */
tw_source *source_handle(PyObject *self);

/* formats.c */
extern const tw_format *const python_formats[];
PyObject *formats_read_file(PyObject *module, PyObject *arguments);
PyObject *formats_read_footer(PyObject *module, PyObject *arguments);
PyObject *formats_read_page_bytes(PyObject *module, PyObject *arguments);

/* gate.c. Entering fails once the program is ending. Do not hold the interpreter's lock for it. */
bool gate_enter(void);
void gate_leave(void);
bool gate_is_closed(void);
bool gate_has_this_thread(void);
PyObject *gate_set(PyObject *module, PyObject *event);

/* exit.c */
PyObject *exit_set_failure(PyObject *module, PyObject *message);
PyObject *exit_abandon_outages(PyObject *module, PyObject *unused);

/* save.c. Tensors that are to be saved. Their names and memory belong to the package. */
typedef struct tensor_list {
    tw_tensor *tensors;
    size_t count;
    int64_t *shapes;
    tw_save_options options;
} tensor_list;

/* A converter for "O&". Start the list as zeros, and free it even after a failure. */
int tensor_list_take(PyObject *given, tensor_list *list);
void tensor_list_free(tensor_list *list);

const tw_snapshot *snapshot_of(PyObject *self);
PyObject *snapshot_free_idle(PyObject *module, PyObject *unused);

#define DECODINGS_MAX 9 /* the library refuses one too many */

#define VIEW_SETS_MAX 9 /* likewise */

typedef struct decoder_options {
    tw_decoding decoding;
    tw_images_options images[VIEW_SETS_MAX];
    tw_arrays_options arrays;
    tw_tokens_options tokens;
    tw_audio_options audio;
    tw_video_options video;
    int64_t shape[TW_RANK_MAX];
} decoder_options;

/* Start it with `thread`: where the thread's state is kept while the library works. */
typedef struct open_options {
    PyThreadState **thread;
    const char *url;
    tw_transfer_options transfer;
    tw_loader_options loader;
    decoder_options decoders[DECODINGS_MAX];
    const tw_decoding *decodings[DECODINGS_MAX + 1];
} open_options;

/* Even after a failure. */
void options_free(open_options *o);

/* Converters for "O&". The options point into what they are given. */
int options_take_source(PyObject *given, open_options *o);
int options_take_scanned(PyObject *given, open_options *o); /* a Source, or None */
int options_take_decoders(PyObject *given, open_options *o);
int options_take_classes(PyObject *given, open_options *o);
int options_take_name(PyObject *given, const char **text); /* bytes, or None */

/* images.c */
bool take_images(PyObject *given, decoder_options *o);
bool take_masks(PyObject *given, decoder_options *o);

/* tokens.c */
bool take_tokens(PyObject *given, decoder_options *o);
int options_take_mix(PyObject *given, open_options *o);
PyObject *prepare_source(PyObject *module, PyObject *arguments);
