/* Whether a rank may take the listing of a server's prefix that another rank of its host has made.
 *
 * Nothing tells whether the prefix has changed since. So the listing must be of the same job, at
 * most a minute old, still in use, and new to this rank: a rank that opens the prefix a second time
 * expects to see what has been written meanwhile. The cache's lock file keeps the record, and the
 * caller holds that lock. */
#pragma once

#include "source/manifest_cache.h"

/* This rank has just listed. */
void job_listing_begin(const manifest_cache *c, uint32_t rank, uint32_t world_size);

/* If it says yes, the rank counts as having taken the listing. */
bool job_listing_join(const manifest_cache *c, uint32_t rank, uint32_t world_size);
