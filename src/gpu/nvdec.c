/* Decodes one clip. The driver's parser takes the frames' bytes, and calls back three times: with
 * the sequence header, for which a decoder is borrowed; with each picture to decode into a
 * *surface*; and with each surface in the order of showing.
 *
 * The container's times have already decided which frames are in the clip. So a disposable frame
 * outside it is not decoded, and no frame is read past its end. The parser's order of showing comes
 * from the stream itself, and must agree with those times. */
#include "gpu/nvdec.h"

#include "base/clock.h"
#include "gpu/nvdec_pool.h"

#include <stdlib.h>

/* The frames that are queued for the engine while the thread waits for an earlier one. */
#define DISPLAY_DELAY 4

static const struct {
    cudaVideoCodec id;

    /* Else each packet shows one frame at once, but may decode none or several. */
    bool reorders;
    bool tells_status;
} codecs[] = {
    [CODEC_H264] = {cudaVideoCodec_H264, true, true},
    [CODEC_HEVC] = {cudaVideoCodec_HEVC, true, true},
    [CODEC_VP9] = {cudaVideoCodec_VP9},
};

struct nvdec {
    CUfunction kernel;
    _Atomic uint64_t decoded_frames;
    nvdec_pool pool;
};

typedef struct run {
    nvdec *nvdec;
    const nvdec_request *request;
    const coded_clip *clip;
    tw_status status; /* of the callbacks */
    tw_error *error;

    CUVIDEOFORMAT format;
    nvdec_decoder *decoder;
    const coded_frame *current; /* that the parser has */
    unsigned pictures;          /* that it has found in that */
    const coded_frame *in_surface[SURFACES_MAX];
    size_t shown;
    int64_t shown_time;
    uint32_t taken;
} run;

tw_status nvdec_open(const gpu *g, uint64_t bytes_max, nvdec **opened, tw_error *error)
{
    CUfunction kernel = NULL;
    TRY(driver_check(driver.cuModuleGetFunction(&kernel, g->module, "yuv_to_rgb"), "find a kernel",
                     error));
    nvdec *n = calloc(1, sizeof *n);
    if (!n) {
        return fail_memory(error);
    }
    tw_status status = nvdec_pool_open(&n->pool, bytes_max, error);
    if (status != TW_OK) {
        free(n);
        return status;
    }
    n->kernel = kernel;
    *opened = n;
    return TW_OK;
}

void nvdec_close(nvdec *n)
{
    if (n) {
        nvdec_pool_close(&n->pool);
    }
    free(n);
}

unsigned nvdec_concurrency(const nvdec *n)
{
    return n->pool.concurrency;
}

uint64_t nvdec_decoded_frames(const nvdec *n)
{
    return n->decoded_frames;
}

static tw_status refuse(tw_error *error, const char *reason)
{
    return fail(error, TW_UNSUPPORTED, "NVDEC does not take the clip: %s", reason);
}

/* After a keyframe of an open GOP come frames that are shown before it, and lack references. */
static bool is_leading(const run *r, const coded_frame *f)
{
    return f->time < r->clip->frames->time;
}

static bool is_skipped(const coded_frame *f)
{
    return f->is_disposable && f->number == NOT_IN_CLIP;
}

static tw_status start_sequence(run *r, const CUVIDEOFORMAT *f, tw_error *error)
{
    if (f->chroma_format != cudaVideoChromaFormat_420 ||
        f->bit_depth_chroma_minus8 != f->bit_depth_luma_minus8) {
        return refuse(error, "its chroma is not 4:2:0");
    }
    if (f->display_area.left != 0 || f->display_area.right != r->clip->width ||
        f->display_area.top != 0 || f->display_area.bottom != r->clip->height) {
        return refuse(error, "its frames differ from the size that the file states");
    }
    decoder_shape shape = {f->codec, f->bit_depth_luma_minus8, f->coded_width, f->coded_height,
                           f->min_num_decode_surfaces + DISPLAY_DELAY};
    if (r->decoder) {
        const CUVIDEOFORMAT *first = &r->format;
        bool is_same = f->coded_width == first->coded_width &&
                       f->coded_height == first->coded_height &&
                       f->bit_depth_luma_minus8 == first->bit_depth_luma_minus8 &&
                       f->min_num_decode_surfaces <= first->min_num_decode_surfaces;
        return is_same ? TW_OK : refuse(error, "its format changes");
    }
    r->format = *f;
    return nvdec_borrow(&r->nvdec->pool, &shape, &r->decoder, error);
}

