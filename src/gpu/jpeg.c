#include "gpu/jpeg.h"

#include "gpu/driver.h"

#include <nvjpeg.h>
#include <pthread.h>
#include <stdlib.h>

#define NVJPEG_FUNCTIONS(X)                                                                        \
    X(nvjpegCreateEx)                                                                              \
    X(nvjpegGetHardwareDecoderInfo)                                                                \
    X(nvjpegDestroy)                                                                               \
    X(nvjpegSetDeviceMemoryPadding)                                                                \
    X(nvjpegSetPinnedMemoryPadding)                                                                \
    X(nvjpegJpegStateCreate)                                                                       \
    X(nvjpegJpegStateDestroy)                                                                      \
    X(nvjpegDecodeBatchedInitialize)                                                               \
    X(nvjpegDecodeBatched)

/* nvJPEG frees a buffer that must grow, and freeing waits for the whole GPU. */
#define PADDING_BYTES (4 * MIB)

/* Nearly all tiles agree after two. Only a long stretch of one flat colour can need more. */
#define SYNCHRONISE_LAUNCHES 4

/* For each thread that converts colours, in the largest image. */
#define COLOUR_PIXELS 16

typedef struct nvjpeg_functions {
    NVJPEG_FUNCTIONS(LIBRARY_FIELD)
} nvjpeg_functions;

static nvjpeg_functions nvjpeg;
static pthread_once_t load_once = PTHREAD_ONCE_INIT;
static tw_error load_outcome;

/* Two batches on the hardware at once are no faster, each spins a core, and nvJPEG 13.0 can then
 * deadlock. */
static pthread_mutex_t hardware_mutex = PTHREAD_MUTEX_INITIALIZER;

static void load(void)
{
#define SYMBOL(name) LIBRARY_SYMBOL(nvjpeg_functions, name, false)
    static const library_symbol symbols[] = {NVJPEG_FUNCTIONS(SYMBOL)};
    tw_error cause;
    if (driver_load_library("libnvjpeg", symbols, COUNT_OF(symbols), &nvjpeg, &cause) != TW_OK) {
        error_set(&load_outcome, TW_UNSUPPORTED,
                  "there is no nvJPEG (%s); `pip install nvidia-nvjpeg-cu12` brings it",
                  cause.message);
    }
}

static tw_status check(nvjpegStatus_t result, const char *action, tw_error *error)
{
    return result == NVJPEG_STATUS_SUCCESS
               ? TW_OK
               : fail(error, TW_GPU, "nvJPEG cannot %s (its status is %d)", action, (int)result);
}

tw_status jpeg_open(jpeg_decoder *d, unsigned *decoders, tw_error *error)
{
    pthread_once(&load_once, load);
    if (load_outcome.status != TW_OK) {
        return error_copy(error, &load_outcome);
    }
    nvjpegHandle_t handle = NULL;
    /* Interpolating would make the hardware decoder five times as slow. Its pipeline gains a tenth
     * on an idle GPU, but beside a training step it falls behind, and slows the step. */
    *decoders = 0;
    if (nvjpeg.nvjpegCreateEx(NVJPEG_BACKEND_HARDWARE, NULL, NULL,
                              NVJPEG_FLAGS_HW_DECODE_NO_PIPELINE,
                              &handle) != NVJPEG_STATUS_SUCCESS) {
        return TW_OK;
    }
    unsigned engines = 0;
    unsigned cores = 0;
    nvjpeg.nvjpegGetHardwareDecoderInfo(handle, &engines, &cores);
    *decoders = MAX(engines * cores, 1);
    nvjpeg.nvjpegSetDeviceMemoryPadding(PADDING_BYTES, handle);
    nvjpeg.nvjpegSetPinnedMemoryPadding(PADDING_BYTES, handle);
    nvjpegJpegState_t state = NULL;
    tw_status status = check(nvjpeg.nvjpegJpegStateCreate(handle, &state), "start", error);
    if (status != TW_OK) {
        nvjpeg.nvjpegDestroy(handle);
        return status;
    }
    d->library_handle = handle;
    d->state = state;
    return TW_OK;
}

void jpeg_close(jpeg_decoder *d)
{
    if (d->library_handle) {
        nvjpeg.nvjpegJpegStateDestroy(d->state);
        nvjpeg.nvjpegDestroy(d->library_handle);
    }
    buffer_free(&d->arguments);
}

static int compare_jobs(const void *a, const void *b)
{
    size_t left = ((const jpeg_job *)a)->data.size;
    size_t right = ((const jpeg_job *)b)->data.size;
    return (left < right) - (left > right);
}

