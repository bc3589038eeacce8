/* A stand-in for libnvcuvid that decodes with libavcodec. A frame that is not handed to the decoder
 * is not decoded either, so skipping one that others depend on shows in the pixels. */
#include "fake_gpu.h"

#include "base/base.h"

#include <cuda.h>
#include <ffnvcodec/dynlink_nvcuvid.h>
#include <libavcodec/avcodec.h>
#include <libavutil/pixdesc.h>

#define SURFACES 32
#define PITCH_ALIGN 256

typedef struct fake_decoder {
    CUVIDDECODECREATEINFO info;
    CUdeviceptr output;
    bool is_mapped;
} fake_decoder;

typedef struct fake_parser {
    CUVIDPARSERPARAMS given;
    AVCodecContext *codec;
    CUVIDEOFORMAT format;
    int pictures;
} fake_parser;

/* The callbacks run on the parser's thread. */
static _Thread_local bool is_submitted;
static _Thread_local const AVFrame *showing;

tcuvidGetDecoderCaps cuvidGetDecoderCaps;
tcuvidCreateDecoder cuvidCreateDecoder;
tcuvidReconfigureDecoder cuvidReconfigureDecoder;
tcuvidDestroyDecoder cuvidDestroyDecoder;
tcuvidDecodePicture cuvidDecodePicture;
tcuvidGetDecodeStatus cuvidGetDecodeStatus;
tcuvidMapVideoFrame64 cuvidMapVideoFrame64;
tcuvidUnmapVideoFrame64 cuvidUnmapVideoFrame64;
tcuvidCreateVideoParser cuvidCreateVideoParser;
tcuvidParseVideoData cuvidParseVideoData;
tcuvidDestroyVideoParser cuvidDestroyVideoParser;

/* About what an H100 answers. */
CUresult cuvidGetDecoderCaps(CUVIDDECODECAPS *pdc)
{
    pdc->bIsSupported = pdc->eCodecType != cudaVideoCodec_H264 || pdc->nBitDepthMinus8 == 0;
    pdc->nNumNVDECs = 1;
    pdc->nMinWidth = pdc->nMinHeight = pdc->eCodecType == cudaVideoCodec_H264 ? 48 : 128;
    pdc->nMaxWidth = pdc->nMaxHeight = 4096;
    pdc->nMaxMBCount = 65536;
    return CUDA_SUCCESS;
}

static size_t pitch_of(const fake_decoder *d)
{
    return align_up(d->info.ulMaxWidth * 2, PITCH_ALIGN);
}

CUresult cuvidCreateDecoder(CUvideodecoder *phDecoder, CUVIDDECODECREATEINFO *pdci)
{
    if (fake_card_has("nvdec_full")) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    fake_decoder *d = *phDecoder = calloc(1, sizeof *d);
    d->info = *pdci;
    return cuMemAlloc(&d->output, pitch_of(d) * pdci->ulMaxHeight * 3 / 2);
}

