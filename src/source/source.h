/* The list of sources, and what is done through whichever one an address names. */
#pragma once

#include "source/kind.h"

const source_ops *source_of(const char *address);

void source_context_close(source_context *c);

/* An address with no sample under it is TW_NOT_FOUND. */
tw_status dataset_open(const dataset_request *request, dataset **opened, tw_error *error);
