/* WebP, by libwebp. Animations are left to the fallback. */
#include "feed/media/image_kind.h"
#include "feed/media/orientation.h"

#include <webp/decode.h>

#define HEADER_BYTES 12

/* Chroma is halved, and interpolated from this many pixels on either side. */
#define CHROMA_REACH 2

static bool recognises(slice data)
{
    return data.size >= HEADER_BYTES && slice_starts_with(data, slice_of("RIFF")) &&
           slice_starts_with(slice_from(data, 8), slice_of("WEBP"));
}

static tw_status check(VP8StatusCode code, tw_error *error)
{
    if (code == VP8_STATUS_OK || code == VP8_STATUS_OUT_OF_MEMORY) {
        return code == VP8_STATUS_OK ? TW_OK : fail_memory(error);
    }
    return fail(error, TW_CORRUPT, "the WebP does not decode: it is %s",
                code == VP8_STATUS_NOT_ENOUGH_DATA       ? "truncated"
                : code == VP8_STATUS_UNSUPPORTED_FEATURE ? "an animation"
                                                         : "damaged");
}

static uint32_t find_orientation(slice data)
{
    for (cursor c = {slice_from(data, HEADER_BYTES)}; !c.failed;) {
        slice name = cursor_bytes(&c, 4);
        uint32_t size = 0;
        cursor_copy(&c, &size, sizeof size);
        slice chunk = cursor_bytes(&c, size);
        if (slice_is(name, "EXIF")) {
            return orientation_read(chunk);
        }
        cursor_bytes(&c, size % 2);
    }
    return 0;
}

static tw_status inspect(slice data, bool reads_exif, image_facts *facts, tw_error *error)
{
    WebPBitstreamFeatures f;
    TRY(check(WebPGetFeatures((const uint8_t *)data.data, data.size, &f), error));
    *facts = (image_facts){(uint32_t)f.width, (uint32_t)f.height};
    /* A lossless image is decoded whole, with alpha, before it is converted. */
    facts->working_bytes = 4 * (uint64_t)facts->width * facts->height;
    facts->orientation = reads_exif ? find_orientation(data) : 0;
    return TW_OK;
}

static image_span widened(image_span span, int whole)
{
    return (image_span){MAX(span.start - CHROMA_REACH, 0) & ~1,
                        MIN(span.end + CHROMA_REACH, whole)};
}

static tw_status decode(slice data, const image_facts *facts, image_region *region, buffer *pixels,
                        tw_error *error)
{
    WebPDecoderConfig config;
    if (!WebPInitDecoderConfig(&config)) {
        return fail(error, TW_UNSUPPORTED, "libwebp is not the version that was built against");
    }
    image_region whole = orientation_to_stored(facts, image_whole(facts->width, facts->height));
    *region = (image_region){widened(region->x, whole.x.end), widened(region->y, whole.y.end), 1};
    WebPDecoderOptions *o = &config.options;
    o->use_cropping = true;
    o->crop_left = region->x.start;
    o->crop_top = region->y.start;
    o->crop_width = region->x.end - region->x.start;
    o->crop_height = region->y.end - region->y.start;
    size_t size = 3 * (size_t)o->crop_width * (size_t)o->crop_height;
    config.output.colorspace = MODE_RGB;
    config.output.is_external_memory = true;
    config.output.u.RGBA = (WebPRGBABuffer){image_allocate(pixels, size), 3 * o->crop_width, size};
    if (pixels->failed) {
        return fail_memory(error);
    }
    return check(WebPDecode((const uint8_t *)data.data, data.size, &config), error);
}

const image_kind webp_kind = {recognises, inspect, decode};
