/* Server-sent events, out of bytes that arrive cut anywhere. */
#pragma once

#include "base/buffer.h"

#define EVENT_MAX_BYTES MIB

typedef struct event {
    slice data;
    bool error; /* by its name, or as an `error:` line */
} event;

/* Zero is a reader at the start of a stream. */
typedef struct event_reader {
    buffer line; /* the part of one that earlier bytes held */
    buffer data;
    bool error;
    bool begun;
    bool after_cr;
    bool handed_out;
    bool too_large; /* and nothing more is read */
} event_reader;

/* Takes bytes off `*rest` up to the end of an event, which holds until the next call. False when
 * they are used up. */
bool events_next(event_reader *r, slice *rest, event *next);

void events_free(event_reader *r);
