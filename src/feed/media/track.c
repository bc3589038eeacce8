#include "feed/media/track.h"

#include <stdio.h>

#define IO_BUFFER_BYTES 32768

/* Playlists and the like are left out, since they name other files. FLAC is read in pieces that a
 * parser joins, which by default are so small that handling them takes a tenth of the time. */
#define CONTAINER_OPTIONS                                                                          \
    "format_whitelist=wav,w64,aiff,caf,au,nistsphere,flac,mp3,ogg,aac,mov,matroska,avi:"           \
    "protocol_whitelist=none:max_probe_packets=1:max_size=1024:raw_packet_size=32768"

/* FFmpeg searches the first packets of a WAV file for every other format that it knows, which can
 * take a hundred times as long as decoding. So it may search one small packet, and later ones grow.
 */
#define WAV_PACKET_BYTES 65536

/* The loader decodes many samples at once, so each takes one thread. Without `explode`, a decoder
 * would paint over damage. The most pixels are twice those of 8K. */
#define CODEC_OPTIONS "threads=1:err_detect=crccheck+explode:max_pixels=67108864"

static int read_input(void *context, uint8_t *to, int most)
{
    track *t = context;
    const media_input *in = &t->input;
    if (t->position >= in->size) {
        return AVERROR_EOF;
    }
    size_t size = MIN((size_t)most, in->size - t->position);
    if (t->read_failure.status == TW_OK) {
        media_read(in, t->position, size, to, &t->read_failure);
    }
    t->position += size;
    return t->read_failure.status == TW_OK ? (int)size : AVERROR_EXIT;
}

static int64_t seek_input(void *context, int64_t offset, int whence)
{
    track *t = context;
    if (whence & AVSEEK_SIZE) {
        return (int64_t)t->input.size;
    }
    if ((whence & ~AVSEEK_FORCE) != SEEK_SET || offset < 0) {
        return AVERROR(EINVAL);
    }
    t->position = (uint64_t)offset;
    return offset;
}

/* Judges a call that has read from the file. FFmpeg may have passed over a failed read. */
static tw_status check(const track *t, int result, const char *what, tw_error *error)
{
    if (t->read_failure.status != TW_OK) {
        return error_copy(error, &t->read_failure);
    }
    return result < 0 ? ffmpeg_fail(t->av, result, what, error) : TW_OK;
}

static tw_status open_container(track *t, tw_error *error)
{
    const ffmpeg *av = t->av;
    uint8_t *io_buffer = av->av_malloc(IO_BUFFER_BYTES);
    if (io_buffer) {
        t->io =
            av->avio_alloc_context(io_buffer, IO_BUFFER_BYTES, 0, t, read_input, NULL, seek_input);
    }
    if (!t->io) {
        av->av_free(io_buffer);
        return fail_memory(error);
    }
    AVDictionary *options = NULL;
    if (av->av_dict_parse_string(&options, CONTAINER_OPTIONS, "=", ":", 0) < 0 ||
        !(t->container = av->avformat_alloc_context())) {
        av->av_dict_free(&options);
        return fail_memory(error);
    }
    t->container->pb = t->io;
    int result = av->avformat_open_input(&t->container, "", NULL, &options);
    av->av_dict_free(&options);
    return check(t, result, "the file is truncated, or is no audio or video file of a known kind",
                 error);
}

static tw_status choose_stream(track *t, enum AVMediaType type, tw_error *error)
{
    for (unsigned i = 0; i < t->container->nb_streams; i++) {
        AVStream *stream = t->container->streams[i];
        stream_facts *facts = ffmpeg_stream_facts(t->av, stream);
        facts->discard = AVDISCARD_ALL;
        bool fits = ffmpeg_stream_codec(t->av, stream)->codec_type == type &&
                    !(facts->disposition & AV_DISPOSITION_ATTACHED_PIC);
        if (fits &&
            (!t->stream || facts->disposition & ~t->facts->disposition & AV_DISPOSITION_DEFAULT)) {
            t->stream = stream;
            t->facts = facts;
            t->number = (int)i;
        }
    }
    if (!t->stream) {
        return fail(error, TW_CORRUPT, "the file has no %s track",
                    type == AVMEDIA_TYPE_AUDIO ? "audio" : "video");
    }
    if (t->facts->time_base.num <= 0 || t->facts->time_base.den <= 0) {
        return fail(error, TW_CORRUPT, "the track has no unit of time");
    }
    t->facts->discard = AVDISCARD_DEFAULT;
    return TW_OK;
}

