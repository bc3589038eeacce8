#pragma once

#include "base/base.h"

#define MARK_SIDE_MIN 64
#define MARK_SIDE_MAX 32768
#define MARK_REPEATS_MAX 1000

typedef struct mark_options {
    unsigned side;
    uint64_t copy_bytes;
    unsigned repeats;
    double seconds; /* of one repeat of a product */
    double burn_s;  /* 0 for no burn */
    bool memory;
    bool one_at_a_time;
    double timeout_s; /* for one GPU */
} mark_options;
