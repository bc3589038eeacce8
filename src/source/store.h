/* The store as a source. */
#pragma once

#include "source/kind.h"

/* Opens `c->store` and `c->writer` unless they are open. A missing store is created. */
tw_status source_open_writer(source_context *c, tw_error *error);

/* Closes both. The context can be used again. */
void source_close_store(source_context *c);
