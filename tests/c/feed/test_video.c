/* Clips from the stand-in for NVDEC must equal those that the CPU decodes. */
#include "support.h"

#include "feed/decoders/resample.h"
#include "gpu/yuv.h"

#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>
#include <libavutil/opt.h>
#include <libavutil/pixdesc.h>

#define VIDEO_FRAMES 30
#define CLIP_FRAMES 4
#define SIDE 24
#define FRAME_BYTES ((size_t)3 * SIDE * SIDE)

typedef struct film {
    const char *name;
    const char *encoder;
    const char *options;
} film;

#define X265 "preset=ultrafast x265-params=log-level=none:pools=none:keyint=12 "
#define VP9 "deadline=realtime g=12 "

static const film for_hardware[] = {
    {"h264.mp4", "libx264", "bf=3 g=12"},
    {"h264.mkv", "libx264", "bf=3 g=12 colorspace=bt709 color_range=pc"},
    {"open_gop.mp4", "libx264", "x264-params=open-gop=1:keyint=10:bframes=3:b-adapt=0"},
    {"hevc.mp4", "libx265", X265},
    {"deep.mp4", "libx265", X265 "pixel_format=yuv420p10le colorspace=bt2020nc"},
    {"vp9.webm", "libvpx-vp9", VP9 "colorspace=bt709"},
    {"deep.webm", "libvpx-vp9", VP9 "pixel_format=yuv420p10le color_range=pc"},
};

static const film for_the_cpu[] = {
    {"mpeg4.mp4", "mpeg4", "g=12"},
    {"422.mp4", "libx264", "pixel_format=yuv422p"},
    {"deep_h264.mp4", "libx264", "pixel_format=yuv420p10le"},
    {"small.webm", "libvpx-vp9", VP9 "video_size=64x64"},
};

/* The encoder that makes the test's HEVC files leaks. */
// NOLINTBEGIN(bugprone-reserved-identifier): LeakSanitizer sets this name.
const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void)
{
    return "leak:libx265";
}
// NOLINTEND(bugprone-reserved-identifier)

static void run_yuv(const yuv_job *job)
{
    const yuv_frame *f = &job->frame;
    uint64_t luma_bytes = f->pitch * (unsigned)f->height;
    const void *luma = fake_resolve(f->luma, luma_bytes, false);
    const void *chroma = fake_resolve(f->chroma, luma_bytes / 2, false);
    void *target = fake_resolve(job->target, 3UL * (unsigned)(job->width * job->height), true);
    for (int i = 0; i < job->width * job->height; i++) {
        yuv_convert(job, luma, chroma, target, i % job->width, i / job->width);
    }
}

static void run_pixels(const char *kernel, unsigned grid_height, void **arguments)
{
    if (strcmp(kernel, "resample") != 0) {
        run_yuv(arguments[0]);
        return;
    }
    const resample_job *jobs =
        fake_resolve(*(uint64_t *)arguments[0], grid_height * sizeof *jobs, false);
    buffer weights = {0};
    for (unsigned i = 0; i < grid_height; i++) {
        resample_job job = jobs[i];
        job.source = (uintptr_t)fake_resolve(job.source, job.pitch * (unsigned)job.y.size, false);
        job.target = (uintptr_t)fake_resolve(job.target, FRAME_BYTES, true);
        resample_on_host(&job, arguments[1], &weights);
    }
    buffer_free(&weights);
}

static void draw(AVFrame *frame, int number)
{
    const AVPixFmtDescriptor *pixels = av_pix_fmt_desc_get(frame->format);
    assert_int_equal(av_frame_make_writable(frame), 0);
    for (int plane = 0; plane < 3; plane++) {
        int width = frame->width >> (plane > 0);
        for (int y = 0; y < frame->height >> (plane > 0 ? pixels->log2_chroma_h : 0); y++) {
            void *row = frame->data[plane] + (ptrdiff_t)y * frame->linesize[plane];
            for (int x = 0; x < width; x++) {
                int level = 64 + (x * plane + 2 * y + 9 * number) % 128;
                if (pixels->comp->depth > 8) {
                    ((uint16_t *)row)[x] = (uint16_t)(4 * level);
                } else {
                    ((uint8_t *)row)[x] = (uint8_t)level;
                }
            }
        }
    }
}

