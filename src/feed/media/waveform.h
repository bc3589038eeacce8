/* The start of a file's sound, as mono samples at one rate. */
#pragma once

#include "base/buffer.h"
#include "feed/media/polyphase.h"
#include "feed/media/track.h"

#define AUDIO_RATE_MIN 1000
#define AUDIO_RATE_MAX 768000

/* What one thread keeps between files. Starts as zeros. */
typedef struct waveform_reader {
    polyphase polyphase;
    SwrContext *resampler; /* for other ratios; its filter is slow to make */
    buffer channels;       /* of a FLAC frame */
    buffer mono;
} waveform_reader;

/* Writes at most `room` samples, and gives their number. The channels are averaged. */
tw_status waveform_read(waveform_reader *r, const ffmpeg *av, const media_input *input,
                        uint32_t rate, float *samples, uint32_t room, uint32_t *length,
                        tw_error *error);

void waveform_reader_free(waveform_reader *r, const ffmpeg *av);
