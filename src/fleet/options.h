/* Which runs and columns of the input count, as the user chose. */
#pragma once

#include "base/base.h"

#define FLEET_CHOICES_MAX 32

typedef enum fleet_column {
    COLUMN_GPU,
    COLUMN_PROVIDER,
    COLUMN_MODEL,
    COLUMN_TIME,
    COLUMN_ALLOCATION,
    COLUMN_HOST,
    COLUMN_DRIVER,
    COLUMN_REGION,
    COLUMN_FORM_FACTOR,
    COLUMN_MIG,
    COLUMN_STATUS,
    COLUMN_COUNT,
} fleet_column;

typedef struct choices {
    const char *names[FLEET_CHOICES_MAX];
    size_t count;
} choices;

/* Case and punctuation are free. */
bool choices_have(const choices *c, const char *name);

/* False if there is no room for it. */
bool choices_add(choices *c, const char *name);

typedef struct fleet_options {
    const char *store;
    const char *columns[COLUMN_COUNT]; /* NULL for the usual names */
    choices metrics;                   /* none for all */
    choices settings;                  /* more columns that tell workloads apart */
    bool metrics_optional;             /* a table need not have them all */
    bool less_is_better;               /* of metrics other than Tensorwell's own */
    bool keep_flagged;
    const char *assumed_provider; /* of the runs that name none */
    const char *only_provider;
    const char *only_gpu;
} fleet_options;
