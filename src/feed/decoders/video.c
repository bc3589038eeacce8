/* The decoder for video: a clip of each file, whose frames all get one crop, as an image would.
 *
 * A clip is a small part of most files, so the loader does not fetch them. FFmpeg asks for the
 * index and for the clip's packets, and a *read-ahead* buffer turns its many small reads into a few
 * that double in size for as long as they follow each other.
 *
 * With a GPU, each clip is offered to NVDEC. If that refuses it or fails, the CPU decodes it, and
 * so it is always FFmpeg that calls a file damaged. */
#include "base/options.h"
#include "base/text.h"
#include "feed/decoders/cpu_pool.h"
#include "feed/decoders/crop.h"
#include "feed/decoders/resample.h"
#include "feed/decoders/video_gpu.h"

#include <stdlib.h>

#define DEFAULT_FRAMES 16
#define SPAN_MAX (1U << 20)
#define CLIP_MAX_BYTES (4 * GIB)

#define NVDEC_MAX_BYTES (2 * GIB)
#define PACKETS_MAX_BYTES (256 * MIB)

#define READ_AHEAD_MIN_BYTES (128 * KIB)
#define READ_AHEAD_MAX_BYTES (2 * MIB)

typedef struct video_worker {
    clip_reader clips;
    buffer weights;
    host_reader reader;
    bool has_reader;
    buffer ahead;
    gpu_worker on_gpu;
    buffer frame; /* that the CPU has made for a GPU */
} video_worker;

typedef struct video_state {
    ffmpeg av;
    tw_video_options options;
    tw_images_options images;
    resample_format format;
    nvdec *nvdec; /* or NULL */
    _Atomic uint64_t hardware_clips;
    _Atomic uint64_t cpu_clips;
    cpu_pool pool;
    video_worker workers[CPU_WORKERS_MAX];
} video_state;

/* One sample on its way. */
typedef struct clip_job {
    const decoder *decoder;
    video_worker *worker;
    sample_extent file;
    uint64_t ahead_start;
    bool read_has_failed;
    uint64_t key;    /* decides what is random */
    uint64_t result; /* on the batch's device */
    double *times;
    bool is_from_hardware;
} clip_job;

static bool is_asked_for(const tw_loader_options *options)
{
    return options->video;
}

static tw_status choose_names(const tw_loader_options *options, name_filter *filter,
                              tw_error *error)
{
    *filter = (name_filter){
        .drops_junk = true,
        .expects_labels = true,
        .extensions = VIDEO_EXTENSIONS,
        .may_be_sample = name_is_no_sidecar,
        .advice = "none ends in .mp4, .mov, .webm, .mkv or .avi; a glob like \"*\" takes others",
    };
    return TW_OK;
}

static bool is_cancelled(void *engine_of_loader)
{
    return ((const engine *)engine_of_loader)->cancelled;
}

static tw_status read_ahead(clip_job *c, uint64_t offset, tw_error *error)
{
    video_worker *w = c->worker;
    if (!w->has_reader) {
        w->has_reader = true;
        TRY(host_reader_open(&w->reader, c->decoder->samples->dataset,
                             (interrupter){is_cancelled, c->decoder->engine}, error));
    }
    /* The packets of other tracks lie between those that are read. */
    bool follows = offset - (c->ahead_start + w->ahead.size) < READ_AHEAD_MIN_BYTES;
    uint64_t wish =
        clamp(follows ? 2 * w->ahead.size : 0, READ_AHEAD_MIN_BYTES, READ_AHEAD_MAX_BYTES);
    size_t size = MIN(wish, c->file.size - offset);
    c->ahead_start = offset;
    buffer_clear(&w->ahead);
    void *to = buffer_extend(&w->ahead, size);
    if (!to) {
        return fail_memory(error);
    }
    return host_reader_read(&w->reader, c->file.object, c->file.offset + offset, size, to, error);
}

static tw_status read_file(void *context, uint64_t offset, size_t size, void *to, tw_error *error)
{
    clip_job *c = context;
    const buffer *ahead = &c->worker->ahead;
    for (size_t done = 0, step = 0; done < size; done += step) {
        if (offset + done - c->ahead_start >= ahead->size) {
            tw_status status = read_ahead(c, offset + done, error);
            c->read_has_failed = status != TW_OK;
            TRY(status);
        }
        size_t within = offset + done - c->ahead_start;
        step = MIN(size - done, ahead->size - within);
        memcpy((char *)to + done, ahead->data + within, step);
    }
    return TW_OK;
}

