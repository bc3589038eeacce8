/* The bytes of a media file, wherever they are. */
#pragma once

#include "base/base.h"
#include "base/error.h"

#include <stdatomic.h>

typedef struct media_input {
    uint64_t size;
    const char *bytes; /* all of them; or NULL, and then `read` gives those that are needed */
    tw_status (*read)(void *context, uint64_t offset, size_t size, void *to, tw_error *error);
    void *context;
    const atomic_bool *cancelled;
} media_input;

/* The bytes must lie within the file. */
tw_status media_read(const media_input *in, uint64_t offset, size_t size, void *to,
                     tw_error *error);

/* TW_CORRUPT if the file ends before its container says that it does. FFmpeg takes most such files
 * for shorter ones. */
tw_status media_check_is_whole(const media_input *in, tw_error *error);
