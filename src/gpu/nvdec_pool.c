/* Creating a decoder takes longer than decoding a clip, and destroying one waits for the whole GPU.
 * So decoders are kept, and one serves every video of its codec and depth that is no larger than
 * it. A new one is made if none that fits is idle, but only one at a time, as the driver makes no
 * more. If there is no room for that, an idle one of another shape goes, but only if it is *stale*,
 * or if waiting would bring none that fits. */
#include "gpu/nvdec_pool.h"

/* An engine idles while its clip's thread parses, or waits for a frame. */
#define CLIPS_PER_ENGINE 3

/* Sizes are rounded up to these, so that similar videos share a decoder. */
#define SIDE_STEP 128
#define SURFACES_STEP 4

#define OUTPUT_SURFACES 1
#define STALE_LOANS 1024

cuvid_functions cuvid;

static pthread_once_t load_once = PTHREAD_ONCE_INIT;
static tw_error load_outcome;

static void load(void)
{
#define SYMBOL(name) LIBRARY_SYMBOL(cuvid_functions, name, false)
    static const library_symbol symbols[] = {CUVID_FUNCTIONS(SYMBOL)};
    tw_error cause;
    if (library_load("libnvcuvid.so.1", symbols, COUNT_OF(symbols), &cuvid, &cause) != TW_OK) {
        error_set(&load_outcome, TW_UNSUPPORTED,
                  "the driver's libnvcuvid is missing (%s); a container gets it with "
                  "NVIDIA_DRIVER_CAPABILITIES=compute,utility,video",
                  cause.message);
    }
}

/* Asking the driver takes about as long as decoding a clip. */
static tw_status find_abilities(nvdec_pool *p, const decoder_shape *s, CUVIDDECODECAPS *caps,
                                tw_error *error)
{
    if (s->extra_bits > EXTRA_BITS_MAX) {
        return fail(error, TW_UNSUPPORTED, "NVDEC lacks the depth");
    }
    abilities *a = &p->known[s->codec][s->extra_bits];
    CUresult result = CUDA_SUCCESS;
    pthread_mutex_lock(&p->mutex);
    if (!a->is_known) {
        a->caps = (CUVIDDECODECAPS){s->codec, cudaVideoChromaFormat_420, s->extra_bits};
        result = cuvid.cuvidGetDecoderCaps(&a->caps);
        a->is_known = result == CUDA_SUCCESS;
    }
    *caps = a->caps;
    pthread_mutex_unlock(&p->mutex);
    TRY(driver_check(result, "ask what NVDEC decodes", error));
    return caps->bIsSupported ? TW_OK : fail(error, TW_UNSUPPORTED, "NVDEC lacks the codec");
}

tw_status nvdec_pool_open(nvdec_pool *p, uint64_t bytes_max, tw_error *error)
{
    *p = (nvdec_pool){bytes_max, .mutex = PTHREAD_MUTEX_INITIALIZER,
                      .changed = PTHREAD_COND_INITIALIZER};
    pthread_once(&load_once, load);
    if (load_outcome.status != TW_OK) {
        return error_copy(error, &load_outcome);
    }
    CUVIDDECODECAPS caps;
    TRY(find_abilities(p, &(decoder_shape){cudaVideoCodec_H264}, &caps, error));
    p->concurrency =
        (unsigned)clamp((uint64_t)CLIPS_PER_ENGINE * caps.nNumNVDECs, 4, DECODERS_MAX / 2);
    return TW_OK;
}

void nvdec_pool_close(nvdec_pool *p)
{
    for (size_t i = 0; i < DECODERS_MAX; i++) {
        if (p->decoders[i].handle) {
            cuvid.cuvidDestroyDecoder(p->decoders[i].handle);
        }
    }
}

static bool holds(const CUVIDDECODECAPS *caps, const decoder_shape *s)
{
    return s->width >= caps->nMinWidth && s->width <= caps->nMaxWidth &&
           s->height >= caps->nMinHeight && s->height <= caps->nMaxHeight &&
           divide_up(s->width, 16) * divide_up(s->height, 16) <= caps->nMaxMBCount;
}

/* Beside its pixels, a surface has motion vectors of up to a third of their size. */
static uint64_t shape_bytes(const decoder_shape *s)
{
    uint64_t frame_bytes = (uint64_t)s->width * s->height * (s->extra_bits > 0 ? 4 : 2);
    return frame_bytes * (s->surfaces + OUTPUT_SURFACES);
}

/* The shape of a new decoder for a video. */
static tw_status choose_shape(nvdec_pool *p, const decoder_shape *video, decoder_shape *roomy,
                              tw_error *error)
{
    CUVIDDECODECAPS caps;
    TRY(find_abilities(p, video, &caps, error));
    if (!holds(&caps, video) || video->surfaces > SURFACES_MAX) {
        return fail(error, TW_UNSUPPORTED, "NVDEC takes no frames of %ux%u", video->width,
                    video->height);
    }
    *roomy = *video;
    roomy->width = (unsigned)align_up(video->width, SIDE_STEP);
    roomy->height = (unsigned)align_up(video->height, SIDE_STEP);
    roomy->surfaces = (unsigned)align_up(video->surfaces, SURFACES_STEP);
    if (!holds(&caps, roomy) || shape_bytes(roomy) > p->bytes_max) {
        *roomy = *video;
    }
    if (shape_bytes(roomy) > p->bytes_max) {
        return fail(error, TW_UNSUPPORTED, "NVDEC's frames do not fit the memory budget");
    }
    return TW_OK;
}

static bool fits(const decoder_shape *most, const decoder_shape *s)
{
    return most->codec == s->codec && most->extra_bits == s->extra_bits &&
           most->width >= s->width && most->height >= s->height && most->surfaces >= s->surfaces;
}

