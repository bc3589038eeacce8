/* A clip's *span* is the frames from its first to its last, with those that the stride passes over.
 *
 * WebM does not say how many frames it has, and no container tells their times without being read.
 * So a clip starts at a time, which is chosen from the video's duration and its mean frame rate.
 * Decoding begins at the keyframe before that time, and from there frames are counted, so a
 * variable frame rate repeats and loses none. If the video ends first, the clip starts earlier. */
#include "feed/media/clip.h"

#include <inttypes.h>
#include <math.h>

/* The converter's vector loops write whole registers. */
#define ROW_ALIGN 64

/* For a video that does not count its frames. Too high a guess only costs a second try. */
#define GUESSED_FRAMES_PER_S 60

/* No real video is longer, and times up to it fit any unit. */
#define DURATION_MAX 0x1p60

typedef struct cutter {
    clip_reader *reader;
    const clip_request *request;
    track track;
    uint64_t span;
    bool offers_packets;
    double period; /* of a frame, on average, in the stream's units */
    double time;   /* of the latest frame; NaN if nothing tells it */

    /* Of the first frame that was taken. */
    struct SwsContext *converter;
    int width;
    int height;
    int format;
    unsigned quarter_turns; /* clockwise, to stand upright */
} cutter;

/* Phones store what the sensor saw, with a matrix that turns it. */
static unsigned find_turns(const track *t)
{
    const AVFrameSideData *of_frame =
        t->av->av_frame_get_side_data(t->frame, AV_FRAME_DATA_DISPLAYMATRIX);
    const uint8_t *bytes = of_frame ? of_frame->data : ffmpeg_stream_matrix(t->av, t->stream);
    int32_t row[2] = {1, 0};
    if (bytes) {
        memcpy(row, bytes, sizeof row);
    }
    return (unsigned)lround(atan2(row[1], row[0]) / M_PI_2) % 4;
}

static tw_status start_converter(cutter *c, tw_error *error)
{
    track *t = &c->track;
    const ffmpeg *av = t->av;
    c->width = t->frame->width;
    c->height = t->frame->height;
    c->format = t->frame->format;
    c->quarter_turns = find_turns(t);
    c->converter = av->sws_getContext(c->width, c->height, c->format, c->width, c->height,
                                      AV_PIX_FMT_RGB24, SWS_BICUBIC, NULL, NULL, NULL);
    if (!c->converter) {
        return fail(error, TW_CORRUPT, "the frames' pixels cannot be converted to RGB");
    }
    int *tables[2] = {NULL};
    int is_full[2] = {0};
    int brightness = 0;
    int contrast = 0;
    int saturation = 0;
    if (av->sws_getColorspaceDetails(c->converter, &tables[0], &is_full[0], &tables[1], &is_full[1],
                                     &brightness, &contrast, &saturation) >= 0) {
        const int *space = ffmpeg_codec_field(av, t->codec, "colorspace");
        const int *range = ffmpeg_codec_field(av, t->codec, "color_range");
        av->sws_setColorspaceDetails(c->converter, av->sws_getCoefficients(*space),
                                     is_full[0] || *range == AVCOL_RANGE_JPEG, tables[1],
                                     is_full[1], brightness, contrast, saturation);
    }
    return TW_OK;
}

static tw_status turn_upright(const cutter *c, clip_frame *f, tw_error *error)
{
    ptrdiff_t pitch = (ptrdiff_t)f->pitch;
    ptrdiff_t right = 3 * ((ptrdiff_t)f->width - 1);
    ptrdiff_t bottom = pitch * ((ptrdiff_t)f->height - 1);
    /* For each turn: where the upright image starts, and the steps to its right and down. */
    const ptrdiff_t walks[4][3] = {
        {0, 3, pitch}, {bottom, -pitch, 3}, {bottom + right, -3, -pitch}, {right, pitch, -3}};
    const ptrdiff_t *walk = walks[c->quarter_turns];
    if (c->quarter_turns % 2 == 1) {
        f->width = (uint32_t)c->height;
        f->height = (uint32_t)c->width;
    }
    f->pitch = 3 * (uint64_t)f->width;
    buffer_clear(&c->reader->upright);
    uint8_t *to = buffer_extend(&c->reader->upright, f->pitch * f->height);
    if (!to) {
        return fail_memory(error);
    }
    const uint8_t *from = f->pixels + walk[0];
    f->pixels = to;
    for (ptrdiff_t y = 0; y < f->height; y++) {
        for (ptrdiff_t x = 0; x < f->width; x++, to += 3) {
            memcpy(to, from + x * walk[1] + y * walk[2], 3);
        }
    }
    return TW_OK;
}

