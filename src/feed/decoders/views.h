/* What becomes of one decoded image. Each of a chain of options is a *view set*: some random crops
 * of one size and type, which are one column of the batch. Its geometry is two more columns. */
#pragma once

#include "feed/decoders/crop.h"
#include "feed/decoders/decoder.h"

#define VIEW_SETS_MAX 8
#define VIEWS_MAX 64

typedef struct view_set {
    tw_images_options options;
    resample_format format;
    uint32_t count;
    uint64_t view_bytes;
    unsigned extra;      /* its column among the decoder's extras, unless it is the first set */
    unsigned crop_extra; /* with `geometry`; the flips come next */
} view_set;

typedef struct views {
    view_set sets[VIEW_SETS_MAX];
    unsigned set_count;
    uint32_t total;
    unsigned size_extra; /* with the first set's `geometry` */
} views;

/* Also describes the decoder's results. */
tw_status views_open(views *v, decoder *d, const tw_images_options *given, tw_error *error);

/* `key` is the sample's. */
crop views_crop(const views *v, unsigned set, uint32_t view, uint64_t key,
                const image_facts *facts);

/* What all the views of an image need of it. */
image_region views_need(const views *v, uint64_t key, const image_facts *facts);

/* Where a set's views of the batch's sample `position` start. */
uint8_t *views_output(const views *v, const decode_job *job, unsigned set, uint64_t position);

/* Writes the geometry of the samples that are not damaged. */
tw_status views_write_geometry(const views *v, const decode_job *job, const image_facts *facts,
                               void *stream, tw_error *error);

/* A type with the sides in `shape`, after an axis of views if the set has one. */
array_type view_set_type(const view_set *s, const char *dtype_name, uint32_t rank,
                         const int64_t *shape);

/* False for NULL, and for options that cannot be read. */
bool images_are_masks(const tw_images_options *given);

/* The views of a decoder of images. NULL for any other decoder. */
const views *images_views(const decoder *d);
