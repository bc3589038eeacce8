/* Copies from each GPU to each other one, a pair at a time. */
#pragma once

#include "measure/gpus.h"

typedef struct peer_copy {
    double gb_per_s; /* 0 unless it was measured and verified */
    bool direct;     /* and not through the host */
    bool wrong;
} peer_copy;

typedef struct peer_results {
    peer_copy copies[GPUS_MAX][GPUS_MAX]; /* by source and target */
    tw_error error;                       /* what ended them early */
} peer_results;

void peers_measure(const gpu_list *gpus, uint64_t bytes, const atomic_bool *stop,
                   peer_results *results);

/* Adds the copies from and to one of the GPUs to its record. */
void peers_report(json_t *record, const gpu_list *gpus, unsigned index,
                  const peer_results *results);
