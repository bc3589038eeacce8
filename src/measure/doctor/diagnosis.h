/* What the parts of doctor share. They all run on one thread, which may be left behind. */
#pragma once

#include "base/buffer.h"
#include "measure/doctor/options.h"
#include "measure/gpus.h"
#include "record/record.h"

#include <limits.h>
#include <pthread.h>

#define DRIVES_MAX 64
#define PCI_BUS_BYTES 16

/* The way that bytes come from the storage, which decides the driver that nvidia-fs must reach. */
typedef struct storage_driver {
    const char *name;
    const char *hook; /* a kernel symbol that such a driver has; NULL if it needs no nvidia-fs */
    const char *fix;
    bool networked;
} storage_driver;

typedef struct diagnosis {
    const doctor_options *options;
    task task; /* cancelled when it is time to stop */
    json_t *record;
    gpu_list gpus;
    bool blocked; /* some check has found what blocks a direct path */

    /* Absolute and free of links; a store's folder for tw://; empty for s3://. */
    char path[PATH_MAX];
    char folder[PATH_MAX]; /* that, or the folder that it is in */

    /* Found by doctor_check_storage. */
    char mount_point[PATH_MAX];
    char mount_type[64];
    char mount_source[256];
    const storage_driver *driver; /* NULL where no direct path can be */
    bool allows_p2pdma;
    size_t drive_count;
    char drives[DRIVES_MAX][PCI_BUS_BYTES];

    /* Found by doctor_try. */
    bool direct;

    buffer texts; /* of buffer: all that diagnosis_read has read */
    pthread_mutex_t mutex;
    json_t *published; /* under it: a copy of the record so far */
    tw_error error;
} diagnosis;

typedef enum level {
    LEVEL_OK,
    LEVEL_NOTE,
    LEVEL_UNKNOWN,
    LEVEL_SLOWS,
    LEVEL_BLOCKS,
} level;

/* Adds to the record's `details.checks`. `fix` may be NULL. */
void diagnosis_add(diagnosis *x, const char *check, level l, const char *fix, const char *format,
                   ...) PRINTF_LIKE(5);

/* Lets the waiting thread have the record as it is now. */
void diagnosis_publish(diagnosis *x);

/* A file under the root, with a NUL in place of its last line end. It is empty if the file cannot
 * be read, and lasts as long as the diagnosis. */
slice diagnosis_read(diagnosis *x, const char *format, ...) PRINTF_LIKE(2);

/* The real path of a file under the root, from that root on. False if there is none. */
bool diagnosis_resolve(const diagnosis *x, char real[PATH_MAX], const char *format, ...)
    PRINTF_LIKE(3);
