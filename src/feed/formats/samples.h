/* What a dataset's objects are as samples. A sample has columns: one for each of its fields, and
 * after those one for its .npy header, if that must be checked. Threads may share it. */
#pragma once

#include "feed/formats/arrays.h"
#include "feed/formats/fields.h"
#include "feed/formats/labels.h"

#define COLUMNS_MAX (TW_FIELDS_MAX + 1)

/* Starts as zeros, which may be closed too. */
typedef struct samples {
    dataset *dataset;
    uint64_t count;
    uint64_t bytes;
    unsigned columns;
    bool are_objects; /* whole, and one each */
    labels labels;
    fields fields;
    arrays arrays; /* if it has a dtype */
    notes notes;
    buffer warning; /* the notes, as text */
} samples;

typedef struct samples_request {
    const char *address;
    const char *store;
    const tw_loader_options *options;
    bool is_map_style; /* so it has no junk files, and no saved state */
    slice listing;
} samples_request;

tw_status samples_open(samples *s, const samples_request *request, tw_error *error);
void samples_close(samples *s);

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

static inline bool samples_have_headers(const samples *s)
{
    return s->arrays.has_headers && !s->arrays.is_cut;
}

static inline uint32_t samples_object(const samples *s, uint32_t sample, unsigned column)
{
    if (s->fields.count > 0) {
        size_t first = (size_t)sample * s->fields.count;
        return BUFFER_ITEMS(s->fields.members,
                            uint32_t)[first + (column < s->fields.count ? column : 0)];
    }
    return s->arrays.is_cut ? arrays_locate(&s->arrays, sample, &(uint64_t){0}, &(uint64_t){0})
                            : sample;
}

static inline uint64_t samples_bytes(const samples *s, uint32_t sample, unsigned column)
{
    if (s->are_objects) {
        return dataset_sample_bytes(s->dataset, sample);
    }
    if (column == 0 && s->arrays.sample_bytes > 0) {
        return s->arrays.sample_bytes;
    }
    bool is_header = column + 1 == s->columns && samples_have_headers(s);
    return dataset_sample_bytes(s->dataset, samples_object(s, sample, column)) -
           (is_header ? s->arrays.sample_bytes : 0);
}

/* Puts the address of a sample's column before the message, and returns `status`. */
static inline tw_status samples_blame(const samples *s, uint32_t sample, unsigned column,
                                      tw_status status, tw_error *error)
{
    return dataset_blame(s->dataset, samples_object(s, sample, column), status, error);
}

/* Appends the ranges that put a column of each sample at `base` plus its place. */
tw_status samples_add_ranges(samples *s, unsigned column, const uint32_t *numbers,
                             const uint64_t *places, size_t count, uint64_t base, buffer *ranges,
                             tw_error *error);
