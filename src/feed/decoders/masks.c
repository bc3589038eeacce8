/* The decoder for masks: images whose pixels are class numbers. A mask gets the crop, the size and
 * the flip of the sample's image, and each output pixel takes the class of the nearest stored one.
 */
#include "base/options.h"
#include "feed/decoders/cpu_pool.h"
#include "feed/decoders/image_memory.h"
#include "feed/decoders/views.h"
#include "feed/media/image_file.h"

#include <math.h>
#include <stdlib.h>

/* For each pixel: its class, and the stored or turned pixel that it is made from. */
#define PIXEL_BYTES 12

#define PADDING (-1)

typedef struct mask_worker {
    buffer classes;
    buffer places;
} mask_worker;

typedef struct masks {
    const views *views;
    image_memory *memory; /* which it shares with the images */
    unsigned image_column;
    int64_t fill;
    int64_t class_max;
    cpu_pool pool;
    mask_worker workers[CPU_WORKERS_MAX];
} masks;

static bool is_asked_for(const tw_loader_options *options)
{
    return images_are_masks(options->images);
}

/* The stored pixel of each output pixel. Adding up the steps breaks ties as Pillow does. */
static void find_places(const crop_axis *a, uint32_t image_side, uint32_t mask_side, bool flip,
                        int *places)
{
    int count = (int)a->output;
    double step = a->size / a->resized;
    double centre = step / 2;
    for (int at = MIN((int)a->origin, 0); at < (int)a->origin + count; at++) {
        int place = PADDING;
        if (at >= 0 && at < a->resized) {
            double within = mask_side == image_side ? a->start + floor(centre)
                                                    : (a->start + centre) * mask_side / image_side;
            place = (int)fmin(within, mask_side - 1);
            centre += step;
        }
        int output = at - (int)a->origin;
        if (output >= 0) {
            places[flip ? count - 1 - output : output] = place;
        }
    }
}

static tw_status write_view(const decoder *d, const uint32_t *classes, size_t pitch,
                            const int *across, const int *down, uint8_t **to, tw_error *error)
{
    const masks *m = d->state;
    const resample_format *format = &m->views->sets->format;
    size_t size = d->type.dtype->bytes;
    uint8_t *at = *to;
    for (int y = 0; y < format->height; y++) {
        for (int x = 0; x < format->width; x++, at += size) {
            bool pads = across[x] == PADDING || down[y] == PADDING;
            int64_t value = pads ? m->fill : classes[(size_t)down[y] * pitch + (size_t)across[x]];
            if (value > m->class_max) {
                return fail(error, TW_INVALID, "the mask has the class %ld, which %s cannot hold",
                            value, d->type.dtype->name);
            }
            /* A constant size makes the usual case one instruction. */
            if (size == sizeof value) {
                memcpy(at, &value, sizeof value);
            } else {
                memcpy(at, &value, size);
            }
        }
    }
    *to = at;
    return TW_OK;
}

/* One of the two may have been resized, which rounds its sides. */
static bool have_one_shape(const image_facts *a, const image_facts *b)
{
    double difference = fabs((double)a->width * b->height - (double)a->height * b->width);
    return difference < MAX(MAX(a->width, a->height), MAX(b->width, b->height));
}

static tw_status write_views(const decoder *d, const decode_job *job, uint32_t i, image_facts image,
                             image_facts mask, mask_worker *w, uint8_t *result, tw_error *error)
{
    const masks *m = d->state;
    const view_set *s = m->views->sets;
    const tw_images_options *o = &s->options;
    TRY(image_decode_classes(o, decode_input(job, i), &mask, &w->classes, error));
    buffer_clear(&w->places);
    int *across = buffer_extend(&w->places, sizeof *across * (o->width + o->height));
    if (!across) {
        return fail_memory(error);
    }
    int *down = across + o->width;
    for (uint32_t view = 0; view < s->count; view++) {
        crop c = views_crop(m->views, 0, view, decode_key(job, i), &image);
        find_places(&c.x, image.width, mask.width, c.flip, across);
        find_places(&c.y, image.height, mask.height, false, down);
        tw_status status = write_view(d, BUFFER_ITEMS(w->classes, uint32_t), mask.width, across,
                                      down, &result, error);
        if (status != TW_OK) {
            samples_blame(d->samples, decode_sample_number(d, job, i), d->column, TW_CORRUPT,
                          error);
            return status;
        }
    }
    return TW_OK;
}

