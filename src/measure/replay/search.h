/* The search for the highest load that meets the SLO: it doubles or halves the load until one run
 * meets it and one misses, and then takes the middle between them. */
#pragma once

#include <stdbool.h>

typedef struct load_search {
    bool whole; /* a concurrency, and not a rate */
    double least, most;
    double met, missed; /* the highest and the lowest such load; 0 while there is none */
} load_search;

/* Takes the outcome of a run, and returns the load of the next; or 0 at the end. */
double search_next(load_search *s, double load, bool meets);
