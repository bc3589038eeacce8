/* An object that a fetch wants whole is converted in memory. So is any part of an array that only
 * needs its bytes swapped. The rows of a transposed or compressed array cannot be read apart. So if
 * they are the samples, the first fetch converts all of it into an unnamed temporary file. */
#include "feed/formats/converted.h"

#include "base/io.h"
#include "base/numbers.h"
#include "base/text.h"
#include "base/threads.h"
#include "feed/formats/zip.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#define CONVERTED_MAX_BYTES (4 * GIB)
#define NOT_KEPT UINT64_MAX

/* What has been learned of an object that is read in parts. */
typedef struct array_layout {
    bool is_known;
    const dtype *swapped; /* its type, if it is big-endian */
    uint64_t header_bytes;
    uint64_t kept_at; /* in the temporary file; or NOT_KEPT */
} array_layout;

typedef struct view {
    dataset_ops ops;
    dataset *inner;
    zip_entry *entries; /* for each object; the span is 0 unless it is an .npz */

    /* Under `mutex`. */
    pthread_mutex_t mutex;
    array_layout *parts;
    int kept_fd;
    uint64_t kept_bytes;
    bool keeps_arrays;
} view;

/* One thread's. */
typedef struct converter {
    host_reader reader;
    bool is_open;
    uint32_t object;
    bool has_blamed; /* the error has the object's address already */
    zip_unpacker unpacker;
    buffer stored;
    buffer array;
} converter;

static bool is_npz(slice name)
{
    return text_matches(name_extension(name), "npz");
}

static tw_status read_stored(void *context, uint64_t offset, size_t size, void *to, tw_error *error)
{
    converter *c = context;
    tw_status status = host_reader_read(&c->reader, c->object, offset, size, to, error);
    c->has_blamed = status != TW_OK;
    return status;
}

static tw_status converter_open(converter *c, const dataset *d, interrupter stop, tw_error *error)
{
    if (c->is_open) {
        return TW_OK;
    }
    c->is_open = true;
    return host_reader_open(&c->reader, d, stop, error);
}

static void converter_close(converter *c)
{
    if (c->is_open) {
        host_reader_close(&c->reader);
    }
    zip_unpacker_close(&c->unpacker);
    buffer_free(&c->stored);
    buffer_free(&c->array);
}

/* ---- Converting ---- */

static tw_status check_size(uint64_t bytes, tw_error *error)
{
    if (bytes > CONVERTED_MAX_BYTES) {
        return fail(error, TW_INVALID,
                    "the array has %" PRIu64 " MiB, and one that must be converted may have 4 GiB; "
                    "save it with `numpy.save`, after `numpy.ascontiguousarray`",
                    bytes / MIB);
    }
    return TW_OK;
}

static tw_status read_into(converter *c, uint64_t offset, uint64_t size, buffer *to,
                           tw_error *error)
{
    buffer_clear(to);
    return buffer_extend(to, size) ? read_stored(c, offset, size, to->data, error)
                                   : fail_memory(error);
}

/* The header keeps its size, so "True" becomes a 0 among spaces. */
static void correct_header(const npy_header *h, char *start)
{
    if (h->big_endian_at) {
        start[h->big_endian_at] = '<';
    }
    if (h->fortran_order_at) {
        memset(start + h->fortran_order_at, ' ', strlen("True"));
        start[h->fortran_order_at] = '0';
    }
}

/* Leaves all of the converted object in `array`. What is no sound .npy file stays as it is, for the
 * format to judge. */
static tw_status convert_whole(const view *v, converter *c, tw_error *error)
{
    const zip_entry *packed = &v->entries[c->object];
    if (packed->span > 0) {
        buffer_clear(&c->array);
        TRY(read_into(c, packed->offset, packed->span, &c->stored, error));
        TRY(zip_unpack(&c->unpacker, packed, buffer_slice(&c->stored), &c->array, error));
    } else {
        uint64_t size = dataset_sample_bytes(v->inner, c->object);
        TRY(check_size(size, error));
        TRY(read_into(c, 0, size, &c->array, error));
    }
    npy_header h;
    if (npy_read_header(buffer_slice(&c->array), &h, NULL) != TW_OK) {
        return TW_OK;
    }
    char *elements = c->array.data + h.bytes;
    uint64_t bytes = c->array.size - h.bytes;
    if (h.big_endian_at || h.fortran_order_at) {
        TRY(array_bytes(&h.type) == bytes ? TW_OK : npy_fail_size(error));
    }
    correct_header(&h, c->array.data);
    if (h.big_endian_at) {
        npy_swap_bytes(h.type.dtype, elements, bytes);
    }
    if (h.fortran_order_at) {
        buffer_set(&c->stored, (slice){elements, bytes});
        if (c->stored.failed) {
            return fail_memory(error);
        }
        npy_transpose(&h.type, c->stored.data, elements);
    }
    return TW_OK;
}

