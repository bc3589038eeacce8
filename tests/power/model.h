/* What each key may hold, given the changes that were tried and those that were acknowledged. */
#pragma once

#include "base/buffer.h"

/* Objects come first, then an upload's parts, then plain files. */
#define OBJECT_KEYS 6
#define FIRST_PART OBJECT_KEYS
#define FIRST_FILE (FIRST_PART + 2)
#define KEYS (FIRST_FILE + 2)

typedef struct value {
    bool present;
    buffer bytes;
} value;

/* All of it counts, or none. */
typedef struct attempt {
    bool touches[KEYS];
    value values[KEYS];
    bool acknowledged;
} attempt;

void model_clear(void);

/* The clock, `disk_time`, ticks at both. */
attempt *model_begin(void);
void model_end(bool acknowledged);

/* What is wrong with the state that a power cut at this time has left, or NULL. */
const char *model_judge(size_t time, const value found[KEYS]);

void values_free(value values[KEYS]);