static tw_status open_codec(track *t, tw_error *error)
{
    const ffmpeg *av = t->av;
    const AVCodecParameters *parameters = ffmpeg_stream_codec(av, t->stream);
    const AVCodec *kind = av->avcodec_find_decoder(parameters->codec_id);
    if (!kind) {
        return fail(error, TW_CORRUPT, "this FFmpeg has no decoder for the track's codec, %s",
                    av->avcodec_get_name(parameters->codec_id));
    }
    t->codec = av->avcodec_alloc_context3(kind);
    t->packet = av->av_packet_alloc();
    t->frame = av->av_frame_alloc();
    AVDictionary *options = NULL;
    if (!t->codec || !t->packet || !t->frame ||
        av->avcodec_parameters_to_context(t->codec, parameters) < 0 ||
        av->av_dict_parse_string(&options, CODEC_OPTIONS, "=", ":", 0) < 0) {
        av->av_dict_free(&options);
        return fail_memory(error);
    }
    *(AVRational *)ffmpeg_codec_field(av, t->codec, "pkt_timebase") = t->facts->time_base;
    t->skip_frame = ffmpeg_codec_field(av, t->codec, "skip_frame");
    int result = av->avcodec_open2(t->codec, kind, &options);
    av->av_dict_free(&options);
    const int *size = ffmpeg_codec_field(av, t->codec, "video_size");
    t->width = size[0];
    t->height = size[1];
    /* H.264 would also fail on sound frames after a seek into an open GOP, and marks bad ones. */
    if (parameters->codec_id == AV_CODEC_ID_H264) {
        *(int *)ffmpeg_codec_field(av, t->codec, "err_detect") = 0;
    }
    return check(t, result, "the track's header is damaged, or its frames are too large", error);
}

tw_status track_open(track *t, const ffmpeg *av, const media_input *input, enum AVMediaType type,
                     tw_error *error)
{
    *t = (track){av, .wanted_from = INT64_MIN, .input = *input};
    TRY(media_check_is_whole(input, error));
    TRY(open_container(t, error));
    TRY(choose_stream(t, type, error));
    return open_codec(t, error);
}

void track_close(track *t)
{
    const ffmpeg *av = t->av;
    if (!av) {
        return;
    }
    av->av_frame_free(&t->frame);
    av->av_packet_free(&t->packet);
    av->avcodec_free_context(&t->codec);
    av->avformat_close_input(&t->container);
    if (t->io) {
        av->av_free(t->io->buffer);
        av->avio_context_free(&t->io);
    }
}

tw_status track_next_packet(track *t, bool *found, tw_error *error)
{
    int result = 0;
    do {
        t->av->av_packet_unref(t->packet);
        result = t->av->av_read_frame(t->container, t->packet);
    } while (result >= 0 && t->packet->stream_index != t->number);
    if (t->packets++ == 0) {
        t->av->av_opt_set_int(t->container, "max_size", WAV_PACKET_BYTES, AV_OPT_SEARCH_CHILDREN);
    }
    *found = result >= 0;
    return check(t, result == AVERROR_EOF ? 0 : result, "the file is damaged or truncated", error);
}

static tw_status fail_frame(const track *t, int result, tw_error *error)
{
    return ffmpeg_fail(t->av, result, "a frame is damaged, truncated or too large", error);
}

static tw_status feed_codec(track *t, tw_error *error)
{
    bool found = false;
    TRY(track_next_packet(t, &found, error));
    if (found && t->bad_packet) {
        return fail_frame(t, t->bad_packet, error);
    }
    AVPacket *p = t->packet;
    bool is_early = found && p->pts != AV_NOPTS_VALUE && p->pts < t->wanted_from;
    *t->skip_frame = is_early ? AVDISCARD_NONREF : AVDISCARD_DEFAULT;
    int result = t->av->avcodec_send_packet(t->codec, found ? p : NULL);
    /* Tags at the end of an MP3 file arrive as a packet. */
    if (result < 0 && found && ffmpeg_stream_codec(t->av, t->stream)->codec_id == AV_CODEC_ID_MP3) {
        t->bad_packet = result;
        return TW_OK;
    }
    return result < 0 ? fail_frame(t, result, error) : TW_OK;
}

tw_status track_next(track *t, bool *found, tw_error *error)
{
    for (;;) {
        int result = t->av->avcodec_receive_frame(t->codec, t->frame);
        if (result >= 0 && ffmpeg_frame_is_damaged(t->av, t->frame)) {
            return fail_frame(t, AVERROR_INVALIDDATA, error);
        }
        *found = result >= 0;
        if (*found || result == AVERROR_EOF) {
            return TW_OK;
        }
        if (result != AVERROR(EAGAIN)) {
            return fail_frame(t, result, error);
        }
        TRY(feed_codec(t, error));
    }
}

tw_status track_seek(track *t, int64_t time, tw_error *error)
{
    int result = t->av->av_seek_frame(t->container, t->number, time, AVSEEK_FLAG_BACKWARD);
    if (result < 0) {
        result = t->av->av_seek_frame(t->container, t->number, time, 0);
    }
    t->av->avcodec_flush_buffers(t->codec);
    return check(t, result, "the file's index is damaged", error);
}

tw_status track_find_end(track *t, int64_t *end, tw_error *error)
{
    *end = 0;
    for (bool found = true; found;) {
        TRY(track_next_packet(t, &found, error));
        int64_t time = 0;
        if (found && !__builtin_add_overflow(t->packet->pts, t->packet->duration, &time)) {
            *end = MAX(*end, time);
        }
    }
    return TW_OK;
}