static tw_status submit(jpeg_decoder *d, jpeg_job *jobs, size_t count, void *stream,
                        tw_error *error)
{
    /* The hardware takes a few images at a time, and waits for the longest of them. */
    qsort(jobs, count, sizeof *jobs, compare_jobs);
    buffer_clear(&d->arguments);
    nvjpegImage_t *targets =
        buffer_extend(&d->arguments, count * (sizeof *targets + sizeof(void *) + sizeof(size_t)));
    if (!targets) {
        return fail_memory(error);
    }
    const unsigned char **data = (void *)(targets + count);
    size_t *sizes = (void *)(data + count);
    for (size_t i = 0; i < count; i++) {
        targets[i] = (nvjpegImage_t){{pointer_to(jobs[i].target)}, {jobs[i].pitch}};
        data[i] = (const unsigned char *)jobs[i].data.data;
        sizes[i] = jobs[i].data.size;
    }
    TRY(check(nvjpeg.nvjpegDecodeBatchedInitialize(d->library_handle, d->state, (int)count, 1,
                                                   NVJPEG_OUTPUT_RGBI),
              "begin a batch", error));
    return check(
        nvjpeg.nvjpegDecodeBatched(d->library_handle, d->state, data, sizes, targets, stream),
        "decode a batch", error);
}

tw_status jpeg_decode(jpeg_decoder *d, jpeg_job *jobs, size_t count, void *stream, tw_error *error)
{
    pthread_mutex_lock(&hardware_mutex);
    tw_status status = submit(d, jobs, count, stream, error);
    /* A failure leaves work on a stream of nvJPEG's own, which would write over the images that
     * another decoder puts there. */
    if (status != TW_OK) {
        driver.cuCtxSynchronize();
    }
    tw_status waited = gpu_stream_wait(stream, status == TW_OK ? error : NULL);
    pthread_mutex_unlock(&hardware_mutex);
    return status == TW_OK ? waited : status;
}

static tw_status find_kernel(const gpu *g, const char *name, void **kernel, tw_error *error)
{
    CUfunction found = NULL;
    CUresult result = driver.cuModuleGetFunction(&found, g->module, name);
    *kernel = found;
    return driver_check(result, "find a kernel", error);
}

tw_status baseline_open(baseline_kernels *k, const gpu *g, tw_error *error)
{
    CUdevice device = 0;
    int multiprocessors = 0;
    driver.cuDeviceGet(&device, g->ordinal);
    driver.cuDeviceGetAttribute(&multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
    k->multiprocessors = (unsigned)MAX(multiprocessors, 1);
    TRY(find_kernel(g, "baseline_synchronise", &k->synchronise, error));
    TRY(find_kernel(g, "baseline_transform", &k->transform, error));
    return find_kernel(g, "baseline_colour", &k->colour, error);
}

static tw_status launch(void *kernel, uint64_t blocks, unsigned jobs, unsigned threads,
                        void **arguments, void *stream, tw_error *error)
{
    return driver_check(driver.cuLaunchKernel(kernel, (unsigned)blocks, jobs, 1, threads, 1, 1, 0,
                                              stream, arguments, NULL),
                        "launch a kernel for images", error);
}

tw_status baseline_launch(const baseline_kernels *k, const baseline_job *jobs, uint64_t address,
                          unsigned count, void *stream, tw_error *error)
{
    uint64_t tiles = 1;
    uint64_t pixels = 1;
    for (const baseline_job *job = jobs; job < jobs + count; job++) {
        tiles = MAX(tiles, divide_up(job->scan_bits / 8, BASELINE_TILE_BYTES));
        pixels = MAX(pixels, (uint64_t)job->x.pixel_count * (uint64_t)job->y.pixel_count);
    }
    int number = 0;
    void *arguments[] = {&address, &number};
    for (; (uint64_t)number < MIN(tiles, SYNCHRONISE_LAUNCHES); number++) {
        TRY(launch(k->synchronise, tiles, count, BASELINE_TILE_PIECES, arguments, stream, error));
    }
    TRY(launch(k->transform, tiles, count, BASELINE_TILE_PIECES, arguments, stream, error));
    return launch(k->colour, divide_up(pixels, COLOUR_PIXELS * BASELINE_COLOUR_THREADS), count,
                  BASELINE_COLOUR_THREADS, arguments, stream, error);
}

tw_status resample_launch(const gpu *g, uint64_t jobs, unsigned count,
                          const resample_format *format, void *stream, tw_error *error)
{
    void *arguments[] = {&jobs, (void *)format};
    uint64_t pixels = (uint64_t)format->width * (uint64_t)format->height;
    return launch(g->resample, divide_up(pixels, RESAMPLE_BLOCK_THREADS), count,
                  RESAMPLE_BLOCK_THREADS, arguments, stream, error);
}
