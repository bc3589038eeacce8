/* What the cells of a table say of a GPU's health. */
#pragma once

#include "fleet/fleet.h"

/* False if the word is not understood. `heading` is that of its column. */
bool status_read(const char *heading, slice word, run_state *state);

/* A column of nvidia-smi's that shows a problem unless it is 0, "No" or "Not Active". */
typedef struct health_column {
    const char *names;
    health_kind kind;
} health_column;

#define HEALTH_COLUMNS 9
extern const health_column health_columns[HEALTH_COLUMNS];

bool health_cell_is_set(slice text);
