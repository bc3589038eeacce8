/* Any samples, in any order, into the caller's memory: what a map-style dataset needs. */
#pragma once

#include "feed/formats/samples.h"

/* Starts as zeros, which may be closed too. For one thread at a time, also after a fork. */
typedef struct picker {
    samples samples;
    interrupter stop;
    host_reader *host_reader; /* made in this generation */
    unsigned fork_generation;
} picker;

tw_status picker_open(picker *p, const samples_request *request, tw_error *error);
void picker_close(picker *p);

/* `places` has an address for each sample's first column, then for each one's second, and so on.
 * `found` gets the labels. */
tw_status picker_read(picker *p, const uint32_t *numbers, const uint64_t *places, size_t count,
                      int64_t *found, tw_error *error);