CUresult cuvidReconfigureDecoder(CUvideodecoder hDecoder,
                                 CUVIDRECONFIGUREDECODERINFO *pDecReconfigParams)
{
    CUVIDDECODECREATEINFO *info = &((fake_decoder *)hDecoder)->info;
    info->ulTargetWidth = pDecReconfigParams->ulTargetWidth;
    info->ulTargetHeight = pDecReconfigParams->ulTargetHeight;
    bool fits =
        info->ulTargetWidth <= info->ulMaxWidth && info->ulTargetHeight <= info->ulMaxHeight;
    return fits ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuvidDestroyDecoder(CUvideodecoder hDecoder)
{
    cuMemFree(((fake_decoder *)hDecoder)->output);
    free(hDecoder);
    return CUDA_SUCCESS;
}

CUresult cuvidDecodePicture(CUvideodecoder hDecoder, CUVIDPICPARAMS *pPicParams)
{
    is_submitted = true;
    return CUDA_SUCCESS;
}

CUresult cuvidGetDecodeStatus(CUvideodecoder hDecoder, int nPicIdx,
                              CUVIDGETDECODESTATUS *pDecodeStatus)
{
    pDecodeStatus->decodeStatus =
        showing->decode_error_flags ? cuvidDecodeStatus_Error_Concealed : cuvidDecodeStatus_Success;
    return CUDA_SUCCESS;
}

/* Writes a plane's samples `step` apart. */
static void copy_plane(const fake_decoder *d, int plane, uint8_t *to, size_t step)
{
    unsigned long extra_bits = d->info.bitDepthMinus8;
    for (int y = 0; y < showing->height >> (plane > 0); y++, to += pitch_of(d)) {
        const void *from = showing->data[plane] + (ptrdiff_t)y * showing->linesize[plane];
        for (size_t x = 0; x < (size_t)showing->width >> (plane > 0); x++) {
            if (extra_bits > 0) {
                uint16_t value = (uint16_t)(((const uint16_t *)from)[x] << (8 - extra_bits));
                memcpy(to + 2 * x * step, &value, sizeof value);
            } else {
                to[x * step] = ((const uint8_t *)from)[x];
            }
        }
    }
}

CUresult cuvidMapVideoFrame64(CUvideodecoder hDecoder, int nPicIdx, unsigned long long *pDevPtr,
                              unsigned *pPitch, CUVIDPROCPARAMS *pVPP)
{
    fake_decoder *d = hDecoder;
    if (d->is_mapped) {
        return CUDA_ERROR_MAP_FAILED;
    }
    size_t luma_bytes = pitch_of(d) * d->info.ulTargetHeight;
    uint8_t *to = fake_resolve(d->output, luma_bytes * 3 / 2, true);
    copy_plane(d, 0, to, 1);
    copy_plane(d, 1, to + luma_bytes, 2);
    copy_plane(d, 2, to + luma_bytes + (d->info.bitDepthMinus8 > 0 ? 2 : 1), 2);
    d->is_mapped = true;
    *pDevPtr = d->output;
    *pPitch = (unsigned)pitch_of(d);
    return CUDA_SUCCESS;
}

CUresult cuvidUnmapVideoFrame64(CUvideodecoder hDecoder, unsigned long long DevPtr)
{
    ((fake_decoder *)hDecoder)->is_mapped = false;
    return CUDA_SUCCESS;
}

static AVCodecContext *open_codec(cudaVideoCodec codec)
{
    const AVCodec *kind = avcodec_find_decoder(codec == cudaVideoCodec_H264   ? AV_CODEC_ID_H264
                                               : codec == cudaVideoCodec_HEVC ? AV_CODEC_ID_HEVC
                                                                              : AV_CODEC_ID_VP9);
    AVCodecContext *context = avcodec_alloc_context3(kind);
    context->max_pixels = 1 << 26;
    avcodec_open2(context, kind, NULL);
    return context;
}

CUresult cuvidCreateVideoParser(CUvideoparser *pObj, CUVIDPARSERPARAMS *pParams)
{
    av_log_set_level(AV_LOG_QUIET);
    fake_parser *p = *pObj = calloc(1, sizeof *p);
    *p = (fake_parser){*pParams, open_codec(pParams->CodecType)};
    return CUDA_SUCCESS;
}

CUresult cuvidDestroyVideoParser(CUvideoparser obj)
{
    avcodec_free_context(&((fake_parser *)obj)->codec);
    free(obj);
    return CUDA_SUCCESS;
}

static bool announce_format(fake_parser *p)
{
    const AVCodecContext *c = p->codec;
    const AVPixFmtDescriptor *pixels = av_pix_fmt_desc_get(c->pix_fmt);
    CUVIDEOFORMAT *f = &p->format;
    if (!pixels || (f->display_area.right == c->width && f->display_area.bottom == c->height)) {
        return pixels;
    }
    *f = (CUVIDEOFORMAT){p->given.CodecType, .min_num_decode_surfaces = 8,
                         .coded_width = (unsigned)align_up((unsigned)c->width, 16),
                         .coded_height = (unsigned)align_up((unsigned)c->height, 16),
                         .display_area = {0, 0, c->width, c->height}};
    f->bit_depth_luma_minus8 = f->bit_depth_chroma_minus8 = (uint8_t)(pixels->comp->depth - 8);
    f->chroma_format =
        pixels->log2_chroma_h ? cudaVideoChromaFormat_420 : cudaVideoChromaFormat_422;
    f->video_signal_description.video_full_range_flag = c->color_range == AVCOL_RANGE_JPEG;
    f->video_signal_description.matrix_coefficients = (uint8_t)c->colorspace;
    return p->given.pfnSequenceCallback(p->given.pUserData, f) > 0;
}

static bool announce_picture(const fake_parser *p, int surface)
{
    CUVIDPICPARAMS picture = {.CurrPicIdx = surface, .intra_pic_flag = p->pictures == 1};
    picture.CodecSpecific.vp9.width = (unsigned)p->codec->width;
    picture.CodecSpecific.vp9.height = (unsigned)p->codec->height;
    is_submitted = false;
    return p->given.pfnDecodePicture(p->given.pUserData, &picture) > 0;
}

/* The first picture is decoded before it is announced, since that is how its format is found. */
static bool take_picture(fake_parser *p, const CUVIDSOURCEDATAPACKET *from)
{
    bool is_first = p->pictures == 0;
    int surface = p->pictures++ % SURFACES;
    if (!is_first && (!announce_picture(p, surface) || !is_submitted)) {
        return true;
    }
    AVPacket packet = {.pts = surface, .data = (uint8_t *)from->payload};
    packet.size = (int)from->payload_size;
    return avcodec_send_packet(p->codec, &packet) >= 0 && announce_format(p) &&
           (!is_first || announce_picture(p, surface));
}

CUresult cuvidParseVideoData(CUvideoparser obj, CUVIDSOURCEDATAPACKET *pPacket)
{
    fake_parser *p = obj;
    bool is_sound = pPacket->flags & CUVID_PKT_ENDOFSTREAM
                        ? avcodec_send_packet(p->codec, NULL) >= 0
                        : take_picture(p, pPacket);
    AVFrame *frame = av_frame_alloc();
    showing = frame;
    while (is_sound && avcodec_receive_frame(p->codec, frame) >= 0) {
        CUVIDPARSERDISPINFO shown = {(int)frame->pts};
        is_sound = p->given.pfnDisplayPicture(p->given.pUserData, &shown) > 0;
    }
    av_frame_free(&frame);
    return is_sound ? CUDA_SUCCESS : CUDA_ERROR_UNKNOWN;
}
