/* A ranged read of a remote object, whatever the protocol. */
#pragma once

#include <stdint.h>

typedef struct object_read {
    uint64_t offset;
    char *to;
    uint32_t size;
    uint32_t object; /* the caller's number for it */
    uint32_t tag;    /* the caller's own */
} object_read;
