/* Which part of an image a sample shows: torchvision's RandomResizedCrop and RandomHorizontalFlip,
 * or its Resize and CenterCrop. */
#pragma once

#include "base/base.h"
#include "base/error.h"
#include "gpu/resample.h"

/* Reads a caller's options, checks them, and fills in the defaults. */
tw_status crop_read_options(const tw_images_options *given, tw_images_options *options,
                            resample_format *format, tw_error *error);

/* Sets all of a job but its target. The image is at `pixels`. `key` decides what is random. */
void crop_plan(const tw_images_options *options, uint64_t key, uint32_t width, uint32_t height,
               uint64_t pixels, uint64_t pitch, resample_job *job);
