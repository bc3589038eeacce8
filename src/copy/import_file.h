/* Importing one file. */
#pragma once

#include "base/task.h"
#include "store/writer.h"

/* One thread's own. Start it with the first three fields. */
typedef struct importer {
    tw_store *store;
    tw_writer *writer;
    task *task;
    buffer data;
    uint64_t file_bytes; /* the size of the latest file */
    bool source_failed;  /* the latest failure was the file's, not the store's */
} importer;

/* What the store holds under a key already. */
typedef struct existing {
    bool found;
    uint64_t size;
    uint64_t origin;
    etag etag;
} existing;

/* Stages the file as an object, or sets `*unchanged`. Adds the bytes that it copies to the task. */
tw_status import_file(importer *im, int folder_fd, const char *path, url name, const existing *old,
                      bool *unchanged, tw_error *error);
