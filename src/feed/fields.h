/* Samples of several objects, as in WebDataset: "a.jpg" and "a.cls" are two fields of "a". */
#pragma once

#include "source/dataset.h"

/* Starts as zeros. */
typedef struct fields {
    unsigned count;
    const char *names[TW_FIELDS_MAX]; /* the caller's, until fields_group has returned */
    bool labelled;
    unsigned label; /* the field "cls" */
    buffer members; /* each sample's objects, `count` of uint32_t */
} fields;

/* The list ends with NULL. */
tw_status fields_name(fields *f, const char *const *names, tw_error *error);

/* The field that an object would be, or -1. */
int fields_find(const fields *f, slice name);

/* A stem that has some of the fields must have all. */
tw_status fields_group(fields *f, const dataset *d, tw_error *error);

tw_status fields_parse_label(slice text, int64_t *label, tw_error *error);
