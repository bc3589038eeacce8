/* What doctor is asked, and what it may answer. */
#pragma once

#include "measure/doctor/presets.h"

typedef struct doctor_options {
    const char *address; /* a file, a folder, tw:// or s3:// */
    const char *store;
    const char *device; /* "cpu", "cuda:N", or NULL for every GPU */
    const char *root;   /* of proc, sys and etc */
    double timeout_s;

    bool bench;
    bool dataset; /* read what is at the address, and write nothing */
    uint64_t bytes;
    double seconds; /* of one measurement */
    double step_s;
    const training_preset *preset; /* or NULL */
} doctor_options;

/* The record's `details.verdict` is one of these. */
#define VERDICT_DIRECT "direct"
#define VERDICT_INDIRECT "indirect"
#define VERDICT_UNPROVEN "unproven"
#define VERDICT_NO_GPU "no_gpu"
