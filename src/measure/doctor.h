/* Says whether data can reach the GPU directly, as docs/doctor.md describes. */
#pragma once

#include "base/task.h"
#include "record/record.h"

typedef struct doctor_options {
    const char *address; /* a file, a folder, tw:// or s3:// */
    const char *store;
    const char *device; /* "cpu", "cuda:N", or NULL for every card */
    const char *root;   /* of proc, sys and etc */
    double timeout_s;

    bool bench;
    bool dataset; /* read what is at the address, and write nothing */
    uint64_t bytes;
    double seconds; /* of one measurement */
    double step_s;
} doctor_options;

/* The record's `details.verdict` is one of these. */
#define VERDICT_DIRECT "direct"
#define VERDICT_INDIRECT "indirect"
#define VERDICT_UNPROVEN "unproven"
#define VERDICT_NO_GPU "no_gpu"

/* Fails, with no record, if the address or the device is wrong. The options must last as long as
 * the program. */
tw_status doctor_run(const doctor_options *options, const record_origin *origin, const task *t,
                     json_t **record, tw_error *error);
