/* A clip as its packets, for a hardware decoder. They are chosen by their times alone. */
#pragma once

#include "feed/media/bitstream.h"
#include "feed/media/track.h"

/* What one thread keeps between files. Starts as zeros. */
typedef struct clip_packets {
    coded_clip clip;
    bitstream stream;

    /* The rest is private. */
    buffer bytes;
    buffer frames; /* a coded_frame each */
    buffer span;   /* the places in `frames` of the earliest that may be in the clip, by time */
} clip_packets;

/* Whether the track's header allows what follows. */
bool packets_suit_hardware(const track *t);

/* Reads from the track's place until it has all that the first `span` frames from `t->wanted_from`
 * on depend on, and counts those of them that the video has. Every `stride`-th is in the clip.
 * TW_UNSUPPORTED if the packets are irregular, or take more than `bytes_max`. */
tw_status packets_gather(clip_packets *p, track *t, uint64_t span, uint32_t stride,
                         uint64_t bytes_max, uint64_t *counted, tw_error *error);

void packets_free(clip_packets *p);