static tw_status decode_picture(run *r, CUVIDPICPARAMS *p, tw_error *error)
{
    if (!r->decoder || !r->current || p->field_pic_flag ||
        (unsigned)p->CurrPicIdx >= SURFACES_MAX) {
        return refuse(error, "a packet is not one whole frame");
    }
    /* VP9 may change its size with no new sequence. */
    if (r->clip->codec == CODEC_VP9 && (p->CodecSpecific.vp9.width != (unsigned)r->clip->width ||
                                        p->CodecSpecific.vp9.height != (unsigned)r->clip->height)) {
        return refuse(error, "its size changes");
    }
    /* With intra refresh, a keyframe only starts a row of frames that become right bit by bit. */
    if (codecs[r->clip->codec].reorders && r->current == r->clip->frames && !p->intra_pic_flag) {
        return refuse(error, "its keyframe depends on other frames");
    }
    r->pictures++;
    r->in_surface[p->CurrPicIdx] = r->current;
    if (is_skipped(r->current)) {
        return TW_OK;
    }
    r->nvdec->decoded_frames++;
    return driver_check(cuvid.cuvidDecodePicture(r->decoder->handle, p), "decode a frame on NVDEC",
                        error);
}

/* Mapping would wait too, but does not report damage. */
static tw_status wait_for_picture(const run *r, int surface, tw_error *error)
{
    CUVIDGETDECODESTATUS s = {0};
    for (int64_t start_ns = monotonic_ns(); !*r->request->cancelled; gpu_pause(start_ns)) {
        TRY(driver_check(cuvid.cuvidGetDecodeStatus(r->decoder->handle, surface, &s),
                         "ask NVDEC about a frame", error));
        if (s.decodeStatus != cuvidDecodeStatus_InProgress) {
            return s.decodeStatus == cuvidDecodeStatus_Success
                       ? TW_OK
                       : refuse(error, "a frame is damaged");
        }
    }
    return fail_cancelled(error);
}

/* The next frame reaches the mapped memory on the same stream, so the kernel need not be done. */
static tw_status take_picture(run *r, const coded_frame *f, int surface, tw_error *error)
{
    CUVIDPROCPARAMS how = {.progressive_frame = 1, .output_stream = r->request->stream};
    unsigned long long address = 0;
    unsigned pitch = 0;
    TRY(driver_check(
        cuvid.cuvidMapVideoFrame64(r->decoder->handle, surface, &address, &pitch, &how),
        "take a frame from NVDEC", error));
    nvdec_frame frame = {f,
                         {address, address + (uint64_t)pitch * r->decoder->now.height, pitch,
                          r->clip->width, r->clip->height, r->decoder->now.extra_bits > 0},
                         r->format.video_signal_description.matrix_coefficients,
                         r->format.video_signal_description.video_full_range_flag};
    tw_status status = r->request->take(r->request->context, &frame, error);
    cuvid.cuvidUnmapVideoFrame64(r->decoder->handle, address);
    return status;
}

static tw_status show_picture(run *r, int surface, tw_error *error)
{
    if ((unsigned)surface >= SURFACES_MAX || !r->in_surface[surface] ||
        r->shown == r->clip->count) {
        return refuse(error, "it shows a frame that it does not have");
    }
    bool reorders = codecs[r->clip->codec].reorders;
    const coded_frame *f = reorders ? r->in_surface[surface] : &r->clip->frames[r->shown];
    r->shown++;
    if (is_leading(r, f)) {
        return TW_OK;
    }
    if (f->time <= r->shown_time || (f->number != NOT_IN_CLIP && f->number != r->taken)) {
        return refuse(error, "its times are not in the order of its frames");
    }
    r->shown_time = f->time;
    if (codecs[r->clip->codec].tells_status && !is_skipped(f)) {
        TRY(wait_for_picture(r, surface, error));
    }
    if (f->number == NOT_IN_CLIP) {
        return TW_OK;
    }
    r->taken++;
    return take_picture(r, f, surface, error);
}

