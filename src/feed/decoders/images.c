#include "feed/decoders/images.h"

#include "base/clock.h"
#include "base/threads.h"
#include "feed/decoders/crop.h"
#include "feed/decoders/image_file.h"
#include "feed/decoders/resample.h"
#include "gpu/jpeg.h"

#include <stdlib.h>

/* Enough that one batch is always ready for the hardware decoder, which takes one at a time. */
#define DESKS 3

/* What one launch takes, unless a single picture is larger. */
#define SCRATCH_BYTES (256 * MIB)
#define LAUNCH_PICTURES 4096
#define PITCH_ALIGN 16
#define PICTURE_ALIGN 256

/* On the CPU, each worker keeps a buffer for small pictures. Larger ones wait for their turn. */
#define KEPT_MIN_BYTES MIB
#define KEPT_MAX_BYTES (32 * MIB)

/* As TENSORWELL_JPEG_DECODER names them. */
typedef enum decoder {
    BY_HARDWARE,
    BY_CUDA,
    BY_CPU,
    DECODERS,
} decoder;

typedef struct item {
    slice data;
    picture_facts facts;
    uint64_t place; /* in the scratch area */
    char *flaw;     /* why it does not decode, or NULL */
} item;

/* All that decoding one batch needs. */
typedef struct desk {
    images *images;
    bool taken;
    void *stream;
    jpeg_decoder nvjpeg;
    device_memory scratch;
    buffer pixels[THREADS_MAX];
    buffer weights[THREADS_MAX];

    /* The batch in hand. */
    pthread_t thread;
    uint64_t seed;
    const tw_batch *from;
    tw_batch *to;
    item *items;
    buffer on_cpu; /* items, a pointer each */
    buffer jobs;
    buffer front; /* what lies before the pictures in the batch's memory */
} desk;

struct images {
    tw_images_options options;
    resample_format format;
    array_type type;
    const gpu *gpu;
    engine *engine;
    const samples *samples;
    uint64_t kept_bytes;      /* by one worker */
    uint64_t large_bytes_max; /* of the larger pictures in hand, unless there is only one */
    _Atomic uint64_t decoded[DECODERS];
    _Atomic int64_t helpers_cpu_ns;

    pthread_mutex_t mutex;
    pthread_cond_t freed;
    pthread_cond_t room;
    uint64_t large_bytes;
    desk desks[DESKS];
};

static tw_status open_desks(images *im, tw_error *error)
{
    static const char *const names[] = {"hardware", "cuda", "cpu"};
    const char *wish = getenv("TENSORWELL_JPEG_DECODER");
    decoder best = BY_HARDWARE;
    while (wish && wish[0] && best < DECODERS && strcmp(wish, names[best]) != 0) {
        best++;
    }
    if (best == DECODERS) {
        return fail(error, TW_INVALID,
                    "TENSORWELL_JPEG_DECODER is \"%s\"; expected hardware, cuda or cpu", wish);
    }
    for (desk *d = im->desks; d < im->desks + DESKS; d++) {
        d->images = im;
        TRY(im->gpu ? gpu_stream_open(&d->stream, error) : TW_OK);
        tw_error cause;
        if (im->gpu && best != BY_CPU &&
            jpeg_open(&d->nvjpeg, best == BY_HARDWARE, &cause) != TW_OK) {
            error_prefix(&cause, "the CPU decodes all pictures");
            engine_note_fallback(im->engine, &cause);
            best = BY_CPU;
        }
    }
    return TW_OK;
}

tw_status images_open(const tw_images_options *options, const gpu *g, engine *e, const samples *s,
                      images **opened, tw_error *error)
{
    images *im = *opened = malloc(sizeof *im);
    if (!im) {
        return fail_memory(error);
    }
    uint64_t workers = clamp(thread_cores(), 1, THREADS_MAX);
    *im = (images){.gpu = g,
                   .engine = e,
                   .samples = s,
                   .kept_bytes =
                       clamp(e->budget_bytes / 8 / DESKS / workers, KEPT_MIN_BYTES, KEPT_MAX_BYTES),
                   .large_bytes_max = e->budget_bytes / 4,
                   .room = PTHREAD_COND_INITIALIZER,
                   .mutex = PTHREAD_MUTEX_INITIALIZER,
                   .freed = PTHREAD_COND_INITIALIZER};
    TRY(crop_read_options(options, &im->options, &im->format, error));
    im->type =
        (array_type){dtype_named(im->options.dtype), 3, {3, im->format.height, im->format.width}};
    return open_desks(im, error);
}

