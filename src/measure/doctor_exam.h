/* What the parts of doctor share. They all run on one thread, which may be left behind. */
#pragma once

#include "base/buffer.h"
#include "measure/cards.h"
#include "measure/doctor.h"

#include <limits.h>
#include <pthread.h>

#define DRIVES_MAX 64
#define PCI_BUS_BYTES 16

/* The way that bytes come from the storage, which decides the driver that nvidia-fs must reach. */
typedef struct carrier {
    const char *name;
    const char *hook; /* a kernel symbol that such a driver has; NULL if it needs no nvidia-fs */
    const char *fix;
    bool networked;
} carrier;

typedef struct exam {
    const doctor_options *options;
    task task; /* cancelled when it is time to stop */
    json_t *record;
    card_list cards;

    char path[PATH_MAX]; /* absolute and free of links; a store's folder for tw://; empty for s3://
                          */
    char folder[PATH_MAX]; /* that, or the folder that it is in */

    /* Found by doctor_check_storage. */
    char mount_point[PATH_MAX];
    char mount_type[64];
    char mount_source[256];
    const carrier *carrier; /* NULL where no direct path can be */
    bool allows_p2pdma;
    size_t drive_count;
    char drives[DRIVES_MAX][PCI_BUS_BYTES];

    /* Found by doctor_try. */
    bool direct;

    pthread_mutex_t mutex;
    json_t *published; /* under it: a copy of the record so far */
    tw_error error;
} exam;

typedef enum level {
    LEVEL_OK,
    LEVEL_NOTE,
    LEVEL_UNKNOWN,
    LEVEL_SLOWS,
    LEVEL_BLOCKS,
} level;

/* Adds to the record's `details.checks`. `fix` may be NULL. */
void exam_find(exam *x, const char *check, level l, const char *fix, const char *format, ...)
    PRINTF_LIKE(5);

bool exam_is_blocked(const exam *x);

/* Lets the waiting thread have the record as it is now. */
void exam_publish(exam *x);

/* Replaces `text` with a file under the root, less its last line end. Empty if it cannot be read.
 */
const char *exam_read(const exam *x, buffer *text, const char *format, ...) PRINTF_LIKE(3);

/* The real path of a file under the root, from that root on. False if there is none. */
bool exam_resolve(const exam *x, char real[PATH_MAX], const char *format, ...) PRINTF_LIKE(3);

void doctor_check_storage(exam *x);
void doctor_check_software(exam *x);
void doctor_check_locked_memory(exam *x);
void doctor_check_routes(exam *x);

/* Reads through cuFile on each card, and gives the verdict. */
const char *doctor_try(exam *x);
const char *doctor_try_remote(exam *x);

/* Reads a little of what is at the address. */
tw_status doctor_try_path(exam *x, const char *device, tw_path path, const char *address,
                          tw_transfer_stats *stats, tw_error *error);

tw_status doctor_bench(exam *x, tw_error *error);