static tw_status take_frame(cutter *c, uint32_t number, tw_error *error)
{
    const track *t = &c->track;
    const AVFrame *frame = t->frame;
    if (!c->converter) {
        TRY(start_converter(c, error));
    }
    if (frame->width != c->width || frame->height != c->height || frame->format != c->format) {
        return fail(error, TW_CORRUPT,
                    "the frames' size or format changes within the clip, from %dx%d to %dx%d",
                    c->width, c->height, frame->width, frame->height);
    }
    int pitch = (int)align_up(3 * (uint64_t)c->width + ROW_ALIGN, ROW_ALIGN);
    buffer_clear(&c->reader->rgb);
    uint8_t *rgb = buffer_extend(&c->reader->rgb, (size_t)pitch * (size_t)c->height);
    if (!rgb) {
        return fail_memory(error);
    }
    int result =
        t->av->sws_scale(c->converter, (const uint8_t *const *)frame->data, frame->linesize, 0,
                         c->height, (uint8_t *[4]){rgb}, (int[4]){pitch});
    if (result < 0) {
        return ffmpeg_fail(t->av, result, "a frame cannot be converted to RGB", error);
    }
    clip_frame taken = {number,
                        c->time * av_q2d(t->facts->time_base),
                        (uint32_t)c->width,
                        (uint32_t)c->height,
                        rgb,
                        (uint64_t)pitch};
    if (c->quarter_turns > 0) {
        TRY(turn_upright(c, &taken, error));
    }
    return c->request->take(c->request->context, &taken, error);
}

/* AVI has only times of decoding, so a frame is shown when its decoder gives it out. */
static double time_of(const cutter *c, const AVFrame *frame)
{
    int64_t time = frame->pts != AV_NOPTS_VALUE ? frame->pts : frame->pkt_dts;
    return time != AV_NOPTS_VALUE ? (double)time : c->time + c->period;
}

static tw_status cut_frames(cutter *c, uint64_t *counted, tw_error *error)
{
    track *t = &c->track;
    c->time = NAN;
    for (*counted = 0; *counted < c->span;) {
        bool found = false;
        TRY(track_next(t, &found, error));
        if (!found) {
            break;
        }
        c->time = time_of(c, t->frame);
        if (*counted == 0 && c->time < (double)t->wanted_from) {
            continue;
        }
        if (*counted % c->request->stride == 0) {
            TRY(take_frame(c, (uint32_t)(*counted / c->request->stride), error));
        }
        ++*counted;
    }
    return TW_OK;
}

static tw_status cut_packets(cutter *c, uint64_t *counted, tw_error *error)
{
    track *t = &c->track;
    const clip_request *r = c->request;
    clip_packets *packets = &c->reader->packets;
    TRY(packets_gather(packets, t, c->span, r->stride, r->packets_max_bytes, counted, error));
    if (*counted < c->span) {
        return TW_OK;
    }
    undecoded_clip clip = {t, packets, find_turns(t), av_q2d(t->facts->time_base)};
    return r->take_packets(r->context, &clip, error);
}

/* Takes the clip from a time on, or from the first frame if that is 0. Counts the frames of its
 * span that the video has. */
static tw_status cut(cutter *c, int64_t from, uint64_t *counted, tw_error *error)
{
    c->track.wanted_from = from > 0 ? from : INT64_MIN;
    if (c->offers_packets) {
        tw_status status = cut_packets(c, counted, error);
        if (status != TW_UNSUPPORTED) {
            return status;
        }
        c->offers_packets = false;
        TRY(track_seek(&c->track, from, error));
    }
    return cut_frames(c, counted, error);
}

/* When a video begins and ends, in the stream's units. */
typedef struct extent {
    double first;
    double end;
} extent;

static double bounded(double time)
{
    return fmin(fmax(time, 0), DURATION_MAX);
}

static tw_status find_first(track *t, double *first, bool *has_moved, tw_error *error)
{
    int64_t time = t->facts->start_time;
    if (time == AV_NOPTS_VALUE) {
        bool found = false;
        TRY(track_next_packet(t, &found, error));
        time = found ? t->packet->pts : 0;
        *has_moved = true;
    }
    *first = bounded((double)time);
    return TW_OK;
}