void images_close(images *im)
{
    for (size_t i = 0; im && i < DESKS; i++) {
        desk *d = &im->desks[i];
        jpeg_close(&d->nvjpeg);
        device_free(im->gpu, &d->scratch);
        gpu_stream_close(d->stream);
        for (size_t worker = 0; worker < THREADS_MAX; worker++) {
            buffer_free(&d->pixels[worker]);
            buffer_free(&d->weights[worker]);
        }
        buffer_free(&d->on_cpu);
        buffer_free(&d->jobs);
        buffer_free(&d->front);
    }
    free(im);
}

uint64_t images_bytes(const images *im)
{
    return array_bytes(&im->type);
}

void images_get_stats(const images *im, tw_loader_stats *stats)
{
    stats->hardware_images = im->decoded[BY_HARDWARE];
    stats->cuda_images = im->decoded[BY_CUDA];
    stats->cpu_images = im->decoded[BY_CPU];
    stats->cpu_seconds += (double)im->helpers_cpu_ns / NS_PER_S;
}

/* ---- One picture ---- */

/* Damage is the item's own matter, until the batch is put together. */
static tw_status note_flaw(item *it, tw_status status, tw_error *error)
{
    if (status != TW_CORRUPT) {
        return status;
    }
    it->flaw = strdup(error->message);
    return it->flaw ? TW_OK : fail_memory(error);
}

static uint64_t pitch_of(const item *it)
{
    return it->facts.suits_gpu ? align_up(3 * (uint64_t)it->facts.width, PITCH_ALIGN)
                               : 3 * (uint64_t)it->facts.width;
}

static resample_job plan(const desk *d, const item *it, uint64_t pixels, uint64_t position)
{
    const images *im = d->images;
    uint64_t sample = (uint64_t)d->from->view.index[it - d->items];
    resample_job job;
    crop_plan(&im->options, mix64(mix64(d->seed + 3) + sample), it->facts.width, it->facts.height,
              pixels, pitch_of(it), &job);
    job.target = (uintptr_t)d->to->view.data + position * images_bytes(im);
    return job;
}

static tw_status deliver_pixels(desk *d, unsigned worker, const item *it, tw_error *error)
{
    const images *im = d->images;
    const char *pixels = d->pixels[worker].data;
    if (!im->gpu) {
        resample_job job = plan(d, it, (uintptr_t)pixels, (uint64_t)(it - d->items));
        return resample_on_host(&job, &im->format, &d->weights[worker]) ? TW_OK
                                                                        : fail_memory(error);
    }
    gpu_enter(im->gpu);
    tw_status status = gpu_copy_to_device(d->scratch.address + it->place, pixels,
                                          pitch_of(it) * it->facts.height, d->stream, error);
    gpu_leave(im->gpu);
    return status;
}

static void take_room(images *im, uint64_t bytes)
{
    pthread_mutex_lock(&im->mutex);
    while (im->large_bytes > 0 && im->large_bytes + bytes > im->large_bytes_max) {
        pthread_cond_wait(&im->room, &im->mutex);
    }
    im->large_bytes += bytes;
    pthread_mutex_unlock(&im->mutex);
}

static void give_room(images *im, uint64_t bytes)
{
    pthread_mutex_lock(&im->mutex);
    im->large_bytes -= bytes;
    pthread_cond_broadcast(&im->room);
    pthread_mutex_unlock(&im->mutex);
}

