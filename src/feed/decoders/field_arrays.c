/* The decoder for arrays in a field of a scanned dataset: a .npy file or a raw record in each
 * sample, or a list of one length. The first sample gives what the options leave open. */
#include "base/options.h"
#include "feed/decoders/decoder.h"
#include "feed/scan/reader.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct field_arrays {
    tw_arrays_options options;
    bool is_npy;
    void *stream;
} field_arrays;

static bool is_asked_for(const tw_loader_options *options)
{
    return options->arrays && options->source;
}

static tw_status open_arrays(decoder *d, const tw_loader_options *options, tw_error *error)
{
    field_arrays *a = d->state = calloc(1, sizeof *a);
    if (!a) {
        return fail_memory(error);
    }
    TRY(options_read(&a->options, options->arrays, error));
    if ((a->options.dtype && !dtype_named(a->options.dtype)) || a->options.rank > TW_RANK_MAX ||
        a->options.split == TW_SPLIT_ALWAYS) {
        return fail(error, TW_INVALID,
                    "a field is one array of a dtype like float32, with up to %d sides",
                    TW_RANK_MAX);
    }
    return d->gpu ? gpu_stream_open(&a->stream, error) : TW_OK;
}

static void close_arrays(decoder *d)
{
    gpu_stream_close(((field_arrays *)d->state)->stream);
    free(d->state);
}

static tw_status choose_type(decoder *d, const field *f, slice first, tw_error *error)
{
    field_arrays *a = d->state;
    const tw_arrays_options *o = &a->options;
    a->is_npy = f->kind == TW_KIND_BYTES && npy_has_magic(first);
    d->type = f->type;
    if (a->is_npy) {
        npy_header h;
        TRY(npy_read_header(first, &h, error));
        d->type = h.type;
    }
    const dtype *wanted = o->dtype ? dtype_named(o->dtype) : d->type.dtype;
    if (!wanted || (d->type.dtype && wanted != d->type.dtype)) {
        return fail(error, TW_INVALID, "the field \"%s\" holds %s, and no %s", f->name,
                    d->type.dtype ? d->type.dtype->name : "raw bytes",
                    wanted ? wanted->name : "dtype is given");
    }
    d->type.dtype = wanted;
    if (o->shape) {
        d->type.rank = o->rank;
        memcpy(d->type.shape, o->shape, o->rank * sizeof *o->shape);
    } else if (!a->is_npy && f->kind != TW_KIND_NUMBER) {
        d->type = (array_type){wanted, 1, {(int64_t)(first.size / wanted->bytes)}};
    }
    d->output_bytes = array_bytes(&d->type);
    if (d->output_bytes == 0 || d->output_bytes > UINT32_MAX || d->type.rank > TW_RANK_MAX) {
        char text[ARRAY_TEXT_BYTES];
        return fail(error, TW_INVALID, "a sample cannot be %s", array_text(&d->type, text));
    }
    return TW_OK;
}

static tw_status take_field(decoder *d, tw_source *source, const field *f, tw_error *error)
{
    tw_reader *r = NULL;
    TRY(tw_reader_open(source, (const char *const[]){f->name, NULL}, NULL, &r, error));
    reader_set_cache(r, 0);
    reader_skip_bad_rows(r);
    const tw_value *value = NULL;
    tw_status status = TW_OK;
    uint64_t sample = 0;
    for (; status == TW_OK && sample < source->count && !(value && value->data); sample++) {
        status = tw_reader_read(r, &sample, 1, &value, error);
    }
    if (status == TW_OK && value) {
        status = choose_type(d, f, (slice){value->data, value->size}, error);
        source_blame_sample(source, sample - 1, status, error);
    }
    tw_reader_close(r);
    return status;
}

/* Leaves the array's own bytes in `value`. */
static tw_status check(const decoder *d, slice *value, npy_header *h, tw_error *error)
{
    const field_arrays *a = d->state;
    if (a->is_npy) {
        if (npy_read_header(*value, h, error) != TW_OK ||
            (!array_equal(&h->type, &d->type) && array_fail_other(&h->type, &d->type, error))) {
            return TW_CORRUPT;
        }
        *value = slice_from(*value, MIN(h->bytes, value->size));
    }
    if (value->size != d->output_bytes) {
        char text[ARRAY_TEXT_BYTES];
        return fail(error, TW_CORRUPT, "it has %zu bytes, but a sample of %s has %" PRIu64,
                    value->size, array_text(&d->type, text), d->output_bytes);
    }
    return TW_OK;
}

static tw_status gather(const decoder *d, decode_job *job, char *output, tw_error *error)
{
    size_t size = 0;
    for (uint32_t i = 0; i < job->from->view.count; i++) {
        slice value = decode_input(job, i);
        npy_header h = {0};
        TRY(decode_note_damage(job, i, check(d, &value, &h, error), error));
        if (job->damage[i]) {
            continue;
        }
        if (h.fortran_order_at) {
            npy_transpose(&h.type, value.data, output + size);
        } else {
            memcpy(output + size, value.data, value.size);
        }
        if (h.big_endian_at) {
            npy_swap_bytes(h.type.dtype, output + size, value.size);
        }
        size += value.size;
    }
    const field_arrays *a = d->state;
    return d->gpu && size > 0
               ? batch_copy_in(job->to, output, decode_output(job), size, a->stream, error)
               : TW_OK;
}

static tw_status decode(decoder *d, decode_job *job, tw_error *error)
{
    char *staged = d->gpu ? malloc(job->from->view.count * d->output_bytes + 1) : NULL;
    char *output = d->gpu ? staged : (char *)decode_output(job);
    tw_status status = output ? gather(d, job, output, error) : fail_memory(error);
    status = decoder_finish(d, job, status, ((field_arrays *)d->state)->stream, error);
    free(staged);
    return status;
}

const decoder_ops field_arrays_decoder = {
    .name = "arrays",
    .reads_host_memory = true,
    .field_names = "npy",
    .is_asked_for = is_asked_for,
    .open = open_arrays,
    .close = close_arrays,
    .take_field = take_field,
    .decode = decode,
};
