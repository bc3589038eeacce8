/* Staging one object, whatever its bytes come from. */
#pragma once

#include "base/task.h"
#include "store/write/writer.h"

/* Opens the store, and creates it and the bucket if they are missing. */
tw_status import_open_store(const char *folder, slice bucket, tw_store **store, tw_error *error);

/* The text that goes before each name to make its key. A source that is one object may be given its
 * whole key, as a target that does not end in '/'. Then this sets `*is_whole_key`. */
slice import_prefix(slice target, bool one_object, char text[KEY_MAX_BYTES + 1],
                    bool *is_whole_key);

/* One thread's own. Start it with the first two fields. */
typedef struct importer {
    tw_store *store;
    task *task;
    tw_writer *writer;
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

    slice metadata;
} import_source;

/* Stages the object, or sets `*unchanged` if it is small and `old` has its bytes. Adds the bytes
 * that it copies to the task. */
tw_status import_object(importer *im, const import_source *source, url name, const existing *old,
                        bool *unchanged, tw_error *error);

/* Takes the outcome for one object. It counts a success, and commits if that is due. A failure of
 * the source is a problem of the task, and the import goes on. */
tw_status import_conclude(importer *im, tw_status status, bool unchanged, tw_error *error);
