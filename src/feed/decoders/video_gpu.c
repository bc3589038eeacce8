/* One kernel converts the part of each frame that the crop needs into a scratch area, as upright
 * RGB. Whenever that area is full, the images' kernel resamples its frames into the batch. The area
 * starts with that kernel's jobs. */
#include "feed/decoders/video_gpu.h"

#include "gpu/jpeg.h"

/* Unless one frame is larger. */
#define SCRATCH_BYTES (8 * MIB)
#define LAUNCH_FRAMES 64
#define JOBS_BYTES align_up(LAUNCH_FRAMES * sizeof(resample_job), BATCH_ALIGN)

typedef struct conversion {
    const gpu_clip *clip;
    const undecoded_clip *from;
    crop plan;
    image_region region;
    yuv_job job;
    uint64_t frame_bytes; /* in the scratch area */
} conversion;

static tw_status resample_frames(const gpu_clip *clip, tw_error *error)
{
    gpu_worker *w = clip->worker;
    if (w->jobs.failed) {
        return fail_memory(error);
    }
    unsigned count = (unsigned)BUFFER_COUNT(w->jobs, resample_job);
    TRY(gpu_copy_to_device(w->scratch.address, w->jobs.data, w->jobs.size, w->stream, error));
    buffer_clear(&w->jobs);
    return resample_launch(clip->decoder->gpu, w->scratch.address, count, clip->format, w->stream,
                           error);
}

/* By the whole frame, since growing the area waits for the whole GPU. */
static tw_status reserve_scratch(const gpu_clip *clip, const yuv_frame *f, tw_error *error)
{
    const decoder *d = clip->decoder;
    uint64_t whole_bytes = align_up(3 * (uint64_t)f->width * (uint64_t)f->height, BATCH_ALIGN);
    return device_reserve(d->gpu, &clip->worker->scratch,
                          JOBS_BYTES + MAX(whole_bytes, SCRATCH_BYTES), error);
}

static tw_status take_frame(void *context, const nvdec_frame *frame, tw_error *error)
{
    conversion *c = context;
    const gpu_clip *clip = c->clip;
    gpu_worker *w = clip->worker;
    uint32_t number = frame->coded->number;
    if (number == 0) {
        TRY(clip_find_colours(c->from, frame, &c->job.colours, error));
        TRY(reserve_scratch(clip, &frame->pixels, error));
    }
    uint64_t place = JOBS_BYTES + BUFFER_COUNT(w->jobs, resample_job) * c->frame_bytes;
    c->job.frame = frame->pixels;
    c->job.target = w->scratch.address + place;
    TRY(nvdec_convert(clip->nvdec, &c->job, w->stream, error));
    resample_job job = crop_job(&c->plan, &c->region, c->job.target, 3 * (uint64_t)c->job.width);
    job.target = clip->result + number * (clip->decoder->output_bytes / clip->frames);
    buffer_append(&w->jobs, &job, sizeof job);
    clip->times[number] = (double)frame->coded->time * c->from->seconds_per_unit;
    bool is_full = BUFFER_COUNT(w->jobs, resample_job) == LAUNCH_FRAMES ||
                   place + 2 * c->frame_bytes > w->scratch.size;
    return is_full || number + 1 == clip->frames ? resample_frames(clip, error) : TW_OK;
}

tw_status video_decode_on_gpu(const gpu_clip *clip, const undecoded_clip *from, tw_error *error)
{
    const coded_clip *coded = &from->packets->clip;
    bool lies = from->quarter_turns % 2 == 1;
    uint32_t width = (uint32_t)(lies ? coded->height : coded->width);
    uint32_t height = (uint32_t)(lies ? coded->width : coded->height);
    conversion c = {clip, from, crop_plan(clip->images, clip->key, width, height)};
    c.region = crop_needs(clip->images, &c.plan);
    c.region.shrink = 1;
    c.job = (yuv_job){.quarter_turns = (int)from->quarter_turns,
                      .left = c.region.x.start,
                      .top = c.region.y.start,
                      .width = c.region.x.end - c.region.x.start,
                      .height = c.region.y.end - c.region.y.start};
    c.frame_bytes = align_up(3 * (uint64_t)c.job.width * (uint64_t)c.job.height, BATCH_ALIGN);
    gpu_worker *w = clip->worker;
    buffer_clear(&w->jobs);
    nvdec_request request = {coded, w->stream, &clip->decoder->engine->cancelled, take_frame, &c};
    return nvdec_decode(clip->nvdec, &request, error);
}

void gpu_worker_free(gpu_worker *w, const gpu *g)
{
    device_free(g, &w->scratch);
    gpu_stream_close(w->stream);
    buffer_free(&w->jobs);
}
