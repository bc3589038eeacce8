/* Moves the same bytes between storage and a device by any path, or by plain POSIX and a copy. */
#pragma once

#include "transfer/read.h"

#define REQUEST_MAX_BYTES (64 * MIB)

/* A part of an object. */
typedef struct object_range {
    uint64_t object;
    uint64_t offset;
    uint64_t size;
} object_range;

/* Set the first group, and open it. The calling thread must have entered the GPU, if there is one.
 */
typedef struct device_io {
    tw_transfer_options options;
    bool posix;
    bool tries_all; /* `auto` also tries the paths that seem unlikely to work */

    tw_transfer *transfer;
    tw_object *objects;
    device_memory memory;
    shared_memory host;
    void *stream;
} device_io;

/* Zeros may be closed too. */
tw_status device_io_open(device_io *m, const char *address, interrupter stop, tw_error *error);
void device_io_close(device_io *m);

/* Puts the ranges one after another, of REQUEST_MAX_BYTES at most, into the device's memory. */
tw_status device_io_read(device_io *m, const object_range *ranges, size_t count, tw_error *error);

/* After that: TW_CORRUPT unless the device has what a plain read gives. */
tw_status device_io_verify_read(device_io *m, const object_range *ranges, size_t count,
                                tw_error *error);

/* Replaces a file, durably, with bytes from `start` in the device's memory. */
tw_status device_io_write(device_io *m, const char *path, uint64_t start, uint64_t size,
                          tw_error *error);
tw_status device_io_verify_write(device_io *m, const char *path, uint64_t start, uint64_t size,
                                 tw_error *error);

/* Takes the ranges' files out of the page cache. Returns whether that shows. */
bool device_io_evict(device_io *m, const object_range *ranges, size_t count);

/* A hidden folder with one file of random bytes, named by `data`. Zeros may be removed too. */
typedef struct scratch {
    char folder[PATH_MAX];
    char data[PATH_MAX + 16];
    char written[PATH_MAX + 16]; /* for device_io_write */
} scratch;

tw_status scratch_make(scratch *s, const char *parent, uint64_t size, const task *t,
                       tw_error *error);
void scratch_remove(scratch *s);
