/* The lists of formats and of decoders. Each ends with NULL. */
#pragma once

#include "feed/decoders/decoder.h"

/* The first that accepts a dataset is taken, and the last accepts any. */
extern const format_ops *const formats[];

/* At most one may be asked for. */
extern const decoder_ops *const decoders[];
