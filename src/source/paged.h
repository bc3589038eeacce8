/* A manifest that is in use. Threads and forked children share it, and so do the keys that batches
 * keep after their loader has gone. A part of its body may be read once paged_need has covered it.
 */
#pragma once

#include "source/manifest.h"

/* Where the pages come from that are missing or damaged. One thread at a time calls it. */
typedef struct page_origin {
    tw_status (*fill)(void *context, manifest *m, buffer *missing, tw_error *error);
    void (*close)(void *context);
    void *context;
} page_origin;

typedef struct paged {
    manifest manifest;
    page_origin origin;
    atomic_uint references;
    atomic_uint filler; /* while a thread fills pages: its fork generation, plus 1 */
    _Atomic uint64_t touches;
} paged;

/* The caller opens its `manifest`. NULL if memory runs out, and the origin is then closed. */
paged *paged_new(page_origin origin);
paged *paged_retain(paged *p);
void paged_release(paged *p);

/* Makes the listed pages readable, and frees the list. */
tw_status paged_fill(paged *p, buffer *missing, tw_error *error);

/* Makes a part of the body readable. TW_CORRUPT if the body has no such part. */
tw_status paged_need(paged *p, uint64_t offset, uint64_t size, tw_error *error);

/* Takes an array's place and length off a root. It fails the cursor unless the body holds that. */
slice paged_array(const paged *p, cursor *root, size_t item_bytes);

/* Writes an array to the body, and its place and length to the root. */
void paged_write_array(manifest_writer *w, slice array, size_t item_bytes, buffer *root);

static inline uint64_t paged_offset(const paged *p, const void *address)
{
    return (uint64_t)((const char *)address - p->manifest.body);
}

/* Reading all over such a one would cost each process more than 32 MiB of page tables. */
static inline bool paged_is_huge(const paged *p)
{
    return p->manifest.header.body_bytes > 16 * GIB;
}

/* Counts a read at a new place. A huge manifest is unmapped now and then. */
void paged_touch(paged *p);