static AVCodecContext *open_encoder(const film *f)
{
    AVCodecContext *c = avcodec_alloc_context3(avcodec_find_encoder_by_name(f->encoder));
    const char *options = text("video_size=150x132 pixel_format=yuv420p threads=1 %s", f->options);
    assert_true(av_set_options_string(c, options, "=", " ") > 0);
    c->time_base = (AVRational){1, 100};
    c->flags |= AV_CODEC_FLAG_GLOBAL_HEADER;
    assert_int_equal(avcodec_open2(c, NULL, NULL), 0);
    return c;
}

/* The frames' times are uneven. */
static void put_film(const film *f)
{
    AVCodecContext *c = open_encoder(f);
    AVFormatContext *file = NULL;
    const char *path = text("%s/%s", fx.root, f->name);
    assert_true(avformat_alloc_output_context2(&file, NULL, NULL, path) >= 0);
    AVStream *stream = avformat_new_stream(file, NULL);
    assert_true(avcodec_parameters_from_context(stream->codecpar, c) >= 0);
    assert_true(avio_open(&file->pb, path, AVIO_FLAG_WRITE) >= 0);
    assert_true(avformat_write_header(file, NULL) >= 0);
    AVPacket *packet = av_packet_alloc();
    AVFrame *frame = av_frame_alloc();
    frame->width = c->width;
    frame->height = c->height;
    frame->format = c->pix_fmt;
    assert_int_equal(av_frame_get_buffer(frame, 0), 0);
    for (int i = 0; i <= VIDEO_FRAMES; i++) {
        draw(frame, i);
        frame->pts = 4 * i + i % 3;
        assert_int_equal(avcodec_send_frame(c, i < VIDEO_FRAMES ? frame : NULL), 0);
        while (avcodec_receive_packet(c, packet) == 0) {
            packet->duration = 1;
            av_packet_rescale_ts(packet, c->time_base, stream->time_base);
            assert_int_equal(av_interleaved_write_frame(file, packet), 0);
        }
    }
    assert_true(av_write_trailer(file) >= 0 && avio_closep(&file->pb) == 0);
    avformat_free_context(file);
    av_frame_free(&frame);
    av_packet_free(&packet);
    avcodec_free_context(&c);
}

static tw_loader *open_loader(const char *device, uint64_t memory_bytes)
{
    tw_transfer_options transfer = {sizeof transfer, fx.folder, device, TW_PATH_AUTO, memory_bytes};
    tw_images_options images = {sizeof images, SIDE, .train = true, .skip_corrupt = true,
                                .dtype = "uint8"};
    tw_video_options video = {sizeof video, CLIP_FRAMES, 2, &images};
    tw_loader_options options = {sizeof options, &transfer, 6, .video = &video};
    tw_loader *loader = NULL;
    assert_ok(tw_loader_open(fx.root, &options, &loader, &fx.error));
    return loader;
}

static void compare_batches(const tw_batch *on_gpu, const tw_batch *on_cpu)
{
    const tw_batch_view *got = tw_batch_get(on_gpu);
    const tw_batch_view *wanted = tw_batch_get(on_cpu);
    assert_int_equal(got->count, wanted->count);
    const uint8_t *pixels = fake_resolve((uintptr_t)got->data, got->bytes, false);
    for (size_t i = 0; i < wanted->bytes; i++) {
        assert_in_range(abs(pixels[i] - ((const uint8_t *)wanted->data)[i]), 0, 1);
    }
    size_t size = sizeof(double) * CLIP_FRAMES * got->count;
    const tw_column *times = tw_batch_column(on_cpu, 1);
    assert_string_equal(times->name, "times");
    assert_memory_equal(fake_resolve((uintptr_t)tw_batch_column(on_gpu, 1)->data, size, false),
                        times->data, size);
}

