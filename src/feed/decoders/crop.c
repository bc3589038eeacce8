#include "feed/decoders/crop.h"

#include "base/options.h"

#include <math.h>
#include <strings.h>

#define DEFAULT_SIDE 224
#define SIDE_MAX 8192
#define CROP_ATTEMPTS 10

/* An image may be halved once, twice or three times as it is decoded, if it has this many pixels
 * for each of the output's, in each direction. These are about the least at which even pure noise
 * stays within one level of a full decode. */
static const double draft_steps[] = {7, 11.5, 24};

static tw_status read_format(const tw_images_options *o, resample_format *format, tw_error *error)
{
    static const char *const types[] = {"uint8", "float16", "bfloat16", "float32"};
    static const double usual_mean[] = {0.485, 0.456, 0.406};
    static const double usual_std[] = {0.229, 0.224, 0.225};
    *format = (resample_format){(int)o->width, (int)o->height, 0, o->channels_last};
    format->is_cubic = o->interpolation == TW_INTERPOLATION_BICUBIC;
    while (format->type < COUNT_OF(types) && strcasecmp(o->dtype, types[format->type]) != 0) {
        format->type++;
    }
    if (format->type == COUNT_OF(types)) {
        return fail(error, TW_INVALID,
                    "the dtype is \"%s\"; expected float32, float16, bfloat16 or uint8", o->dtype);
    }
    bool given = o->std[0] != 0 || o->std[1] != 0 || o->std[2] != 0;
    for (size_t c = 0; c < 3; c++) {
        double mean = given ? o->mean[c] : usual_mean[c];
        double std = given ? o->std[c] : usual_std[c];
        if (!(std > 0) || !isfinite(std) || !isfinite(mean)) {
            return fail(error, TW_INVALID, "each mean must be a number, and each std above 0");
        }
        if (!(o->fill[c] >= 0 && o->fill[c] <= UINT8_MAX)) {
            return fail(error, TW_INVALID, "`fill` has levels from 0 to 255");
        }
        format->fill[c] = (float)o->fill[c];
        format->gain[c] = format->type == RESAMPLE_UINT8 ? 1 : (float)(1 / (255 * std));
        format->bias[c] = format->type == RESAMPLE_UINT8 ? 0 : (float)(-mean / std);
    }
    return TW_OK;
}

static bool settle_bounds(double bounds[2], double low, double high)
{
    if (bounds[0] == 0 && bounds[1] == 0) {
        bounds[0] = low;
        bounds[1] = high;
    }
    return bounds[0] > 0 && bounds[0] <= bounds[1] && bounds[1] <= SIDE_MAX;
}

tw_status crop_read_options(const tw_images_options *given, tw_images_options *o,
                            resample_format *format, tw_error *error)
{
    TRY(options_read(o, given, error));
    o->height = o->height ? o->height : DEFAULT_SIDE;
    o->width = o->width ? o->width : o->height;
    o->dtype = o->dtype ? o->dtype : "float32";
    uint32_t shorter = MIN(o->width, o->height);
    if (MAX(o->width, o->height) > SIDE_MAX || o->resize > 2 * SIDE_MAX) {
        return fail(error, TW_INVALID, "an image's size is at most %d, and `resize` twice that",
                    SIDE_MAX);
    }
    if ((unsigned)o->fit > TW_FIT_STRETCH ||
        (unsigned)o->interpolation > TW_INTERPOLATION_BICUBIC) {
        return fail(error, TW_INVALID, "the `fit` or the `interpolation` is of no known kind");
    }
    if (o->resize && o->fit != TW_FIT_CROP) {
        return fail(error, TW_INVALID, "`resize` comes before a crop, and this `fit` makes none");
    }
    o->resize = o->resize ? o->resize : shorter * 8 / 7;
    if (o->resize < shorter) {
        return fail(error, TW_INVALID, "`resize` is %u, which is less than the size, %u", o->resize,
                    shorter);
    }
    if (!settle_bounds(o->scale, 0.08, 1) || !settle_bounds(o->ratio, 3.0 / 4, 4.0 / 3)) {
        return fail(error, TW_INVALID,
                    "`scale` and `ratio` are each a low and a high bound above 0");
    }
    return read_format(o, format, error);
}

/* From 0 up to 1. Runs are reproduced from these draws, so their order cannot change. */
static double draw(uint64_t *state)
{
    *state += 0x9e3779b97f4a7c15U;
    return (double)(mix64(*state) >> 11) * 0x1p-53;
}

typedef struct box {
    double left;
    double top;
    double width;
    double height;
} box;