static tw_status take_frame(void *context, const clip_frame *frame, tw_error *error)
{
    const clip_job *c = context;
    const video_state *s = c->decoder->state;
    crop plan = crop_plan(&s->images, c->key, frame->width, frame->height);
    image_region whole = image_whole(frame->width, frame->height);
    resample_job job = crop_job(&plan, &whole, (uintptr_t)frame->pixels, frame->pitch);
    video_worker *w = c->worker;
    uint64_t size = c->decoder->output_bytes / s->options.frames;
    uint64_t target = c->result + frame->number * size;
    buffer_clear(&w->frame);
    job.target = c->decoder->gpu ? (uintptr_t)buffer_extend(&w->frame, size) : target;
    c->times[frame->number] = frame->seconds;
    if (!job.target || !resample_on_host(&job, &s->format, &w->weights)) {
        return fail_memory(error);
    }
    return c->decoder->gpu
               ? gpu_copy_to_device(target, w->frame.data, size, w->on_gpu.stream, error)
               : TW_OK;
}

static tw_status take_packets(void *context, const undecoded_clip *from, tw_error *error)
{
    clip_job *c = context;
    const video_state *s = c->decoder->state;
    gpu_clip clip = {c->decoder,        s->nvdec, &c->worker->on_gpu, &s->images, &s->format,
                     s->options.frames, c->key,   c->result,          c->times};
    tw_status status = video_decode_on_gpu(&clip, from, error);
    c->is_from_hardware = status == TW_OK;
    if (status == TW_GPU || status == TW_NO_MEMORY) {
        error_prefix(error, "the CPU took over a clip");
        engine_note_fallback(c->decoder->engine, error);
        return error->status = TW_UNSUPPORTED;
    }
    return status;
}

static tw_status read_clip(clip_job *c, const media_input *input, tw_error *error)
{
    const decoder *d = c->decoder;
    video_state *s = d->state;
    void **stream = &c->worker->on_gpu.stream;
    if (d->gpu && !*stream) {
        TRY(gpu_stream_open(stream, error));
    }
    double place = s->images.train ? (double)(mix64(~c->key) >> 11) * 0x1p-53 : 0.5;
    clip_request request = {s->options.frames, s->options.stride, place, take_frame, c};
    if (s->nvdec) {
        request.take_packets = take_packets;
        request.packets_max_bytes =
            MIN(d->engine->budget_bytes / 4 / cpu_pool_workers(&s->pool, d), PACKETS_MAX_BYTES);
    }
    tw_status status = clip_read(&c->worker->clips, &s->av, input, &request, error);
    tw_status waited = d->gpu ? gpu_stream_wait(*stream, status == TW_OK ? error : NULL) : TW_OK;
    TRY(status);
    ++*(c->is_from_hardware ? &s->hardware_clips : &s->cpu_clips);
    return waited;
}

static tw_status decode_sample(const decoder *d, const decode_job *job, uint32_t i, unsigned worker,
                               void *result, void *extra, tw_error *error)
{
    video_state *s = d->state;
    clip_job c = {d, &s->workers[worker], .key = decode_key(job, i), .result = (uintptr_t)result,
                  .times = extra};
    slice file = decode_input(job, i);
    media_input input = {file.size, file.data, read_file, &c, &d->engine->cancelled};
    if (samples_defer(d->samples, d->column)) {
        c.file = samples_locate(d->samples, decode_sample_number(d, job, i), d->column);
        input.size = c.file.size;
        input.bytes = NULL;
        buffer_clear(&c.worker->ahead);
    }
    tw_status status = read_clip(&c, &input, error);
    /* Bytes that fail their checksum are the store's fault, and no sample to be skipped. */
    if (c.read_has_failed && status == TW_CORRUPT) {
        status = error->status = TW_IO;
    }
    return status;
}