static tw_status decode_item(desk *d, unsigned worker, item *it, tw_error *error)
{
    TRY(d->images->engine->cancelled ? fail_cancelled(error) : TW_OK);
    int64_t start_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    it->facts.suits_gpu = false;
    tw_status status = picture_decode(it->data, &d->pixels[worker], error);
    if (status == TW_OK) {
        d->images->decoded[BY_CPU]++;
        status = deliver_pixels(d, worker, it, error);
    }
    if (!pthread_equal(pthread_self(), d->thread)) {
        d->images->helpers_cpu_ns += clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns;
    }
    return note_flaw(it, status, error);
}

static tw_status decode_on_cpu(void *context, unsigned worker, size_t number, tw_error *error)
{
    desk *d = context;
    item *it = BUFFER_ITEMS(d->on_cpu, item *)[number];
    uint64_t bytes = 3 * (uint64_t)it->facts.width * it->facts.height + it->facts.working_bytes;
    if (bytes <= d->images->kept_bytes) {
        return decode_item(d, worker, it, error);
    }
    take_room(d->images, bytes);
    tw_status status = decode_item(d, worker, it, error);
    buffer_free(&d->pixels[worker]);
    buffer_free(&d->weights[worker]);
    give_room(d->images, bytes);
    return status;
}

/* ---- Some pictures ---- */

/* Decodes the sound items that suit nvJPEG, or else those that do not. */
static tw_status decode_all_on_cpu(desk *d, item *first, const item *end, bool suiting,
                                   tw_error *error)
{
    buffer_clear(&d->on_cpu);
    for (item *it = first; it < end; it++) {
        if (!it->flaw && it->facts.suits_gpu == suiting) {
            buffer_append(&d->on_cpu, (const void *)&it, sizeof(item *));
        }
    }
    TRY(d->on_cpu.failed ? fail_memory(error) : TW_OK);
    return parallel_for(BUFFER_COUNT(d->on_cpu, item *), thread_cores(), decode_on_cpu, d, error);
}

static tw_status decode_with_nvjpeg(desk *d, item *first, const item *end, tw_error *error)
{
    images *im = d->images;
    buffer_clear(&d->jobs);
    for (const item *it = first; it < end; it++) {
        jpeg_job job = {it->data, d->scratch.address + it->place, pitch_of(it)};
        buffer_append(&d->jobs, &job, !it->flaw && it->facts.suits_gpu ? sizeof job : 0);
    }
    size_t count = BUFFER_COUNT(d->jobs, jpeg_job);
    TRY(d->jobs.failed ? fail_memory(error) : TW_OK);
    tw_error cause;
    if (count == 0 || jpeg_decode(&d->nvjpeg, BUFFER_ITEMS(d->jobs, jpeg_job), count, d->stream,
                                  &cause) == TW_OK) {
        im->decoded[d->nvjpeg.on_hardware ? BY_HARDWARE : BY_CUDA] += count;
        return TW_OK;
    }
    error_prefix(&cause, "the CPU took over %zu pictures", count);
    engine_note_fallback(im->engine, &cause);
    return decode_all_on_cpu(d, first, end, true, error);
}

static tw_status resample_on_gpu(desk *d, const item *first, const item *end, uint64_t *position,
                                 tw_error *error)
{
    buffer_clear(&d->jobs);
    for (const item *it = first; it < end; it++) {
        if (!it->flaw) {
            resample_job job = plan(d, it, d->scratch.address + it->place, (*position)++);
            bool repeats = it->facts.suits_gpu && d->nvjpeg.on_hardware;
            job.x.blur_chroma = repeats && it->facts.halves_x;
            job.y.blur_chroma = repeats && it->facts.halves_y;
            buffer_append(&d->jobs, &job, sizeof job);
        }
    }
    TRY(d->jobs.failed ? fail_memory(error) : TW_OK);
    if (d->jobs.size == 0) {
        return TW_OK;
    }
    TRY(gpu_copy_to_device(d->scratch.address, d->jobs.data, d->jobs.size, d->stream, error));
    return resample_launch(d->images->gpu, d->scratch.address,
                           (unsigned)BUFFER_COUNT(d->jobs, resample_job), &d->images->format,
                           d->stream, error);
}

