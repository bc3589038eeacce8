/* Which part of an image a sample shows: torchvision's RandomResizedCrop and RandomHorizontalFlip,
 * its Resize and CenterCrop, or all of the image. */
#pragma once

#include "feed/media/image.h"
#include "gpu/resample.h"

/* The `size` pixels from `start` on are resized to `resized`, and the output is cut from that at
 * `origin`. Where it reaches past them, it is padded. */
typedef struct crop_axis {
    double start;
    double size;
    double resized;
    double origin;
    double output;
} crop_axis;

typedef struct crop {
    crop_axis x;
    crop_axis y;
    bool flip; /* of the output, with its padding */
} crop;

/* Reads a caller's options, checks them, and fills in the defaults. */
tw_status crop_read_options(const tw_images_options *given, tw_images_options *options,
                            resample_format *format, tw_error *error);

/* `key` decides what is random. */
crop crop_plan(const tw_images_options *options, uint64_t key, uint32_t width, uint32_t height);

/* The pixels that a crop weighs, and how far they may shrink before it does. */
image_region crop_needs(const tw_images_options *options, const crop *c);

/* All of a job but its target. A part of the image that has what the crop needs is at `pixels`. */
resample_job crop_job(const crop *c, const image_region *region, uint64_t pixels, uint64_t pitch);
