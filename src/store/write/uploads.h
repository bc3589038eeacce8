/* Uploading finished remote segments, and then adding them to the catalog. */
#pragma once

#include "store/write/append.h"

#define UPLOAD_THREADS 8

typedef struct segment_upload {
    const tw_store *store;
    uint32_t id; /* 0 if there is none */
    uint32_t size;
    int fd;
    pthread_t thread;
    atomic_bool interrupted;
    tw_error outcome;
} segment_upload;

/* For one thread. Starts as zeros. */
typedef struct upload_queue {
    segment_upload under_way[UPLOAD_THREADS];
    size_t next;
    buffer arrived; /* of `segment_row`: in S3, and not yet committed */
} upload_queue;

/* Starts to upload a segment whose last frame is finished, and closes it. */
tw_status uploads_start(upload_queue *p, segment *s, tw_error *error);

tw_status uploads_wait(upload_queue *p, tw_error *error);

/* Both in one, on the calling thread, into a list like `arrived`. */
tw_status uploads_run_one(buffer *arrived, segment *s, tw_error *error);

/* Adds their rows. It fails for one that has waited so long that it was collected as garbage. */
tw_status uploads_register(catalog *c, slice arrived, tw_error *error);

/* Deletes them from S3. No commit may have named them. */
void uploads_withdraw(const tw_store *store, slice arrived);

/* Withdraws what has arrived. */
void uploads_close(upload_queue *p, const tw_store *store);
