/* Image files on the CPU. An image's bytes say which kind it is, not its name. Colours are Pillow's
 * after `convert("RGB")`, so alpha and colour profiles are ignored.
 *
 * The options' `fallback` gets what the decoders here do not know, and what they refuse. With
 * `exif_orientation`, all sizes and places are those of the upright image. */
#pragma once

#include "feed/media/image.h"

/* These fail with TW_CORRUPT for what is no sound image, or is past the limits. */
tw_status image_inspect(const tw_images_options *o, slice data, image_facts *facts,
                        tw_error *error);

/* Replaces `pixels` with packed rows of RGB. `region` says what is needed, and how far it may
 * shrink. Afterwards it says what was decoded, which may be more and finer. */
tw_status image_decode(const tw_images_options *o, slice data, const image_facts *facts,
                       image_region *region, buffer *pixels, tw_error *error);

/* Replaces `classes` with a uint32_t for each pixel: its grey value or its index in the palette. */
tw_status image_decode_classes(const tw_images_options *o, slice data, const image_facts *facts,
                               buffer *classes, tw_error *error);