static tw_status decode_sample(const decoder *d, const decode_job *job, uint32_t i, unsigned worker,
                               void *result, void *extra, tw_error *error)
{
    masks *m = d->state;
    mask_worker *w = &m->workers[worker];
    if (d->engine->cancelled) {
        return fail_cancelled(error);
    }
    const tw_images_options *o = &m->views->sets->options;
    image_facts image;
    image_facts mask;
    TRY(image_inspect(o, decode_field(job, m->image_column, i), &image, error));
    TRY(image_inspect(o, decode_input(job, i), &mask, error));
    if (!have_one_shape(&image, &mask)) {
        return fail(error, TW_CORRUPT, "the mask has %u x %u pixels, but its image has %u x %u",
                    mask.width, mask.height, image.width, image.height);
    }
    uint64_t bytes = PIXEL_BYTES * (uint64_t)mask.width * mask.height + mask.working_bytes;
    image_memory_take(m->memory, bytes);
    tw_status status = d->engine->cancelled ? fail_cancelled(error)
                                            : write_views(d, job, i, image, mask, w, result, error);
    if (w->classes.capacity > m->memory->kept_bytes) {
        buffer_free(&w->classes);
    }
    image_memory_give(m->memory, bytes);
    return status;
}

static tw_status read_options(decoder *d, masks *m, const tw_images_options *given, tw_error *error)
{
    tw_images_options o;
    TRY(options_read(&o, given, error));
    const char *name = o.dtype ? o.dtype : "int64";
    if (!name_is_among(slice_of(name), slice_of("uint8;int16;int32;int64")) || !dtype_named(name)) {
        return fail(error, TW_INVALID,
                    "the dtype of masks is \"%s\"; expected int64, int32, int16 or uint8", name);
    }
    const view_set *s = m->views->sets;
    d->type = view_set_type(s, name, 2, (const int64_t[]){s->options.height, s->options.width});
    d->output_bytes = array_bytes(&d->type);
    d->skips_damaged = s->options.skip_corrupt;
    unsigned bits = 8 * (unsigned)d->type.dtype->bytes;
    m->class_max = bits == 8 ? UINT8_MAX : (int64_t)1 << MIN(bits - 1, 53);
    m->class_max -= bits > 8;
    double fill = o.fill[0];
    if (!(fill >= (bits == 8 ? 0 : (double)(-m->class_max - 1)) && fill <= (double)m->class_max) ||
        fill != floor(fill)) {
        return fail(error, TW_INVALID, "the `fill` of masks is %g, which %s cannot hold", fill,
                    name);
    }
    m->fill = (int64_t)fill;
    return TW_OK;
}

static tw_status open_masks(decoder *d, const tw_loader_options *options, tw_error *error)
{
    const decoder *images = d->previous;
    while (images && !images_views(images)) {
        images = images->previous;
    }
    if (!images) {
        return fail(error, TW_INVALID,
                    "masks follow images, whose decoder must come first, as in "
                    "decode={\"jpg\": Images(), \"png\": Masks()}");
    }
    masks *m = d->state = calloc(1, sizeof *m);
    if (!m) {
        return fail_memory(error);
    }
    m->views = images_views(images);
    m->memory = images_memory(images);
    m->image_column = images->column;
    TRY(read_options(d, m, options->images, error));
    return cpu_pool_open(&m->pool, d, decode_sample, error);
}

static void close_masks(decoder *d)
{
    masks *m = d->state;
    for (mask_worker *w = m->workers; w < m->workers + CPU_WORKERS_MAX; w++) {
        buffer_free(&w->classes);
        buffer_free(&w->places);
    }
    cpu_pool_close(&m->pool);
    free(m);
}

static tw_status decode(decoder *d, decode_job *job, tw_error *error)
{
    return cpu_pool_decode(&((masks *)d->state)->pool, d, job, error);
}

static void add_stats(const decoder *d, tw_loader_stats *stats)
{
    cpu_pool_add_stats(&((const masks *)d->state)->pool, stats);
}

const decoder_ops masks_decoder = {
    .name = "masks",
    .reads_host_memory = true,
    .is_slow = true,
    .field_names = "mask;segmentation;annotation",
    .is_asked_for = is_asked_for,
    .open = open_masks,
    .close = close_masks,
    .take_field = decoder_take_bytes,
    .decode = decode,
    .add_stats = add_stats,
};
