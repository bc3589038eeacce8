/* A dataset as samples, and the format table, which says which bytes make up each sample.
 *
 * An *object* is a file or a stored object. A *sample* is what a batch counts. Both are numbered
 * from 0. A sample has *columns*: one for each of its fields, and perhaps a last one that is read
 * only to be checked, such as a .npy header. Threads may share samples that are open.
 *
 * A new format is a file in this folder, and a line in feed/kinds.c. */
#pragma once

#include "feed/formats/fields.h"
#include "feed/formats/labels.h"
#include "feed/formats/npy.h"
#include "transfer/host_reader.h"

#define COLUMNS_MAX (TW_FIELDS_MAX + 1)

typedef struct samples samples;

/* One column of some samples. A loader plans tens of millions of samples a second, so a format is
 * always asked about a whole run. */
typedef struct sample_run {
    const uint64_t *numbers;
    size_t count;
    unsigned column;
} sample_run;

/* Where a sample's column lies. */
typedef struct sample_extent {
    uint64_t object;
    uint64_t offset;
    uint64_t size;
} sample_extent;

/* An operation that would do nothing may be NULL. */
typedef struct format_ops {
    /* Capabilities. */
    bool is_one_to_one; /* sample i is all of object i, so batches are planned by a faster loop */
    bool cuts_objects;  /* an object holds many samples, and neighbours are read together */

    /* These see the listed objects. `count`, `bytes` and `columns` are those of whole objects until
     * `open` changes them. It may also hand the samples to another format, by setting `format`. */
    bool (*accepts)(const samples *s, const tw_loader_options *options);
    tw_status (*open)(samples *s, const tw_loader_options *options, tw_error *error);

    /* The object that holds each sample's column. Column 0 gives a sample its key and class. */
    void (*find_objects)(const samples *s, sample_run run, uint64_t *objects);
    void (*measure)(const samples *s, sample_run run, uint64_t *sizes);

    /* Appends the ranges that put each sample's column at `base` plus its place. */
    tw_status (*add_ranges)(samples *s, sample_run run, const uint64_t *places, uint64_t base,
                            buffer *ranges, tw_error *error);

    /* With `has_check_column`: judges that column, which lies in `data` at `count` + 1 offsets. */
    tw_status (*check)(const samples *s, sample_run run, const char *data, const int64_t *offsets,
                       tw_error *error);

    /* Only if a column may be less than a whole object, and a decoder reads it on demand. */
    sample_extent (*locate)(const samples *s, uint64_t sample, unsigned column);

    /* Puts a sample's address before a message, if that is more than its object's. */
    void (*blame)(const samples *s, uint64_t sample, tw_error *error);
} format_ops;

/* Starts as zeros, which may be closed too. It must not move while it is being opened. */
struct samples {
    /* The listing sets these. */
    dataset *dataset;
    tw_source *source;   /* NULL, or what the dataset belongs to; see feed/scanned.h */
    const void *context; /* its format's */
    labels labels;
    field_set fields;
    notes notes;
    bool is_paged;  /* they lie in a manifest, of which not all has been read */
    buffer warning; /* the notes, as text */

    /* The format's `open` may set these. */
    const format_ops *format;
    uint64_t count;
    uint64_t bytes;
    unsigned columns;
    bool has_check_column;
    array_type type;       /* of the first column, if it has a dtype */
    uint64_t sample_bytes; /* of that type */
    buffer index;          /* the format's own record of where the samples lie */
    slicer slicer;         /* after samples_prepare_slicer */

    unsigned deferred; /* the loader sets a bit for each column that its decoder reads itself */

    /* For saved states. */
    uint64_t layout_digest;   /* tells apart the ways to cut the same objects into equally many */
    const char *older_layout; /* how Tensorwell 0.1.0 took other samples from them, or NULL */

    /* While they are being opened. */
    interrupter stop;
    host_reader reader; /* open after the first samples_read */
    bool is_reading;
};

typedef struct samples_request {
    const char *address;
    const char *store;
    const tw_loader_options *options;
    bool is_map_style; /* so it has no junk files, and no saved state */
    slice listing;

    /* For manifests.c, as in dataset_request. */
    bool for_manifest;
    bool *is_large;
} samples_request;

/* Which names a decoder takes. Its texts are static. */
typedef struct name_filter {
    bool drops_junk;
    const char *extensions; /* like "jpg;png", or NULL for any */

    /* Only with `extensions`. */
    bool expects_labels; /* from class folders, or from .cls files beside the samples */
    bool (*may_be_sample)(slice name); /* of a name with another extension, so it is reported */
    const char *other_extensions;      /* are taken if no name has one of `extensions`; or NULL */
    const char *advice;                /* for when no name has one of the extensions */
} name_filter;

/* samples_open is in feed/open.h. */
void samples_close(samples *s);

/* Sets the count, the bytes and the columns from the dataset and the fields. */
void samples_count_objects(samples *s);

/* One of these comes before any question about a sample. A format's `open` sees all of them. */
tw_status samples_need(const samples *s, const uint64_t *numbers, size_t count, tw_error *error);
tw_status samples_need_all(samples *s, tw_error *error);

/* ---- For a format's `open` ---- */

/* The bytes must lie within the object. */
tw_status samples_read(samples *s, uint64_t object, uint64_t offset, size_t size, void *to,
                       tw_error *error);
void samples_end_reading(samples *s);

/* Lets `slicer` give the ranges for any part of any object. */
tw_status samples_prepare_slicer(samples *s, tw_error *error);

/* ---- For those who read samples ---- */

/* NULL if there is nothing to say. */
static inline const char *samples_warning(const samples *s)
{
    return s->warning.size > 0 ? s->warning.data : NULL;
}

static inline bool samples_have_labels(const samples *s)
{
    return s->fields.labelled || s->labels.folders > 0;
}

/* The name of a label's folder, or NULL. */
static inline const char *samples_class(const samples *s, uint32_t label)
{
    return s->fields.labelled ? NULL : labels_name(&s->labels, label);
}

/* Such a column is empty in shuffle buffers and batches. samples_locate finds its bytes. */
static inline bool samples_defer(const samples *s, unsigned column)
{
    return column < 8 * sizeof s->deferred && s->deferred >> column & 1;
}

static inline void samples_measure(const samples *s, sample_run run, uint64_t *sizes)
{
    if (samples_defer(s, run.column)) {
        memset(sizes, 0, run.count * sizeof *sizes);
    } else {
        s->format->measure(s, run, sizes);
    }
}

static inline tw_status samples_add_ranges(samples *s, unsigned column, const uint64_t *numbers,
                                           const uint64_t *places, size_t count, uint64_t base,
                                           buffer *ranges, tw_error *error)
{
    if (samples_defer(s, column)) {
        return TW_OK;
    }
    return s->format->add_ranges(s, (sample_run){numbers, count, column}, places, base, ranges,
                                 error);
}

/* These take one sample, and so are not for a loader's loops. */
uint64_t samples_object(const samples *s, uint64_t sample, unsigned column);
uint64_t samples_bytes(const samples *s, uint64_t sample, unsigned column);
sample_extent samples_locate(const samples *s, uint64_t sample, unsigned column);

/* After a failure, puts the address of a sample's column before the message. Returns `status`. */
tw_status samples_blame(const samples *s, uint64_t sample, unsigned column, tw_status status,
                        tw_error *error);