/* Leaves the part unknown, and the object in `array`, unless arrays are kept. */
static tw_status keep_whole(view *v, converter *c, array_layout *layout, tw_error *error)
{
    TRY(convert_whole(v, c, error));
    if (!v->keeps_arrays) {
        return TW_OK;
    }
    const char *folder = text_variable("TMPDIR") ? text_variable("TMPDIR") : P_tmpdir;
    int code = 0;
    if (v->kept_fd < 0) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/tensorwell-XXXXXX", folder);
        v->kept_fd = mkostemp(path, O_CLOEXEC);
        code = v->kept_fd < 0 ? errno : io_unlink(AT_FDCWD, path);
    }
    code = code ? code : io_write(v->kept_fd, c->array.data, c->array.size, v->kept_bytes);
    if (code != 0) {
        return fail_errno(error, code, "cannot keep the converted array in %s (TMPDIR)", folder);
    }
    *layout = (array_layout){true, .kept_at = v->kept_bytes};
    v->kept_bytes += c->array.size;
    buffer_free(&c->array);
    buffer_free(&c->stored);
    return TW_OK;
}

static tw_status learn_layout(view *v, converter *c, array_layout *layout, tw_error *error)
{
    if (v->entries[c->object].span > 0) {
        return keep_whole(v, c, layout, error);
    }
    uint64_t size = dataset_sample_bytes(v->inner, c->object);
    TRY(read_into(c, 0, MIN(size, NPY_HEADER_MAX_BYTES), &c->array, error));
    npy_header h;
    bool is_npy = npy_read_header(buffer_slice(&c->array), &h, NULL) == TW_OK;
    if (is_npy && h.fortran_order_at) {
        return keep_whole(v, c, layout, error);
    }
    if (is_npy && h.big_endian_at) {
        TRY(array_bytes(&h.type) == size - h.bytes ? TW_OK : npy_fail_size(error));
    }
    *layout =
        (array_layout){true, is_npy && h.big_endian_at ? h.type.dtype : NULL, h.bytes, NOT_KEPT};
    return TW_OK;
}

/* Reads out to the edges of elements, or from the start if the part touches the header. */
static tw_status fetch_swapped(converter *c, const array_layout *layout, const object_read *read,
                               tw_error *error)
{
    uint64_t unit = layout->swapped->bytes;
    uint64_t data = layout->header_bytes;
    uint64_t first = read->offset < data ? 0 : data + align_down(read->offset - data, unit);
    uint64_t end = data + align_up(MAX(read->offset + read->size, data) - data, unit);
    TRY(read_into(c, first, end - first, &c->array, error));
    if (first == 0) {
        npy_header h;
        TRY(npy_read_header(buffer_slice(&c->array), &h, error));
        correct_header(&h, c->array.data);
    }
    npy_swap_bytes(layout->swapped, c->array.data + (MAX(first, data) - first),
                   end - MAX(first, data));
    memcpy(read->to, c->array.data + (read->offset - first), read->size);
    return TW_OK;
}

static tw_status fetch_parts(view *v, converter *c, const object_read *reads, size_t count,
                             tw_error *error)
{
    pthread_mutex_lock(&v->mutex);
    array_layout *known = &v->parts[c->object];
    tw_status status = known->is_known ? TW_OK : learn_layout(v, c, known, error);
    array_layout layout = *known;
    int fd = v->kept_fd;
    pthread_mutex_unlock(&v->mutex);
    TRY(status);
    for (const object_read *read = reads; read < reads + count; read++) {
        if (!layout.is_known) {
            memcpy(read->to, c->array.data + read->offset, read->size);
        } else if (layout.swapped) {
            TRY(fetch_swapped(c, &layout, read, error));
        } else if (layout.kept_at == NOT_KEPT) {
            TRY(read_stored(c, read->offset, read->size, read->to, error));
        } else {
            int code = io_read_all(fd, read->to, read->size, layout.kept_at + read->offset);
            TRY(code ? fail_errno(error, code, "cannot read the converted array back") : TW_OK);
        }
    }
    return TW_OK;
}

