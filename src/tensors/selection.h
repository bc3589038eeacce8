/* Which tensors are wanted, by names and patterns. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <jansson.h>

/* Start it with `names`, as in tw_tensors_options. */
typedef struct tensor_selection {
    const char *const *names;
    json_t *matched; /* for each of the names, whether it has matched a tensor */
    buffer patterns; /* the names with wildcards */
} tensor_selection;

tw_status selection_open(tensor_selection *s, tw_error *error);
bool selection_takes(tensor_selection *s, const char *name);

/* Fails if a name has matched no tensor. */
tw_status selection_check(const tensor_selection *s, tw_error *error);
void selection_close(tensor_selection *s);
