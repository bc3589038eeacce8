/* The formats that the library reads by itself. The list ends with NULL. */
#pragma once

#include "feed/readers/reader.h"

/* Where the user names none, the format whose data and side files have the most bytes is taken. */
extern const reader_ops *const readers[];