/* Gives the statistics of the loader on the GPU. */
static tw_loader_stats compare_epochs(uint64_t epochs, uint64_t memory_bytes)
{
    fake.run_pixels = run_pixels;
    tw_loader *loaders[] = {open_loader("cuda", memory_bytes), open_loader("cpu", memory_bytes)};
    for (uint64_t epoch = 0; epoch < epochs; epoch++) {
        tw_loader_start(loaders[0], epoch);
        tw_loader_start(loaders[1], epoch);
        for (uint64_t i = 0; i < tw_loader_batches(loaders[0]); i++) {
            tw_batch *batches[2] = {NULL};
            assert_ok(tw_loader_next(loaders[0], NULL, -1, &batches[0], &fx.error));
            assert_ok(tw_loader_next(loaders[1], NULL, -1, &batches[1], &fx.error));
            compare_batches(batches[0], batches[1]);
            tw_batch_release(batches[0]);
            tw_batch_release(batches[1]);
        }
    }
    tw_loader_stats stats = {sizeof stats};
    tw_loader_get_stats(loaders[0], &stats, NULL);
    tw_loader_close(loaders[0]);
    tw_loader_close(loaders[1]);
    return stats;
}

static void three_codecs_go_to_the_hardware(void **state)
{
    for (size_t i = 0; i < COUNT_OF(for_hardware); i++) {
        put_film(&for_hardware[i]);
    }
    tw_loader_stats stats = compare_epochs(8, 0);
    assert_int_equal(stats.hardware_clips + stats.cpu_clips, 8 * COUNT_OF(for_hardware));
    /* Those that start just before a keyframe of an open GOP. */
    assert_in_range(stats.cpu_clips, 1, 4);
}

static void other_kinds_stay_on_the_cpu_and_damage_is_skipped(void **state)
{
    for (size_t i = 0; i < COUNT_OF(for_the_cpu); i++) {
        put_film(&for_the_cpu[i]);
    }
    put_film(&for_hardware[0]);
    put_film(&for_hardware[1]);
    assert_int_equal(truncate(text("%s/%s", fx.root, for_hardware[1].name), 2000), 0);
    tw_loader_stats stats = compare_epochs(3, 0);
    assert_int_equal(stats.hardware_clips, 3);
    assert_int_equal(stats.cpu_clips, 3 * COUNT_OF(for_the_cpu));
    assert_int_equal(stats.skipped, 3);
}

/* Half of the budget holds three of the largest decoders. */
static void videos_of_many_sizes_share_few_decoders(void **state)
{
    for (int i = 0; i < 12; i++) {
        char name[16];
        char options[64];
        snprintf(name, sizeof name, "%d.mp4", i);
        snprintf(options, sizeof options, "preset=ultrafast video_size=%dx%d", 50 + 48 * i,
                 578 - 48 * i);
        put_film(&(film){name, "libx264", options});
    }
    assert_int_equal(compare_epochs(2, 32 * MIB).cpu_clips, 0);
}

static void the_cpu_takes_over_if_no_decoder_can_be_made(void **state)
{
    put_film(&for_hardware[0]);
    setenv("FAKE_CARD", "nvdec_full", 1);
    tw_loader_stats stats = compare_epochs(1, 0);
    unsetenv("FAKE_CARD");
    assert_int_equal(stats.cpu_clips, 1);
}

int main(void)
{
    av_log_set_level(AV_LOG_ERROR);
    const struct CMUnitTest tests[] = {
        STORE_TEST(three_codecs_go_to_the_hardware),
        STORE_TEST(other_kinds_stay_on_the_cpu_and_damage_is_skipped),
        STORE_TEST(videos_of_many_sizes_share_few_decoders),
        STORE_TEST(the_cpu_takes_over_if_no_decoder_can_be_made),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
