/* What FFmpeg encodes must come back exactly. A loader would hide a refusal behind FFmpeg. */
#include "support.h"

#include "feed/media/flac.h"

#include <libavcodec/avcodec.h>
#include <libavutil/opt.h>
#include <math.h>

#define SAMPLES 30011
#define PART_SAMPLES 5000

/* In turn: a chord over noise, a constant, loud noise, even values, and clicks in near silence. */
static int32_t sample_at(int at, int channel, int bits)
{
    int32_t noise = (int32_t)mix64((uint64_t)at * 8 + (uint64_t)channel) >> (32 - bits);
    double chord = sin(at * 0.03) + sin(at * 0.11 + channel * 0.1) + sin(at * 0.7);
    int32_t tone = (int32_t)(chord * (1 << (bits - 3))) + noise / 512;
    const int32_t parts[] = {tone, -77, noise, tone * 8 / 64 * 8, at % 999 ? noise % 2 : noise};
    return parts[(size_t)at / PART_SAMPLES % COUNT_OF(parts)];
}

static void fill(AVFrame *frame, int first, int bits)
{
    int channels = frame->ch_layout.nb_channels;
    for (int i = 0; i < frame->nb_samples * channels; i++) {
        int32_t value = sample_at(first + i / channels, i % channels, bits);
        if (bits == 16) {
            ((int16_t *)frame->data[0])[i] = (int16_t)value;
        } else {
            ((int32_t *)frame->data[0])[i] = value * 256;
        }
    }
}

static void encode(const char *options, int channels, int bits, buffer *file)
{
    AVCodecContext *c = avcodec_alloc_context3(avcodec_find_encoder(AV_CODEC_ID_FLAC));
    assert_true(av_set_options_string(c, options, "=", " ") > 0);
    c->sample_fmt = bits == 16 ? AV_SAMPLE_FMT_S16 : AV_SAMPLE_FMT_S32;
    av_channel_layout_default(&c->ch_layout, channels);
    assert_int_equal(avcodec_open2(c, NULL, NULL), 0);
    buffer_append(file, "fLaC\0\0\0\x22", 8);
    buffer_append(file, c->extradata, (size_t)c->extradata_size);
    buffer_append(file, "\x81\0\0\3pad", 7);
    AVPacket *packet = av_packet_alloc();
    for (int at = 0; at < SAMPLES; at += c->frame_size) {
        AVFrame *frame = av_frame_alloc();
        frame->format = c->sample_fmt;
        frame->ch_layout = c->ch_layout;
        frame->nb_samples = MIN(c->frame_size, SAMPLES - at);
        assert_int_equal(av_frame_get_buffer(frame, 0), 0);
        fill(frame, at, bits);
        assert_int_equal(avcodec_send_frame(c, frame), 0);
        assert_int_equal(avcodec_receive_packet(c, packet), 0);
        buffer_append(file, packet->data, (size_t)packet->size);
        av_frame_free(&frame);
    }
    av_packet_free(&packet);
    avcodec_free_context(&c);
}

static void check(const char *options, int channels, int bits)
{
    buffer file = {0};
    buffer scratch = {0};
    buffer mono = {0};
    encode(options, channels, bits, &file);
    flac_file f;
    assert_true(flac_open(&f, (slice){file.data, file.size}));
    int at = 0;
    while (f.rest.size > 0) {
        flac_file cut = f;
        assert_true(flac_next(&f, &scratch, &mono));
        for (size_t i = 0; i < BUFFER_COUNT(mono, float); i++, at++) {
            double sum = 0;
            for (int c = 0; c < channels; c++) {
                sum += ldexp(sample_at(at, c, bits), 1 - bits);
            }
            double miss = fabs(BUFFER_ITEMS(mono, float)[i] - sum / channels);
            assert_true(miss <= (channels > 2 ? 0x1p-22 : 0));
        }
        cut.rest.size -= f.rest.size + 1;
        assert_false(flac_next(&cut, &scratch, &mono));
    }
    assert_int_equal(at, SAMPLES);
    buffer_free(&file);
    buffer_free(&scratch);
    buffer_free(&mono);
}

static void every_way_to_code_a_frame(void **state)
{
    static const char *const settings[] = {
        "ar=44100 compression_level=0",
        "ar=16000 compression_level=5 ch_mode=left_side",
        "ar=11025 compression_level=8 ch_mode=right_side frame_size=4096",
        "ar=12000 compression_level=11 ch_mode=mid_side frame_size=1000",
        "ar=88210 lpc_type=fixed min_prediction_order=4 max_prediction_order=4 frame_size=192",
        "ar=96000 ch_mode=indep frame_size=100",
    };
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        check(settings[i], 2, 16);
        check(settings[i], 2, 24);
    }
}

static void one_channel_or_six(void **state)
{
    check("ar=16000", 1, 16);
    check("ar=96000", 6, 24);
}

int main(void)
{
    av_log_set_level(AV_LOG_ERROR);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_way_to_code_a_frame),
        cmocka_unit_test(one_channel_or_six),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
