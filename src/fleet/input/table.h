#pragma once

#include "fleet/fleet.h"

/* Adds a run for each row of a CSV table. */
tw_status fleet_read_table(fleet *f, FILE *file, tw_error *error);

/* How the tables of one tool differ from the usual. */
typedef struct table_dialect {
    const char *host; /* of the rows that name none */
    const char *model_column;
    const char *const *metrics; /* that are read unless the user names some */
    size_t metric_count;        /* up to FLEET_CHOICES_MAX */
} table_dialect;

tw_status fleet_read_dialect(fleet *f, FILE *file, const table_dialect *dialect, tw_error *error);
