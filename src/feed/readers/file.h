/* One file of a scanned dataset, as a format reads it. Errors name no file: the caller adds that.
 */
#pragma once

#include "transfer/host_reader.h"

/* It stays in place while a cursor is open on it, though the thread that uses it may change. */
struct tw_file {
    const dataset *dataset;
    uint32_t object;
    uint64_t size;
    char name[TW_KEY_BYTES]; /* from the dataset's folder on */

    host_reader *reader; /* the calling thread's */
    interrupter stop;
    tw_error failure; /* of the first read that failed; it has the file's address */
};

tw_status file_open(tw_file *f, const dataset *d, uint32_t object, host_reader *reader,
                    interrupter stop, tw_error *error);

/* Opens another listed file, by its `name`. TW_NOT_FOUND if there is none. */
tw_status file_open_sibling(const tw_file *f, slice name, tw_file *sibling, tw_error *error);

/* Bytes past the end give TW_CORRUPT, "the file is cut short". Each call may cost a request, so
 * read a MiB or more at a time. It gives TW_CANCELLED once the caller is interrupted. */
tw_status file_read(tw_file *f, uint64_t offset, size_t size, void *to, tw_error *error);

/* After a format's failure, puts the file's address before the message. Returns the status. */
tw_status file_blame(const tw_file *f, tw_status status, tw_error *error);
