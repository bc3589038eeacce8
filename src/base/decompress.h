/* Decompressing a stream piece by piece. A gzip file may hold many members and a zstd file many
 * frames; both are called frames here, and their checksums are verified. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Enough of a file's start for codec_of, and for codec_window_bytes. */
#define CODEC_MAGIC_BYTES 16
#define CODEC_HEADER_BYTES 32

typedef struct codec codec;
typedef struct decompressor decompressor;

/* A zip member's deflate stream, which has no magic number. */
extern const codec deflate_codec;
extern const codec gzip_codec;

/* Goes by a file's first bytes, as names often lie. NULL for none. UTF-16 with a byte order mark
 * counts as a codec whose output is UTF-8. */
const codec *codec_of(slice start);

/* The name of a compression that has no codec here, like "xz"; or NULL. */
const char *codec_lacking(slice start);

/* The earlier output that decoding the frame at `start` keeps, where that is more than gzip's. */
uint64_t codec_window_bytes(slice start);

/* It accepts what a failed decompressor_open has left. */
tw_status decompressor_open(const codec *c, decompressor **opened, tw_error *error);
void decompressor_close(decompressor *d);

/* Forgets the stream so far. The next input starts a frame. */
void decompressor_reset(decompressor *d);

/* Takes bytes off `*input` and writes `*made` of them, until the input is used up, the room is
 * full or a frame ends. If it neither takes nor makes any, it needs more input. */
tw_status decompressor_run(decompressor *d, slice *input, char *to, size_t room, size_t *made,
                           tw_error *error);

/* Whether a new decompressor could go on from here. A whole stream ends so. */
bool decompressor_is_between_frames(const decompressor *d);

/* Whether decompressor_save can ever succeed. Only gzip's state is small enough to keep. */
bool decompressor_may_save(const decompressor *d);

/* Appends what another decompressor needs to go on from here, which is about 32 KiB. That is
 * possible only where the input has stopped within the header of a block, so feed it a few bytes at
 * a time until this returns true. */
bool decompressor_save(const decompressor *d, buffer *state);

/* Makes a decompressor of gzip_codec go on from a saved state. */
tw_status decompressor_restore(decompressor *d, slice state, tw_error *error);

/* For when the input has ended, and decompressor_run makes no more. */
tw_status decompressor_finish(const decompressor *d, tw_error *error);
