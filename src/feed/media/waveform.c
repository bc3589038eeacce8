#include "feed/media/waveform.h"

#include "feed/media/flac.h"

/* A stated duration may count the samples that an encoder adds at both ends. */
#define ENCODER_PADDING_MAX 4096

/* A frame's channels lie in planes, or in turn. The usual layouts have loops that vectorise. */
#define DEFINE_MIX(name, type, zero, full_scale)                                                   \
    static void name(const AVFrame *frame, size_t channels, bool is_planar, float *restrict mono)  \
    {                                                                                              \
        size_t count = (size_t)frame->nb_samples;                                                  \
        float gain = 1.0F / (float)(full_scale) / (float)channels;                                 \
        const type *first = (const void *)frame->extended_data[0];                                 \
        if (!is_planar && channels == 2) {                                                         \
            for (size_t i = 0; i < count; i++) {                                                   \
                mono[i] = ((float)first[2 * i] + (float)first[2 * i + 1] - 2 * (zero)) * gain;     \
            }                                                                                      \
            return;                                                                                \
        }                                                                                          \
        memset(mono, 0, count * sizeof *mono);                                                     \
        size_t step = is_planar ? 1 : channels;                                                    \
        for (size_t c = 0; c < channels; c++) {                                                    \
            const type *from = is_planar ? (const void *)frame->extended_data[c] : first + c;      \
            for (size_t i = 0; i < count; i++) {                                                   \
                mono[i] += ((float)from[i * step] - (zero)) * gain;                                \
            }                                                                                      \
        }                                                                                          \
    }

DEFINE_MIX(mix_u8, uint8_t, 128.0F, 0x1p7)
DEFINE_MIX(mix_s16, int16_t, 0.0F, 0x1p15)
DEFINE_MIX(mix_s32, int32_t, 0.0F, 0x1p31)
DEFINE_MIX(mix_s64, int64_t, 0.0F, 0x1p63)
DEFINE_MIX(mix_float, float, 0.0F, 1)
DEFINE_MIX(mix_double, double, 0.0F, 1)

static const struct {
    void (*mix)(const AVFrame *frame, size_t channels, bool is_planar, float *restrict mono);
    bool is_planar;
} sample_formats[] = {
    [AV_SAMPLE_FMT_U8] = {mix_u8},      [AV_SAMPLE_FMT_U8P] = {mix_u8, true},
    [AV_SAMPLE_FMT_S16] = {mix_s16},    [AV_SAMPLE_FMT_S16P] = {mix_s16, true},
    [AV_SAMPLE_FMT_S32] = {mix_s32},    [AV_SAMPLE_FMT_S32P] = {mix_s32, true},
    [AV_SAMPLE_FMT_S64] = {mix_s64},    [AV_SAMPLE_FMT_S64P] = {mix_s64, true},
    [AV_SAMPLE_FMT_FLT] = {mix_float},  [AV_SAMPLE_FMT_FLTP] = {mix_float, true},
    [AV_SAMPLE_FMT_DBL] = {mix_double}, [AV_SAMPLE_FMT_DBLP] = {mix_double, true},
};

/* One file on its way to the caller's samples. */
typedef struct conversion {
    waveform_reader *reader;
    const ffmpeg *av;
    track track;
    int rate;
    int file_rate; /* 0 before the first frame */
    int64_t decoded;
    float *samples;
    size_t room;
    size_t length;
    bool is_polyphase;
} conversion;

static tw_status start_resampler(conversion *c, int file_rate, tw_error *error)
{
    if (file_rate < AUDIO_RATE_MIN || file_rate > AUDIO_RATE_MAX) {
        return fail(error, TW_CORRUPT, "the sample rate is %d Hz; expected %d to %d", file_rate,
                    AUDIO_RATE_MIN, AUDIO_RATE_MAX);
    }
    c->file_rate = file_rate;
    c->is_polyphase =
        file_rate != c->rate && polyphase_start(&c->reader->polyphase, file_rate, c->rate);
    if (c->is_polyphase) {
        return TW_OK;
    }
    const ffmpeg *av = c->av;
    SwrContext **resampler = &c->reader->resampler;
    AVChannelLayout mono = AV_CHANNEL_LAYOUT_MONO;
    bool failed = av->swr_alloc_set_opts2(resampler, &mono, AV_SAMPLE_FMT_FLTP, c->rate, &mono,
                                          AV_SAMPLE_FMT_FLTP, file_rate, 0, NULL) < 0 ||
                  av->av_opt_set_int(*resampler, "filter_size", FILTER_TAPS, 0) < 0 ||
                  av->av_opt_set_double(*resampler, "cutoff", FILTER_CUTOFF, 0) < 0 ||
                  av->swr_init(*resampler) < 0;
    return failed ? fail_memory(error) : TW_OK;
}

