/* What was wrong with the input. Warnings with the same `what` make one, which keeps a count and
 * the first few places. */
#pragma once

#include "fleet/fleet.h"

#define WARNING_PLACES_MAX 10

typedef struct warning {
    const char *kind;
    const char *what;
    size_t count;
    const char *places[WARNING_PLACES_MAX];
    const char *message; /* all of that in one line */
} warning;

void fleet_warn(fleet *f, const char *kind, const char *what, const char *place, ...)
    PRINTF_LIKE(4);

/* The same, at the line that is being read. */
void fleet_warn_here(fleet *f, const char *kind, const char *what);

/* The same, for what may have held a bad result. No verdict on every host is then a pass. */
void fleet_warn_unread(fleet *f, const char *kind, const char *what);

/* The list so far, with its messages. */
buffer fleet_warnings(fleet *f);
