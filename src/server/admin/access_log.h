/* A line of JSON for each request. Loops only add to memory; a thread of its own writes. */
#pragma once

#include "server/admin/metrics.h"

#include <pthread.h>
#include <stdio.h>

typedef struct access_log {
    FILE *file; /* NULL if there is no log */
    counter *dropped;
    pthread_t thread;
    atomic_bool running;

    /* Under `mutex`. */
    pthread_mutex_t mutex;
    buffer lines;
    uint64_t count;
} access_log;

tw_status access_log_open(access_log *log, service *s, tw_error *error);

/* Goes on in the file that has the name now, after a rotation. */
tw_status access_log_reopen(access_log *log, const char *path, tw_error *error);

void access_log_record(access_log *log, const request *r, const outcome *result);
void access_log_close(access_log *log);
