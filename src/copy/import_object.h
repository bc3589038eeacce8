/* Staging one object, whatever its bytes come from. */
#pragma once

#include "base/task.h"
#include "store/write/writer.h"

/* One thread's own. Start it with the first three fields. */
typedef struct importer {
    tw_store *store;
    tw_writer *writer;
    task *task;
    buffer data;
    uint64_t file_bytes; /* the size of the latest file */
    bool source_failed;  /* the latest failure was the source's, not the store's */
} importer;

/* What the store holds under a key already. */
typedef struct existing {
    bool found;
    uint64_t size;
    uint64_t origin;
    etag etag;
} existing;

/* Fills in an `existing`. It fits the catalog's visits. */
tw_status import_note_existing(void *context, const object *o, tw_error *error);

typedef struct import_source {
    uint64_t size;
    uint64_t origin;

    /* Called for consecutive runs of at most ETAG_MD5_MAX_BYTES. */
    tw_status (*read)(void *context, uint64_t offset, size_t size, slice *bytes, tw_error *error);
    void *context;
} import_source;

/* Stages the object, or sets `*unchanged` if it is small and `old` has its bytes. Adds the bytes
 * that it copies to the task. */
tw_status import_object(importer *im, const import_source *source, url name, const existing *old,
                        bool *unchanged, tw_error *error);

/* Opens the store, and creates it and the bucket if they are missing. */
tw_status import_open_store(const char *folder, slice bucket, tw_store **store, tw_error *error);