/* The frames come out as they are coded, with no crop and no scaling. */
static tw_status create(nvdec_pool *p, nvdec_decoder *d, tw_error *error)
{
    const decoder_shape *s = &d->most;
    CUVIDDECODECREATEINFO info = {
        .CodecType = s->codec,
        .ChromaFormat = cudaVideoChromaFormat_420,
        .bitDepthMinus8 = s->extra_bits,
        .OutputFormat = s->extra_bits ? cudaVideoSurfaceFormat_P016 : cudaVideoSurfaceFormat_NV12,
        .ulCreationFlags = cudaVideoCreate_PreferCUVID,
        .ulNumDecodeSurfaces = s->surfaces,
        .ulNumOutputSurfaces = OUTPUT_SURFACES,
    };
    info.ulWidth = info.ulMaxWidth = info.ulTargetWidth = s->width;
    info.ulHeight = info.ulMaxHeight = info.ulTargetHeight = s->height;
    d->now = *s;
    CUresult result = cuvid.cuvidCreateDecoder(&d->handle, &info);
    d->handle = result == CUDA_SUCCESS ? d->handle : NULL;
    pthread_mutex_lock(&p->mutex);
    p->is_creating = false;
    pthread_cond_broadcast(&p->changed);
    pthread_mutex_unlock(&p->mutex);
    return driver_check(result, "create a decoder on NVDEC", error);
}

static tw_status resize(nvdec_decoder *d, const decoder_shape *s, tw_error *error)
{
    if (d->now.width == s->width && d->now.height == s->height) {
        return TW_OK;
    }
    CUVIDRECONFIGUREDECODERINFO info = {s->width, s->height, s->width, s->height, d->most.surfaces};
    info.display_area.right = (short)s->width;
    info.display_area.bottom = (short)s->height;
    d->now = *s;
    return driver_check(cuvid.cuvidReconfigureDecoder(d->handle, &info),
                        "resize a decoder on NVDEC", error);
}

/* What the pool holds, as one video sees it. */
typedef struct survey {
    nvdec_decoder *fitting; /* the best one that is idle */
    nvdec_decoder *oldest;  /* of the idle ones */
    nvdec_decoder *empty;
    bool will_fit; /* one that is lent fits */
} survey;

/* One that need not be resized is best, and then the smallest. */
static uint64_t cost(const nvdec_decoder *d, const decoder_shape *s)
{
    return d->now.width == s->width && d->now.height == s->height ? 0 : d->bytes;
}

static survey look_around(nvdec_pool *p, const decoder_shape *s)
{
    survey found = {0};
    for (nvdec_decoder *d = p->decoders; d < p->decoders + DECODERS_MAX; d++) {
        if (d->bytes == 0) {
            found.empty = d;
        } else if (d->is_lent) {
            found.will_fit |= fits(&d->most, s);
        } else if (fits(&d->most, s)) {
            found.fitting =
                found.fitting && cost(found.fitting, s) <= cost(d, s) ? found.fitting : d;
        } else if (!found.oldest || d->last_loan < found.oldest->last_loan) {
            found.oldest = d;
        }
    }
    return found;
}

static void lend(nvdec_pool *p, nvdec_decoder *d)
{
    d->is_lent = true;
    d->last_loan = p->loans++;
    p->lent++;
}

/* Gives a decoder that fits, or a slot for a new one, or else one that must go first. */
static nvdec_decoder *wait_for_one(nvdec_pool *p, const decoder_shape *video,
                                   const decoder_shape *roomy)
{
    for (;; pthread_cond_wait(&p->changed, &p->mutex)) {
        if (p->lent == p->concurrency) {
            continue;
        }
        survey found = look_around(p, video);
        if (found.fitting) {
            return found.fitting;
        }
        if (p->is_creating) {
            continue;
        }
        if (found.empty && p->bytes + shape_bytes(roomy) <= p->bytes_max) {
            *found.empty = (nvdec_decoder){.most = *roomy, .bytes = shape_bytes(roomy)};
            p->bytes += found.empty->bytes;
            p->is_creating = true;
            return found.empty;
        }
        if (found.oldest && (!found.will_fit || p->loans - found.oldest->last_loan > STALE_LOANS)) {
            return found.oldest;
        }
    }
}

tw_status nvdec_borrow(nvdec_pool *p, const decoder_shape *shape, nvdec_decoder **lent,
                       tw_error *error)
{
    decoder_shape roomy;
    TRY(choose_shape(p, shape, &roomy, error));
    nvdec_decoder *d = NULL;
    do {
        if (d) {
            nvdec_give_back(p, d, true);
        }
        pthread_mutex_lock(&p->mutex);
        d = wait_for_one(p, shape, &roomy);
        lend(p, d);
        pthread_mutex_unlock(&p->mutex);
    } while (!fits(&d->most, shape));
    tw_status status = d->handle ? TW_OK : create(p, d, error);
    status = status == TW_OK ? resize(d, shape, error) : status;
    if (status != TW_OK) {
        nvdec_give_back(p, d, true);
        return status;
    }
    *lent = d;
    return TW_OK;
}

void nvdec_give_back(nvdec_pool *p, nvdec_decoder *d, bool destroy)
{
    if (destroy && d->handle) {
        cuvid.cuvidDestroyDecoder(d->handle);
    }
    pthread_mutex_lock(&p->mutex);
    if (destroy) {
        p->bytes -= d->bytes;
        *d = (nvdec_decoder){0};
    }
    d->is_lent = false;
    p->lent--;
    pthread_cond_broadcast(&p->changed);
    pthread_mutex_unlock(&p->mutex);
}
