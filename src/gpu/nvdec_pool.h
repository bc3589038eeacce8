/* libnvcuvid's functions, and the decoders that nvdec.c borrows for each clip. */
#pragma once

#include "gpu/driver.h"

#include <ffnvcodec/dynlink_nvcuvid.h>

#include <pthread.h>

#define CUVID_FUNCTIONS(X)                                                                         \
    X(cuvidGetDecoderCaps)                                                                         \
    X(cuvidCreateDecoder)                                                                          \
    X(cuvidReconfigureDecoder)                                                                     \
    X(cuvidDestroyDecoder)                                                                         \
    X(cuvidDecodePicture)                                                                          \
    X(cuvidGetDecodeStatus)                                                                        \
    X(cuvidMapVideoFrame64)                                                                        \
    X(cuvidUnmapVideoFrame64)                                                                      \
    X(cuvidCreateVideoParser)                                                                      \
    X(cuvidParseVideoData)                                                                         \
    X(cuvidDestroyVideoParser)

#define CUVID_FIELD(name) t##name *(name);
typedef struct cuvid_functions {
    CUVID_FUNCTIONS(CUVID_FIELD)
} cuvid_functions;

extern cuvid_functions cuvid;

#define DECODERS_MAX 64
#define SURFACES_MAX 32
#define EXTRA_BITS_MAX 4

/* What a video asks of a decoder, or the most that a decoder offers. */
typedef struct decoder_shape {
    cudaVideoCodec codec;
    unsigned extra_bits; /* of a sample, beyond 8 */
    unsigned width;      /* as coded */
    unsigned height;
    unsigned surfaces; /* frames that it holds */
} decoder_shape;

typedef struct nvdec_decoder {
    /* Its borrower's. */
    CUvideodecoder handle;
    decoder_shape now;

    /* Under the pool's mutex. */
    decoder_shape most;
    uint64_t bytes; /* 0 for an empty slot */
    bool is_lent;
    uint64_t last_loan;
} nvdec_decoder;

/* Of the card, for one codec and depth. */
typedef struct abilities {
    bool is_known;
    CUVIDDECODECAPS caps;
} abilities;

typedef struct nvdec_pool {
    uint64_t bytes_max;
    unsigned concurrency; /* the most decoders that are lent at once */

    /* Under `mutex`. */
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    abilities known[cudaVideoCodec_NumCodecs][EXTRA_BITS_MAX + 1];
    uint64_t bytes;
    uint64_t loans; /* so far */
    unsigned lent;
    bool is_creating;
    nvdec_decoder decoders[DECODERS_MAX];
} nvdec_pool;

/* After a failure there is nothing to close. */
tw_status nvdec_pool_open(nvdec_pool *p, uint64_t bytes_max, tw_error *error);
void nvdec_pool_close(nvdec_pool *p);

/* Lends a decoder that is set up for the shape, and waits for one if it must. */
tw_status nvdec_borrow(nvdec_pool *p, const decoder_shape *shape, nvdec_decoder **lent,
                       tw_error *error);

void nvdec_give_back(nvdec_pool *p, nvdec_decoder *d, bool destroy);
