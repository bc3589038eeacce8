/* The record of one measurement, as docs/reference/records.md describes it. */
#pragma once

#include "base/error.h"

#include <jansson.h>

#define RECORD_VERSION 1

/* Where a machine was rented. The texts are UTF-8, and NULL where unknown. */
typedef struct record_origin {
    const char *provider;
    const char *region;
    const char *instance_type;
    const char *allocation;
    bool priced;
    double price_per_hour;
    const char *price_date;
    const char *price_terms;
} record_origin;

/* A record of this host and this moment, with the status "ok". Its `gpus`, `flags`, `notes`,
 * `settings`, `metrics`, `samples` and `details` are there, and empty. */
json_t *record_new(const char *kind, const record_origin *origin);

/* Puts `value` into one of the record's objects, such as "metrics", and takes it over. */
void record_put(json_t *record, const char *section, const char *name, json_t *value);

/* NULL if it is not there. */
json_t *record_get(const json_t *record, const char *section, const char *name);

/* A member of any object; 0 or "" if it is not there. */
double member_number(const json_t *object, const char *name);
const char *member_text(const json_t *object, const char *name);

bool array_has(const json_t *array, const json_t *item);

/* Adds a note, and `flag` unless that is NULL. Neither is added twice. */
void record_note(json_t *record, const char *flag, const char *format, ...) PRINTF_LIKE(3);

/* Lowers the status "ok" to "partial". */
void record_set_partial(json_t *record);

/* A string of any bytes, with those that are not text as \xNN. Null for NULL or "". */
json_t *record_text(const char *text);
