/* Segments that are files in the store's folder. */
#pragma once

#include "store/store.h"

extern const segment_ops local_segments;