/* A piece of a longer video may begin late. If it does not count its frames, writers differ on
 * whether its duration is from there or from 0, so its last packets are read. What a browser
 * records states no duration, and has to be read through. */
static tw_status find_extent(track *t, extent *x, bool *has_moved, tw_error *error)
{
    double second = 1 / av_q2d(t->facts->time_base);
    double of_container = (double)ffmpeg_container_duration(t->av, t->container) / AV_TIME_BASE;
    double duration =
        bounded(t->facts->duration > 0 ? (double)t->facts->duration : of_container * second);
    TRY(find_first(t, &x->first, has_moved, error));
    x->end = t->facts->nb_frames > 0 ? x->first + duration : duration;
    if (duration > 0 && (t->facts->nb_frames > 0 || x->first < second)) {
        return TW_OK;
    }
    if (duration > 0) {
        TRY(track_seek(t, (int64_t)(x->first + duration), error));
    }
    int64_t end = 0;
    TRY(track_find_end(t, &end, error));
    x->end = bounded((double)end);
    *has_moved = true;
    return TW_OK;
}

static tw_status find_and_cut(cutter *c, tw_error *error)
{
    track *t = &c->track;
    extent x = {0};
    bool has_moved = false;
    TRY(find_extent(t, &x, &has_moved, error));
    double duration = x.end - x.first;
    double period = t->facts->nb_frames > 0
                        ? duration / (double)t->facts->nb_frames
                        : 1 / av_q2d(t->facts->time_base) / GUESSED_FRAMES_PER_S;
    c->period = period = fmax(period, 1);
    /* Each frame is first for the starts in the period before it. */
    double start = (duration - (double)(c->span - 1) * period) * c->request->place - period;
    for (double caution = 1;; caution *= 2, has_moved = true) {
        int64_t from = start > 0 ? (int64_t)ceil(x.first + start) : 0;
        if (from > 0 || has_moved) {
            TRY(track_seek(t, from, error));
        }
        uint64_t counted = 0;
        TRY(cut(c, from, &counted, error));
        if (counted == c->span) {
            return TW_OK;
        }
        if (from == 0) {
            return fail(error, TW_CORRUPT,
                        "the video has %" PRIu64 " frames, and the clip needs %" PRIu64, counted,
                        c->span);
        }
        start -= caution * (double)(c->span - counted) * period;
    }
}

tw_status clip_read(clip_reader *r, const ffmpeg *av, const media_input *input,
                    const clip_request *request, tw_error *error)
{
    cutter c = {r, request, .span = (uint64_t)(request->frames - 1) * request->stride + 1};
    tw_status status = track_open(&c.track, av, input, AVMEDIA_TYPE_VIDEO, error);
    if (status == TW_OK) {
        c.offers_packets = request->take_packets && packets_suit_hardware(&c.track);
        status = find_and_cut(&c, error);
    }
    av->sws_freeContext(c.converter);
    track_close(&c.track);
    return status;
}

/* FFmpeg's decoder for H.264 keeps what the container says wherever the stream is silent. The
 * others forget it. */
tw_status clip_find_colours(const undecoded_clip *clip, const nvdec_frame *frame,
                            yuv_colours *colours, tw_error *error)
{
    const track *t = clip->track;
    const bitstream *stream = &clip->packets->stream;
    int matrix = stream->codec == CODEC_VP9 ? stream->matrix : frame->matrix;
    bool is_full_range = stream->codec == CODEC_VP9 ? stream->is_full_range : frame->is_full_range;
    if (stream->codec == CODEC_H264) {
        const int *space = ffmpeg_codec_field(t->av, t->codec, "colorspace");
        const int *range = ffmpeg_codec_field(t->av, t->codec, "color_range");
        if (*range == AVCOL_RANGE_JPEG && !is_full_range) {
            return fail(error, TW_UNSUPPORTED, "the container and the stream differ in range");
        }
        matrix = matrix == MATRIX_UNSPECIFIED ? *space : matrix;
    }
    const int *factors = t->av->sws_getCoefficients(matrix);
    *colours = (yuv_colours){factors[0], factors[1], factors[2], factors[3], is_full_range};
    return TW_OK;
}

void clip_reader_free(clip_reader *r)
{
    buffer_free(&r->rgb);
    buffer_free(&r->upright);
    packets_free(&r->packets);
}
