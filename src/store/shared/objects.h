/* Segments that are objects in S3, with a cache in the store's folder. */
#pragma once

#include "store/store.h"

extern const segment_ops s3_segments;