/* The scratch area starts with the kernel's jobs. */
static tw_status decode_on_gpu(desk *d, tw_error *error)
{
    const item *last = d->items + d->from->view.count;
    uint64_t position = 0;
    for (item *first = d->items, *end = first; first < last; first = end) {
        uint64_t used = align_up(LAUNCH_PICTURES * sizeof(resample_job), PICTURE_ALIGN);
        for (; end < last && end - first < LAUNCH_PICTURES; end++) {
            uint64_t size =
                end->flaw ? 0 : align_up(pitch_of(end) * end->facts.height, PICTURE_ALIGN);
            if (end > first && used + size > SCRATCH_BYTES) {
                break;
            }
            end->place = used;
            used += size;
        }
        TRY(gpu_stream_wait(d->stream, error));
        if (used > d->scratch.size) {
            device_free(d->images->gpu, &d->scratch);
            TRY(device_reserve(d->images->gpu, &d->scratch,
                               MAX(used, MIN(used * 3 / 2, SCRATCH_BYTES)), error));
        }
        TRY(decode_all_on_cpu(d, first, end, false, error));
        TRY(decode_with_nvjpeg(d, first, end, error));
        TRY(resample_on_gpu(d, first, end, &position, error));
    }
    return TW_OK;
}

/* ---- A batch ---- */

static tw_status inspect(desk *d, tw_error *error)
{
    const tw_batch_view *from = &d->from->view;
    for (uint32_t i = 0; i < from->count; i++) {
        item *it = &d->items[i];
        it->data = (slice){(const char *)from->data + from->offsets[i],
                           (size_t)(from->offsets[i + 1] - from->offsets[i])};
        TRY(note_flaw(it, picture_inspect(it->data, &it->facts, error), error));
        it->facts.suits_gpu &= d->nvjpeg.library_handle != NULL;
    }
    return TW_OK;
}

static tw_status list_flaws(desk *d, tw_error *error)
{
    const images *im = d->images;
    tw_batch *to = d->to;
    for (uint32_t i = 0; i < d->from->view.count; i++) {
        if (d->items[i].flaw) {
            error_set(error, TW_CORRUPT, "%s", d->items[i].flaw);
            samples_blame(im->samples, (uint32_t)d->from->view.index[i], 0, TW_CORRUPT, error);
            TRY(im->options.skip_corrupt ? TW_OK : TW_CORRUPT);
            buffer_append(&to->reasons, error->message, strlen(error->message) + 1);
            to->view.skipped++;
        }
    }
    to->view.skipped_reasons = to->reasons.data;
    return to->reasons.failed ? fail_memory(error) : TW_OK;
}

/* Where one of the batch's arrays lies in a copy of its front. */
static void *in_front(const desk *d, const void *array)
{
    return d->front.data + ((uintptr_t)array - d->to->memory.address);
}

static void keep_sample(desk *d, uint32_t number, uint32_t position)
{
    const tw_batch *from = d->from;
    tw_batch *to = d->to;
    ((int64_t *)in_front(d, to->view.index))[position] = from->view.index[number];
    if (to->view.labels) {
        ((int64_t *)in_front(d, to->view.labels))[position] = from->view.labels[number];
    }
    buffer_append(&to->objects, &BUFFER_ITEMS(from->objects, uint32_t)[number], sizeof(uint32_t));
    for (unsigned c = 0; c < d->images->samples->columns; c++) {
        const int64_t *old = from->columns[c].offsets + number;
        tw_field *column = &to->columns[c];
        uint64_t size = c == 0 ? images_bytes(d->images) : (uint64_t)(old[1] - old[0]);
        if (c > 0) {
            memcpy(in_front(d, column->data + column->bytes), from->columns[c].data + old[0], size);
        } else if (!d->images->gpu && position < number) {
            memcpy(column->data + column->bytes, column->data + number * size, size);
        }
        column->bytes += size;
        ((int64_t *)in_front(d, column->offsets))[position + 1] = (int64_t)column->bytes;
    }
}

