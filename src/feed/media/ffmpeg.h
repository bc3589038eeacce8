/* FFmpeg's libraries, which are loaded at run time.
 *
 * One build works with FFmpeg 5.1 to 8, whichever headers it was compiled with. So the code may
 * touch only the fields that lie at the same place in all of those:
 *
 *     AVFormatContext     pb, nb_streams, streams
 *     AVIOContext         buffer
 *     AVCodecParameters   codec_type, codec_id, extradata, extradata_size
 *     AVPacket            all up to duration
 *     AVFrame             data, linesize, extended_data, width, height, nb_samples, format, pts,
 *                         pkt_dts
 *
 * A codec's fields are found by their options' names, and the rest through this file. */
#pragma once

#include "base/library.h"

#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>
#include <libavutil/crc.h>
#include <libavutil/opt.h>
#include <libswresample/swresample.h>
#include <libswscale/swscale.h>

/* libavformat brings libavcodec and libavutil. */
#define AVFORMAT_FUNCTIONS(X)                                                                      \
    X(avformat_alloc_context)                                                                      \
    X(avformat_open_input)                                                                         \
    X(avformat_close_input)                                                                        \
    X(avio_alloc_context)                                                                          \
    X(avio_context_free)                                                                           \
    X(av_read_frame)                                                                               \
    X(av_seek_frame)                                                                               \
    X(avcodec_find_decoder)                                                                        \
    X(avcodec_get_name)                                                                            \
    X(avcodec_alloc_context3)                                                                      \
    X(avcodec_parameters_to_context)                                                               \
    X(avcodec_open2)                                                                               \
    X(avcodec_send_packet)                                                                         \
    X(avcodec_receive_frame)                                                                       \
    X(avcodec_flush_buffers)                                                                       \
    X(avcodec_free_context)                                                                        \
    X(av_packet_alloc)                                                                             \
    X(av_packet_unref)                                                                             \
    X(av_packet_get_side_data)                                                                     \
    X(av_packet_free)                                                                              \
    X(av_frame_alloc)                                                                              \
    X(av_frame_get_side_data)                                                                      \
    X(av_frame_free)                                                                               \
    X(av_dict_parse_string)                                                                        \
    X(av_dict_free)                                                                                \
    X(av_opt_find)                                                                                 \
    X(av_opt_set_int)                                                                              \
    X(av_opt_set_double)                                                                           \
    X(av_crc)                                                                                      \
    X(av_crc_get_table)                                                                            \
    X(av_malloc)                                                                                   \
    X(av_free)                                                                                     \
    X(av_strerror)                                                                                 \
    X(av_log_set_level)

#define SWRESAMPLE_FUNCTIONS(X) X(swr_alloc_set_opts2) X(swr_init) X(swr_convert) X(swr_free)

#define SWSCALE_FUNCTIONS(X)                                                                       \
    X(sws_getContext)                                                                              \
    X(sws_getCoefficients)                                                                         \
    X(sws_getColorspaceDetails)                                                                    \
    X(sws_setColorspaceDetails)                                                                    \
    X(sws_scale)                                                                                   \
    X(sws_freeContext)

typedef struct ffmpeg {
    AVFORMAT_FUNCTIONS(LIBRARY_FIELD)
    SWRESAMPLE_FUNCTIONS(LIBRARY_FIELD)
    SWSCALE_FUNCTIONS(LIBRARY_FIELD)
    uint8_t *(*av_stream_get_side_data)(const AVStream *, int, size_t *); /* NULL in FFmpeg 8 */
    const struct ffmpeg_release *release;
} ffmpeg;

/* Takes the libraries in `folder`, such as PyAV's, if that is not NULL, and else the system's. */
tw_status ffmpeg_load(ffmpeg *av, const char *folder, tw_error *error);

/* Fields of AVStream that all releases have in this order. */
typedef struct stream_facts {
    AVRational time_base;
    int64_t start_time;
    int64_t duration;
    int64_t nb_frames;
    int disposition;
    enum AVDiscard discard;
} stream_facts;

stream_facts *ffmpeg_stream_facts(const ffmpeg *av, AVStream *stream);
const AVCodecParameters *ffmpeg_stream_codec(const ffmpeg *av, const AVStream *stream);

/* The matrix by which the container turns the stream's frames, or NULL. */
const uint8_t *ffmpeg_stream_matrix(const ffmpeg *av, const AVStream *stream);

/* In AV_TIME_BASE units, or AV_NOPTS_VALUE. */
int64_t ffmpeg_container_duration(const ffmpeg *av, const AVFormatContext *container);

/* Whether the decoder has painted over a part of the frame. */
bool ffmpeg_frame_is_damaged(const ffmpeg *av, const AVFrame *frame);

/* The field of a codec's context that an option of this name sets. */
void *ffmpeg_codec_field(const ffmpeg *av, AVCodecContext *codec, const char *option);

/* For a negative result of FFmpeg's: TW_CORRUPT, since a damaged size also shows as ENOMEM. */
tw_status ffmpeg_fail(const ffmpeg *av, int result, const char *what, tw_error *error);
