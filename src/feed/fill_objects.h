#pragma once

#include "feed/fill.h"

extern const fill_ops object_batches;