/* The batch was laid out for all its samples. This keeps the sound ones. */
static tw_status put_together(desk *d, tw_error *error)
{
    const images *im = d->images;
    tw_batch *to = d->to;
    size_t size = (uintptr_t)to->view.data - to->memory.address;
    buffer_clear(&d->front);
    buffer_clear(&to->objects);
    TRY(buffer_extend(&d->front, size) ? TW_OK : fail_memory(error));
    memset(d->front.data, 0, size);
    for (unsigned c = 0; c < im->samples->columns; c++) {
        to->columns[c].bytes = 0;
    }
    to->view.count = 0;
    for (uint32_t i = 0; i < d->from->view.count; i++) {
        if (!d->items[i].flaw) {
            keep_sample(d, i, to->view.count++);
        }
    }
    to->view.bytes = to->columns[0].bytes;
    batch_set_type(to, &im->type, im->options.channels_last);
    TRY(to->objects.failed ? fail_memory(error) : TW_OK);
    if (!im->gpu) {
        memcpy(pointer_to(to->memory.address), d->front.data, size);
        return TW_OK;
    }
    return gpu_copy_to_device(to->memory.address, d->front.data, size, d->stream, error);
}

static tw_status decode_batch(desk *d, tw_error *error)
{
    const images *im = d->images;
    uint32_t count = d->from->view.count;
    TRY(inspect(d, error));
    TRY(im->gpu ? decode_on_gpu(d, error)
                : decode_all_on_cpu(d, d->items, d->items + count, false, error));
    TRY(list_flaws(d, error));
    return put_together(d, error);
}

static desk *take_desk(images *im)
{
    pthread_mutex_lock(&im->mutex);
    size_t i = 0;
    while (im->desks[i].taken) {
        if (++i == DESKS) {
            pthread_cond_wait(&im->freed, &im->mutex);
            i = 0;
        }
    }
    im->desks[i].taken = true;
    pthread_mutex_unlock(&im->mutex);
    return &im->desks[i];
}

static tw_status take_batch(const images *im, const tw_batch *from, batch_pool *pool, tw_batch **to,
                            tw_error *error)
{
    uint32_t count = from->view.count;
    unsigned columns = im->samples->columns;
    uint64_t bytes[COLUMNS_MAX] = {count * images_bytes(im)};
    for (unsigned c = 1; c < columns; c++) {
        bytes[c] = from->columns[c].bytes;
    }
    TRY(pool_take(pool, batch_memory_bytes(count, columns, bytes), &im->engine->cancelled, to,
                  error));
    batch_shape(*to, count, columns, bytes, from->view.labels);
    return TW_OK;
}

/* What a rare huge picture or field has made the desk take. */
static void free_excess(desk *d)
{
    if (d->scratch.size > SCRATCH_BYTES) {
        device_free(d->images->gpu, &d->scratch);
    }
    if (d->front.size > d->images->kept_bytes) {
        buffer_free(&d->front);
    }
}

tw_status images_decode(images *im, uint64_t seed, const tw_batch *from, batch_pool *pool,
                        tw_batch **to, tw_error *error)
{
    TRY(take_batch(im, from, pool, to, error));
    desk *d = take_desk(im);
    d->thread = pthread_self();
    d->seed = seed;
    d->from = from;
    d->to = *to;
    d->items = calloc(from->view.count, sizeof *d->items);
    tw_status status = !d->items               ? fail_memory(error)
                       : im->engine->cancelled ? fail_cancelled(error)
                                               : decode_batch(d, error);
    /* Also after a failure, since the GPU may still be at both batches. */
    tw_status waited = im->gpu ? gpu_stream_wait(d->stream, status == TW_OK ? error : NULL) : TW_OK;
    for (uint32_t i = 0; d->items && i < from->view.count; i++) {
        free(d->items[i].flaw);
    }
    free(d->items);
    free_excess(d);
    pthread_mutex_lock(&im->mutex);
    d->taken = false;
    pthread_cond_signal(&im->freed);
    pthread_mutex_unlock(&im->mutex);
    return status == TW_OK ? waited : status;
}
