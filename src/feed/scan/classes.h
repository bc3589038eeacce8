/* The classes that labels stand for. */
#pragma once

#include "feed/readers/rows.h"
#include "feed/readers/schema.h"

/* Whether its name makes it the batch's labels. */
bool field_is_label(const field *f);

/* Whether each value is one whole number. */
bool field_is_integer(const field *f);
int64_t field_integer(const field *f, const void *value);

/* Appends the distinct texts of a column in name order, each terminated. */
void classes_collect(const rows *r, unsigned column, buffer *names);

/* Starts as zeros, which has no class. */
typedef struct class_list {
    buffer text;
    buffer names;  /* a slice for each label */
    buffer sorted; /* the labels in name order, a uint32_t each */
} class_list;

/* `names` are each terminated. One that comes twice is an error if they must be `distinct`. */
tw_status class_list_open(class_list *c, slice names, bool distinct, tw_error *error);

/* The same for a user's list, which ends with NULL. */
tw_status class_list_take(class_list *c, const char *const *names, tw_error *error);
void class_list_free(class_list *c);

static inline uint32_t class_list_count(const class_list *c)
{
    return (uint32_t)BUFFER_COUNT(c->names, slice);
}

/* NULL past the last. */
static inline const char *class_list_name(const class_list *c, uint64_t label)
{
    return label < class_list_count(c) ? BUFFER_ITEMS(c->names, slice)[label].data : NULL;
}

/* A name that is no class is an error. */
tw_status class_list_find(const class_list *c, slice name, int64_t *label, tw_error *error);
