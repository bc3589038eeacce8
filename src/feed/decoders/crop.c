#include "feed/decoders/crop.h"

#include "base/options.h"

#include <math.h>
#include <strings.h>

#define DEFAULT_SIDE 224
#define SIDE_MAX 8192
#define CROP_ATTEMPTS 10

static tw_status read_format(const tw_images_options *o, resample_format *format, tw_error *error)
{
    static const char *const types[] = {"uint8", "float16", "bfloat16", "float32"};
    static const double usual_mean[] = {0.485, 0.456, 0.406};
    static const double usual_std[] = {0.229, 0.224, 0.225};
    *format = (resample_format){(int)o->width, (int)o->height, 0, o->channels_last};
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

static resample_axis cropped(double whole, double start, double size, double output)
{
    return (resample_axis){(int)size, 0, (float)(size / output), .before = (int)start,
                           .after = (int)(whole - start - size)};
}

static resample_axis centred(double size, double resized, double output)
{
    resized = fmax(floor(resized), output);
    /* A float tells no larger origins apart, and only a sliver of an image has one. */
    resized = fmin(resized, 1 << 22);
    return (resample_axis){(int)size, (int)rint((resized - output) / 2), (float)(size / resized)};
}

void crop_plan(const tw_images_options *o, uint64_t key, uint32_t width, uint32_t height,
               uint64_t pixels, uint64_t pitch, resample_job *job)
{
    *job = (resample_job){.source = pixels, .pitch = pitch};
    if (o->train) {
        job->flip = draw(&key) < 0.5 && !o->no_flip;
        box b = random_box(o, &key, width, height);
        job->source += (uint64_t)b.top * pitch + 3 * (uint64_t)b.left;
        job->x = cropped(width, b.left, b.width, o->width);
        job->y = cropped(height, b.top, b.height, o->height);
        return;
    }
    /* The shorter side grows further if an oblong output needs that. */
    double shorter = MIN(width, height);
    double side = fmax(o->resize, fmax(shorter * o->width / width, shorter * o->height / height));
    job->x = centred(width, side * width / shorter, o->width);
    job->y = centred(height, side * height / shorter, o->height);
}
