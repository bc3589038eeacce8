#include "feed/media/image_file.h"

#include "feed/media/image_kind.h"
#include "feed/media/orientation.h"

static const image_kind *kind_of(slice data)
{
    static const image_kind *const kinds[] = {&jpeg_kind, &png_kind, &webp_kind};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (kinds[i]->recognises(data)) {
            return kinds[i];
        }
    }
    return NULL;
}

/* `error` has the library's own reason for refusing the file, which stays in front. */
static tw_status ask_fallback(const tw_images_options *o, slice data, tw_image *image,
                              tw_error *error)
{
    const image_kind *kind = kind_of(data);
    if (!o->fallback || data.size == 0 ||
        (kind && kind->is_too_costly && kind->is_too_costly(data))) {
        return TW_CORRUPT;
    }
    tw_error cause = {0};
    tw_status status = o->fallback(o->context, data.data, data.size, image, &cause);
    if (status == TW_OK) {
        return TW_OK;
    }
    tw_error own = *error;
    return status == TW_CORRUPT ? fail(error, status, "%s; %s", own.message, cause.message)
                                : fail(error, status, "%s", cause.message);
}

static tw_status inspect_stored(const tw_images_options *o, slice data, image_facts *facts,
                                tw_error *error)
{
    const image_kind *kind = kind_of(data);
    tw_status status = TW_CORRUPT;
    if (kind) {
        status = kind->inspect(data, o->exif_orientation, facts, error);
    } else {
        error_set(error, status, "%s",
                  data.size ? "this is neither a JPEG nor a PNG nor a WebP"
                            : "this is empty, and so no image");
    }
    if (status != TW_CORRUPT) {
        return status;
    }
    tw_image image = {0};
    TRY(ask_fallback(o, data, &image, error));
    /* A fallback holds pixels of its own, and may convert them once. */
    *facts = (image_facts){image.width, image.height, .needs_fallback = true,
                           .working_bytes = 8 * (uint64_t)image.width * image.height};
    facts->orientation = image.orientation >= 2 && image.orientation <= 8 ? image.orientation : 0;
    return TW_OK;
}

tw_status image_inspect(const tw_images_options *o, slice data, image_facts *facts, tw_error *error)
{
    *facts = (image_facts){0};
    TRY(inspect_stored(o, data, facts, error));
    uint32_t width = facts->width;
    uint32_t height = facts->height;
    uint64_t pixels = (uint64_t)width * height;
    if (pixels == 0 || pixels > IMAGE_PIXELS_MAX) {
        return fail(error, TW_CORRUPT, "the image claims %u x %u pixels, and the limit is %lu",
                    width, height, IMAGE_PIXELS_MAX);
    }
    facts->orientation = o->exif_orientation ? facts->orientation : 0;
    if (facts->orientation) {
        facts->suits_gpu = false;
        facts->working_bytes += 3 * pixels;
    }
    if (orientation_swaps_sides(facts->orientation)) {
        facts->width = height;
        facts->height = width;
    }
    return TW_OK;
}

static image_region whole_stored(const image_facts *facts)
{
    return orientation_to_stored(facts, image_whole(facts->width, facts->height));
}

static tw_status decode_by_fallback(const tw_images_options *o, slice data,
                                    const image_facts *facts, bool is_mask, buffer *pixels,
                                    tw_error *error)
{
    image_region whole = whole_stored(facts);
    tw_image image = {(uint32_t)whole.x.end, (uint32_t)whole.y.end, .is_mask = is_mask};
    if (facts->needs_fallback) {
        error_set(error, TW_CORRUPT, "the image does not decode");
    }
    image.pixels =
        image_allocate(pixels, (is_mask ? sizeof(uint32_t) : 3) * image.width * image.height);
    return image.pixels ? ask_fallback(o, data, &image, error) : fail_memory(error);
}

tw_status image_decode(const tw_images_options *o, slice data, const image_facts *facts,
                       image_region *region, buffer *pixels, tw_error *error)
{
    image_region stored = orientation_to_stored(facts, *region);
    tw_status status = facts->needs_fallback
                           ? TW_CORRUPT
                           : kind_of(data)->decode(data, facts, &stored, pixels, error);
    if (status == TW_CORRUPT) {
        stored = whole_stored(facts);
        status = decode_by_fallback(o, data, facts, false, pixels, error);
    }
    TRY(status);
    *region = orientation_to_upright(facts, stored);
    return orientation_apply(facts->orientation, &stored, 3, pixels, error);
}

static tw_status decode_greys(const image_kind *kind, slice data, const image_facts *facts,
                              buffer *classes, tw_error *error)
{
    image_region whole = whole_stored(facts);
    TRY(kind->decode(data, facts, &whole, classes, error));
    size_t count = (size_t)facts->width * facts->height;
    if (!buffer_extend(classes, count)) {
        return fail_memory(error);
    }
    for (size_t i = count; i-- > 0;) {
        const uint8_t *rgb = (const uint8_t *)classes->data + 3 * i;
        if (rgb[0] != rgb[1] || rgb[0] != rgb[2]) {
            return image_fail_colours(error);
        }
        BUFFER_ITEMS(*classes, uint32_t)[i] = rgb[0];
    }
    return TW_OK;
}

tw_status image_decode_classes(const tw_images_options *o, slice data, const image_facts *facts,
                               buffer *classes, tw_error *error)
{
    const image_kind *kind = kind_of(data);
    tw_status status = TW_CORRUPT;
    if (!facts->needs_fallback) {
        status = kind->decode_classes ? kind->decode_classes(data, classes, error)
                                      : decode_greys(kind, data, facts, classes, error);
    }
    if (status == TW_CORRUPT) {
        status = decode_by_fallback(o, data, facts, true, classes, error);
    }
    TRY(status);
    image_region whole = whole_stored(facts);
    return orientation_apply(facts->orientation, &whole, sizeof(uint32_t), classes, error);
}
