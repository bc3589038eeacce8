/* The formats whose rows come through Arrow's C data interface: a program's own, and Parquet and
 * Arrow, which the Python package supplies in the same way. */
#pragma once

#include "feed/readers/reader.h"

typedef struct arrow_reader {
    reader_ops ops;
    tw_format format;
} arrow_reader;

tw_status arrow_reader_init(arrow_reader *a, const tw_format *format, tw_error *error);
