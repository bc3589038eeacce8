/* A loader's statistics, by the names that Python and the command line give them. */
#pragma once

#include <jansson.h>
#include <tensorwell/tensorwell.h>

/* NULL if memory runs out. */
json_t *stats_as_json(tw_loader *loader);
