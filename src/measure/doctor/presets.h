/* The training workloads of MLPerf Storage, as the demand that one GPU puts on storage. */
#pragma once

#include "base/base.h"

#include <jansson.h>

typedef struct training_preset {
    const char *name;
    double sample_bytes;
    unsigned
        samples_per_file; /* a file is read from start to end, and the files in a shuffled order */
    unsigned batch;
    double busy_share; /* the least that counts as fed */
    double step_s[2];  /* on each of `preset_gpus` */
} training_preset;

#define PRESET_COUNT 3
extern const training_preset training_presets[PRESET_COUNT];

/* How many GPUs of each model a cold rate feeds. */
json_t *preset_conclude(const training_preset *p, double gb_per_s);