/* The reads are all of one object. */
static tw_status fetch_object(const dataset *d, converter *c, const object_read *reads,
                              size_t count, tw_error *error)
{
    uint64_t wanted = 0;
    for (size_t i = 0; i < count; i++) {
        wanted += reads[i].size;
    }
    c->object = reads->object;
    c->has_blamed = false;
    if (wanted < dataset_sample_bytes(d, c->object)) {
        return fetch_parts(d->state, c, reads, count, error);
    }
    TRY(convert_whole(d->state, c, error));
    for (size_t i = 0; i < count; i++) {
        memcpy(reads[i].to, c->array.data + reads[i].offset, reads[i].size);
    }
    return TW_OK;
}

/* ---- The dataset's operations ---- */

static int compare_reads(const void *a, const void *b)
{
    return ORDER(((const object_read *)a)->object, ((const object_read *)b)->object);
}

static tw_status fetch(const dataset *d, source_link *link, object_read *reads, size_t count,
                       const object_read **failed, tw_error *error)
{
    converter *c = link->state = link->state ? link->state : calloc(1, sizeof *c);
    if (!c) {
        return fail_memory(error);
    }
    TRY(converter_open(c, ((const view *)d->state)->inner, link->stop, error));
    qsort(reads, count, sizeof *reads, compare_reads);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && reads[end].object == reads[first].object) {
            end++;
        }
        TRY(interrupter_check(link->stop, error));
        tw_status status = fetch_object(d, c, reads + first, end - first, error);
        if (status != TW_OK) {
            *failed = c->has_blamed ? NULL : &reads[first];
            return status;
        }
    }
    return TW_OK;
}

static void close_link(source_link *link)
{
    if (link->state) {
        converter_close(link->state);
    }
    free(link->state);
    link->state = NULL;
}

static void name_key(const dataset *d, const char *key, tw_error *error)
{
    const dataset *inner = ((const view *)d->state)->inner;
    inner->ops->name_key(inner, key, error);
}

static void add_stats(const dataset *d, tw_transfer_stats *stats)
{
    dataset_add_stats(((const view *)d->state)->inner, stats);
}

static tw_status use_cache(dataset *d, const char *folder, uint64_t limit_bytes, uint64_t pieces,
                           tw_error *error)
{
    return dataset_use_cache(((view *)d->state)->inner, folder, limit_bytes, pieces, error);
}

static void close_view(dataset *d)
{
    view *v = d->state;
    dataset_close(v->inner);
    io_close(&v->kept_fd);
    free(v->entries);
    free(v->parts);
    free(v);
}

/* ---- Opening ---- */

static tw_status take_only_array(const zip_directory *z, zip_entry *taken, tw_error *error)
{
    const zip_entry *entries = BUFFER_ITEMS(z->entries, zip_entry);
    size_t count = BUFFER_COUNT(z->entries, zip_entry);
    if (count != 1) {
        char names[2][NOTE_EXAMPLE_BYTES] = {"", ""};
        for (size_t i = 0; i < MIN(count, COUNT_OF(names)); i++) {
            text_printable(entries[i].name, names[i], sizeof names[i]);
        }
        return fail(error, TW_INVALID,
                    "the .npz holds %zu arrays (%s, %s%s), and a sample is one; `tensorwell import "
                    "--unpack=folders` makes each a .npy file",
                    count, names[0], names[1], count > 2 ? " and more" : "");
    }
    *taken = *entries;
    taken->name = (slice){0};
    TRY(zip_check_readable(taken, error));
    return check_size(taken->size, error);
}

typedef struct npz_search {
    view *view;
    interrupter stop;
    converter workers[THREADS_MAX];
} npz_search;

static tw_status find_array(void *context, unsigned worker, size_t object, tw_error *error)
{
    npz_search *search = context;
    const dataset *d = search->view->inner;
    converter *c = &search->workers[worker];
    char key[TW_KEY_BYTES];
    slice name;
    TRY(name_of_object(d, object, key, &name, error));
    if (!is_npz(name)) {
        return TW_OK;
    }
    TRY(interrupter_check(search->stop, error));
    TRY(converter_open(c, d, search->stop, error));
    c->object = (uint32_t)object;
    zip_directory z = {dataset_sample_bytes(d, object), read_stored, c};
    tw_status status = zip_directory_read(&z, error);
    status = status == TW_OK ? take_only_array(&z, &search->view->entries[object], error) : status;
    zip_directory_free(&z);
    return c->has_blamed ? status : dataset_blame(d, object, status, error);
}

