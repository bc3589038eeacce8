/* Samples of several objects, as in WebDataset: "a.jpg" and "a.cls" are two fields of "a". */
#pragma once

#include "feed/formats/notes.h"
#include "source/dataset.h"

/* Starts as zeros. */
typedef struct fields {
    unsigned count;
    const char *names[TW_FIELDS_MAX]; /* the caller's, until fields_group has returned */
    bool labelled;
    unsigned label;      /* the field "cls" */
    bool are_implied;    /* by .cls files beside images, and not named by the user */
    bool label_is_extra; /* so one that has no sample is no error */
    bool has_dotted_stems;
    buffer members; /* each sample's objects, `count` of uint32_t */
} fields;

/* Adds fields. The list ends with NULL. */
tw_status fields_name(fields *f, const char *const *names, tw_error *error);

/* The field that an object would be of the stem before its first dot, or -1. */
int fields_find(const fields *f, slice name);

/* Whether fields_group should see an object for which fields_find has no field. */
bool fields_may_use(const fields *f, slice name);

/* A stem without a dot that has some of the fields must have all. Notes what it leaves out. */
tw_status fields_group(fields *f, dataset *d, notes *n, tw_error *error);

static inline size_t fields_samples(const fields *f)
{
    return BUFFER_COUNT(f->members, uint32_t) / f->count;
}

tw_status fields_parse_label(slice text, int64_t *label, tw_error *error);
