/* The list of sources, and what is done through whichever one an address names. */
#pragma once

#include "source/kind.h"
#include "source/open.h"

const source_ops *source_of(const char *address);

void source_context_close(source_context *c);