static box random_box(const tw_images_options *o, uint64_t *state, double width, double height)
{
    for (int attempt = 0; attempt < CROP_ATTEMPTS; attempt++) {
        double area = width * height * (o->scale[0] + (o->scale[1] - o->scale[0]) * draw(state));
        double ratio = o->ratio[0] * pow(o->ratio[1] / o->ratio[0], draw(state));
        box b = {.width = rint(sqrt(area * ratio)), .height = rint(sqrt(area / ratio))};
        if (b.width >= 1 && b.width <= width && b.height >= 1 && b.height <= height) {
            b.top = floor((height - b.height + 1) * draw(state));
            b.left = floor((width - b.width + 1) * draw(state));
            return b;
        }
    }
    box b = {.width = fmax(fmin(width, rint(height * o->ratio[1])), 1),
             .height = fmax(fmin(height, rint(width / o->ratio[0])), 1)};
    b.left = floor((width - b.width) / 2);
    b.top = floor((height - b.height) / 2);
    return b;
}

static crop_axis centred(double size, double resized, double output)
{
    resized = fmax(floor(resized), output);
    /* A float tells no larger origins apart, and only a sliver of an image has one. */
    resized = fmin(resized, 1 << 22);
    return (crop_axis){0, size, resized, rint((resized - output) / 2), output};
}

static crop_axis padded(double size, double resized, double output)
{
    resized = fmin(fmax(rint(resized), 1), output);
    return (crop_axis){0, size, resized, -rint((output - resized) / 2), output};
}

crop crop_plan(const tw_images_options *o, uint64_t key, uint32_t width, uint32_t height)
{
    crop c = {{0, width, o->width, 0, o->width}, {0, height, o->height, 0, o->height}};
    c.flip = o->train && draw(&key) < 0.5 && !o->no_flip;
    if (o->fit == TW_FIT_PAD) {
        c.x = padded(width, (double)width / height * o->height, o->width);
        c.y = padded(height, (double)height / width * o->width, o->height);
    } else if (o->fit == TW_FIT_CROP && o->train) {
        box b = random_box(o, &key, width, height);
        c.x = (crop_axis){b.left, b.width, o->width, 0, o->width};
        c.y = (crop_axis){b.top, b.height, o->height, 0, o->height};
    } else if (o->fit == TW_FIT_CROP) {
        /* The shorter side grows further if an oblong output needs that. */
        double shorter = MIN(width, height);
        double side =
            fmax(o->resize, fmax(shorter * o->width / width, shorter * o->height / height));
        c.x = centred(width, side * width / shorter, o->width);
        c.y = centred(height, side * height / shorter, o->height);
    }
    return c;
}

static image_span weighed_span(const crop_axis *a)
{
    double step = a->size / a->resized;
    double reach = 2 * fmax(step, 1) + 1;
    return (image_span){
        (int)(a->start + fmax(floor(a->origin * step - reach), 0)),
        (int)(a->start + fmin(ceil((a->origin + a->output) * step + reach), a->size))};
}

image_region crop_needs(const tw_images_options *o, const crop *c)
{
    image_region region = {weighed_span(&c->x), weighed_span(&c->y), 1};
    double step = fmin(c->x.size / c->x.resized, c->y.size / c->y.resized);
    for (size_t i = 0; !o->no_draft && i < COUNT_OF(draft_steps) && step >= draft_steps[i]; i++) {
        region.shrink *= 2;
    }
    return region;
}

/* A shrunken pixel belongs to the source if most of it does. */
static resample_axis located(const crop_axis *a, const image_region *region, image_span span)
{
    double pixels = (double)region_pixels(region, span);
    double start = (a->start - span.start) / region->shrink;
    double first = fmax(rint(start), 0);
    double end = fmin(rint(start + a->size / region->shrink), pixels);
    return (resample_axis){.size = (int)(end - first),
                           .origin = (int)a->origin,
                           .step = (float)(a->size / a->resized / region->shrink),
                           .before = (int)first,
                           .after = (int)(pixels - end),
                           .length = (int)a->resized,
                           .shift = (float)(start - first)};
}

resample_job crop_job(const crop *c, const image_region *region, uint64_t pixels, uint64_t pitch)
{
    resample_job job = {.pitch = pitch,
                        .x = located(&c->x, region, region->x),
                        .y = located(&c->y, region, region->y),
                        .flip = c->flip};
    job.source = pixels + (uint64_t)job.y.before * pitch + 3 * (uint64_t)job.x.before;
    return job;
}
