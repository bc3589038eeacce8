/* Samples of several objects, as in WebDataset: "a.jpg" and "a.cls" are two fields of "a". */
#pragma once

#include "feed/formats/notes.h"

/* Starts as zeros. */
typedef struct field_set {
    unsigned count;
    const char *names[TW_FIELDS_MAX]; /* the caller's, until fields_group has returned */
    bool labelled;
    unsigned label;      /* the field "cls" */
    bool are_implied;    /* by .cls files beside images, and not named by the user */
    bool label_is_extra; /* so one that has no sample is no error */
    bool has_dotted_stems;
    buffer members; /* each sample's objects, `count` of uint64_t */
} field_set;

/* Adds fields. The list ends with NULL. */
tw_status fields_name(field_set *f, const char *const *names, tw_error *error);

/* The field that an object would be of the stem before its first dot, or -1. */
int fields_find(const field_set *f, slice name);

/* Whether fields_group should see an object for which fields_find has no field. */
bool fields_may_use(const field_set *f, slice name);

/* A stem without a dot that has some of the fields must have all. Notes what it leaves out. */
tw_status fields_group(field_set *f, dataset *d, notes *n, tw_error *error);

static inline size_t fields_samples(const field_set *f)
{
    return BUFFER_COUNT(f->members, uint64_t) / f->count;
}

/* The object that is a sample's field. Without fields, each object is a sample. */
static inline uint64_t fields_object(const field_set *f, uint64_t sample, unsigned column)
{
    return f->count > 0 ? BUFFER_ITEMS(f->members, uint64_t)[sample * f->count + column] : sample;
}

tw_status fields_parse_label(slice text, int64_t *label, tw_error *error);
