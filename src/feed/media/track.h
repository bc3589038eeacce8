/* One audio or video stream of a media file, as a sequence of decoded frames.
 *
 * FFmpeg reads the file only through `media_input`, and may open nothing else. A failure to read
 * keeps its own status. Whatever is wrong with the bytes is TW_CORRUPT. */
#pragma once

#include "feed/media/ffmpeg.h"
#include "feed/media/input.h"

/* Zeros may be closed too. It must not move while it is open. */
typedef struct track {
    const ffmpeg *av;
    AVFormatContext *container;
    AVStream *stream;
    stream_facts *facts;
    AVCodecContext *codec;
    AVFrame *frame; /* the latest */
    AVPacket *packet;
    int width; /* of a video, as the container states it */
    int height;

    /* Frames before this time may be left out, if no other frame depends on them. */
    int64_t wanted_from;

    /* The rest is private. */
    media_input input;
    uint64_t position;
    tw_error read_failure;
    AVIOContext *io;
    int number;
    uint64_t packets;
    enum AVDiscard *skip_frame;
    int bad_packet; /* FFmpeg's result for one that is forgiven if it is the last */
} track;

/* Opens the file's default stream of a type, or else its first. */
tw_status track_open(track *t, const ffmpeg *av, const media_input *input, enum AVMediaType type,
                     tw_error *error);
void track_close(track *t);

/* Decodes the next frame in the order of presentation. `*found` is false at the end. */
tw_status track_next(track *t, bool *found, tw_error *error);

/* Reads the next packet, and does not decode it. */
tw_status track_next_packet(track *t, bool *found, tw_error *error);

/* Goes to the last keyframe at or before a time in the stream's units, or else to the first. */
tw_status track_seek(track *t, int64_t time, tw_error *error);

/* Reads the packets to the end without decoding them, and gives the time at which the last ends. */
tw_status track_find_end(track *t, int64_t *end, tw_error *error);