static tw_status read_options(video_state *s, const tw_video_options *given, tw_error *error)
{
    tw_video_options *o = &s->options;
    TRY(options_read(o, given, error));
    o->frames = o->frames ? o->frames : DEFAULT_FRAMES;
    o->stride = MAX(o->stride, 1);
    if ((uint64_t)o->frames * o->stride > SPAN_MAX) {
        return fail(error, TW_INVALID, "a clip's frames times its stride may be at most %u",
                    SPAN_MAX);
    }
    TRY(crop_read_options(o->images, &s->images, &s->format, error));
    const tw_images_options *im = &s->images;
    if (im->channels_last || im->views || im->more_views || im->geometry || im->is_mask) {
        return fail(error, TW_INVALID,
                    "`channels_last`, views, `geometry` and masks are not available for video");
    }
    return TW_OK;
}

static tw_status open_nvdec(const decoder *d, video_state *s, tw_error *error)
{
    const char *wish = text_variable("TENSORWELL_VIDEO_DECODER");
    bool wants_cpu = wish && text_matches(slice_of(wish), "cpu");
    if (wish && !wants_cpu && !text_matches(slice_of(wish), "hardware")) {
        return fail(error, TW_INVALID,
                    "TENSORWELL_VIDEO_DECODER is \"%s\"; expected hardware or cpu", wish);
    }
    if (!d->gpu || wants_cpu) {
        return TW_OK;
    }
    tw_error cause;
    uint64_t bytes_max = MIN(d->engine->budget_bytes / 2, NVDEC_MAX_BYTES);
    if (nvdec_open(d->gpu, bytes_max, &s->nvdec, &cause) == TW_OK) {
        /* A worker also spends time on reading its file, without a decoder. */
        s->pool.workers_min = nvdec_concurrency(s->nvdec) + 2;
    } else {
        error_prefix(&cause, "the CPU decodes all videos");
        engine_note_fallback(d->engine, &cause);
    }
    return TW_OK;
}

static tw_status open_video(decoder *d, const tw_loader_options *options, tw_error *error)
{
    video_state *s = d->state = calloc(1, sizeof *s);
    if (!s) {
        return fail_memory(error);
    }
    TRY(read_options(s, options->video, error));
    int64_t frames = s->options.frames;
    const tw_images_options *o = &s->images;
    d->type = (array_type){dtype_named(o->dtype), 4, {frames, 3, o->height, o->width}};
    d->output_bytes = array_bytes(&d->type);
    d->skips_damaged = o->skip_corrupt;
    if (d->output_bytes > CLIP_MAX_BYTES) {
        return fail(error, TW_INVALID, "a clip may take at most 4 GiB; lower its frames or size");
    }
    field times = {"times", TW_KIND_NUMBER, {dtype_named("float64"), 1, {frames}}};
    TRY(schema_add(&d->extras, &times, error));
    TRY(ffmpeg_load(&s->av, s->options.ffmpeg_folder, error));
    TRY(cpu_pool_open(&s->pool, d, decode_sample, error));
    s->pool.writes_to_gpu = d->gpu;
    return open_nvdec(d, s, error);
}

static void close_video(decoder *d)
{
    video_state *s = d->state;
    for (video_worker *w = s->workers; w < s->workers + CPU_WORKERS_MAX; w++) {
        clip_reader_free(&w->clips);
        buffer_free(&w->weights);
        buffer_free(&w->ahead);
        buffer_free(&w->frame);
        gpu_worker_free(&w->on_gpu, d->gpu);
        if (w->has_reader) {
            host_reader_close(&w->reader);
        }
    }
    nvdec_close(s->nvdec);
    cpu_pool_close(&s->pool);
    free(s);
}

static tw_status decode(decoder *d, decode_job *job, tw_error *error)
{
    return cpu_pool_decode(&((video_state *)d->state)->pool, d, job, error);
}

static void add_stats(const decoder *d, tw_loader_stats *stats)
{
    const video_state *s = d->state;
    stats->hardware_clips += s->hardware_clips;
    stats->cpu_clips += s->cpu_clips;
    stats->hardware_frames += s->nvdec ? nvdec_decoded_frames(s->nvdec) : 0;
    cpu_pool_add_stats(&s->pool, stats);
}

const decoder_ops video_decoder = {
    .name = "videos",
    .reads_host_memory = true,
    .reads_on_demand = true,
    .is_slow = true,
    .prefetch_max_bytes = GIB,
    .field_names = VIDEO_EXTENSIONS ";video",
    .is_asked_for = is_asked_for,
    .choose_names = choose_names,
    .open = open_video,
    .close = close_video,
    .take_field = decoder_take_bytes,
    .decode = decode,
    .add_stats = add_stats,
};
