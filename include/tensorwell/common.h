/* The version, statuses and errors, which every other header uses. */
#ifndef TENSORWELL_COMMON_H
#define TENSORWELL_COMMON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TW_API __attribute__((visibility("default")))

/* The library's version, as "major.minor.patch". */
TW_API const char *tw_version(void);

typedef enum tw_status {
    TW_OK = 0,
    TW_INVALID = 1,     /* an argument, address or key is malformed or past a limit */
    TW_NOT_FOUND = 2,   /* no such store, bucket, object or file */
    TW_DENIED = 3,      /* no permission, or a read-only store */
    TW_NO_SPACE = 4,    /* the disk is full */
    TW_NO_MEMORY = 5,   /* host or GPU memory ran out */
    TW_IO = 6,          /* the system or a server failed a read, a write or a sync */
    TW_CORRUPT = 7,     /* stored bytes are damaged or missing, or a sample does not decode */
    TW_CHANGED = 8,     /* a plain file or an S3 object changed while it was read */
    TW_UNSUPPORTED = 9, /* a newer format, or a forced path that cannot run here */
    TW_GPU = 10,        /* there is no such GPU, or its driver failed */
    TW_CANCELLED = 11,
    TW_TIMEOUT = 12,
} tw_status;

typedef struct tw_error {
    tw_status status;
    char message[2044]; /* what failed, on what, and what to do next */
} tw_error;

#ifdef __cplusplus
}
#endif

#endif
