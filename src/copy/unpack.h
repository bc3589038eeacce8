/* The members of a tar or zip archive, which is the object that a read_ahead has reached. */
#pragma once

#include "copy/read_ahead.h"

typedef struct unpacker unpacker;

typedef struct member {
    slice path; /* with no leading "/" or "./"; its data is NULL after the last member */
    uint64_t size;
    const char *flaw; /* why it cannot be an object, or NULL */
} member;

/* The size of the ending that marks an archive's name, like ".tar.gz"; or 0. */
size_t unpack_ending(slice name);

/* The calling thread must be the only one to use it. Errors name the archive. */
tw_status unpack_open(read_ahead *d, unpacker **opened, tw_error *error);
void unpack_close(unpacker *u);

/* Passes over folders, and notes the empty ones. Only the end proves that the archive was whole and
 * undamaged. */
tw_status unpack_next(unpacker *u, member *m, tw_error *error);

/* The member's next bytes. It fits import_source. */
tw_status unpack_read(void *context, uint64_t offset, size_t size, slice *bytes, tw_error *error);