/* With no input, it gives what the filter still holds. */
static tw_status resample(conversion *c, const float *mono, int count, tw_error *error)
{
    size_t room = c->room - c->length;
    if (c->is_polyphase) {
        return polyphase_run(&c->reader->polyphase, mono, (size_t)count, c->samples + c->length,
                             room, &c->length, error);
    }
    uint8_t *to = (uint8_t *)(c->samples + c->length);
    const uint8_t *from = (const uint8_t *)mono;
    int made = c->av->swr_convert(c->reader->resampler, &to, (int)room, mono ? &from : NULL, count);
    c->length += (size_t)MAX(made, 0);
    return made < 0 ? fail_memory(error) : TW_OK;
}

static tw_status add_frame(conversion *c, int file_rate, int channels, tw_error *error)
{
    const AVFrame *frame = c->track.frame;
    if (c->file_rate == 0) {
        TRY(start_resampler(c, file_rate, error));
    }
    if (file_rate != c->file_rate) {
        return fail(error, TW_CORRUPT, "the sample rate changes from %d to %d Hz within the file",
                    c->file_rate, file_rate);
    }
    if ((size_t)frame->format >= COUNT_OF(sample_formats) || channels < 1) {
        return fail(error, TW_CORRUPT, "the track's samples are of an unknown kind");
    }
    buffer_clear(&c->reader->mono);
    float *mono = buffer_extend(&c->reader->mono, (size_t)frame->nb_samples * sizeof *mono);
    if (!mono) {
        return fail_memory(error);
    }
    sample_formats[frame->format].mix(frame, (size_t)channels,
                                      sample_formats[frame->format].is_planar, mono);
    c->decoded += frame->nb_samples;
    return resample(c, mono, frame->nb_samples, error);
}

static tw_status finish(conversion *c, tw_error *error)
{
    if (c->decoded == 0) {
        return fail(error, TW_CORRUPT, "the audio track is empty");
    }
    const stream_facts *facts = c->track.facts;
    double claimed_s = (double)facts->duration * av_q2d(facts->time_base);
    if (claimed_s * c->file_rate > (double)(c->decoded + ENCODER_PADDING_MAX)) {
        return fail(error, TW_CORRUPT,
                    "the file is truncated: its header claims %.2f s of sound, and it has %.2f s",
                    claimed_s, (double)c->decoded / c->file_rate);
    }
    return resample(c, NULL, 0, error);
}

static tw_status convert(conversion *c, const media_input *input, tw_error *error)
{
    track *t = &c->track;
    TRY(track_open(t, c->av, input, AVMEDIA_TYPE_AUDIO, error));
    const int *file_rate = ffmpeg_codec_field(t->av, t->codec, "ar");
    const AVChannelLayout *layout = ffmpeg_codec_field(t->av, t->codec, "ch_layout");
    while (c->length < c->room) {
        bool found = false;
        TRY(track_next(t, &found, error));
        if (!found) {
            return finish(c, error);
        }
        TRY(add_frame(c, *file_rate, layout->nb_channels, error));
    }
    return TW_OK;
}

/* TW_UNSUPPORTED leaves the file to FFmpeg, which says whether it is damaged. */
static tw_status convert_flac(conversion *c, const media_input *input, tw_error *error)
{
    waveform_reader *r = c->reader;
    flac_file f;
    if (!input->bytes || !flac_open(&f, (slice){input->bytes, input->size})) {
        return TW_UNSUPPORTED;
    }
    TRY(start_resampler(c, (int)f.rate, error));
    const AVCRC *crc = c->av->av_crc_get_table(AV_CRC_16_ANSI);
    while (c->length < c->room && f.rest.size > 0) {
        slice frame = f.rest;
        if (*input->cancelled) {
            return fail_cancelled(error);
        }
        if (!flac_next(&f, &r->channels, &r->mono) ||
            c->av->av_crc(crc, 0, (const uint8_t *)frame.data, frame.size - f.rest.size) != 0) {
            return TW_UNSUPPORTED;
        }
        int count = (int)BUFFER_COUNT(r->mono, float);
        c->decoded += count;
        TRY(resample(c, BUFFER_ITEMS(r->mono, float), count, error));
    }
    if (c->length == c->room) {
        return TW_OK;
    }
    return (uint64_t)c->decoded < f.samples ? TW_UNSUPPORTED : resample(c, NULL, 0, error);
}

tw_status waveform_read(waveform_reader *r, const ffmpeg *av, const media_input *input,
                        uint32_t rate, float *samples, uint32_t room, uint32_t *length,
                        tw_error *error)
{
    conversion start = {r, av, .rate = (int)rate, .room = room};
    start.samples = samples;
    conversion c = start;
    tw_status status = convert_flac(&c, input, error);
    if (status == TW_UNSUPPORTED) {
        c = start;
        status = convert(&c, input, error);
        track_close(&c.track);
    }
    *length = (uint32_t)c.length;
    return status;
}

void waveform_reader_free(waveform_reader *r, const ffmpeg *av)
{
    if (r->resampler) {
        av->swr_free(&r->resampler);
    }
    polyphase_free(&r->polyphase);
    buffer_free(&r->channels);
    buffer_free(&r->mono);
}
