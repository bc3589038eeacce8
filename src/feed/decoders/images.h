/* Turns a batch of JPEGs and PNGs in host memory into a model's input.
 *
 * On a GPU, nvJPEG decodes what suits it and the CPU the rest, into one scratch area, and one
 * kernel resamples all. The CPU is also the judge of whatever nvJPEG refuses. */
#pragma once

#include "feed/batch.h"

typedef struct images images;

/* `e` hears of fallbacks, and cancels. The calling thread must have entered the GPU, if any, for
 * all of these. */
tw_status images_open(const tw_images_options *options, const gpu *g, engine *e, const samples *s,
                      images **opened, tw_error *error);
void images_close(images *im);

/* Of one decoded picture. */
uint64_t images_bytes(const images *im);

/* Any thread may call it. `seed` is the epoch's. It takes `*to` from the pool, and the caller
 * releases that even after a failure. */
tw_status images_decode(images *im, uint64_t seed, const tw_batch *from, batch_pool *pool,
                        tw_batch **to, tw_error *error);

void images_get_stats(const images *im, tw_loader_stats *stats);