static tw_status find_arrays(view *v, interrupter stop, tw_error *error)
{
    npz_search *search = calloc(1, sizeof *search);
    v->entries = calloc(v->inner->count, sizeof *v->entries);
    tw_status status = search && v->entries ? TW_OK : fail_memory(error);
    if (status == TW_OK) {
        search->view = v;
        search->stop = stop;
        status = parallel_for(v->inner->count, THREADS_MAX, find_array, search, error);
    }
    for (size_t i = 0; search && i < THREADS_MAX; i++) {
        converter_close(&search->workers[i]);
    }
    free(search);
    return status;
}

tw_status converted_open(samples *s, tw_error *error)
{
    if (s->dataset->count > DATASET_FILES_MAX) {
        return fail(error, TW_INVALID, "at most %u arrays can be converted", DATASET_FILES_MAX);
    }
    samples_end_reading(s);
    slicer_free(&s->slicer);
    dataset *inner = s->dataset;
    dataset *d = calloc(1, sizeof *d);
    view *v = calloc(1, sizeof *v);
    array_layout *parts = calloc(inner->count, sizeof *parts);
    if (!d || !v || !parts) {
        free(d);
        free(v);
        free(parts);
        return fail_memory(error);
    }
    *v = (view){{inner->ops->name, .is_remote = true, .fetch = fetch, .close_link = close_link,
                 .name_key = name_key, .close = close_view, .add_stats = add_stats,
                 .use_cache = use_cache},
                inner,
                NULL,
                PTHREAD_MUTEX_INITIALIZER,
                parts,
                -1};
    *d = (dataset){&v->ops,
                   v,
                   .keys = keys_retain(inner->keys),
                   .base_size = inner->base_size,
                   .names_digest = inner->names_digest,
                   .versions_digest = inner->versions_digest,
                   .unfiltered = inner->unfiltered};
    s->dataset = d;
    buffer_add(&d->patterns, buffer_slice(&inner->patterns));
    TRY(find_arrays(v, s->stop, error));
    for (uint32_t i = 0; i < inner->count; i++) {
        uint64_t size =
            v->entries[i].span > 0 ? v->entries[i].size : dataset_sample_bytes(inner, i);
        d->count = ++d->file_count;
        TRY(dataset_add_whole_file(d, (location){.file = i}, size, error));
    }
    s->bytes = d->bytes - inner->extra_bytes;
    return TW_OK;
}

void converted_keep_arrays(samples *s)
{
    ((view *)s->dataset->state)->keeps_arrays = true;
}

bool converted_is_needed(samples *s, uint64_t most)
{
    tw_error *error = &(tw_error){0};
    const dataset *d = s->dataset;
    uint64_t step = divide_up(s->count, most);
    char(*texts)[NPY_HEADER_MAX_BYTES] = calloc(most, sizeof *texts);
    slicer parts = {d};
    tw_status status = texts ? TW_OK : fail_memory(error);
    for (uint64_t i = 0; status == TW_OK && i * step < s->count; i++) {
        uint64_t object = fields_object(&s->fields, i * step, 0);
        uint64_t size = MIN(dataset_sample_bytes(d, object), sizeof *texts);
        slicer_free(&parts);
        status = slicer_add_object(&parts, object, false, error);
        if (status == TW_OK) {
            status = slicer_add_ranges(&parts, object, 0, size, (uintptr_t)texts[i],
                                       &s->reader.ranges, error);
        }
    }
    status = status == TW_OK ? host_reader_run(&s->reader, error) : status;
    bool is_needed = false;
    for (uint64_t i = 0; status == TW_OK && i * step < s->count; i++) {
        npy_header h;
        is_needed |= npy_read_header((slice){texts[i], sizeof *texts}, &h, NULL) == TW_OK &&
                     (h.big_endian_at || h.fortran_order_at);
    }
    slicer_free(&parts);
    buffer_clear(&s->reader.ranges);
    free(texts);
    return is_needed;
}