/* The parser may go on after a callback has failed. This one answers with the surfaces to use. */
static int on_sequence(void *context, CUVIDEOFORMAT *format)
{
    run *r = context;
    r->status = r->status == TW_OK ? start_sequence(r, format, r->error) : r->status;
    return r->status == TW_OK ? (int)r->decoder->most.surfaces : 0;
}

static int on_picture(void *context, CUVIDPICPARAMS *picture)
{
    run *r = context;
    r->status = r->status == TW_OK ? decode_picture(r, picture, r->error) : r->status;
    return r->status == TW_OK;
}

static int on_display(void *context, CUVIDPARSERDISPINFO *shown)
{
    run *r = context;
    r->status = r->status == TW_OK ? show_picture(r, shown->picture_index, r->error) : r->status;
    return r->status == TW_OK;
}

static tw_status parse(run *r, CUvideoparser parser, CUVIDSOURCEDATAPACKET packet, tw_error *error)
{
    if (*r->request->cancelled) {
        return fail_cancelled(error);
    }
    CUresult result = cuvid.cuvidParseVideoData(parser, &packet);
    TRY(r->status);
    return result == CUDA_SUCCESS ? TW_OK : refuse(error, "a packet is damaged");
}

static tw_status parse_all(run *r, CUvideoparser parser, tw_error *error)
{
    const coded_clip *clip = r->clip;
    bool reorders = codecs[clip->codec].reorders;
    const unsigned char *bytes = (const void *)clip->bytes;
    uint32_t wanted = 0;
    for (const coded_frame *f = clip->frames; f < clip->frames + clip->count; bytes += f++->size) {
        r->current = f;
        r->pictures = 0;
        wanted += f->number != NOT_IN_CLIP;
        TRY(parse(r, parser, (CUVIDSOURCEDATAPACKET){CUVID_PKT_ENDOFPICTURE, f->size, bytes},
                  error));
        if (reorders && r->pictures != 1 && !is_leading(r, f)) {
            return refuse(error, "a packet is not one whole frame");
        }
    }
    r->current = NULL;
    TRY(parse(r, parser, (CUVIDSOURCEDATAPACKET){CUVID_PKT_ENDOFSTREAM}, error));
    bool is_whole = r->taken == wanted && (reorders || r->shown == clip->count);
    return is_whole ? TW_OK : refuse(error, "it shows fewer frames than it has packets");
}

tw_status nvdec_decode(nvdec *n, const nvdec_request *request, tw_error *error)
{
    run r = {n, request, request->clip, .error = error, .shown_time = INT64_MIN};
    CUVIDPARSERPARAMS parameters = {.CodecType = codecs[r.clip->codec].id,
                                    .ulMaxNumDecodeSurfaces = 1, /* until the sequence header */
                                    .ulMaxDisplayDelay = DISPLAY_DELAY,
                                    .pUserData = &r,
                                    .pfnSequenceCallback = on_sequence,
                                    .pfnDecodePicture = on_picture,
                                    .pfnDisplayPicture = on_display};
    CUvideoparser parser = NULL;
    TRY(driver_check(cuvid.cuvidCreateVideoParser(&parser, &parameters),
                     "create a parser for NVDEC", error));
    tw_status status = parse_all(&r, parser, error);
    cuvid.cuvidDestroyVideoParser(parser);
    tw_status waited = gpu_stream_wait(request->stream, status == TW_OK ? error : NULL);
    if (r.decoder) {
        nvdec_give_back(&n->pool, r.decoder, status == TW_GPU);
    }
    return status == TW_OK ? waited : status;
}

tw_status nvdec_convert(const nvdec *n, const yuv_job *job, void *stream, tw_error *error)
{
    void *arguments[] = {(void *)job};
    unsigned across = (unsigned)divide_up((unsigned)job->width, YUV_BLOCK_SIDE);
    unsigned down = (unsigned)divide_up((unsigned)job->height, YUV_BLOCK_SIDE);
    return driver_check(driver.cuLaunchKernel(n->kernel, across, down, 1, YUV_BLOCK_SIDE,
                                              YUV_BLOCK_SIDE, 1, 0, stream, arguments, NULL),
                        "launch the kernel for colours", error);
}
